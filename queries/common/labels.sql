-- What users have said about samples, and the samples that may deserve it.

CREATE OR REPLACE VIEW sample_labels AS
SELECT dataset, sample_id, key AS label, value AS label_value, labelled_at FROM _sample_labels JOIN _datasets USING (dataset_id);
COMMENT ON VIEW sample_labels IS 'One row per sample and label that a user gave it. Its note is the label `note`.';

-- A reply that could not be read counts among the runs, and agrees with none.
CREATE OR REPLACE VIEW disputed_samples AS
WITH votes AS (
    SELECT
        dataset, position, prediction, correct, count(*) AS agreeing_runs, count(DISTINCT model) AS agreeing_models,
        (sum(count(*)) OVER (PARTITION BY dataset, position))::BIGINT AS answering_runs
    FROM _counted_decisions WHERE is_final AND correct IS NOT NULL GROUP BY dataset, position, prediction, correct
)
SELECT dataset, sample_id, answer, prediction AS agreed_answer, agreeing_runs, answering_runs, agreeing_models
FROM votes JOIN _datasets USING (dataset) JOIN _samples USING (dataset_id, position)
WHERE NOT correct AND prediction IS NOT NULL AND agreeing_runs >= 3 AND 5 * agreeing_runs >= 4 * answering_runs
ORDER BY dataset, agreeing_runs / answering_runs DESC, agreeing_runs DESC, position;
COMMENT ON VIEW disputed_samples IS 'One row per sample to which at least 3 runs, and 80% of those that answered it, give one answer that is not the gold one.';

-- A label passes both ways between the same sample of two datasets, and only from the source to a sample that was reworded.
CREATE OR REPLACE VIEW _label_links AS
WITH sources AS (
    SELECT d.dataset_id, arg_min(s.dataset_id, (s.dataset <> (d.manifest ->> '$.source.dataset'), s.imported_at)) AS source_dataset
    FROM _datasets d JOIN _datasets s ON s.dataset_id <> d.dataset_id AND (
        s.dataset = (d.manifest ->> '$.source.dataset') OR (s.summary ->> 'content_sha256') = (d.manifest ->> '$.source.content_sha256')
    )
    GROUP BY d.dataset_id
    UNION
    SELECT r.dataset_id, s.dataset_id FROM _runs r JOIN _datasets s ON s.dataset = (provenance ->> '$.loaded.matched.dataset')
),
made AS (
    SELECT
        *, format IN ('relations', 'statements') AS is_converted,
        unnest(list_distinct(CASE
            WHEN is_converted THEN [metadata ->> 'derived_from']
            WHEN format = 'complete' THEN [sample_id, regexp_replace(sample_id, '-swapped$', '')]
            ELSE [sample_id]
        END)) AS source_sample
    FROM sources JOIN _datasets USING (dataset_id) JOIN _samples USING (dataset_id)
),
links AS (
    SELECT
        source_dataset, source_sample, m.dataset_id, m.sample_id,
        (m.sample_id, m.kind, m.question, m.answer) IS NOT DISTINCT FROM (s.sample_id, s.kind, s.question, s.answer) AS is_same
    FROM made m JOIN _samples s ON s.dataset_id = source_dataset AND s.sample_id = source_sample
    WHERE m.image_sha256 IS NOT DISTINCT FROM s.image_sha256 AND (is_same OR is_converted OR m.sample_id <> s.sample_id)
)
SELECT source_dataset AS dataset_id, source_sample AS sample_id, dataset_id AS to_dataset, sample_id AS to_sample FROM links
UNION ALL
SELECT dataset_id, sample_id, source_dataset, source_sample FROM links WHERE is_same;
COMMENT ON VIEW _label_links IS 'Private. One row per sample and sample of a split, of its source or of a matched log that has its labels too.';

-- Rows of labels, and their copies for every sample that they pass to. The newest stands; a NULL value removes.
CREATE OR REPLACE MACRO _passed_on(label_rows) AS TABLE
WITH RECURSIVE links AS MATERIALIZED (FROM _label_links),
reached AS (
    SELECT dataset_id, sample_id, key, value, labelled_at FROM query_table(label_rows)
    UNION
    SELECT to_dataset, to_sample, key, value, labelled_at FROM reached JOIN links USING (dataset_id, sample_id)
)
SELECT dataset_id, sample_id, key, arg_max_null(value, labelled_at) AS value, max(labelled_at) AS labelled_at
FROM reached GROUP BY dataset_id, sample_id, key;

CREATE OR REPLACE VIEW _unshared_labels AS
FROM _sample_labels ANTI JOIN (
    SELECT to_dataset AS dataset_id, to_sample AS sample_id, key, value FROM _sample_labels JOIN _label_links USING (dataset_id, sample_id)
) USING (dataset_id, sample_id, key, value);
COMMENT ON VIEW _unshared_labels IS 'Private. The labels that would be lost with their dataset.';
