-- One row per statement that RECAP has probes for.
SELECT
    * EXCLUDE (failed),
    prediction = answer AS correct, correct AS baseline_correct, decision_status(prediction, failed) AS status,
    true AS is_final, true AS is_baseline, true AS is_compared
FROM _all_recap_direct
