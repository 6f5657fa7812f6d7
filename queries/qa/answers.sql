-- Grading replies. It is SQL, so that a reply is never asked for again in order to be graded differently.

-- Without any thinking block, case, extra spaces, end punctuation, or quotes and emphasis around the whole.
CREATE OR REPLACE MACRO normalised(reply) AS
    regexp_replace(
        regexp_replace(lower(nfc_normalize(regexp_replace(reply, '(?s)^.*</think>|<think>.*$', '', 'g'))), '[\s\p{Z}]+', ' ', 'g'),
        '^[ "''`*“‘]+|[ "''`*”’.,;:!?。！？]+$', '', 'g'
    );

-- An opening "yes," or "no." decides. Otherwise exactly one of the two words must be there.
CREATE OR REPLACE MACRO whole_word_yes_no(text) AS
    CASE
        WHEN regexp_matches(text, '^(yes|no)[*"'']*([.,;:!]| [-–—] )') THEN regexp_extract(text, '^(yes|no)')
        WHEN list_contains(regexp_split_to_array(text, '[^\pL\pN]+'), 'yes') <> list_contains(regexp_split_to_array(text, '[^\pL\pN]+'), 'no')
            THEN CASE WHEN list_contains(regexp_split_to_array(text, '[^\pL\pN]+'), 'yes') THEN 'yes' ELSE 'no' END
    END;

-- The answer that a normalised reply gives, or NULL if it cannot be read as one.
CREATE OR REPLACE MACRO parsed_answer(text, kind, options, force_binary) AS
    CASE
        WHEN options IS NULL THEN nullif(text, '')
        WHEN options = ['yes', 'no'] THEN
            CASE
                WHEN text IN ('yes', 'true') THEN 'yes' WHEN text IN ('no', 'false') THEN 'no'
                WHEN force_binary THEN whole_word_yes_no(text)
            END
        ELSE list_filter(options, lambda choice:
            text = normalised(choice) OR (kind = 'choice' AND text IN (replace(choice, '_', ' '), regexp_replace(choice, '^in_|_of$', '', 'g')))
        )[1]
    END;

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
