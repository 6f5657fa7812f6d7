-- Whether a model looks, by each control against the plain answers, and how runs rank.

CREATE OR REPLACE VIEW _qa_controlled AS
WITH changes AS (
    SELECT run_id, position, CASE WHEN own.role LIKE 'rotation%' THEN 'circular' ELSE own.role END AS policy, true AS is_changed
    FROM _steps own JOIN (FROM _steps WHERE role = 'answer') plain USING (run_id, position)
    WHERE own.request <> plain.request GROUP BY ALL
)
SELECT *, is_changed IS NOT NULL AS changed
FROM _flagged('_qa_decisions') LEFT JOIN changes USING (run_id, position, policy)
WHERE policy <> 'majority' AND (is_baseline OR NOT is_final) AND run_id IN (SELECT run_id FROM _run_settings WHERE len(controls) > 0);
COMMENT ON VIEW _qa_controlled IS 'Private. One row per sample and policy of `qa_controls`, with its flags.';

CREATE OR REPLACE VIEW qa_controls AS
SELECT
    run, model, dataset, policy, count(*) AS n, count(*) FILTER (answered) AS answered, count(*) FILTER (changed) AS changed,
    _percent_true(accuracy) AS accuracy, _percent_true(baseline_accuracy) AS baseline_accuracy, _gain(correct, baseline_correct) AS gain,
    count(*) FILTER (fixed) AS fixed, count(*) FILTER (broken) AS broken,
    count(*) FILTER (unparsed) AS unparsed, count(*) FILTER (refused) AS refused,
    count(*) FILTER (failed) AS failed, count(*) FILTER (pending) AS pending
FROM _qa_controlled
GROUP BY run, model, dataset, policy;
COMMENT ON VIEW qa_controls IS 'One row per question-answering run that has controls, and per policy: `direct` and each control.';

CREATE OR REPLACE VIEW qa_leaderboard AS
WITH ranks AS (
    SELECT run, rank() OVER (PARTITION BY dataset, c.n, metric ORDER BY round(score, 9) DESC) AS rank
    FROM _category_scores(false) JOIN _completion c USING (run) SEMI JOIN (FROM _runs WHERE method = 'qa') USING (run)
    WHERE field IS NULL AND complete AND score IS NOT NULL
)
SELECT dataset, rank, qa_main.* EXCLUDE (dataset) FROM qa_main LEFT JOIN ranks USING (run);
COMMENT ON VIEW qa_leaderboard IS 'Question-answering runs. The finished ones are ranked by their overall score in `benchmark_scores`, less any excluded samples.';
