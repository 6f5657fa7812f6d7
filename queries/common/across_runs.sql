-- Tables that hold for any method.

-- `pairs` lists [baseline, run].
CREATE OR REPLACE MACRO _paired(pairs) AS TABLE
WITH answers AS (
    -- Two runs' final answers pair with each other, whatever their names.
    SELECT run, policy, position, image_id, correct, status, CASE WHEN is_final THEN '' ELSE policy END AS stage
    FROM _counted_decisions WHERE list_contains(flatten(pairs), run) AND is_compared
)
SELECT
    baseline, b.run, b.sample_id, a.image_id,
    CASE WHEN a.policy = b.policy THEN a.policy ELSE a.policy || ' / ' || b.policy END AS policy,
    _if_answered(b.status, a.correct) AS baseline_correct, _if_answered(a.status, b.correct) AS correct,
    _is_answered(a.status) AND _is_answered(b.status) AS answered, a.status AS baseline_status, b.status, baseline_sample_id
FROM (FROM answers JOIN _same_samples(pairs) USING (run, position)) b
JOIN answers a ON a.run = b.baseline AND a.position = b.baseline_position AND a.stage = b.stage;

CREATE OR REPLACE MACRO _compared(pairs) AS TABLE
SELECT
    baseline, run, policy, count(*) AS n, count(*) FILTER (answered) AS answered,
    _percent_true(baseline_correct) AS baseline_accuracy, _percent_true(correct) AS accuracy,
    _gain(correct, baseline_correct) AS gain,
    count(*) FILTER (correct AND NOT baseline_correct) AS fixed,
    count(*) FILTER (baseline_correct AND NOT correct) AS broken,
    count(*) FILTER (NOT answered) AS unanswered,
    count(*) FILTER (answered AND baseline_status = 'unparsed') AS baseline_unparsed,
    count(*) FILTER (answered AND status = 'unparsed') AS unparsed,
    count(*) FILTER (answered AND baseline_status = 'refused') AS baseline_refused,
    count(*) FILTER (answered AND status = 'refused') AS refused
FROM _paired(pairs)
GROUP BY baseline, run, policy;

CREATE OR REPLACE MACRO paired_decisions(baseline_run, other_run) AS TABLE
SELECT * EXCLUDE (baseline_status, status) FROM _paired([[baseline_run, other_run]]);
COMMENT ON MACRO TABLE paired_decisions IS 'Two runs side by side: one row per common sample and policy.';

CREATE OR REPLACE MACRO compare_runs(baseline_run, other_run) AS TABLE
SELECT * EXCLUDE (baseline_unparsed, unparsed, baseline_refused, refused) FROM _compared([[baseline_run, other_run]]);
COMMENT ON MACRO TABLE compare_runs IS 'A paired comparison of two runs on the common samples that both answered, one row per policy.';

CREATE OR REPLACE VIEW run_tuning AS
SELECT
    run, tuned -> 'settings' AS chosen, tuned ->> 'run' AS dev_run, tuned ->> 'model' AS dev_model, tuned ->> 'dataset' AS dev_dataset,
    (tuned ->> 'n')::BIGINT AS dev_n, (tuned ->> 'of')::BIGINT AS dev_dataset_n, (tuned -> 'differences')::VARCHAR[] AS dev_differences,
    (tuned ->> 'shared_images')::BIGINT AS leaked_images
FROM (SELECT run, provenance -> 'tuned' AS tuned FROM _runs) WHERE tuned IS NOT NULL;
COMMENT ON VIEW run_tuning IS 'One row per run with settings that were chosen on a development run, such as SEER''s tau.';

