-- Accuracy on wide and tall images
SELECT run, sample_id, CASE WHEN width > height THEN 'wide' ELSE 'tall' END AS shape, correct, baseline_correct
FROM run_samples
WHERE status IS NOT NULL  -- RECAP asks only some samples
