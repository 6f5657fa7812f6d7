-- What was imported, asked and answered. Views whose names start with an underscore are private.

CREATE OR REPLACE VIEW datasets AS
SELECT
    dataset, format,
    (SELECT count(*) FROM _samples s WHERE s.dataset_id = d.dataset_id) AS n,
    image_root, summary, manifest, imported_at
FROM _datasets d;
COMMENT ON VIEW datasets IS 'One row per imported dataset or split.';

CREATE OR REPLACE VIEW samples AS
SELECT
    dataset, sample_id, position, kind, coalesce(cluster, image_id) AS image_id, subject, object, relation, family, question,
    options, answer, hard, subject_box AS subject_bbox, object_box AS object_bbox, image_path, image_sha256, image_keys, width,
    height, metadata, images, coalesce(lettered, false) AS lettered, accepted, own_prompt, n_frames, files
FROM _samples JOIN _datasets USING (dataset_id);
COMMENT ON VIEW samples IS 'One row per sample of a dataset.';

-- The samples that have the label which `--by label.KEY` names.
CREATE OR REPLACE MACRO _labelled(field) AS TABLE
SELECT dataset, sample_id, value AS label_value FROM _sample_labels JOIN _datasets USING (dataset_id) WHERE 'label.' || key = field;

CREATE OR REPLACE VIEW _sample_images AS
SELECT dataset_id, position, image_path AS path, image_sha256 AS sha256, true AS is_asked FROM _samples WHERE image_path IS NOT NULL
UNION ALL
SELECT dataset_id, position, image.path, image.sha256, true FROM (SELECT dataset_id, position, unnest(images[2:]) AS image FROM _samples)
UNION ALL
SELECT dataset_id, position, file.path, file.sha256, false FROM (SELECT dataset_id, position, unnest(files) AS file FROM _samples);
COMMENT ON VIEW _sample_images IS 'Private. One row per image or further file of a sample.';

CREATE OR REPLACE VIEW _run_settings AS
SELECT
    run_id, run, method, model, dataset_id, dataset, n_samples, plan_version,
    coalesce(provenance ->> '$.plugin.reference', method) AS reference,
    (built_in ->> 'tau')::DOUBLE AS tau,
    built_in ->> 'grounder' AS grounder,
    built_in ->> 'grounding' AS grounding,
    coalesce((built_in ->> 'grounder') = 'annotated', (provenance ->> '$.plugin.oracle')::BOOLEAN, false) AS oracle,
    coalesce((built_in ->> 'reciprocal') <> 'false', false) AS reciprocal,
    coalesce((built_in ->> 'force_binary') = 'true', false) AS force_binary,
    coalesce(built_in ->> 'grader', 'exact') AS grader,
    coalesce((built_in ->> 'repeats')::INTEGER, 1) AS repeats,
    CASE WHEN (provenance -> '$.plugin.rotations') IS NOT NULL THEN ['circular'] ELSE coalesce((built_in -> 'controls')::VARCHAR[], []) END AS controls
-- A user's method may have settings of these names that mean something else.
FROM (SELECT *, CASE WHEN (provenance -> 'plugin') IS NULL THEN settings END AS built_in FROM _runs)
JOIN _datasets USING (dataset_id);
COMMENT ON VIEW _run_settings IS 'Private. One row per run, with the settings that views need as columns.';

CREATE OR REPLACE VIEW runs AS
SELECT
    s.run, s.model, s.method, s.dataset, s.n_samples AS n, settings, tau, grounder, grounding, oracle,
    provenance -> 'model' ->> 'weights' AS revision,
    provenance ->> 'device' AS device,
    provenance -> 'versions' AS versions,
    provenance, created_at, last_computed_at
FROM _run_settings s
JOIN _runs USING (run_id)
LEFT JOIN (SELECT paid_by AS run_id, max(computed_at) AS last_computed_at FROM _results GROUP BY ALL) USING (run_id);
COMMENT ON VIEW runs IS 'One row per run: what was run, with which settings, weights and libraries.';

