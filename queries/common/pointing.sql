-- Points and boxes as answers. A prediction is JSON, in pixels of the upright image: [[x, y], ...] or [x1, y1, x2, y2].

-- A mask is its runs of equal pixels, row by row: 256 times the first one's place, plus their credit from 0 to 255.
CREATE OR REPLACE MACRO _credits(prediction, mask, width, height) AS
    list_transform(TRY_CAST(prediction AS DOUBLE[][]), lambda spot:
        CASE WHEN len(spot) = 2 AND spot[1] >= 0 AND spot[1] < width AND spot[2] >= 0 AND spot[2] < height
            THEN list_filter(mask, lambda stretch: stretch < 256 * (floor(spot[2]) * width + floor(spot[1]) + 1))[-1] % 256
            ELSE 0
        END
    );

CREATE OR REPLACE MACRO _answer_iou(prediction, answer_box, width, height) AS
    list_transform([TRY_CAST(prediction AS DOUBLE[])], lambda said:
        CASE WHEN len(said) = 4 AND list_count(said) = 4 THEN
            list_transform([_clipped(said, width, height)], lambda own: box_iou(own, _as_box(answer_box)))[1]
        END
    )[1];

-- NULL for a sample with no gold region. Points are right only if each has half the credit or more.
CREATE OR REPLACE MACRO _hits_region(prediction, mask, answer_box, min_iou, width, height) AS
    CASE
        WHEN min_iou IS NOT NULL THEN coalesce(_answer_iou(prediction, answer_box, width, height) >= min_iou, false)
        WHEN mask IS NOT NULL THEN coalesce(list_min(_credits(prediction, mask, width, height)) >= 128, false)
    END;

-- What a sample's score is out of: a whole number, which the mean credit of up to 16 points divides exactly.
CREATE OR REPLACE MACRO _whole_credit() AS 255 * 720720;

CREATE OR REPLACE MACRO _mean_credit(prediction, mask, width, height) AS
    coalesce(round(list_avg(_credits(prediction, mask, width, height)) * 720720), 0)::INTEGER;
