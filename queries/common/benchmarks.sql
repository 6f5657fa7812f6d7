-- A run of any method by category, and its benchmark's official score.

CREATE OR REPLACE MACRO _metadata_field(metadata, field) AS coalesce(_metadata_value(metadata, field), '(none)');

-- Mean relative accuracy, in tenths. The bounds are VSI-Bench's own doubles, which decide a number that lies on one.
CREATE OR REPLACE MACRO _relative_tenths(number, gold) AS
    len(list_filter(range(10), lambda step: abs(number - gold) / abs(gold) <= 1 - (step * ((0.95::DOUBLE - 0.5) / 9) + 0.5)));

-- A right answer's worth in chance-adjusted accuracy: the least number that 1 to 26 options all divide.
CREATE OR REPLACE MACRO _caa_unit() AS 26771144400;

CREATE OR REPLACE VIEW _benchmark_runs AS
WITH entries AS (
    SELECT
        dataset_id, summary -> 'benchmark' AS entry, entry -> 'official' AS official,
        -- A built-in entry has one, even where its dataset was imported without.
        coalesce((entry ->> 'protocol') IS NOT NULL OR (entry ->> 'name') = format, false) AS has_protocol,
        -- Earlier imports have this count only in a note.
        TRY_CAST(coalesce(
            entry ->> 'other_orders', replace(regexp_extract(summary ->> 'notes', '([0-9,]+) rows are not repeated in just', 1), ',', '')
        ) AS BIGINT) AS other_orders,
        entry IS NOT NULL OR dataset_id IN (SELECT dataset_id FROM _samples WHERE (metadata ->> 'category') IS NOT NULL) AS is_split,
        dataset_id IN (SELECT dataset_id FROM _samples WHERE mask IS NOT NULL) AS has_masks
    FROM _datasets
)
SELECT
    run_id, run, dataset_id, n_samples, has_protocol, is_split, other_orders, tool, tool_policy, tool_metric, standing_score,
    entry ->> 'title' AS benchmark, entry -> 'lmms_eval' AS task,
    CASE WHEN is_split THEN coalesce((entry -> 'categories')::VARCHAR[], ['category']) ELSE [] END AS fields,
    CASE
        WHEN has_masks THEN 'pointing'
        ELSE coalesce(nullif(official ->> 'metric', 'accuracy'), CASE WHEN has_fractions THEN 'credit' ELSE 'accuracy' END)
    END AS metric,
    coalesce((official -> 'mean_over')::VARCHAR[], []) AS mean_over,
    coalesce((official -> 'leave_out')::MAP(VARCHAR, VARCHAR[]), MAP {}) AS leave_out,
    (official -> 'samples')::BIGINT[] AS sizes,
    CASE WHEN has_verdicts IS NOT TRUE THEN official ->> 'policy' END AS control, -- a tool's verdict has allowed for it
    entry ->> 'grader' AS their_grader,
    coalesce(list_contains(controls, control), false) AS has_control,
    metric = 'accuracy' AND len(mean_over) = 0 AND cardinality(leave_out) = 0 AND standing_score IS NULL AS is_plain
FROM _run_settings JOIN entries USING (dataset_id)
LEFT JOIN (
    SELECT run_id, tool, policy AS tool_policy, metric AS tool_metric, CASE WHEN stands THEN score END AS standing_score, has_verdicts, has_fractions
    FROM _tool_gradings
) USING (run_id);
COMMENT ON VIEW _benchmark_runs IS 'Private. One row per run: how its dataset is split and scored. With no catalogue entry, that is by accuracy, or by pointing where it has masks.';