-- An aggregate that stands for the run's score does so only while it covers all of its samples.
CREATE OR REPLACE VIEW _tool_gradings AS
SELECT
    run, g.* REPLACE (stands AND n = n_samples AS stands),
    run_id IN (SELECT run_id FROM _verdicts) AS has_verdicts,
    run_id IN (SELECT run_id FROM _verdicts WHERE credit NOT IN (0, 1)) AS has_fractions
FROM _gradings g JOIN _runs USING (run_id);
COMMENT ON VIEW _tool_gradings IS 'Private. One row per run that another tool graded.';

CREATE OR REPLACE VIEW run_tags AS
SELECT run, key AS tag, value AS tag_value FROM _annotations JOIN _runs USING (run_id) WHERE kind = 'tag';
COMMENT ON VIEW run_tags IS 'One row per run and tag.';

CREATE OR REPLACE VIEW run_labels AS
SELECT
    run,
    any_value(value) FILTER (kind = 'display_name') AS display_name,
    any_value(value) FILTER (kind = 'note') AS note,
    to_json(map_from_entries(coalesce(list((key, value) ORDER BY key) FILTER (kind = 'tag'), []))) AS tags,
    coalesce(list(key ORDER BY value) FILTER (kind = 'former_name'), []) AS former_names
FROM _runs LEFT JOIN _annotations USING (run_id)
GROUP BY run;
COMMENT ON VIEW run_labels IS 'One row per run: what users have called it and said about it.';

CREATE OR REPLACE VIEW run_launches AS
SELECT
    run, key::TIMESTAMP AS launched_at, value ->> 'command' AS command, value ->> 'git_commit' AS git_commit,
    (value ->> 'git_dirty')::BOOLEAN AS git_dirty
FROM (FROM _annotations WHERE kind = 'launch') JOIN _runs USING (run_id);
COMMENT ON VIEW run_launches IS 'One row per command that began a run or worked on it, unless it repeats the one before.';

CREATE OR REPLACE VIEW _exclusions AS
SELECT dataset, sample_id FROM _sample_labels JOIN _datasets USING (dataset_id) WHERE key = 'excluded';
COMMENT ON VIEW _exclusions IS 'Private. One row per sample that tables leave out.';

-- Tables read only views that have passed through this. Those named `_all_` have not: they are for what was asked and
-- answered, and for official scores.
CREATE OR REPLACE MACRO _kept(sample_rows) AS TABLE FROM query_table(sample_rows) ANTI JOIN _exclusions USING (dataset, sample_id);

CREATE OR REPLACE VIEW _all_run_samples AS
SELECT r.* EXCLUDE (dataset_id), s.* REPLACE (coalesce(cluster, image_id) AS image_id)
-- With `=`, DuckDB 1.5 derives a BETWEEN from the join's statistics, on which `QUALIFY row_number() OVER (...) = 1` crashes.
FROM _run_settings r JOIN _samples s ON s.dataset_id IS NOT DISTINCT FROM r.dataset_id
WHERE s.position < r.n_samples;
COMMENT ON VIEW _all_run_samples IS 'Private. One row per sample of a run.';

CREATE OR REPLACE VIEW _run_samples AS FROM _kept('_all_run_samples');
COMMENT ON VIEW _run_samples IS 'Private. The same, less excluded samples: every denominator comes from here.';

CREATE OR REPLACE VIEW steps AS
SELECT
    run, model, sample_id, role, t.request, prompt,
    CASE WHEN r.request IS NOT NULL THEN 'done' WHEN error IS NOT NULL THEN 'failed' ELSE 'pending' END AS status,
    error, reply, cut_off, paid_by = run_id AS computed, seconds, encoder_passes,
    nullif(r.input_tokens, 0) AS input_tokens, CASE WHEN r.input_tokens > 0 THEN r.output_tokens END AS output_tokens, cost,
    refusal, answered_by
FROM _steps t
JOIN _all_run_samples USING (run_id, position)
LEFT JOIN _results r ON r.request = t.request
LEFT JOIN _failures f ON f.request = t.request;
COMMENT ON VIEW steps IS 'One row per run, sample and role: its request, its state, any generated reply, and its cost.';

