-- A gold answer that is a region of the image. It is kept here, so that it is scored where no file is at hand.
ALTER TABLE _samples ADD COLUMN mask BIGINT[];        -- for points; queries/common/pointing.sql has its form
ALTER TABLE _samples ADD COLUMN answer_box DOUBLE[];  -- for a box, which must reach `min_iou`
ALTER TABLE _samples ADD COLUMN min_iou DOUBLE;