-- Each decision with its sample's `points` and what they are `out_of`, by a metric or else by its benchmark's.
-- Every metric is a ratio of sums of these whole numbers. An unanswered sample has neither.
-- `chance` is what a guess would earn, and is taken off both.
CREATE OR REPLACE MACRO _with_points(decision_rows, chosen_metric) AS TABLE
WITH graded AS (
    SELECT
        d.*, s.metadata, CASE WHEN d.policy = b.tool_policy THEN given_credit END AS tool_credit,
        correct AS is_right, coalesce(chosen_metric, b.metric) AS own_metric,
        CASE WHEN chosen_metric IS NULL THEN b.mean_over END AS mean_over, CASE WHEN chosen_metric IS NULL THEN b.leave_out END AS leave_out,
        coalesce(lower(s.answer) = 'yes', false) AS is_yes, coalesce(lower(prediction) = 'yes', false) AS said_yes,
        CASE WHEN own_metric = 'mra' AND s.options IS NULL THEN coalesce(TRY_CAST(s.answer AS DOUBLE), _as_number(s.answer)) END AS gold,
        CASE WHEN gold <> 0 THEN coalesce(TRY_CAST(prediction AS DOUBLE), _as_number(prediction)) END AS number,
        CASE WHEN own_metric = 'pointing' AND s.mask IS NOT NULL THEN _mean_credit(prediction, s.mask, s.width, s.height) END AS credit,
        CASE WHEN own_metric = 'caa' THEN coalesce(_caa_unit() // len(s.options), 0) ELSE 0 END AS chance
    FROM query_table(decision_rows) d JOIN _all_run_samples s USING (run_id, position) JOIN _benchmark_runs b USING (run_id)
    LEFT JOIN (SELECT run_id, position, credit AS given_credit FROM _verdicts) USING (run_id, position)
)
SELECT
    * EXCLUDE (own_metric, leave_out, is_yes, said_yes, credit, tool_credit, gold, number),
    coalesce(len(list_filter(map_entries(leave_out), lambda rule: list_contains(rule.value, _metadata_field(metadata, rule.key)))) = 0, true) AS in_overall,
    _if_answered(status, CASE own_metric
        WHEN 'f1' THEN 2 * (is_yes AND is_right)::INTEGER
        WHEN 'mra' THEN CASE WHEN is_right THEN 10 ELSE coalesce(round(10 * tool_credit)::BIGINT, _relative_tenths(number, gold), 0) END
        WHEN 'caa' THEN _caa_unit() * is_right::INTEGER - chance
        WHEN 'credit' THEN round(_whole_credit() * coalesce(tool_credit, is_right::INTEGER))::BIGINT
        WHEN 'pointing' THEN coalesce(round(_whole_credit() * tool_credit)::BIGINT, credit, _whole_credit() * is_right::INTEGER)
        ELSE is_right::INTEGER
    END) AS points,
    _if_answered(status, CASE own_metric
        WHEN 'f1' THEN is_yes::INTEGER + said_yes::INTEGER WHEN 'mra' THEN 10 WHEN 'caa' THEN _caa_unit() - chance
        WHEN 'pointing' THEN _whole_credit() WHEN 'credit' THEN _whole_credit() ELSE 1
    END) AS out_of
FROM graded;

CREATE OR REPLACE VIEW _whole_benchmarks AS SELECT dataset FROM _datasets WHERE (summary ->> '$.benchmark.title') IS NOT NULL AND manifest IS NULL;
COMMENT ON VIEW _whole_benchmarks IS 'Private. The datasets that can have an official score, which no split has.';

-- The final answer counts, or the control that the benchmark requires where the run has it.
-- An official score is over all samples, so `officially` a whole benchmark keeps its excluded ones.
CREATE OR REPLACE MACRO _benchmark_samples(officially) AS TABLE
WITH counted AS (
    SELECT d.*, fields, bool_or(correct) FILTER (is_final) OVER (PARTITION BY d.run, position) AS plainly_correct
    FROM _all_method_decisions d JOIN _benchmark_runs USING (run_id)
    ANTI JOIN (FROM _exclusions ANTI JOIN (FROM _whole_benchmarks WHERE officially) USING (dataset)) USING (dataset, sample_id)
    WHERE is_final OR policy = control
    QUALIFY CASE WHEN has_control THEN policy = control ELSE is_final END
)
FROM _with_points('counted', NULL::VARCHAR);

-- A row's score is the mean over its `major` groups of the mean over their `minor` groups. A NULL field is the overall row.
CREATE OR REPLACE MACRO _category_cells(officially) AS TABLE
WITH spread AS (SELECT *, unnest(list_append(fields, NULL)) AS field FROM _benchmark_samples(officially))
SELECT
    run_id, run, field, CASE WHEN field IS NULL THEN 'overall' ELSE _metadata_field(metadata, field) END AS category,
    _metadata_field(metadata, CASE WHEN field IS NULL THEN mean_over[1] END) AS major,
    _metadata_field(metadata, CASE WHEN field IS NULL OR field = mean_over[1] THEN mean_over[2] END) AS minor,
    position, image_id, points, out_of, _is_answered(status) AS answered, _if_answered(status, plainly_correct) AS plain_accuracy,
    status IN ('unparsed', 'undecided') AS unparsed, status = 'refused' AS refused, status = 'failed' AS failed, status = 'pending' AS pending
FROM spread
WHERE field IS NOT NULL OR in_overall;

CREATE OR REPLACE VIEW _benchmark_cells AS FROM _category_cells(true);
COMMENT ON VIEW _benchmark_cells IS 'Private. One row per sample and row of `benchmark_scores` that it counts in, with its flags.';

CREATE OR REPLACE VIEW _benchmark_caveats AS
WITH own AS (
    SELECT b.*, method, settings, provenance, provenance -> 'protocol' AS protocol, coalesce((protocol ->> 'max_tokens')::INTEGER, 4096) AS their_limit,
        list_filter([
            CASE WHEN (settings ->> 'system') IS NOT NULL THEN 'a system prompt' END,
            CASE WHEN (settings ->> 'shots') <> '0' THEN 'examples' END,
            CASE WHEN (settings ->> 'reasoning') = 'true' THEN 'a request for reasoning' END
        ], lambda addition: method = 'qa' AND addition IS NOT NULL) AS additions
    FROM _benchmark_runs b JOIN _runs USING (run_id) WHERE benchmark IS NOT NULL
),
prompts AS (SELECT run_id, count(*) FILTER (NOT as_published) AS reworded FROM _plans SEMI JOIN own USING (run_id) GROUP BY run_id),
cuts AS (
    SELECT run_id, count(*) AS cut_short
    FROM _steps JOIN own USING (run_id) JOIN (FROM _results WHERE cut_off) r USING (request)
    WHERE coalesce(r.max_tokens, output_tokens) < their_limit AND (method <> 'qa' OR regexp_full_match(role, 'answer|rotation_[0-9]+'))
    GROUP BY run_id
)
SELECT
    run_id, run, benchmark, protocol,
    concat_ws(
        '; ',
        'it is from a log of ' || (provenance ->> '$.loaded.tool') || ', with that tool''s prompts and way of aggregating',
        CASE WHEN is_converted THEN 'it asks only the rows that qualify, and in other words' END,
        CASE WHEN NOT list_contains(sizes, n_samples)
            THEN format('it has {:,} samples, and the benchmark {}', n_samples, array_to_string(list_transform(sizes, lambda size: format('{:,}', size)), ' or '))
            WHEN n_samples < dataset_size THEN format('it has {:,} of its dataset''s {:,} samples', n_samples, dataset_size)
        END,
        CASE
            WHEN NOT complete THEN 'some samples have no answer'
            WHEN task IS NOT NULL AND tool IS NULL THEN 'the task''s own functions have not graded it'
        END,
        CASE WHEN (task ->> 'temperature')::DOUBLE > 0 AND TRY_CAST(settings ->> 'temperature' AS DOUBLE) IS DISTINCT FROM (task ->> 'temperature')::DOUBLE
            THEN 'the task samples its replies at temperature ' || (task ->> 'temperature')
        END,
        CASE WHEN control IS NOT NULL AND NOT has_control THEN format('it lacks the {0} control, which `--set controls={0}` adds', control) END,
        CASE WHEN other_orders > 0 THEN format('the table lacks rotations, or has other orders, for {:,} of its questions', other_orders) END,
        CASE
            WHEN protocol IS NULL AND has_protocol AND NOT is_converted THEN 'it was made without the authors'' prompt and limit, which a new run has'
            WHEN reworded > 0 AND method = 'qa' AND (settings ->> 'answer') = 'likelihood' THEN 'it scores the options, where the authors read a reply'
            WHEN len(additions) > 0 THEN format('it adds {} to the authors'' prompt', array_to_string(additions, ' and '))
            WHEN reworded > 0 THEN format('in {:,} samples its prompt or its images are not the authors''', reworded)
        END,
        CASE WHEN method = 'qa' AND (settings ->> 'answer') = 'generate' AND grader = 'exact' AND their_grader IS DISTINCT FROM 'exact'
            THEN 'its grader reads only a reply that is nothing but the answer'
        END,
        CASE WHEN cut_short > 0 THEN format('{:,} of its replies were cut off below {:,} tokens', cut_short, their_limit) END
    ) AS reasons
FROM own LEFT JOIN prompts USING (run_id) LEFT JOIN cuts USING (run_id) JOIN (SELECT run_id, complete FROM _completion) USING (run_id)
JOIN (
    SELECT run_id, grader, n AS dataset_size, (manifest ->> 'qualified') IS NOT NULL AS is_converted FROM _run_settings JOIN datasets USING (dataset)
) USING (run_id);
COMMENT ON VIEW _benchmark_caveats IS 'Private. One row per run on a benchmark: the `reasons`, if any, why its score is not official.';

CREATE OR REPLACE MACRO _category_scores(officially) AS TABLE
WITH parts AS (
    SELECT
        run, field, category, major, minor, percent(sum(points), sum(out_of)) AS part_score,
        count(*) AS samples, count(*) FILTER (answered) AS n_answered, count(*) FILTER (plain_accuracy) AS right_answers,
        count(*) FILTER (unparsed) AS n_unparsed, count(*) FILTER (refused) AS n_refused,
        count(*) FILTER (failed) AS n_failed, count(*) FILTER (pending) AS n_pending,
        -- A group with no answer has no part in the mean.
        count(DISTINCT major) FILTER (bool_or(answered)) OVER (PARTITION BY run, field, category)
            * count(*) FILTER (bool_or(answered)) OVER (PARTITION BY run, field, category, major) AS divisor
    FROM _category_cells(officially) GROUP BY run, field, category, major, minor
),
scores AS (
    SELECT
        run, field, category, sum(samples)::BIGINT AS n, sum(n_answered)::BIGINT AS answered,
        CASE WHEN count(part_score) = count(*) FILTER (n_answered > 0) THEN sum(part_score / divisor ORDER BY major, minor) END AS score,
        percent(sum(right_answers), sum(n_answered)) AS plain_accuracy,
        sum(n_unparsed)::BIGINT AS unparsed, sum(n_refused)::BIGINT AS refused,
        sum(n_failed)::BIGINT AS failed, sum(n_pending)::BIGINT AS pending
    FROM parts GROUP BY run, field, category
)
SELECT
    run, model, dataset, benchmark, field, coalesce(category, 'overall') AS category,
    CASE
        WHEN field IS NULL AND standing_score IS NOT NULL THEN tool || '''s ' || tool_metric
        WHEN has_control THEN control || ' ' || metric ELSE metric
    END AS metric,
    scores.* EXCLUDE (run, field, category) REPLACE (coalesce(n, 0) AS n, coalesce(answered, 0) AS answered,
        coalesce(CASE WHEN field IS NULL THEN standing_score END, score) AS score,
        CASE WHEN _benchmark_runs.metric <> 'pointing' THEN plain_accuracy END AS plain_accuracy),
    reasons IS NOT DISTINCT FROM '' AND n IS NOT NULL AND (field IS NULL OR standing_score IS NULL) AS official,
    CASE WHEN n IS NULL THEN 'it has no decisions' ELSE nullif(coalesce(reasons, 'its dataset has no catalogue entry'), '') END AS caveat
FROM _benchmark_runs LEFT JOIN scores USING (run) JOIN (SELECT run_id, model, dataset FROM _run_settings) USING (run_id)
LEFT JOIN (SELECT run_id, reasons FROM _benchmark_caveats) USING (run_id);

CREATE OR REPLACE VIEW benchmark_scores AS FROM _category_scores(true);
COMMENT ON VIEW benchmark_scores IS 'Per run, one row per category and one overall, aggregated as the benchmark''s authors do. A whole benchmark keeps its excluded samples here.';

-- Both gradings are aggregated alike, so they differ only by how replies were read. seerdb's is circular where the benchmark is.
CREATE OR REPLACE VIEW tool_scores AS
WITH sides AS (
    SELECT d.*, d.policy = t.policy AS is_theirs
    FROM _all_method_decisions d JOIN _tool_gradings t USING (run_id) JOIN (SELECT run_id, dataset_id, controls FROM _run_settings) USING (run_id)
    JOIN (SELECT dataset_id, summary ->> '$.benchmark.official.policy' AS required FROM _datasets) USING (dataset_id)
    WHERE d.policy IN (t.policy, CASE WHEN list_contains(controls, required) THEN required ELSE 'direct' END)
),
parts AS (
    SELECT run_id, is_theirs, _metadata_field(metadata, mean_over[1]) AS major, percent(sum(points), sum(out_of)) AS part
    FROM _with_points('sides', NULL::VARCHAR) WHERE in_overall GROUP BY run_id, is_theirs, major, _metadata_field(metadata, mean_over[2])
),
majors AS (SELECT run_id, is_theirs, major, avg(part ORDER BY part) AS part FROM parts GROUP BY run_id, is_theirs, major),
totals AS (
    SELECT run_id, avg(part ORDER BY major) FILTER (is_theirs) AS theirs, avg(part ORDER BY major) FILTER (NOT is_theirs) AS ours
    FROM majors GROUP BY run_id
),
differing AS (
    SELECT run_id, count(*) FILTER (gradings > 1) AS disagreements, any_value(own_policy) AS direct_policy
    FROM (
        SELECT run_id, count(DISTINCT correct) AS gradings, any_value(policy) FILTER (NOT is_theirs) AS own_policy
        FROM sides GROUP BY run_id, position
    )
    GROUP BY run_id
)
SELECT
    t.run, model, dataset, tool, n_samples AS n, metric, score AS published, CASE WHEN stands THEN score ELSE theirs END AS logged,
    ours AS direct, direct_policy, CASE WHEN has_verdicts THEN disagreements END AS disagreements, scores AS published_scores
FROM _tool_gradings t JOIN _run_settings USING (run_id) LEFT JOIN totals USING (run_id) LEFT JOIN differing USING (run_id);
COMMENT ON VIEW tool_scores IS 'One row per run that another tool graded: the score that it gave, beside seerdb''s of the same replies, excluded or not.';
