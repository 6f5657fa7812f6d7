-- What today's benchmarks need of a sample. All are NULL in a plain one.
ALTER TABLE _samples ADD COLUMN images STRUCT(path VARCHAR, sha256 VARCHAR, width INTEGER, height INTEGER)[];
ALTER TABLE _samples ADD COLUMN cluster VARCHAR;      -- stands for image_id where samples are linked through several images
ALTER TABLE _samples ADD COLUMN lettered BOOLEAN;
ALTER TABLE _samples ADD COLUMN accepted VARCHAR[];   -- every right answer, where there are several
ALTER TABLE _samples ADD COLUMN own_prompt VARCHAR;

-- How a step's reply was read. A step with a rule and no reading is unparsed.
ALTER TABLE _steps ADD COLUMN reading VARCHAR;
ALTER TABLE _steps ADD COLUMN rule VARCHAR;
