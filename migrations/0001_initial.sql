-- Tables are private (hence the underscore); the views in queries/ are the contract.
-- They have no keys or indexes, which would block ALTER; `seerdb check` audits them instead.
-- dataset_id and run_id are hashes of the names, so a run can be spooled before the file can be written.

-- One row per dataset.
CREATE TABLE _datasets (
    dataset_id BIGINT NOT NULL,
    dataset VARCHAR NOT NULL,
    format VARCHAR NOT NULL,
    image_root VARCHAR,             -- NULL: the images are in the folder beside the database
    summary JSON NOT NULL,
    manifest JSON,                  -- splits only
    imported_at TIMESTAMP NOT NULL
);

-- One row per sample. Positions run from 0 without gaps.
CREATE TABLE _samples (
    dataset_id BIGINT NOT NULL,
    position INTEGER NOT NULL,
    sample_id VARCHAR NOT NULL,
    kind VARCHAR NOT NULL,
    answer VARCHAR NOT NULL,
    image_id VARCHAR,
    image_path VARCHAR,
    image_sha256 VARCHAR,
    image_keys VARCHAR[],
    width INTEGER,
    height INTEGER,
    subject VARCHAR,
    object VARCHAR,
    relation VARCHAR,
    family VARCHAR,
    question VARCHAR,
    options VARCHAR[],
    subject_box DOUBLE[],
    object_box DOUBLE[],
    crop DOUBLE[],
    hard BOOLEAN,
    metadata JSON
);

-- One row per run. Its samples are its dataset's first n_samples.
CREATE TABLE _runs (
    run_id BIGINT NOT NULL,
    run VARCHAR NOT NULL,
    method VARCHAR NOT NULL,
    dataset_id BIGINT NOT NULL,
    model VARCHAR NOT NULL,
    n_samples INTEGER NOT NULL,
    plan_version INTEGER NOT NULL,
    settings JSON NOT NULL,
    provenance JSON NOT NULL,
    created_at TIMESTAMP NOT NULL
);

-- One row per planned sample of a run, with its grounding once there is one.
CREATE TABLE _plans (
    run_id BIGINT NOT NULL,
    position INTEGER NOT NULL,
    plan_version INTEGER NOT NULL,
    final BOOLEAN NOT NULL,         -- no result still to come can add a step
    valid BOOLEAN,                  -- NULL until grounded
    problem VARCHAR,
    subject_box STRUCT(x1 DOUBLE, y1 DOUBLE, x2 DOUBLE, y2 DOUBLE),
    object_box STRUCT(x1 DOUBLE, y1 DOUBLE, x2 DOUBLE, y2 DOUBLE)
);

-- One row per run, sample and role: the request that fills the role.
CREATE TABLE _steps (
    run_id BIGINT NOT NULL,
    position INTEGER NOT NULL,
    role VARCHAR NOT NULL,
    request UUID NOT NULL,          -- 128 bits of the request's SHA-256
    recipe VARCHAR,
    width INTEGER,
    height INTEGER,
    prompt VARCHAR,
    options VARCHAR[]
);

-- One row per answered request, shared by every run that needs it. Rows never change.
CREATE TABLE _results (
    request UUID NOT NULL,
    paid_by BIGINT,                 -- run_id
    continuations VARCHAR[],
    logprobs DOUBLE[][],
    nll DOUBLE[],
    best INTEGER,                   -- 1-based index of the winning continuation
    margin DOUBLE,
    reply VARCHAR,
    cut_off BOOLEAN,
    frame INTEGER[],
    seconds DOUBLE,
    encoder_passes DOUBLE,
    input_tokens INTEGER,
    output_tokens INTEGER,
    cost DOUBLE,
    computed_at TIMESTAMP
);

-- One row per request whose last attempt failed. A result removes it.
CREATE TABLE _failures (
    request UUID NOT NULL,
    error VARCHAR NOT NULL,
    failed_at TIMESTAMP NOT NULL
);
