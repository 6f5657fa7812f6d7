-- One row per thing said about a sample. No run reads it.
CREATE TABLE _sample_labels (
    dataset_id BIGINT NOT NULL,
    sample_id VARCHAR NOT NULL,
    key VARCHAR NOT NULL,           -- `note` for the sample's note
    value VARCHAR NOT NULL,
    labelled_at TIMESTAMP NOT NULL
);
