-- Which samples of two runs are the same. Every paired number rests on this file.

CREATE OR REPLACE VIEW _contents AS
SELECT
    dataset_id, position, sample_id, image_sha256,
    -- With no image's hash, equal words may be about different pictures.
    hash(coalesce(image_sha256, sample_id), _further_images(images), crop) AS image,
    -- A choice's relation is its answer.
    hash(subject, object, question, CASE WHEN kind = 'statement' THEN relation END) AS wording,
    hash(list_sort(options)) AS choices,
    hash(answer, list_sort(accepted), mask, answer_box, min_iou) AS gold,
    hash([image, wording, choices]) AS unsolved,
    hash([unsolved, gold]) AS asked
FROM _samples;
COMMENT ON VIEW _contents IS 'Private. One row per sample of a dataset, with hashes of what it shows, asks and takes as right. `asked` is of all.';

CREATE OR REPLACE VIEW _kept_contents AS
WITH named AS (SELECT c.*, dataset FROM _contents c JOIN _datasets USING (dataset_id)) FROM _kept('named');
COMMENT ON VIEW _kept_contents IS 'Private. The same, less excluded samples.';

-- Of rows of `_contents`. Content that a dataset repeats pairs only under one id, so no sample has two partners in a dataset.
CREATE OR REPLACE MACRO _matched(content_rows) AS TABLE
WITH counted AS MATERIALIZED (
    SELECT dataset_id, position, sample_id, asked, count(*) OVER (PARTITION BY dataset_id, asked) > 1 AS is_repeated
    FROM query_table(content_rows)
)
SELECT
    a.dataset_id AS baseline_dataset_id, a.position AS baseline_position, a.sample_id AS baseline_sample_id,
    b.dataset_id, b.position, b.sample_id
FROM counted a JOIN counted b USING (asked)
WHERE a.sample_id = b.sample_id OR NOT (a.is_repeated OR b.is_repeated);

-- `pairs` lists [baseline, run].
CREATE OR REPLACE MACRO _run_pairs(pairs) AS TABLE
SELECT
    a.run AS baseline, a.dataset_id AS baseline_dataset_id, a.n_samples AS baseline_n, b.run, b.dataset_id, b.n_samples AS n
FROM (SELECT DISTINCT unnest(pairs) AS pair) JOIN _runs a ON a.run = pair[1] JOIN _runs b ON b.run = pair[2];

-- One row per pair of runs and sample that both have. Within one dataset nothing needs to be hashed.
CREATE OR REPLACE MACRO _same_samples(pairs) AS TABLE
WITH wanted AS MATERIALIZED (FROM _run_pairs(pairs)),
across AS (FROM wanted WHERE baseline_dataset_id <> dataset_id),
their_contents AS (FROM _kept_contents WHERE dataset_id IN (SELECT unnest([baseline_dataset_id, dataset_id]) FROM across))
SELECT baseline, run, position AS baseline_position, sample_id AS baseline_sample_id, position, sample_id
FROM (FROM wanted WHERE baseline_dataset_id = dataset_id) JOIN _kept_contents USING (dataset_id) WHERE position < least(baseline_n, n)
UNION ALL
SELECT baseline, run, baseline_position, baseline_sample_id, position, sample_id
FROM across JOIN _matched('their_contents') USING (baseline_dataset_id, dataset_id) WHERE baseline_position < baseline_n AND position < n;

-- One row per sample of a run that does not pair, though the baseline has one that asks the same, or one of its id that is much like it.
CREATE OR REPLACE MACRO _near_samples(pairs) AS TABLE
WITH across AS MATERIALIZED (FROM _run_pairs(pairs) WHERE baseline_dataset_id <> dataset_id),
same AS MATERIALIZED (FROM _same_samples(pairs)),
ours AS MATERIALIZED (FROM (FROM across JOIN _kept_contents USING (dataset_id) WHERE position < n) ANTI JOIN same USING (baseline, run, position)),
theirs AS MATERIALIZED (
    FROM (SELECT baseline, run, c.*, position AS baseline_position FROM across JOIN _kept_contents c ON c.dataset_id = baseline_dataset_id WHERE position < baseline_n)
    ANTI JOIN same USING (baseline, run, baseline_position)
),
candidates AS (
    SELECT a, b FROM theirs a JOIN ours b USING (baseline, run, unsolved)
    UNION ALL
    SELECT a, b FROM theirs a JOIN ours b USING (baseline, run, sample_id) WHERE a.image = b.image OR a.wording = b.wording
),
nearest AS (SELECT b, arg_min(a, (a.asked <> b.asked, a.sample_id <> b.sample_id, a.position)) AS a FROM candidates GROUP BY b)
SELECT
    b.baseline, b.run, b.position, a.sample_id AS baseline_sample_id, b.sample_id,
    coalesce(nullif(concat_ws(
        ', ', if(a.image <> b.image, 'image', NULL), if(a.wording <> b.wording, 'question', NULL),
        if(a.choices <> b.choices, 'options', NULL), if(a.gold <> b.gold, 'answer', NULL)
    ), ''), 'id of a repeated row') AS differs_in
FROM nearest;

CREATE OR REPLACE MACRO paired_samples(baseline_run, other_run) AS TABLE
SELECT baseline, run, baseline_sample_id, sample_id FROM _same_samples([[baseline_run, other_run]]) ORDER BY position;
COMMENT ON MACRO TABLE paired_samples IS 'One row per sample that two runs share by content, with its id in each.';

CREATE OR REPLACE MACRO unpaired_samples(baseline_run, other_run) AS TABLE
SELECT baseline, run, baseline_sample_id, sample_id, differs_in FROM _near_samples([[baseline_run, other_run]]) ORDER BY position;
COMMENT ON MACRO TABLE unpaired_samples IS 'One row per sample that nearly pairs with one of the baseline''s, with what differs: its image, question, options or answer.';