CREATE OR REPLACE VIEW run_videos AS
WITH shown AS (
    SELECT
        run_id, frame,
        -- A conversation's recipe has the sample's own video last.
        regexp_extract(recipe, '.*"frames":(\d+),"kind":"\w*video","size":\[(\d+),(\d+)', ['frames', 'width', 'height']) AS own
    FROM _steps SEMI JOIN (FROM _runs WHERE (provenance -> 'video_as') IS NOT NULL) USING (run_id) JOIN _results USING (request)
),
sizes AS (
    SELECT run_id, own.frames::INTEGER AS frames, coalesce(frame[1], own.width::INTEGER) AS w, coalesce(frame[2], own.height::INTEGER) AS h
    FROM (FROM shown WHERE own.frames <> '')
)
SELECT
    run, provenance ->> 'video_as' AS video_as, max(frames) AS frames,
    arg_max(w, (w * h, w)) AS frame_width, arg_max(h, (w * h, w)) AS frame_height
FROM sizes JOIN _runs USING (run_id) GROUP BY ALL;
COMMENT ON VIEW run_videos IS 'One row per run that has answers about videos: how its model was shown them.';

CREATE OR REPLACE VIEW run_marks AS
WITH sizes AS (
    SELECT dataset, n + coalesce((summary -> 'left_out' ->> 'over --limit')::BIGINT, 0) AS whole FROM datasets
),
-- Of each model that was asked, since a judge or a grounder may be another.
answerers AS (
    SELECT run_id, list_sort(list(DISTINCT answered_by[strpos(answered_by, ': ') + 2:])) AS names
    FROM _steps JOIN (FROM _results WHERE answered_by IS NOT NULL) USING (request)
    GROUP BY run_id, split_part(answered_by, ': ', 1)
),
marks AS (
    SELECT run_id, 'incomplete' AS mark, NULL AS detail FROM _completion WHERE NOT complete
    UNION ALL
    SELECT run_id, 'loaded', 'from ' || (provenance ->> '$.loaded.tool') FROM _runs WHERE (provenance ->> '$.loaded.tool') IS NOT NULL
    UNION ALL
    SELECT run_id, 'oracle', NULL FROM _run_settings WHERE oracle
    UNION ALL
    SELECT run_id, CASE WHEN (settings ->> 'grounding') = 'detector' THEN 'detector' ELSE 'borrowed grounder' END, settings ->> 'grounder'
    FROM _runs WHERE (provenance -> 'grounder') <> (provenance -> 'model')
    UNION ALL
    SELECT run_id, 'judged by', settings ->> 'judge' FROM _runs WHERE method = 'qa' AND (settings ->> 'judge') IS NOT NULL
    UNION ALL
    SELECT run_id, 'tuned', concat_ws(
        ' ', 'on', CASE WHEN dev_n < dev_dataset_n THEN format('{} of {} in', dev_n, dev_dataset_n) END, dev_dataset,
        CASE
            WHEN list_bool_or([regexp_matches(line, '^model(:|''s )') FOR line IN dev_differences]) THEN 'with another model'
            WHEN len(dev_differences) > 0 THEN 'with other settings'
        END
    )
    FROM run_tuning JOIN _runs USING (run)
    UNION ALL
    SELECT run_id, 'leak', format('of {} image{}', leaked_images, CASE WHEN leaked_images > 1 THEN 's' ELSE '' END)
    FROM run_tuning JOIN _runs USING (run) WHERE leaked_images > 0
    UNION ALL
    SELECT run_id, 'qualifying rows', format('{} of {}', manifest ->> 'qualified', manifest ->> 'rows')
    FROM _run_settings JOIN datasets USING (dataset) WHERE (manifest ->> 'qualified') <> (manifest ->> 'rows')
    UNION ALL
    SELECT run_id, 'limited', format('to {} of {}', n_samples, whole) FROM _run_settings JOIN sizes USING (dataset) WHERE n_samples < whole
    UNION ALL
    -- Not from `_exclusions`, which a page that shows excluded samples hides.
    SELECT run_id, 'excluded', format('{:,} sample{} of {}', count(*), CASE WHEN count(*) > 1 THEN 's' ELSE '' END, dataset)
    FROM _all_run_samples SEMI JOIN (FROM _sample_labels WHERE key = 'excluded') USING (dataset_id, sample_id) GROUP BY run_id, dataset
    UNION ALL
    SELECT run_id, 'frames', format('{} at {}x{} as {}', frames, frame_width, frame_height, video_as) FROM run_videos JOIN _runs USING (run)
    UNION ALL
    SELECT run_id, 'mixed libraries', provenance ->> 'mixed_libraries' FROM _runs WHERE (provenance ->> 'mixed_libraries') IS NOT NULL
    UNION ALL
    SELECT run_id, 'mixed models', array_to_string(names, ' and ') FROM answerers WHERE len(names) > 1
    UNION ALL
    SELECT run_id, 'no valid pair', NULL FROM _plans GROUP BY run_id HAVING NOT bool_or(valid)
    UNION ALL
    -- The first release stored no `rules`.
    SELECT run_id, 'earlier boxes', NULL FROM _runs SEMI JOIN (FROM _plans WHERE valid IS NOT NULL) USING (run_id)
    WHERE (provenance -> 'rules') IS NULL AND (settings ->> 'grounding') = 'boxes'
    UNION ALL
    SELECT run_id, 'dark images', 'in ' || (provenance ->> 'dark_images') FROM _runs WHERE (provenance -> 'dark_images') IS NOT NULL
    UNION ALL
    SELECT run_id, 'bad scores', NULL FROM _run_tallies WHERE bad_scores > 0
    UNION ALL
    SELECT run_id, 'low option mass', NULL FROM _run_tallies WHERE low_answers > 0 OR low_scans > 0
)
SELECT run, mark, detail::VARCHAR AS detail FROM marks JOIN _runs USING (run_id);
COMMENT ON VIEW run_marks IS 'One row per run and mark: what a reader of its numbers must know. Every report shows them.';

