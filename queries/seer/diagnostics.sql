-- How far SEER's evidence can be trusted, and what it costs.

CREATE OR REPLACE VIEW seer_grounding AS
SELECT
    run, model, dataset, grounder, grounding, count(*) AS n, count(*) FILTER (answered) AS answered,
    _percent_true(valid_rate) AS valid_rate, count(*) FILTER (annotated) AS annotated,
    round(favg(subject_iou), 10) AS subject_iou,
    round(favg(object_iou), 10) AS object_iou,
    _percent_true(both_found) AS both_found, count(*) FILTER (refused) AS refused
FROM _seer_overlaps
GROUP BY run, model, dataset, grounder, grounding;
COMMENT ON VIEW seer_grounding IS 'One row per SEER run: how often its pairs are valid, and how they match annotated boxes.';

CREATE OR REPLACE VIEW seer_by_source AS
WITH counted AS (
    SELECT run, source, count(*) AS n, _percent_true(seer) AS seer, _percent_true("full") AS "full"
    FROM _seer_sourced GROUP BY run, source
)
SELECT
    run, model, dataset, tau, source, coalesce(n, 0) AS n, percent(coalesce(n, 0), sum(n) OVER (PARTITION BY run)) AS share,
    seer, "full", "full" AS full_accuracy
FROM (SELECT *, unnest(['geometry', 'full', 'marker']) AS source FROM _run_settings WHERE method = 'seer')
LEFT JOIN counted USING (run, source);
COMMENT ON VIEW seer_by_source IS 'One row per SEER run and source of evidence: how often it is followed, and how well it does.';

CREATE OR REPLACE VIEW seer_by_confidence AS
WITH bins(low, high) AS (VALUES (0, 0.25), (0.25, 0.5), (0.5, 0.75), (0.75, 1), (1, NULL)),
counted AS (
    SELECT
        run, confidence_from AS low, count(*) AS n,
        _percent_true(geometry_precision) AS geometry_precision, _percent_true("full") AS "full"
    FROM _seer_confidences GROUP BY run, low
)
SELECT
    run, model, dataset, low::DOUBLE AS confidence_from, high::DOUBLE AS confidence_below, coalesce(n, 0) AS n,
    geometry_precision, "full", "full" AS full_accuracy
FROM _run_settings CROSS JOIN bins LEFT JOIN counted USING (run, low)
WHERE method = 'seer';
COMMENT ON VIEW seer_by_confidence IS 'How often geometry is right, by its confidence, on the samples where it does not abstain.';

CREATE OR REPLACE VIEW seer_by_margin AS
WITH counted AS (
    SELECT run, role, margin_from, count(*) AS n, _percent_true(accuracy) AS accuracy FROM _seer_margins GROUP BY run, role, margin_from
)
SELECT run, model, dataset, role, margin_from, margin_below, coalesce(n, 0) AS n, accuracy
FROM (SELECT *, unnest(['full', 'marker']) AS role FROM _run_settings WHERE method = 'seer')
CROSS JOIN _margin_bins() LEFT JOIN counted USING (run, role, margin_from);
COMMENT ON VIEW seer_by_margin IS 'How often the Full and Marker views are right, by their own margin.';

-- What a policy needs if it stops as soon as it can: SEER scores no view once geometry has decided.
CREATE OR REPLACE VIEW seer_efficiency AS
WITH needs AS (
    SELECT run_id, position, unnest([
        {'policy': 'full', 'roles': ['full']},
        {'policy': 'marker', 'roles': [marker_source]},
        {'policy': 'seer', 'roles': views},
        {'policy': 'seer_reciprocal', 'roles': CASE WHEN triggered THEN views || ['reverse_full', 'reverse_marker'] ELSE views END}
    ] || list_transform(controls, lambda name: {'policy': name, 'roles': [CASE WHEN valid THEN name ELSE 'full' END]}), max_depth := 2)
    FROM (
        SELECT *, CASE WHEN eligible THEN [] WHEN valid THEN ['full', 'marker'] ELSE ['full'] END AS views FROM _seer_decided
    )
),
done AS (FROM needs SEMI JOIN (FROM _seer_decisions WHERE status = 'done') USING (run_id, position, policy)),
requests AS (
    SELECT DISTINCT run_id, policy, is_grounding(role) AS grounds, request, evidence
    FROM done JOIN _shown_steps USING (run_id, position)
    WHERE list_contains(roles, role) OR (is_grounding(role) AND policy <> 'full')
),
costs AS (
    SELECT
        run_id, policy, count(*) AS calls, count(*) FILTER (paid_by IS DISTINCT FROM run_id) AS reused,
        count(DISTINCT (grounds, evidence)) FILTER (evidence IS NOT NULL) AS passes, exact_sum(seconds) AS seconds,
        sum(_tokens(input_tokens, output_tokens)) AS tokens,
        bool_or(_tokens(input_tokens, output_tokens) IS NULL AND NOT (grounds AND grounding = 'detector')) AS has_unknown_tokens
    FROM requests JOIN _results USING (request) JOIN _run_settings USING (run_id)
    GROUP BY ALL
),
policies AS (
    SELECT *, unnest(['full', 'marker', 'seer'] || CASE WHEN reciprocal THEN ['seer_reciprocal'] ELSE [] END || controls) AS policy
    FROM _run_settings WHERE method = 'seer'
)
SELECT
    run, model, dataset, policy, tau, coalesce(n, 0) AS n, coalesce(n_done, 0) AS answered,
    coalesce(calls, 0) / n_done AS calls_per_sample,
    coalesce(passes, 0) / n_done AS encoder_passes_per_sample,
    CASE WHEN has_unknown_tokens IS NOT true THEN coalesce(tokens, 0) / n_done END AS tokens_per_sample,
    coalesce(seconds, 0) / n_done AS seconds_per_sample,
    percent(reused, calls) AS reused
FROM policies
LEFT JOIN (SELECT run_id, count(*) AS n FROM _run_samples WHERE method = 'seer' GROUP BY run_id) USING (run_id)
LEFT JOIN (SELECT run_id, policy, count(*) AS n_done FROM done GROUP BY ALL) USING (run_id, policy)
LEFT JOIN costs USING (run_id, policy);
COMMENT ON VIEW seer_efficiency IS 'One row per SEER run and policy: the cost of the distinct requests that its answered samples need.';