CREATE OR REPLACE VIEW step_messages AS
WITH said AS (
    SELECT run, model, sample_id, role, recipe, unnest(messages::JSON[]) AS whole, generate_subscripts(messages::JSON[], 1) AS turn
    FROM _steps JOIN _all_run_samples USING (run_id, position) WHERE messages IS NOT NULL
),
parted AS (SELECT *, (whole -> 'content')::JSON[] AS parts FROM said)
SELECT
    run, model, sample_id, role, turn, whole ->> 'role' AS speaker,
    array_to_string(list_transform(parts, lambda part: coalesce('<image ' || (part ->> 'image') || '>', part ->> '$')), '') AS message,
    list_transform(
        list_filter(parts, lambda part: json_type(part) = 'OBJECT'),
        lambda part: (recipe::JSON -> 'images' -> ((part ->> 'image')::INTEGER - 1)) ->> 'sha256'
    ) AS shown_sha256
FROM parted;
COMMENT ON VIEW step_messages IS 'One row per message that a step sends, where that is a conversation. Its reply is in `steps`.';

CREATE OR REPLACE VIEW step_answers AS
SELECT
    run, model, sample_id, role,
    CASE
        WHEN best IS NOT NULL THEN t.options[best]
        WHEN rule IS NULL AND grader = 'exact' THEN _exact_answer(normalised(reply), kind, coalesce(t.options, s.options), force_binary, lettered)
        ELSE reading
    END AS prediction,
    margin, reply, _option_mass(logprobs, option_logprobs) AS option_mass
FROM _steps t JOIN _all_run_samples s USING (run_id, position) JOIN _results USING (request);
COMMENT ON VIEW step_answers IS 'One row per run, sample and answered role: the best option, its margin and the options'' mass, or the reply and how it reads.';

CREATE OR REPLACE MACRO _is_impossible(nll) AS list_min(nll) < -1e-5 OR list_max(nll) > 3.5e38;

CREATE OR REPLACE VIEW _run_tallies AS
SELECT run_id, sum(COLUMNS(* EXCLUDE (run_id)))::BIGINT FROM _tallies GROUP BY run_id HAVING sum(planned) <> 0;
COMMENT ON VIEW _run_tallies IS 'Private. One row per run with steps: its distinct requests.';

CREATE OR REPLACE VIEW _unanswered AS
SELECT run_id, position, role, request, error FROM _waiting LEFT JOIN _failures USING (request);
COMMENT ON VIEW _unanswered IS 'Private. One row per step that has no result.';

-- Such a sample's plan is never final, so that its reply is read again when the run goes on.
CREATE OR REPLACE VIEW _ungraded AS
SELECT run_id, position, role, rule[9:] AS error FROM _steps WHERE _grader_failed(rule);
COMMENT ON VIEW _ungraded IS 'Private. One row per step on whose reply the grader failed.';

-- A sample is finished when its plan is current and final, and none of its steps is waiting.
CREATE OR REPLACE VIEW _completion AS
WITH counts AS (
    SELECT run_id, count(*) AS finished
    FROM _plans JOIN _runs USING (run_id, plan_version) ANTI JOIN _waiting USING (run_id, position)
    WHERE final GROUP BY ALL
)
SELECT run_id, run, n_samples AS n, coalesce(finished, 0) AS finished, coalesce(finished, 0) = n_samples AS complete
FROM _runs LEFT JOIN counts USING (run_id);
COMMENT ON VIEW _completion IS 'Private. One row per run: how many of its samples are finished.';

CREATE OR REPLACE VIEW run_progress AS
WITH failures AS (SELECT run_id, count(DISTINCT request) AS failed FROM _waiting SEMI JOIN _failures USING (request) GROUP BY ALL)
SELECT
    r.run, model,
    coalesce(planned, 0) AS planned,
    coalesce(done, 0) AS done,
    coalesce(failed, 0) AS failed,
    coalesce(planned - done - coalesce(failed, 0), 0) AS pending,
    coalesce(computed, 0) AS computed,
    n, finished, complete
FROM _runs r JOIN _completion USING (run_id) LEFT JOIN _run_tallies USING (run_id) LEFT JOIN failures USING (run_id);
COMMENT ON VIEW run_progress IS 'One row per run, counting distinct requests. Later rounds are planned as earlier ones finish.';

