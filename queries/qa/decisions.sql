-- One row per sample, and one more for each control, for the vote of its repeats and for another tool's verdict. Each group holds the plain answer, which is the baseline.
WITH askings AS (FROM _all_qa_askings), -- named once, since planning it is most of a small query's time
spread AS (
    SELECT
        *,
        unnest(CASE WHEN role = 'answer' THEN list_prepend('direct', controls) WHEN role LIKE 'rotation%' THEN ['circular'] ELSE [role] END) AS policy
    FROM askings WHERE role NOT LIKE 'repeat%'
),
grouped AS (
    SELECT
        run_id, position, run, model, dataset, sample_id, image_id, family, relation, answer, policy, is_current,
        -- Of a policy's own askings, the worst speaks for all: so circular is right only if every rotation is.
        min((list_position(['failed', 'pending', 'refused', 'unparsed', 'done'], status), correct, role, prediction, status))
            FILTER (role <> 'answer' OR policy IN ('direct', 'circular')) AS worst,
        bool_or(correct AND role = 'answer') AS baseline_correct,
        any_value(status) FILTER (role = 'answer') AS sample_status
    FROM spread GROUP BY ALL
)
SELECT
    * EXCLUDE (is_current, worst), 'full' AS source,
    CASE WHEN is_current OR policy = 'direct' THEN worst[4] END AS prediction,
    (is_current OR policy = 'direct') AND coalesce(worst[2], false) AS correct,
    coalesce(CASE WHEN is_current OR policy = 'direct' THEN worst[5] END, 'pending') AS status,
    policy = 'direct' AND run_id NOT IN (SELECT run_id FROM _verdicts) AS is_final,
    policy = 'direct' AS is_baseline, policy = 'direct' AS is_compared
FROM grouped
UNION ALL BY NAME
SELECT
    g.* EXCLUDE (is_current, worst) REPLACE (t.policy AS policy), 'full' AS source, prediction, coalesce(credit = 1, false) AS correct,
    CASE WHEN credit IS NULL THEN 'pending' ELSE 'done' END AS status, true AS is_final, false AS is_baseline, true AS is_compared
FROM (FROM grouped WHERE policy = 'direct') g JOIN (FROM _gradings SEMI JOIN _verdicts USING (run_id)) t USING (run_id)
LEFT JOIN _verdicts USING (run_id, position)
UNION ALL BY NAME
SELECT *, 'majority' AS policy, 'full' AS source, false AS is_final, false AS is_baseline, false AS is_compared FROM _majorities_in('askings')
