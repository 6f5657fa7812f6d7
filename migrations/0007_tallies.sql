-- Both tables are derived from _steps and _results, so that progress is read without either. store/tallies.py fills them.

-- One row per step that has no result.
CREATE TABLE _waiting (
    run_id BIGINT NOT NULL,
    position INTEGER NOT NULL,
    role VARCHAR NOT NULL,
    request UUID NOT NULL
);

-- Counts of a run's distinct requests. A flush adds a row of differences, so a run's count is the sum of its rows.
CREATE TABLE _tallies (
    run_id BIGINT NOT NULL,
    planned BIGINT NOT NULL,
    done BIGINT NOT NULL,
    computed BIGINT NOT NULL,
    bad_scores BIGINT NOT NULL
);
