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

CREATE OR REPLACE MACRO _edges(first, second) AS [first.x1, first.y1, first.x2, first.y2, second.x1, second.y1, second.x2, second.y2];

CREATE OR REPLACE VIEW _audit_cards AS
SELECT
    audit, l.kind AS audit_kind, dataset_id, position, any_value(boxes) AS boxes, any_value([label_a, label_b]) AS labels,
    any_value(drawn_from) AS drawn_from,
    any_value([label_a = 'yes', label_b = 'yes']) FILTER (l.question = 'pair_correct') AS pair_correct,
    any_value([label_a = answer, label_b = answer]) FILTER (l.question = 'supported_answer') AS answer_supported,
    any_value([label_a = 'yes', label_b = 'yes']) FILTER (l.question = 'another_valid') AS another_valid,
    [bool_and(label_a = confirming), bool_and(label_b = confirming)] AS confirmed
FROM _audit_labels l JOIN _samples USING (dataset_id, position),
    LATERAL (SELECT CASE l.question WHEN 'pair_correct' THEN 'yes' WHEN 'another_valid' THEN 'no' ELSE answer END AS confirming)
GROUP BY audit, l.kind, dataset_id, position, card;
COMMENT ON VIEW _audit_cards IS 'Private. One row per card. Each list has what sheets A and B say; `labels` is for a grounding card.';

-- A semantic audit is about the dataset, so it serves every run on it; a grounding audit, every run with those boxes.
CREATE OR REPLACE VIEW _audited AS
SELECT
    run, model, dataset, tau, audit, audit_kind, position, image_id, answered, full_correct, marker_correct, seer_correct,
    unnest(CASE
        WHEN audit_kind = 'grounding' THEN [CASE WHEN labels[1] = labels[2] THEN labels[1] ELSE 'no consensus' END]
        WHEN list_bool_and(confirmed) THEN ['all audited', 'strict consensus']
        ELSE ['all audited']
    END) AS consensus
FROM _seer_outcomes JOIN _audit_cards USING (dataset_id, position)
WHERE audit_kind = 'semantic' OR boxes = _edges(subject_found, object_found);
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
