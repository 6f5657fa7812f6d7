-- One row per number quoted from other work. Those of one file have one name.
CREATE TABLE _reported (
    name VARCHAR NOT NULL,
    position INTEGER NOT NULL,
    model VARCHAR NOT NULL,
    dataset VARCHAR NOT NULL,       -- as the file has it; it need not be in the database
    score DOUBLE NOT NULL,          -- in percent
    source VARCHAR NOT NULL,
    metric VARCHAR                  -- NULL: the benchmark's own
);
