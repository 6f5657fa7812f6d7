-- SEER's accuracy tables, in percent. `seerdb report` adds intervals and p-values.

CREATE OR REPLACE MACRO _seer_slices(slicing) AS TABLE
SELECT
    *,
    unnest(CASE slicing
        WHEN 'family' THEN ['all', family]
        WHEN 'relation' THEN [relation]
        ELSE CASE WHEN hard THEN ['hard'] WHEN NOT hard THEN ['not hard'] ELSE [] END
    END) AS slice
FROM _seer_outcomes;

CREATE OR REPLACE MACRO _seer_accuracy(slicing) AS TABLE
SELECT
    run, model, dataset, slice, tau, count(*) AS n,
    percent(count(*) FILTER (full_correct), count(*)) AS "full",
    percent(count(*) FILTER (marker_correct), count(*)) AS marker,
    percent(count(*) FILTER (seer_correct), count(*)) AS seer,
    _gain(seer_correct, full_correct) AS gain,
    count(*) FILTER (seer_correct AND NOT full_correct) AS fixed,
    count(*) FILTER (full_correct AND NOT seer_correct) AS broken,
    count(*) FILTER (status = 'failed') AS failed,
    count(*) FILTER (status = 'pending') AS pending,
    oracle, "full" AS full_accuracy
FROM _seer_slices(slicing)
GROUP BY run, model, dataset, slice, tau, oracle;

CREATE OR REPLACE VIEW seer_main AS SELECT * RENAME (slice AS family) FROM _seer_accuracy('family');
COMMENT ON VIEW seer_main IS 'Full, Marker and SEER accuracy: one row per run (family `all`), and one per family.';

CREATE OR REPLACE VIEW seer_by_relation AS SELECT * RENAME (slice AS relation) FROM _seer_accuracy('relation');
COMMENT ON VIEW seer_by_relation IS 'The main table, one row per run and relation.';

CREATE OR REPLACE VIEW seer_by_subset AS SELECT * RENAME (slice AS subset) FROM _seer_accuracy('subset');
COMMENT ON VIEW seer_by_subset IS 'The main table on the hard subset and on the rest, for datasets that mark it.';

CREATE OR REPLACE VIEW seer_ablation AS
SELECT run, model, dataset, policy, tau, n, accuracy, gain, fixed, broken, failed, pending
FROM policy_accuracy JOIN (SELECT run, tau FROM _run_settings WHERE method = 'seer') USING (run);
COMMENT ON VIEW seer_ablation IS 'One row per SEER run and policy, controls included, against Full.';

-- A sample has two possible outcomes, with geometry and without, so it is decided twice and not once per tau.
CREATE OR REPLACE VIEW seer_sweep AS
WITH grid AS (SELECT step / 100 AS tau FROM range(101) t(step)),
outcomes AS (
    SELECT
        run, model, dataset, CASE WHEN status = 'done' THEN geometry_prediction END AS geometry_prediction, confidence,
        is_correct(geometry_prediction, answer) AS by_geometry,
        status = 'done' AND is_correct(
            source_prediction(seer_source(valid, false, full_margin, marker_margin), NULL, full_prediction, marker_prediction),
            answer
        ) AS by_margin
    FROM _seer_outcomes
),
-- Confidences with the same nearest grid point, and on the same side of it, pass the same thresholds.
alike AS (
    SELECT
        run, model, dataset, any_value(geometry_prediction) AS geometry_prediction, any_value(confidence) AS confidence,
        count(*) AS n, count(*) FILTER (by_geometry) AS by_geometry, count(*) FILTER (by_margin) AS by_margin
    FROM outcomes
    GROUP BY run, model, dataset, outcomes.geometry_prediction IS NULL,
        round(outcomes.confidence * 100), outcomes.confidence >= round(outcomes.confidence * 100) / 100
),
swept AS (SELECT *, geometry_eligible(geometry_prediction, confidence, tau) AS eligible FROM alike, grid)
SELECT
    run, model, dataset, tau, sum(n)::BIGINT AS n,
    percent(sum(CASE WHEN eligible THEN by_geometry ELSE by_margin END), sum(n)) AS accuracy,
    percent(coalesce(sum(n) FILTER (eligible), 0), sum(n)) AS geometry_coverage,
    percent(sum(by_geometry) FILTER (eligible), sum(n) FILTER (eligible)) AS geometry_precision
FROM swept
GROUP BY run, model, dataset, tau;
COMMENT ON VIEW seer_sweep IS 'One row per SEER run and tau from 0 to 1 in steps of 0.01.';

CREATE OR REPLACE VIEW seer_reciprocal AS
WITH checked AS (
    SELECT
        *,
        CASE WHEN status = 'done' THEN source_prediction(checked_source, geometry_prediction, full_prediction, marker_prediction) END AS checked
    FROM _seer_outcomes WHERE reciprocal
)
SELECT
    run, model, dataset, tau, count(*) AS n,
    percent(count(checked) FILTER (seer_correct), count(*)) AS seer,
    percent(count(*) FILTER (checked = answer), count(*)) AS reciprocal,
    count(*) FILTER (triggered) AS triggered,
    count(*) FILTER (checked <> prediction) AS changed,
    count(*) FILTER (checked = answer AND NOT seer_correct) AS fixed,
    count(*) FILTER (seer_correct AND checked <> answer) AS broken,
    count(*) - count(checked) AS unanswered
FROM checked
GROUP BY run, model, dataset, tau;
COMMENT ON VIEW seer_reciprocal IS 'One row per run with the reciprocal check: what it changed in SEER''s decisions.';

CREATE OR REPLACE VIEW seer_confusion AS
SELECT run, model, dataset, policy, answer, CASE WHEN sample_status = 'done' THEN prediction END AS prediction, count(*) AS n
FROM _seer_policies
WHERE policy IN ('full', 'marker', 'seer')
GROUP BY ALL;
COMMENT ON VIEW seer_confusion IS 'One row per run, policy, gold answer and prediction.';

CREATE OR REPLACE VIEW seer_by_position AS
SELECT
    run, model, dataset, tau, len(options) AS n_options, list_position(options, answer) AS answer_position, count(*) AS n,
    percent(count(*) FILTER (full_correct), count(*)) AS "full",
    percent(count(*) FILTER (marker_correct), count(*)) AS marker,
    percent(count(*) FILTER (seer_correct), count(*)) AS seer,
    "full" AS full_accuracy
FROM _seer_outcomes
GROUP BY run, model, dataset, tau, n_options, answer_position;
COMMENT ON VIEW seer_by_position IS 'Accuracy by the place of the gold answer among the options, which shows position bias.';