-- This, `runs` and `run_marks` speak of SEER's boxes because they were released so.
CREATE OR REPLACE VIEW integrity AS
WITH grounded AS (SELECT run, valid, problem, oracle FROM _run_samples LEFT JOIN _plans USING (run_id, position) WHERE method = 'seer' OR NOT valid),
findings AS (
    SELECT run, 'unfinished samples' AS finding, n - finished AS count FROM _completion
    UNION ALL
    SELECT run, unnest(['pending requests', 'failed requests']), unnest([pending, failed])
    FROM (
        SELECT run, count(DISTINCT request) FILTER (error IS NULL) AS pending, count(DISTINCT request) FILTER (error IS NOT NULL) AS failed
        FROM _runs LEFT JOIN _unanswered USING (run_id) GROUP BY run
    )
    UNION ALL
    SELECT run, 'invalid pairs', count(*) FILTER (NOT valid)
    FROM _runs LEFT JOIN grounded USING (run) WHERE method = 'seer' GROUP BY run
    UNION ALL
    SELECT run, 'invalid pairs: ' || problem, count(*) FROM grounded WHERE NOT valid GROUP BY run, problem
    UNION ALL
    SELECT run, 'samples grounded by the oracle', count(*) FILTER (oracle) FROM _runs LEFT JOIN grounded USING (run) WHERE method = 'seer' GROUP BY run
    UNION ALL
    SELECT run, 'split violates ' || invariant, violations FROM _run_settings JOIN split_audit USING (dataset) WHERE required
    UNION ALL
    SELECT run, 'images shared with dataset ' || other_dataset, shared_images
    FROM _run_settings JOIN dataset_overlap USING (dataset)
    WHERE other_dataset IN (SELECT dataset FROM _run_settings)
)
SELECT run, model, dataset, finding, count FROM findings JOIN _run_settings USING (run);
COMMENT ON VIEW integrity IS 'One row per run and check: unanswered steps, invalid boxes, the oracle, and leaks between datasets.';
