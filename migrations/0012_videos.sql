-- Where a sample's image is a video, which is a file or a folder of frames.
ALTER TABLE _samples ADD COLUMN n_frames INTEGER;
