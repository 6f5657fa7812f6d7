-- Each of SEER's errors, put down to the first stage that failed.

CREATE OR REPLACE MACRO _centre_in(a, b) AS
    (a['x1'] + a['x2']) / 2 BETWEEN b['x1'] AND b['x2'] AND (a['y1'] + a['y2']) / 2 BETWEEN b['y1'] AND b['y2'];

-- A box from a scan or a point has a place and no size, so it is held only to the place.
CREATE OR REPLACE MACRO _box_finds(found, annotated, sized) AS
    CASE WHEN sized THEN box_iou(found, annotated) >= 0.5 ELSE _centre_in(found, annotated) OR _centre_in(annotated, found) END;

CREATE OR REPLACE VIEW _seer_blamed AS
WITH errors AS (
    SELECT
        run_id, run, position, model, dataset, sample_id, source, prediction, answer, valid, family, claim, options,
        subject_found, object_found, _clipped(subject_box, width, height) AS subject_true, _clipped(object_box, width, height) AS object_true,
        grounding <> 'scan' AND (settings ->> 'box_format') IS DISTINCT FROM 'points' AS sized
    FROM _seer_outcomes JOIN (SELECT run_id, settings FROM _runs) USING (run_id)
    WHERE status = 'done' AND NOT seer_correct
),
compared AS (
    SELECT
        *, box_iou(subject_found, subject_true) AS subject_iou, box_iou(object_found, object_true) AS object_iou,
        _box_finds(subject_found, subject_true, sized) AS finds_subject, _box_finds(object_found, object_true, sized) AS finds_object,
        _box_finds(subject_found, object_true, sized) AND _box_finds(object_found, subject_true, sized) AS are_found_crosswise,
        geometry_lean(family, subject_true, object_true, true) AS true_lean
    FROM errors
),
placed AS (SELECT *, geometry_relation(family, true_lean) AS true_placement FROM compared)
SELECT
    run_id, run, position, model, dataset, sample_id,
    CASE
        WHEN NOT valid THEN 'invalid_grounding'
        WHEN subject_iou IS NULL OR object_iou IS NULL THEN 'unannotated'
        WHEN are_found_crosswise AND NOT finds_subject AND NOT finds_object THEN 'swapped_roles'
        WHEN NOT (finds_subject AND finds_object) THEN 'wrong_box'
        -- Boxes that are near enough to match can still put a close pair the wrong way round.
        WHEN source = 'geometry' AND geometry_answer(true_placement, claim, options) = answer THEN 'wrong_box'
        ELSE 'decision'
    END AS blame,
    source, prediction, answer, subject_iou, object_iou
FROM placed;
COMMENT ON VIEW _seer_blamed IS 'Private. `seer_errors`, with its keys.';

CREATE OR REPLACE VIEW seer_errors AS SELECT * EXCLUDE (run_id, position) FROM _seer_blamed;
COMMENT ON VIEW seer_errors IS 'One row per sample that SEER got wrong, once Full and Marker have answered too, and the first stage that failed.';

CREATE OR REPLACE VIEW seer_blame AS
WITH blamed AS (
    SELECT
        run, count(*) AS errors,
        count(*) FILTER (blame = 'invalid_grounding') AS invalid_grounding, count(*) FILTER (blame = 'wrong_box') AS wrong_box,
        count(*) FILTER (blame = 'swapped_roles') AS swapped_roles, count(*) FILTER (blame = 'decision') AS decision,
        count(*) FILTER (blame = 'unannotated') AS unannotated
    FROM _seer_blamed GROUP BY run
),
sizes AS (
    SELECT run, model, dataset, tau, count(*) AS n, count(*) FILTER (status <> 'done') AS unanswered FROM _seer_outcomes GROUP BY ALL
)
SELECT
    run, model, dataset, tau, n, n - unanswered AS answered,
    coalesce(errors, 0) AS errors, coalesce(invalid_grounding, 0) AS invalid_grounding, coalesce(wrong_box, 0) AS wrong_box,
    coalesce(swapped_roles, 0) AS swapped_roles, coalesce(decision, 0) AS decision, coalesce(unannotated, 0) AS unannotated,
    unanswered
FROM sizes LEFT JOIN blamed USING (run);
COMMENT ON VIEW seer_blame IS 'One row per SEER run: its errors, counted by the first stage that failed.';
