-- Question answering: each sample's graded reply, and the tables of them.

-- A reading counts only while its plan is current, so that a stopped change of grader mixes none.
CREATE OR REPLACE VIEW _all_qa_askings AS
WITH asked AS (
    SELECT
        run_id, position, role, prompt, t.options[best] AS scored, t.options AS shown, reply, cut_off, reading, rule AS stored_rule,
        error IS NOT NULL AS failed, refusal, _tokens(input_tokens, output_tokens) AS tokens, cost, t.request,
        best IS NOT NULL OR reply IS NOT NULL AS has_result
    FROM _steps t LEFT JOIN _results USING (request) LEFT JOIN _failures USING (request)
    WHERE role IN ('answer', 'blind', 'mirror', 'single_frame') OR ((role LIKE 'rotation%' OR role LIKE 'repeat%') AND role NOT LIKE '%judge')
),
failed_judges AS (
    SELECT run_id, position, role[:-7] AS role, true AS judge_failed FROM _steps JOIN _failures USING (request) WHERE role LIKE '%judge'
),
said AS (
    SELECT
        s.*, a.* EXCLUDE (run_id, position, role), coalesce(a.role, 'answer') AS role,
        coalesce(p.plan_version = s.plan_version, false) AS is_current,
        CASE
            WHEN refusal IS NOT NULL THEN NULL
            WHEN scored IS NOT NULL THEN scored
            WHEN grader = 'exact' THEN _exact_answer(normalised(reply), kind, coalesce(shown, options), force_binary, lettered)
            WHEN is_current THEN CASE WHEN options IS NULL THEN _folded(reading) ELSE reading END
        END AS given,
        CASE WHEN options IS NULL
            THEN list_transform(coalesce(accepted, [answer]), lambda own: CASE WHEN grader = 'exact' THEN normalised(own) ELSE _folded(own) END)
            ELSE coalesce(accepted, [answer])
        END AS golds
    FROM _all_run_samples s
    LEFT JOIN (FROM asked LEFT JOIN failed_judges USING (run_id, position, role)) a USING (run_id, position)
    LEFT JOIN _plans p USING (run_id, position)
    WHERE method = 'qa'
),
matched AS (
    SELECT
        *, options IS NULL AND grader <> 'exact' AS is_loose,
        CASE
            WHEN _hits_region(given, mask, answer_box, min_iou, width, height) THEN given
            WHEN is_loose THEN _matching(given, golds)
            WHEN list_contains(golds, given) THEN given
        END AS hit,
        CASE
            WHEN refusal IS NOT NULL THEN 'refused'
            WHEN scored IS NOT NULL THEN 'likelihood'
            WHEN grader = 'exact' THEN CASE WHEN given IS NOT NULL THEN 'exact' WHEN reply IS NOT NULL THEN 'none' END
            WHEN is_current THEN stored_rule
        END AS rule
    FROM said
)
SELECT
    * EXCLUDE (scored, shown, reading, stored_rule, failed, judge_failed, given, golds, is_loose, hit, mask), mask IS NOT NULL AS has_mask,
    coalesce(hit, CASE WHEN is_loose THEN _unwrapped(given) ELSE given END) AS prediction,
    coalesce(hit, golds[1]) AS graded_answer,
    CASE
        WHEN refusal IS NOT NULL THEN 'refused'
        WHEN _grader_failed(rule) THEN 'failed'
        WHEN given IS NULL AND rule IS NOT NULL THEN 'unparsed'
        ELSE decision_status(given, failed OR judge_failed)
    END AS status,
    _if_answered(status, hit IS NOT NULL) AS correct
FROM matched;
COMMENT ON VIEW _all_qa_askings IS 'Private. One row per time that a question-answering run asks a sample, graded.';

CREATE OR REPLACE VIEW _qa_askings AS FROM _kept('_all_qa_askings');
COMMENT ON VIEW _qa_askings IS 'Private. The same, less excluded samples.';

CREATE OR REPLACE VIEW _qa_answers AS FROM _qa_askings WHERE role = 'answer';
COMMENT ON VIEW _qa_answers IS 'Private. One row per sample of a question-answering run, graded.';

CREATE OR REPLACE VIEW answers AS
SELECT run, model, dataset, sample_id, prompt, reply, cut_off, prediction, answer, correct, status, metadata, rule FROM _qa_answers;
COMMENT ON VIEW answers IS 'One row per sample of a question-answering run, with the raw reply.';

CREATE OR REPLACE VIEW _qa_flags AS
SELECT
    *, coalesce(options = ['yes', 'no'], false) AS is_binary,
    _is_answered(status) AS answered, CASE WHEN NOT has_mask THEN correct END AS accuracy,
    CASE WHEN is_binary AND answered THEN prediction IS NOT DISTINCT FROM 'yes' END AS yes_rate,
    status = 'unparsed' AS unparsed, status = 'refused' AS refused, status = 'failed' AS failed, status = 'pending' AS pending
FROM _qa_answers;
COMMENT ON VIEW _qa_flags IS 'Private. One row per sample of a question-answering run, with the flags of its tables.';

CREATE OR REPLACE VIEW qa_rules AS
SELECT run, model, dataset, grader, rule, status, count(*) AS n, _percent_true(accuracy) AS accuracy
FROM _qa_flags WHERE rule IS NOT NULL
GROUP BY run, model, dataset, grader, rule, status;
COMMENT ON VIEW qa_rules IS 'One row per question-answering run and rule that read its replies, or left them unparsed.';

CREATE OR REPLACE MACRO _qa_slices(field) AS TABLE
SELECT * EXCLUDE (label_value), _slice(field, metadata, answer, relation, family, label_value) AS slice
FROM _qa_flags LEFT JOIN _labelled(field) USING (dataset, sample_id);

-- In F1, yes is the positive class, and an unparsed or refused reply where the answer is yes is a miss.
-- Samples that ask the same share one result, which is billed to the first. A total is unknown if any part of it is,
-- but a refusal may come with no bill.
CREATE OR REPLACE MACRO qa_by(field) AS TABLE
WITH billed AS (
    SELECT *, (position = min(position) OVER (PARTITION BY run, request))::INTEGER AS share, has_result AND NOT refused AS is_billed
    FROM _qa_slices(field)
)
SELECT
    run, model, dataset, slice, count(*) AS n, count(*) FILTER (answered) AS answered,
    _percent_true(accuracy) AS accuracy,
    percent(
        2 * count(*) FILTER (is_binary AND correct AND answer = 'yes'),
        count(*) FILTER (is_binary AND answered AND answer = 'yes') + count(*) FILTER (yes_rate)
    ) AS f1,
    _percent_true(yes_rate) AS yes_rate,
    count(*) FILTER (unparsed) AS unparsed, count(*) FILTER (refused) AS refused,
    count(*) FILTER (failed) AS failed, count(*) FILTER (pending) AS pending,
    CASE WHEN count(*) FILTER (is_billed AND tokens IS NULL) = 0 THEN sum(share * tokens)::BIGINT END AS tokens,
    CASE WHEN count(*) FILTER (is_billed AND (isfinite(cost) AND cost >= 0) IS NOT TRUE) = 0 THEN exact_sum(share * cost) END AS cost
FROM billed
GROUP BY run, model, dataset, slice;
COMMENT ON MACRO TABLE qa_by IS '`qa_main` by a metadata field, or by `answer`, `relation` or `family`.';

CREATE OR REPLACE VIEW qa_main AS SELECT * EXCLUDE (slice) FROM qa_by(NULL::VARCHAR);
COMMENT ON VIEW qa_main IS 'One row per question-answering run.';
