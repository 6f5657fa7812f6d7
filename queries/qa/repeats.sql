-- Several sampled replies to each question: their mean, and their vote.

-- A repeat that is not planned yet is pending, so that no sample passes for answered without it.
CREATE OR REPLACE MACRO _repeats_in(asking_rows) AS TABLE
WITH wanted AS (
    SELECT run_id, position, run, model, dataset, sample_id, image_id, family, relation, answer, options, repeats,
        unnest(generate_series(1, repeats)) AS repeat
    FROM _all_run_samples WHERE method = 'qa'
)
SELECT
    w.*, reply, cut_off, prediction, correct, coalesce(status, 'pending') AS status
FROM wanted w
LEFT JOIN query_table(asking_rows) a
    ON a.run_id = w.run_id AND a.position = w.position AND role = CASE repeat WHEN 1 THEN 'answer' ELSE 'repeat_' || repeat END;

-- The mean and the vote rest on the same samples: those whose every repeat is answered.
CREATE OR REPLACE VIEW _qa_repeats AS
SELECT *, CASE WHEN bool_and(_is_answered(status)) OVER (PARTITION BY run, position) THEN correct END AS accuracy
FROM _repeats_in('_all_qa_askings') ANTI JOIN _exclusions USING (dataset, sample_id);
COMMENT ON VIEW _qa_repeats IS 'Private. One row per sample of a question-answering run and repeat, graded.';

CREATE OR REPLACE VIEW repeat_answers AS
SELECT run, model, dataset, sample_id, repeat, reply, cut_off, prediction, answer, correct, status FROM _qa_repeats;
COMMENT ON VIEW repeat_answers IS 'One row per sample of a question-answering run and repeat. The first is the one in `answers`.';

-- One row per sample of a run with repeats: the answer that most of them give.
-- An unparsed reply has no vote, and of answers that tie the earliest wins. "2" and "two" are one answer, right or wrong,
-- as are "1" and "yes" where the answer is 1 or 0.
CREATE OR REPLACE MACRO _majorities_in(asking_rows) AS TABLE
WITH ballots AS (
    SELECT
        *, coalesce(CASE WHEN answer IN ('0', '1') THEN MAP {'no': '0', 'yes': '1'}[lower(prediction)] END, prediction) AS meant,
        coalesce(CASE WHEN options IS NULL AND length(meant) < 16 THEN _as_number(meant)::VARCHAR END, prediction) AS vote
    FROM _repeats_in(asking_rows) WHERE repeats > 1
),
tallied AS (SELECT *, count(vote) OVER (PARTITION BY run_id, position, vote) AS votes FROM ballots),
elected AS (
    SELECT
        run_id, position, run, model, dataset, sample_id, image_id, family, relation, answer,
        min((-votes, repeat, prediction, correct)) AS winner,
        min((list_position(['failed', 'pending', 'done', 'unparsed', 'refused'], status), status))[2] AS outcome,
        bool_or(correct AND repeat = 1) AS baseline_correct,
        any_value(status) FILTER (repeat = 1) AS sample_status
    FROM tallied GROUP BY ALL
)
SELECT
    * EXCLUDE (winner, outcome), outcome AS status,
    CASE WHEN outcome = 'done' THEN winner[3] END AS prediction, _if_answered(outcome, outcome = 'done' AND winner[4]) AS correct
FROM elected;

CREATE OR REPLACE VIEW qa_repeats AS
WITH each_repeat AS (
    SELECT
        run_id, run, model, dataset, repeat, count(*) AS n, count(accuracy) AS answered, count(*) FILTER (accuracy) AS n_correct,
        count(*) FILTER (cut_off) AS cut_off, count(*) FILTER (status = 'unparsed') AS unparsed, count(*) FILTER (status = 'refused') AS refused,
        count(*) FILTER (status = 'failed') AS failed, count(*) FILTER (status = 'pending') AS pending
    FROM _qa_repeats GROUP BY ALL
),
votes AS (FROM _majorities_in('_all_qa_askings')),
voted AS (SELECT run_id, _percent_true(correct) AS majority FROM _kept('votes') GROUP BY run_id)
SELECT
    run, model, dataset, n, answered, count(*) AS repeats,
    percent(sum(n_correct), sum(answered)) AS mean_accuracy,
    stddev_samp(percent(n_correct, answered) ORDER BY repeat) AS repeat_sd,
    coalesce(majority, mean_accuracy) AS majority_accuracy,
    sum(cut_off)::BIGINT AS cut_off_replies, sum(unparsed)::BIGINT AS unparsed_replies, sum(refused)::BIGINT AS refused_replies,
    sum(failed)::BIGINT AS failed_replies, sum(pending)::BIGINT AS pending_replies
FROM each_repeat LEFT JOIN voted USING (run_id)
GROUP BY run, model, dataset, n, answered, majority;
COMMENT ON VIEW qa_repeats IS 'One row per question-answering run: the mean and the vote of its repeats, and its cut-off replies.';
