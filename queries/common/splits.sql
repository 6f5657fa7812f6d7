-- Audits of datasets and splits.

-- The hashes of a sample's images after the first, or NULL.
CREATE OR REPLACE MACRO _further_images(images) AS
    CASE WHEN len(images) > 1 THEN list_transform(images[2:], lambda image: image.sha256) END;

-- `image_id` is as the other views give it, so it may stand for many images. `image` tells those apart.
CREATE OR REPLACE VIEW _shared_images AS
WITH firsts AS (
    SELECT DISTINCT dataset_id, coalesce(cluster, image_id) AS linked, image_id AS image, image_sha256, image_keys FROM _samples
),
further AS (
    SELECT DISTINCT dataset_id, coalesce(cluster, image_id) AS linked, unnest(_further_images(images)) AS image_sha256 FROM _samples
),
known_ids AS (SELECT dataset_id, image_sha256, min(image) AS image FROM firsts GROUP BY ALL),
images AS (
    SELECT dataset_id, linked, image, unnest(list_append(coalesce(image_keys, []), image_sha256)) AS identity FROM firsts
    UNION ALL
    SELECT dataset_id, linked, coalesce(image, image_sha256), image_sha256 FROM further LEFT JOIN known_ids USING (dataset_id, image_sha256)
),
identities AS (SELECT dataset, linked, image, identity FROM images JOIN _datasets USING (dataset_id))
SELECT DISTINCT a.dataset, a.linked AS image_id, a.image, b.dataset AS other_dataset
FROM identities a JOIN identities b ON a.identity = b.identity AND a.dataset <> b.dataset;
COMMENT ON VIEW _shared_images IS 'Private. One row per image of a dataset and other dataset that has it too.';

CREATE OR REPLACE VIEW dataset_overlap AS
SELECT dataset, other_dataset, count(*) AS shared_images FROM _shared_images GROUP BY ALL;
COMMENT ON VIEW dataset_overlap IS 'One row per ordered pair of datasets that share images, by source-qualified id or by content.';

CREATE OR REPLACE VIEW split_audit AS
WITH protocols AS (
    SELECT
        dataset_id, dataset, format,
        coalesce((manifest -> 'target_complete')::BOOLEAN, false) AS target_complete,
        (manifest -> 'per_relation')::INTEGER AS per_relation,
        (manifest -> 'targets')::VARCHAR[] AS due_targets,
        coalesce((manifest -> '$.excluded[*].dataset')::JSON[], []) AS excluded
    FROM _datasets
),
choices AS (
    SELECT dataset_id, list_sort(options) AS option_set, answer, count(*) AS n FROM _samples WHERE kind = 'choice' GROUP BY ALL
),
option_sets AS (
    SELECT dataset_id, len(option_set) - count(*) AS never_targets, min(n) <> max(n) AS uneven
    FROM choices GROUP BY dataset_id, option_set
),
targets AS (
    SELECT dataset_id, coalesce(n, 0) AS n
    FROM (SELECT dataset_id, coalesce(relation, answer) AS target, count(*) AS n FROM _samples GROUP BY ALL)
    FULL JOIN (SELECT dataset_id, unnest(due_targets) AS target FROM protocols) USING (dataset_id, target)
),
tuples AS (
    SELECT dataset_id, count(*) - 1 AS repeats FROM _samples
    GROUP BY dataset_id, coalesce(image_sha256, sample_id), _further_images(images), subject, object, relation, question, crop,
        CASE WHEN kind = 'question' THEN list_sort(options) END
),
leaks AS (
    SELECT dataset_id, shared_images FROM protocols JOIN dataset_overlap USING (dataset)
    WHERE list_contains(list_transform(excluded, lambda name: name ->> '$'), other_dataset)
),
violations AS (
    SELECT dataset_id, 'every_option_is_a_target' AS invariant, never_targets AS violations FROM option_sets
    UNION ALL SELECT dataset_id, 'targets_are_balanced', uneven::INTEGER FROM option_sets
    UNION ALL SELECT dataset_id, 'at_most_n_per_target', greatest(n - per_relation, 0) FROM targets JOIN protocols USING (dataset_id)
    UNION ALL SELECT dataset_id, 'every_target_is_filled', greatest(coalesce(per_relation, 1) - n, 0) FROM targets JOIN protocols USING (dataset_id)
    UNION ALL SELECT dataset_id, 'no_duplicate_tuple', repeats FROM tuples
    UNION ALL SELECT dataset_id, 'one_tuple_per_image', count(DISTINCT (position, sha256)) - count(DISTINCT sha256) FROM _sample_images WHERE is_asked GROUP BY dataset_id
    UNION ALL SELECT dataset_id, 'no_shared_image', shared_images FROM leaks
),
invariants AS (
    SELECT dataset_id, dataset, unnest([
        {'invariant': 'every_option_is_a_target', 'required': target_complete},
        {'invariant': 'targets_are_balanced', 'required': target_complete},
        {'invariant': 'at_most_n_per_target', 'required': per_relation IS NOT NULL},
        {'invariant': 'every_target_is_filled', 'required': format IN ('complete', 'balance', 'freeze')},
        {'invariant': 'no_duplicate_tuple', 'required': format IN ('complete', 'balance', 'freeze')},
        {'invariant': 'one_tuple_per_image', 'required': format = 'freeze'},
        {'invariant': 'no_shared_image', 'required': format = 'freeze'}
    ], max_depth := 2)
    FROM protocols
)
SELECT
    dataset, invariant, required, coalesce(sum(violations), 0)::BIGINT AS violations,
    NOT required OR coalesce(sum(violations), 0) = 0 AS passed
FROM invariants LEFT JOIN violations USING (dataset_id, invariant)
GROUP BY dataset, invariant, required;
COMMENT ON VIEW split_audit IS 'One row per dataset and invariant, counted from the stored samples.';
