-- One row per card and question of a loaded audit, with both annotators' labels.
CREATE TABLE _audit_labels (
    audit VARCHAR NOT NULL,
    kind VARCHAR NOT NULL,
    dataset_id BIGINT NOT NULL,
    position INTEGER NOT NULL,
    card VARCHAR NOT NULL,
    question VARCHAR NOT NULL,
    label_a VARCHAR NOT NULL,
    label_b VARCHAR NOT NULL,
    boxes DOUBLE[]                  -- the eight edges that a grounding card showed
);
