-- SEER's accuracy tables, in percent. `seerdb report` adds intervals and p-values.

CREATE OR REPLACE MACRO _seer_accuracy(slicing) AS TABLE
SELECT
    run, model, dataset, slice, tau, count(*) AS n, count(*) FILTER (answered) AS answered,
    _percent_true("full") AS "full", _percent_true(marker) AS marker, _percent_true(seer) AS seer,
    _gain(seer_correct, full_correct) AS gain,
    count(*) FILTER (fixed) AS fixed, count(*) FILTER (broken) AS broken,
    count(*) FILTER (failed) AS failed, count(*) FILTER (pending) AS pending,
    oracle, _percent_true("full") AS full_accuracy
FROM _seer_slices(slicing)
GROUP BY run, model, dataset, slice, tau, oracle;

CREATE OR REPLACE VIEW seer_main AS SELECT * RENAME (slice AS family) FROM _seer_accuracy('family');
COMMENT ON VIEW seer_main IS 'Full, Marker and SEER accuracy: one row per run (family `all`), and one per family.';

CREATE OR REPLACE VIEW seer_by_relation AS SELECT * RENAME (slice AS relation) FROM _seer_accuracy('relation');
COMMENT ON VIEW seer_by_relation IS 'The main table, one row per run and relation.';

CREATE OR REPLACE VIEW seer_by_subset AS SELECT * RENAME (slice AS subset) FROM _seer_accuracy('subset');
COMMENT ON VIEW seer_by_subset IS 'The main table on the hard subset and on the rest, for datasets that flag it.';

CREATE OR REPLACE VIEW seer_ablation AS
SELECT run, model, dataset, policy, tau, n, answered, accuracy, baseline_accuracy, gain, fixed, broken, failed, pending
FROM policy_accuracy JOIN (SELECT run, tau FROM _run_settings WHERE method = 'seer') USING (run);
COMMENT ON VIEW seer_ablation IS 'One row per SEER run and policy, controls included, against Full.';

-- Confidences with the same nearest grid point, and on the same side of it, pass the same thresholds.
CREATE OR REPLACE VIEW seer_sweep AS
WITH alike AS (
    SELECT
        run, model, dataset, answered, by_geometry, by_margin, count(*) AS n,
        any_value(geometry_prediction) AS geometry_prediction, any_value(confidence) AS confidence
    FROM _seer_both_ways w
    GROUP BY run, model, dataset, answered, by_geometry, by_margin, w.geometry_prediction IS NULL,
        round(w.confidence * 100), w.confidence >= round(w.confidence * 100) / 100
)
SELECT
    run, model, dataset, tau, sum(n)::BIGINT AS n, sum(n * answered::INTEGER)::BIGINT AS answered,
    percent(sum(n * accuracy::INTEGER), sum(n) FILTER (answered)) AS accuracy,
    percent(sum(n * geometry_coverage::INTEGER), sum(n) FILTER (answered)) AS geometry_coverage,
    percent(sum(n * geometry_precision::INTEGER), sum(n) FILTER (geometry_precision IS NOT NULL)) AS geometry_precision
FROM _seer_swept('alike', list_transform(range(101), lambda step: step / 100))
GROUP BY run, model, dataset, tau;
COMMENT ON VIEW seer_sweep IS 'One row per SEER run and tau from 0 to 1 in steps of 0.01.';

CREATE OR REPLACE VIEW seer_reciprocal AS
SELECT
    run, model, dataset, tau, count(*) AS n, count(*) FILTER (answered) AS answered,
    _percent_true(seer) AS seer, _percent_true(reciprocal) AS reciprocal,
    count(*) FILTER (triggered) AS triggered, count(*) FILTER (changed) AS changed,
    count(*) FILTER (fixed) AS fixed, count(*) FILTER (broken) AS broken, count(*) FILTER (unanswered) AS unanswered
FROM _seer_checked
GROUP BY run, model, dataset, tau;
COMMENT ON VIEW seer_reciprocal IS 'One row per run with the reciprocal check: what it changed in SEER''s decisions.';

CREATE OR REPLACE VIEW seer_confusion AS
SELECT run, model, dataset, policy, answer, prediction, count(*) AS n FROM _seer_confused GROUP BY ALL;
COMMENT ON VIEW seer_confusion IS 'One row per run, policy, gold answer and prediction.';

CREATE OR REPLACE VIEW seer_by_position AS
SELECT
    run, model, dataset, tau, n_options, answer_position, count(*) AS n, count(*) FILTER (answered) AS answered,
    _percent_true("full") AS "full", _percent_true(marker) AS marker, _percent_true(seer) AS seer,
    _percent_true("full") AS full_accuracy
FROM _seer_flags
GROUP BY run, model, dataset, tau, n_options, answer_position;
COMMENT ON VIEW seer_by_position IS 'Accuracy by the place of the gold answer among the options, which shows position bias.';
