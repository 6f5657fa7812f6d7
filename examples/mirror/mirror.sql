-- One row per sample and policy: each view alone, and `mirror`, which follows the surer one.
WITH seen AS (
    SELECT
        run, sample_id, role, margin,
        -- What is on the left in the mirror is on the right in the image.
        CASE role WHEN 'mirrored' THEN inverse_relation(prediction) ELSE prediction END AS prediction
    FROM step_answers
)
SELECT run, sample_id, role AS policy, role AS source, prediction FROM seen
UNION ALL
SELECT run, sample_id, 'mirror', role, prediction FROM seen
QUALIFY row_number() OVER (PARTITION BY run, sample_id ORDER BY margin DESC, role) = 1  -- a tie goes to `full`
