-- Whether a model looks: each control against the plain answers.

CREATE OR REPLACE VIEW _qa_controlled AS
WITH changes AS (
    SELECT run_id, position, CASE WHEN own.role LIKE 'rotation%' THEN 'circular' ELSE own.role END AS policy, true AS is_changed
    FROM _steps own JOIN (FROM _steps WHERE role = 'answer') plain USING (run_id, position)
    WHERE own.request <> plain.request GROUP BY ALL
)
SELECT *, is_changed IS NOT NULL AS changed
FROM _flagged('_qa_decisions') LEFT JOIN changes USING (run_id, position, policy)
WHERE policy <> 'majority' AND run_id IN (SELECT run_id FROM _run_settings WHERE len(controls) > 0);
COMMENT ON VIEW _qa_controlled IS 'Private. One row per sample and policy of `qa_controls`, with its flags.';

CREATE OR REPLACE VIEW qa_controls AS
SELECT
    run, model, dataset, policy, count(*) AS n, count(*) FILTER (changed) AS changed,
    _percent_true(accuracy) AS accuracy, _gain(correct, baseline_correct) AS gain,
    count(*) FILTER (fixed) AS fixed, count(*) FILTER (broken) AS broken,
    count(*) FILTER (unparsed) AS unparsed, count(*) FILTER (failed) AS failed, count(*) FILTER (pending) AS pending
FROM _qa_controlled
GROUP BY run, model, dataset, policy;
COMMENT ON VIEW qa_controls IS 'One row per question-answering run that has controls, and per policy: `direct` and each control.';
