-- From a sample's boxes and scores to each SEER policy's answer.

CREATE OR REPLACE VIEW _all_seer_evidence AS
WITH scores AS (
    SELECT
        run_id, position,
        any_value(best) FILTER (role = 'full') AS full_best,
        any_value(margin) FILTER (role = 'full') AS full_margin,
        any_value(best) FILTER (role = 'marker') AS marker_best,
        any_value(margin) FILTER (role = 'marker') AS marker_margin,
        any_value(best) FILTER (role = 'reverse_full') AS reverse_full_best,
        any_value(best) FILTER (role = 'reverse_marker') AS reverse_marker_best
    FROM _steps JOIN _results USING (request)
    WHERE role IN ('full', 'marker', 'reverse_full', 'reverse_marker')
    GROUP BY ALL
),
failures AS (
    SELECT run_id, position, list(DISTINCT CASE WHEN is_grounding(role) THEN 'ground' ELSE role END) AS failed_roles
    FROM _steps JOIN _failures USING (request)
    GROUP BY ALL
),
leaning AS (
    SELECT
        s.*, valid, p.subject_box AS subject_found, p.object_box AS object_found,
        CASE WHEN kind = 'statement' THEN relation END AS claim,
        CASE WHEN valid THEN geometry_lean(family, p.subject_box, p.object_box, grounding <> 'scan') END AS lean
    FROM _all_run_samples s LEFT JOIN _plans p USING (run_id, position)
    WHERE method = 'seer'
),
placed AS (SELECT *, geometry_relation(family, lean) AS placement FROM leaning)
SELECT
    placed.*,
    geometry_answer(placement, claim, options) AS geometry_prediction,
    geometry_confidence(lean) AS confidence,
    options[full_best] AS full_prediction, full_margin,
    options[marker_best] AS marker_prediction, marker_margin,
    options[reverse_full_best] AS reverse_full_prediction,
    options[reverse_marker_best] AS reverse_marker_prediction,
    failed_roles,
    -- Geometry can decide a sample before the views are scored. To judge it then would score SEER on its easiest samples.
    coalesce(full_best IS NOT NULL AND (NOT valid OR marker_best IS NOT NULL), false) AS answered
FROM placed LEFT JOIN scores USING (run_id, position) LEFT JOIN failures USING (run_id, position);
COMMENT ON VIEW _all_seer_evidence IS 'Private. One row per sample of a SEER run: all that a policy reads.';

CREATE OR REPLACE VIEW _seer_evidence AS FROM _kept('_all_seer_evidence');
COMMENT ON VIEW _seer_evidence IS 'Private. The same, less excluded samples.';

CREATE OR REPLACE VIEW _all_seer_decided AS
WITH judged AS (SELECT *, geometry_eligible(geometry_prediction, confidence, tau) AS eligible FROM _all_seer_evidence),
sourced AS (
    SELECT
        *,
        seer_source(valid, eligible, full_margin, marker_margin) AS source,
        CASE WHEN valid THEN 'marker' WHEN NOT valid THEN 'full' END AS marker_source,
        reciprocal_triggered(claim, options, valid, eligible, full_prediction, marker_prediction) AS triggered
    FROM judged
)
SELECT
    *,
    source_prediction(source, geometry_prediction, full_prediction, marker_prediction) AS prediction,
    reciprocal_source(
        source, triggered,
        is_consistent(claim, full_prediction, reverse_full_prediction),
        is_consistent(claim, marker_prediction, reverse_marker_prediction)
    ) AS checked_source
FROM sourced;
COMMENT ON VIEW _all_seer_decided IS 'Private. The evidence, with SEER''s decision at the run''s own tau.';

CREATE OR REPLACE VIEW _seer_decided AS FROM _kept('_all_seer_decided');
COMMENT ON VIEW _seer_decided IS 'Private. The same, less excluded samples.';

CREATE OR REPLACE VIEW seer_evidence AS
SELECT
    run, model, dataset, sample_id, image_id, family, relation, answer, tau, valid,
    geometry_prediction, confidence, eligible, full_prediction, full_margin, marker_prediction, marker_margin,
    source, prediction, triggered, reverse_full_prediction, reverse_marker_prediction
