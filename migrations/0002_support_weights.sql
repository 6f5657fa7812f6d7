-- One row per support probe of a loaded RECAP cache. A computed run has one weight, in its settings.
CREATE TABLE _support_weights (
    run_id BIGINT NOT NULL,
    position INTEGER NOT NULL,
    role VARCHAR NOT NULL,
    beta DOUBLE NOT NULL
);
