-- The samples that SEER's tables count. Each cell is a flag, named as its column is: see `_percent_true`.

CREATE OR REPLACE VIEW _seer_flags AS
SELECT
    *, len(options) AS n_options, list_position(options, answer) AS answer_position,
    full_correct AS "full", marker_correct AS marker, seer_correct AS seer,
    seer_correct AND NOT full_correct AS fixed, full_correct AND NOT seer_correct AS broken,
    status = 'failed' AS failed, status = 'pending' AS pending
FROM _seer_outcomes;
COMMENT ON VIEW _seer_flags IS 'Private. One row per sample of a SEER run, with the flags of its accuracy tables.';

CREATE OR REPLACE MACRO _seer_slices(slicing) AS TABLE
SELECT
    *,
    unnest(CASE slicing
        WHEN 'family' THEN ['all', family]
        WHEN 'relation' THEN [relation]
        ELSE CASE WHEN hard THEN ['hard'] WHEN NOT hard THEN ['not hard'] ELSE [] END
    END) AS slice
FROM _seer_flags;

-- A sample has two possible outcomes, with geometry and without, so it is decided twice and not once per tau.
CREATE OR REPLACE VIEW _seer_both_ways AS
SELECT
    run, model, dataset, position, answered, geometry_prediction, confidence, geometry_prediction = answer AS by_geometry,
    _if_answered(
        status, source_prediction(seer_source(valid, false, full_margin, marker_margin), NULL, full_prediction, marker_prediction) = answer
    ) AS by_margin
FROM _seer_outcomes;
COMMENT ON VIEW _seer_both_ways IS 'Private. One row per sample: whether SEER is right with geometry, and without.';

CREATE OR REPLACE MACRO _seer_swept(both_ways, taus) AS TABLE
SELECT
    *, CASE WHEN answered THEN geometry_eligible(geometry_prediction, confidence, tau) END AS geometry_coverage,
    CASE WHEN geometry_coverage THEN by_geometry END AS geometry_precision,
    coalesce(geometry_precision, by_margin) AS accuracy
FROM query_table(both_ways), (SELECT unnest(taus)::DOUBLE AS tau);

CREATE OR REPLACE VIEW _seer_checked AS
WITH checked AS (
    SELECT
        *,
        CASE WHEN status = 'done' THEN source_prediction(checked_source, geometry_prediction, full_prediction, marker_prediction) END AS checked
    FROM _seer_outcomes WHERE reciprocal
)
SELECT
    run, model, dataset, tau, position,
    checked IS NOT NULL AS answered, checked IS NULL AS unanswered, triggered, checked <> prediction AS changed,
    CASE WHEN checked IS NOT NULL THEN seer_correct END AS seer, checked = answer AS reciprocal,
    checked = answer AND NOT seer AS fixed, seer AND checked <> answer AS broken
FROM checked;
COMMENT ON VIEW _seer_checked IS 'Private. One row per sample of a run with the reciprocal check, with the flags of its table.';

CREATE OR REPLACE VIEW _seer_confused AS
SELECT run, model, dataset, position, policy, answer, CASE WHEN sample_status = 'done' THEN prediction END AS prediction
FROM _seer_policies WHERE policy IN ('full', 'marker', 'seer');
COMMENT ON VIEW _seer_confused IS 'Private. One row per sample and policy of `seer_confusion`.';

CREATE OR REPLACE VIEW _seer_overlaps AS
WITH compared AS (
    SELECT
        run, model, dataset, position, grounder, grounding, valid IS NOT NULL AS answered, valid AS valid_rate,
        refused IS NOT NULL AND NOT coalesce(valid, true) AS refused,
        CASE WHEN valid THEN box_iou(subject_found, subject_true) END AS subject_iou,
        CASE WHEN valid THEN box_iou(object_found, object_true) END AS object_iou
    FROM (
        SELECT *, _clipped(subject_box, width, height) AS subject_true, _clipped(object_box, width, height) AS object_true
        FROM _seer_evidence
    )
    LEFT JOIN (
        SELECT DISTINCT run_id, position, true AS refused FROM _steps JOIN _results USING (request)
        WHERE is_grounding(role) AND refusal IS NOT NULL
    ) USING (run_id, position)
)
SELECT
    *, subject_iou + object_iou IS NOT NULL AS annotated,
    CASE WHEN annotated THEN subject_iou >= 0.5 AND object_iou >= 0.5 END AS both_found
FROM compared;
COMMENT ON VIEW _seer_overlaps IS 'Private. One row per sample, with the flags of `seer_grounding`.';

CREATE OR REPLACE VIEW _seer_sourced AS SELECT run, position, source, seer, "full" FROM _seer_flags WHERE status = 'done';
COMMENT ON VIEW _seer_sourced IS 'Private. One row per sample that `seer_by_source` counts, with its flags.';

CREATE OR REPLACE VIEW _seer_confidences AS
SELECT run, position, floor(confidence * 4) / 4 AS confidence_from, geometry_prediction = answer AS geometry_precision, "full"
FROM _seer_flags WHERE geometry_prediction IS NOT NULL AND status = 'done';
COMMENT ON VIEW _seer_confidences IS 'Private. One row per sample that `seer_by_confidence` counts, with its flags.';

CREATE OR REPLACE MACRO _margin_bins() AS TABLE
SELECT low::DOUBLE AS margin_from, high::DOUBLE AS margin_below
FROM (VALUES (0, 0.25), (0.25, 0.5), (0.5, 1), (1, 2), (2, 4), (4, NULL)) bins(low, high);

CREATE OR REPLACE VIEW _seer_margins AS
WITH margins AS (
    SELECT
        run, position, unnest(['full', 'marker']) AS role, unnest([full_margin, marker_margin]) AS margin,
        unnest([full_prediction, marker_prediction]) = answer AS accuracy
    FROM _seer_evidence
)
SELECT run, position, role, margin_from, accuracy
FROM margins JOIN _margin_bins() ON margin >= margin_from AND margin < coalesce(margin_below, 'infinity');
COMMENT ON VIEW _seer_margins IS 'Private. One row per sample and view that `seer_by_margin` counts, with its flag.';
