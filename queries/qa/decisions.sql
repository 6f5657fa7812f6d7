-- One row per sample.
SELECT
    run_id, position, run, model, dataset, sample_id, image_id, family, relation, answer,
    'direct' AS policy, 'full' AS source, prediction, correct, correct AS baseline_correct, status,
    true AS is_final, true AS is_baseline, true AS is_compared
FROM _qa_answers
