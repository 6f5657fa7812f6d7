-- One row per run that another tool graded.
CREATE TABLE _gradings (
    run_id BIGINT NOT NULL,
    tool VARCHAR NOT NULL,
    policy VARCHAR NOT NULL,        -- under which its verdicts are decisions
    metric VARCHAR,                 -- the tool's name for `score`
    score DOUBLE,                   -- its own aggregate, in percent if that is a share
    scores JSON NOT NULL,           -- all of its aggregates, by name
    n INTEGER NOT NULL,             -- the samples that they cover
    stands BOOLEAN NOT NULL         -- whether `score` is the run's, since only the tool's code can give it
);

-- One row per sample to which that tool gave a number.
CREATE TABLE _verdicts (
    run_id BIGINT NOT NULL,
    position INTEGER NOT NULL,
    prediction VARCHAR,
    credit DOUBLE NOT NULL,         -- from 0 to 1
    given JSON                      -- all that it said of the sample
);
