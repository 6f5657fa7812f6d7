-- Every run's answers, in one shape.

CREATE OR REPLACE VIEW _decisions AS FROM _method_decisions UNION ALL BY NAME FROM _plugin_policy_decisions;
COMMENT ON VIEW _decisions IS 'Private. Decisions, with the columns that tables group by.';

CREATE OR REPLACE VIEW _counted_decisions AS FROM _counted('_decisions');
COMMENT ON VIEW _counted_decisions IS 'Private. Decisions as tables count them.';

CREATE OR REPLACE VIEW _unfinished_samples AS
SELECT run, count(*) FILTER (state = 'failed') AS failed, count(*) FILTER (state = 'pending') AS pending
FROM _sample_states SEMI JOIN _method_decisions USING (run_id, position) GROUP BY run;
COMMENT ON VIEW _unfinished_samples IS 'Private. One row per run: its samples that wait for any step, be it a probe or a control.';

-- Ordered, since DuckDB 1.5 can stall while it streams a long UNION ALL.
CREATE OR REPLACE VIEW decisions AS
SELECT run, model, sample_id, policy, source, prediction, correct, answer, status FROM _decisions ORDER BY run, position;
COMMENT ON VIEW decisions IS 'One row per run, sample and policy, whether or not the sample has been answered yet.';

CREATE OR REPLACE VIEW run_samples AS FROM _side_by_side('_decisions', 'risks');
COMMENT ON VIEW run_samples IS 'One row per run and sample, with its question, final answer, other policies, risks and boxes. It needs no join.';

CREATE OR REPLACE MACRO _decision_slices(field) AS TABLE
SELECT d.*, _slice(field, s.metadata, s.answer, s.relation, s.family, l.label_value) AS slice
FROM _decisions d JOIN _run_samples s USING (run_id, position)
LEFT JOIN _labelled(field) l ON l.dataset = s.dataset AND l.sample_id = s.sample_id;

CREATE OR REPLACE MACRO _policies_in(sliced_rows) AS TABLE
SELECT
    run, model, dataset, slice, policy, bool_or(is_baseline) AS is_baseline, count(*) AS n, count(*) FILTER (answered) AS answered,
    _percent_true(accuracy) AS accuracy, _percent_true(baseline_accuracy) AS baseline_accuracy, _gain(correct, baseline_correct) AS gain,
    count(*) FILTER (fixed) AS fixed, count(*) FILTER (broken) AS broken, count(*) FILTER (undecided) AS undecided,
    count(*) FILTER (unparsed) AS unparsed, count(*) FILTER (refused) AS refused,
    count(*) FILTER (failed) AS failed, count(*) FILTER (pending) AS pending
FROM _flagged(sliced_rows)
GROUP BY run, model, dataset, slice, policy;

CREATE OR REPLACE VIEW policy_accuracy AS
WITH whole AS (SELECT *, 'all' AS slice FROM _decisions) SELECT * EXCLUDE (slice) FROM _policies_in('whole');
COMMENT ON VIEW policy_accuracy IS 'One row per run and policy of any method, against the method''s baseline.';
