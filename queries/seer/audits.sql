-- What two annotators said, and how SEER does where they agree.

CREATE OR REPLACE VIEW audit_labels AS
SELECT audit, l.kind, dataset, sample_id, card, l.question, label_a, label_b
FROM _audit_labels l JOIN _samples USING (dataset_id, position) JOIN _datasets USING (dataset_id);
COMMENT ON VIEW audit_labels IS 'One row per card and question of a loaded audit.';

CREATE OR REPLACE VIEW audit_agreement AS
WITH observed AS (
    SELECT
        audit, kind, dataset, question, count(*) AS n, count(*) FILTER (label_a = label_b) AS agreed,
        count(*) FILTER (CASE kind WHEN 'grounding' THEN 'unjudgeable' ELSE 'cannot_tell' END IN (label_a, label_b)) AS cannot_tell
    FROM audit_labels GROUP BY ALL
),
by_chance AS (
    SELECT audit, dataset, question, sum(a.n * b.n) AS pairs
    FROM (SELECT audit, dataset, question, label_a AS label, count(*) AS n FROM audit_labels GROUP BY ALL) a
    JOIN (SELECT audit, dataset, question, label_b AS label, count(*) AS n FROM audit_labels GROUP BY ALL) b USING (audit, dataset, question, label)
    GROUP BY ALL
)
SELECT
    audit, kind, dataset, question, n, percent(agreed, n) AS agreement,
    (n * agreed - coalesce(pairs, 0)) / nullif(n * n - coalesce(pairs, 0), 0) AS kappa, cannot_tell
FROM observed LEFT JOIN by_chance USING (audit, dataset, question);
COMMENT ON VIEW audit_agreement IS 'One row per audit, dataset and question: how far the two annotators agree.';

-- A semantic audit is about the dataset, so it serves every run on it; a grounding audit, every run with those boxes.
CREATE OR REPLACE VIEW _audited AS
WITH cards AS (
    SELECT
        audit, l.kind AS audit_kind, dataset_id, position, any_value(boxes) AS boxes,
        bool_and(label_a = label_b AND label_a = CASE l.question WHEN 'pair_correct' THEN 'yes' WHEN 'another_valid' THEN 'no' ELSE answer END) AS strict,
        any_value(CASE WHEN label_a = label_b THEN label_a ELSE 'no consensus' END) AS agreed_label
    FROM _audit_labels l JOIN _samples USING (dataset_id, position)
    GROUP BY audit, l.kind, dataset_id, position, card
)
SELECT
    run, model, dataset, tau, audit, audit_kind, position, image_id, answered, full_correct, marker_correct, seer_correct,
    unnest(CASE WHEN audit_kind = 'grounding' THEN [agreed_label] WHEN strict THEN ['all audited', 'strict consensus'] ELSE ['all audited'] END) AS consensus
FROM _seer_outcomes JOIN cards USING (dataset_id, position)
WHERE audit_kind = 'semantic' OR boxes = [
    subject_found.x1, subject_found.y1, subject_found.x2, subject_found.y2, object_found.x1, object_found.y1, object_found.x2, object_found.y2
];
COMMENT ON VIEW _audited IS 'Private. One row per SEER run, audited sample and consensus group.';

CREATE OR REPLACE MACRO _audit_accuracy(wanted) AS TABLE
SELECT
    run, model, dataset, audit, consensus, tau, count(*) AS n, count(*) FILTER (answered) AS answered,
    _percent_true(full_correct) AS "full", _percent_true(marker_correct) AS marker, _percent_true(seer_correct) AS seer,
    _gain(seer_correct, full_correct) AS gain,
    count(*) FILTER (seer_correct AND NOT full_correct) AS fixed,
    count(*) FILTER (full_correct AND NOT seer_correct) AS broken,
    "full" AS full_accuracy
FROM _audited
WHERE audit_kind = wanted
GROUP BY run, model, dataset, audit, consensus, tau;

CREATE OR REPLACE VIEW audit_semantic AS FROM _audit_accuracy('semantic');
COMMENT ON VIEW audit_semantic IS 'SEER on all audited samples, and on those that both annotators confirm without reserve.';

CREATE OR REPLACE VIEW audit_grounding AS FROM _audit_accuracy('grounding');
COMMENT ON VIEW audit_grounding IS 'Accuracy by what both annotators said of the predicted boxes.';