CREATE OR REPLACE VIEW boxes AS
WITH pairs AS (
    SELECT
        run, model, sample_id, subject, object, grounder, grounding, valid, problem, p.subject_box, p.object_box,
        _clipped(s.subject_box, width, height) AS subject_true, _clipped(s.object_box, width, height) AS object_true
    FROM _plans p JOIN _all_run_samples s USING (run_id, position)
    WHERE valid IS NOT NULL
),
entities AS (
    SELECT
        *, unnest(['subject', 'object']) AS entity, unnest([subject, object]) AS name, unnest([subject_box, object_box]) AS box,
        unnest([subject_true, object_true]) AS own_true, unnest([object_true, subject_true]) AS other_true
    FROM pairs
)
SELECT
    run, model, sample_id, entity, name, grounder, grounding, box.x1, box.y1, box.x2, box.y2, valid, problem,
    box_iou(box, own_true) AS iou, box_iou(box, other_true) AS swapped_iou
FROM entities;
COMMENT ON VIEW boxes IS 'Two rows per grounded sample of a run: the subject''s box and the object''s.';

CREATE OR REPLACE VIEW evidence_views AS
SELECT run, model, sample_id, role, recipe::JSON AS recipe, t.width, t.height
FROM _steps t JOIN _all_run_samples USING (run_id, position)
WHERE recipe IS NOT NULL;
COMMENT ON VIEW evidence_views IS 'One row per step that shows an image. `seerdb show --out` redraws it from its recipe.';

-- A stored pass is shared by whatever ran together, so a policy's own passes are counted as its distinct views.
CREATE OR REPLACE VIEW _shown_steps AS
SELECT run_id, position, role, request, CASE WHEN recipe IS NOT NULL THEN hash(image_sha256, recipe) END AS evidence
FROM _steps JOIN _run_samples USING (run_id, position);
COMMENT ON VIEW _shown_steps IS 'Private. One row per step, with a number that is equal for equal views.';

CREATE OR REPLACE VIEW option_scores AS
WITH scored AS (
    SELECT
        run, model, sample_id, role, prompt,
        unnest(t.options) AS option, generate_subscripts(t.options, 1) AS option_position,
        unnest(continuations) AS continuation, unnest(nll) AS nll, unnest(logprobs) AS token_logprobs,
        unnest(option_logprobs) AS summed, unnest(option_lengths) AS length
    FROM _steps t JOIN _all_run_samples USING (run_id, position) JOIN _results r USING (request)
    WHERE r.nll IS NOT NULL
)
SELECT
    run, model, sample_id, role, prompt, option, option_position, continuation, nll,
    coalesce(length, len(token_logprobs)) AS n_tokens, -coalesce(summed, list_sum(token_logprobs)) AS sum_nll, token_logprobs
FROM scored;
COMMENT ON VIEW option_scores IS 'One row per run, sample, role and option, scan''s yes/no scores included.';

CREATE OR REPLACE VIEW option_spellings AS
WITH options AS (
    SELECT
        run, model, sample_id, role, unnest(t.options) AS option, generate_subscripts(t.options, 1) AS option_position,
        unnest(spellings) AS spellings
    FROM _steps t JOIN _all_run_samples USING (run_id, position) JOIN _results r USING (request)
    WHERE r.spellings IS NOT NULL
),
spelled AS (SELECT * EXCLUDE (spellings), unnest(spellings) AS own FROM options)
SELECT * EXCLUDE (own), own.text AS spelling, exp(own.logprob) AS probability, own.logprobs AS spelling_logprobs FROM spelled;
COMMENT ON VIEW option_spellings IS 'One row per run, sample, role, option and spelling that its score sums over. Options that are scored as written have none.';

CREATE OR REPLACE VIEW plugins AS SELECT kind, name, digest, array_to_string(sql, chr(10)) AS sql, problem FROM _plugins;
COMMENT ON VIEW plugins IS 'One row per method, policy, risk or table of users'' own whose SQL is stored here.';

CREATE OR REPLACE VIEW reported AS SELECT name, model, dataset, score, source, metric FROM _reported ORDER BY name, position;
COMMENT ON VIEW reported IS 'One row per number quoted from other work, as `seerdb add reported` stored it.';
