-- From the rows that users' SQL gives to decisions. The last view is empty here: seerdb makes it again
-- from the methods that the file's runs use.

-- A second row would count a sample twice, and an answer that is no option would be wrong unseen.
CREATE OR REPLACE MACRO _checked_answers(given) AS TABLE
WITH once AS (
    SELECT
        run, sample_id, policy, any_value(source) AS source, any_value(prediction) AS prediction,
        any_value(reason) AS reason, count(*) AS n_rows
    FROM query_table(given) GROUP BY run, sample_id, policy
)
SELECT run_id, position, policy, source, prediction, reason
FROM once JOIN _all_run_samples USING (run, sample_id)
WHERE CASE
    WHEN policy IS NULL THEN error(concat('it gives a row with no policy for sample ', sample_id, ' of run ', run))
    WHEN n_rows > 1 THEN error(concat('it gives ', n_rows, ' rows of policy ', policy, ' for sample ', sample_id, ' of run ', run))
    WHEN NOT list_contains(options, prediction)
        THEN error(concat('its prediction ', prediction, ' for sample ', sample_id, ' of run ', run, ' is none of the options ', options::VARCHAR))
    ELSE true
END;

-- Under the circular control a user's method is planned again for each rotation, whose roles stand behind `rotation_N/`.
CREATE OR REPLACE MACRO _rotation_of(role) AS coalesce(TRY_CAST(regexp_extract(role, '^rotation_([0-9]+)/', 1) AS INTEGER), 0);

CREATE OR REPLACE MACRO _unrotated(role) AS regexp_replace(role, '^rotation_[0-9]+/', '');

-- Its rows for the samples as they are, and the policy `circular`: the worst of its final answers to the rotations asked.
CREATE OR REPLACE MACRO _with_circular(rotated_rows) AS TABLE
WITH final AS (
    SELECT r.* FROM query_table(rotated_rows) r JOIN _runs USING (run) WHERE policy = (provenance ->> '$.plugin.policy')
),
asked AS (
    SELECT DISTINCT run, sample_id, unnest([0, _rotation_of(role)]) AS rotation, coalesce(accepted, [answer]) AS golds
    FROM _steps JOIN _all_run_samples USING (run_id, position) WHERE run IN (SELECT run FROM final)
)
SELECT * EXCLUDE (rotation) FROM query_table(rotated_rows) WHERE rotation = 0
UNION ALL BY NAME
SELECT
    run, sample_id, 'circular' AS policy,
    min((prediction IS NOT NULL, coalesce(list_contains(golds, prediction), false), rotation, prediction))[4] AS prediction
FROM asked LEFT JOIN final USING (run, sample_id, rotation) GROUP BY run, sample_id;

CREATE OR REPLACE VIEW _sample_states AS
WITH waiting AS (
    SELECT run_id, position, bool_or(error IS NOT NULL) AS failed FROM (FROM _unanswered UNION ALL BY NAME FROM _ungraded) GROUP BY ALL
),
refusals AS (SELECT DISTINCT run_id, position, true AS refused FROM _steps SEMI JOIN (FROM _results WHERE refusal IS NOT NULL) USING (request))
SELECT
    s.*, refused,
    CASE
        WHEN failed THEN 'failed'
        WHEN failed IS NULL AND p.final AND p.plan_version = s.plan_version THEN 'done'
        ELSE 'pending'
    END AS state
FROM _all_run_samples s LEFT JOIN _plans p USING (run_id, position) LEFT JOIN waiting USING (run_id, position)
LEFT JOIN refusals USING (run_id, position);
COMMENT ON VIEW _sample_states IS 'Private. One row per sample of a run: whether all of its steps are answered.';

-- `wanted` has a row per sample and policy. An unfinished sample has no prediction: the SQL's would be a fallback.
CREATE OR REPLACE MACRO _graded(wanted, given) AS TABLE
WITH joined AS (
    SELECT
        w.*, s.* EXCLUDE (run_id, position),
        CASE WHEN state = 'done' THEN g.source END AS source,
        CASE WHEN state = 'done' THEN g.prediction END AS prediction,
        CASE WHEN state = 'done' THEN g.reason END AS reason
    FROM query_table(wanted) w JOIN _sample_states s USING (run_id, position)
    LEFT JOIN query_table(given) g USING (run_id, position, policy)
)
SELECT
    run_id, position, run, model, dataset, sample_id, image_id, family, relation, hard, answer, policy, source, prediction, reason,
    is_final, is_baseline, baseline_correct,
    CASE
        WHEN state <> 'done' THEN NULL
        WHEN _hits_region(prediction, mask, answer_box, min_iou, width, height) THEN true
        WHEN options IS NULL THEN _matching(_folded(prediction), list_transform(coalesce(accepted, [answer]), lambda own: _folded(own))) IS NOT NULL
        ELSE coalesce(list_contains(coalesce(accepted, [answer]), prediction), false)
    END AS correct,
    CASE WHEN state <> 'done' OR prediction IS NOT NULL THEN state WHEN refused THEN 'refused' ELSE 'undecided' END AS status
FROM joined;

CREATE OR REPLACE MACRO _decisions_of_methods(method_rows) AS TABLE
WITH declared AS (
    SELECT run_id, provenance ->> '$.plugin.policy' AS final_policy, provenance ->> '$.plugin.baseline' AS baseline
    FROM _runs WHERE (provenance ->> '$.plugin.digest') IN (SELECT digest FROM _plugins WHERE problem IS NULL)
),
policies AS (
    SELECT run_id, unnest([final_policy, baseline]) AS policy FROM declared
    UNION SELECT run_id, policy FROM query_table(method_rows)
),
wanted_of_methods AS (
    SELECT run_id, position, policy, policy = final_policy AS is_final, policy = baseline AS is_baseline, NULL AS baseline_correct
    FROM policies JOIN declared USING (run_id) JOIN _all_run_samples USING (run_id)
)
SELECT
    * REPLACE (bool_or(correct) FILTER (is_baseline) OVER (PARTITION BY run, position) AS baseline_correct),
    is_final OR is_baseline AS is_compared
FROM _graded('wanted_of_methods', method_rows);

CREATE OR REPLACE VIEW _plugin_method_decisions AS SELECT NULL::VARCHAR AS reason WHERE false;
COMMENT ON VIEW _plugin_method_decisions IS 'Private. The decisions of users'' methods.';
