-- Question answering: each sample's graded reply, and the tables of them.

CREATE OR REPLACE VIEW _qa_answers AS
WITH replies AS (
    SELECT run_id, position, prompt, best, reply, cut_off, normalised(reply) AS text, error IS NOT NULL AS failed, input_tokens, output_tokens, cost
    FROM _steps LEFT JOIN _results USING (request) LEFT JOIN _failures USING (request)
    WHERE role = 'answer'
),
parsed AS (
    SELECT *, coalesce(options[best], parsed_answer(text, kind, options, force_binary)) AS prediction
    FROM _run_samples LEFT JOIN replies USING (run_id, position)
    WHERE method = 'qa'
)
SELECT
    * EXCLUDE (failed),
    CASE WHEN options IS NULL THEN normalised(answer) ELSE answer END AS graded_answer,
    is_correct(prediction, graded_answer) AS correct,
    CASE WHEN prediction IS NULL AND reply IS NOT NULL THEN 'unparsed' ELSE decision_status(prediction, failed) END AS status
FROM parsed;
COMMENT ON VIEW _qa_answers IS 'Private. One row per sample of a question-answering run, graded.';

CREATE OR REPLACE VIEW answers AS
SELECT run, model, dataset, sample_id, prompt, reply, cut_off, prediction, answer, correct, status, metadata FROM _qa_answers;
COMMENT ON VIEW answers IS 'One row per sample of a question-answering run, with the raw reply.';

CREATE OR REPLACE MACRO _qa_slices(field) AS TABLE
SELECT
    *,
    CASE
        WHEN field IS NULL THEN 'all'
        ELSE coalesce(
            metadata ->> ('/' || replace(replace(field, '~', '~0'), '/', '~1')),
            CASE field WHEN 'answer' THEN answer WHEN 'relation' THEN relation WHEN 'family' THEN family END,
            '(none)'
        )
    END AS slice,
    coalesce(options = ['yes', 'no'], false) AS is_binary
FROM _qa_answers;

-- In F1, yes is the positive class, and a yes that was not given, for whatever reason, is a miss.
CREATE OR REPLACE MACRO qa_by(field) AS TABLE
SELECT
    run, model, dataset, slice, count(*) AS n,
    percent(count(*) FILTER (correct), count(*)) AS accuracy,
    percent(
        2 * count(*) FILTER (is_binary AND correct AND answer = 'yes'),
        count(*) FILTER (is_binary AND answer = 'yes') + count(*) FILTER (is_binary AND prediction = 'yes')
    ) AS f1,
    percent(count(*) FILTER (is_binary AND prediction = 'yes'), count(*) FILTER (is_binary)) AS yes_rate,
    count(*) FILTER (status = 'unparsed') AS unparsed,
    count(*) FILTER (status = 'failed') AS failed,
    count(*) FILTER (status = 'pending') AS pending,
    sum(input_tokens + output_tokens)::BIGINT AS tokens,
    exact_sum(cost) AS cost
FROM _qa_slices(field)
GROUP BY run, model, dataset, slice;
COMMENT ON MACRO TABLE qa_by IS '`qa_main` by a metadata field, or by `answer`, `relation` or `family`.';

CREATE OR REPLACE VIEW qa_main AS SELECT * EXCLUDE (slice) FROM qa_by(NULL::VARCHAR);
COMMENT ON VIEW qa_main IS 'One row per question-answering run.';

CREATE OR REPLACE VIEW qa_leaderboard AS
SELECT dataset, rank() OVER (PARTITION BY dataset, n ORDER BY accuracy DESC) AS rank, * EXCLUDE (dataset) FROM qa_main;
COMMENT ON VIEW qa_leaderboard IS 'Question-answering runs, ranked among those on the same samples.';
