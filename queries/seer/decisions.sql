-- One row per sample and policy.
SELECT
    * EXCLUDE (failed) RENAME (full_correct AS baseline_correct),
    prediction = answer AS correct, _worse_status(decision_status(prediction, failed), sample_status) AS status,
    policy = 'seer' AS is_final, policy = 'full' AS is_baseline, policy IN ('full', 'marker', 'seer') AS is_compared
FROM _all_seer_policies
