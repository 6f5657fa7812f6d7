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