FROM _seer_decided;
COMMENT ON VIEW seer_evidence IS 'One row per sample of a SEER run: what geometry, Full and Marker each said, and which won.';

CREATE OR REPLACE VIEW _all_seer_outcomes AS
SELECT
    *, decision_status(nullif(answered, false), list_has_any(failed_roles, ['ground', 'full', 'marker'])) AS status,
    CASE WHEN answered THEN full_prediction = answer END AS full_correct,
    CASE WHEN answered THEN source_prediction(marker_source, NULL, full_prediction, marker_prediction) = answer END AS marker_correct,
    CASE WHEN answered THEN prediction = answer END AS seer_correct
FROM _all_seer_decided;
COMMENT ON VIEW _all_seer_outcomes IS 'Private. One row per sample, with Full, Marker and SEER side by side.';

CREATE OR REPLACE VIEW _seer_outcomes AS FROM _kept('_all_seer_outcomes');
COMMENT ON VIEW _seer_outcomes IS 'Private. The same, less excluded samples.';

CREATE OR REPLACE MACRO seer_at(tau) AS TABLE
WITH sourced AS (
    SELECT
        e.*,
        seer_source(valid, geometry_eligible(geometry_prediction, confidence, tau), full_margin, marker_margin) AS source
    FROM (SELECT * RENAME (tau AS own_tau) FROM _seer_evidence) e
),
decided AS (
    SELECT *, source_prediction(source, geometry_prediction, full_prediction, marker_prediction) AS prediction FROM sourced
)
SELECT run, model, sample_id, source, prediction, CASE WHEN answered THEN prediction = answer END AS correct FROM decided;
COMMENT ON MACRO TABLE seer_at IS 'SEER''s decisions at any threshold, with no new inference.';

CREATE OR REPLACE VIEW _all_seer_policies AS
WITH choices AS (
    SELECT *, unnest(['full', 'marker', 'margin', 'geometry_full', 'seer', 'seer_reciprocal'] || controls) AS policy
    FROM _all_seer_outcomes
),
control_scores AS (
    SELECT run_id, position, role AS policy, best AS control_best
    FROM (SELECT run_id, unnest(controls) AS role FROM _run_settings WHERE method = 'seer')
    JOIN _steps USING (run_id, role) JOIN _results USING (request)
),
sourced AS (
    SELECT
        * REPLACE (
            CASE policy
                WHEN 'full' THEN 'full'
                WHEN 'marker' THEN marker_source
                WHEN 'margin' THEN seer_source(valid, false, full_margin, marker_margin)
                WHEN 'geometry_full' THEN CASE WHEN eligible THEN 'geometry' WHEN valid IS NOT NULL THEN 'full' END
                WHEN 'seer' THEN source
                WHEN 'seer_reciprocal' THEN checked_source
                ELSE CASE WHEN valid THEN policy WHEN NOT valid THEN 'full' END
            END AS source
        )
    FROM choices LEFT JOIN control_scores USING (run_id, position, policy)
    WHERE reciprocal OR policy <> 'seer_reciprocal'
)
SELECT
    run_id, position, run, model, dataset, sample_id, image_id, family, relation, hard, answer, policy, source,
    full_correct, status AS sample_status,
    CASE
        WHEN valid AND list_contains(controls, policy) THEN options[control_best]
        ELSE source_prediction(source, geometry_prediction, full_prediction, marker_prediction)
    END AS prediction,
    CASE
        WHEN failed_roles IS NULL THEN false
        WHEN source IS NOT NULL THEN list_contains(failed_roles, source)
        WHEN valid IS NULL THEN list_contains(failed_roles, 'ground')
        ELSE list_has_any(failed_roles, ['full', 'marker'])
            OR (policy = 'seer_reciprocal' AND list_has_any(failed_roles, ['reverse_full', 'reverse_marker']))
    END AS failed
FROM sourced;
COMMENT ON VIEW _all_seer_policies IS 'Private. One row per sample and policy, controls included. An invalid pair keeps the Full answer.';

CREATE OR REPLACE VIEW _seer_policies AS FROM _kept('_all_seer_policies');
COMMENT ON VIEW _seer_policies IS 'Private. The same, less excluded samples.';
