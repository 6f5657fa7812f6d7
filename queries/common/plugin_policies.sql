-- Users' policies and risks. The two views are empty here: seerdb makes them again from those that were added to the file.

-- A policy applies to each run for which it gives a row, and then to all of that run's samples.
CREATE OR REPLACE MACRO _decisions_of_policies(policy_rows) AS TABLE
WITH own AS (
    SELECT run_id, position, bool_or(baseline_correct AND is_baseline) AS baseline_correct, list(policy) AS taken
    FROM _method_decisions GROUP BY run_id, position
),
wanted_of_policies AS (
    SELECT run_id, position, policy, false AS is_final, false AS is_baseline, baseline_correct
    FROM (SELECT DISTINCT run_id, policy FROM query_table(policy_rows)) JOIN own USING (run_id)
    WHERE CASE WHEN list_contains(taken, policy) THEN error('a run''s own method has a policy of that name') ELSE true END
)
SELECT *, false AS is_compared FROM _graded('wanted_of_policies', policy_rows);

CREATE OR REPLACE VIEW _plugin_policy_decisions AS SELECT NULL::VARCHAR AS reason WHERE false;
COMMENT ON VIEW _plugin_policy_decisions IS 'Private. The decisions of users'' policies.';

CREATE OR REPLACE MACRO _checked_risks(given) AS TABLE
WITH once AS (SELECT run, sample_id, risk, any_value(value) AS value, count(*) AS n_rows FROM query_table(given) GROUP BY run, sample_id, risk)
SELECT run_id, position, risk, value
FROM once JOIN _sample_states USING (run, sample_id)
WHERE CASE
    WHEN n_rows > 1 THEN error(concat('it gives ', n_rows, ' rows for sample ', sample_id, ' of run ', run))
    WHEN NOT isfinite(value) THEN error(concat('its value for sample ', sample_id, ' of run ', run, ' is ', value))
    ELSE value IS NOT NULL AND state = 'done'
END;

CREATE OR REPLACE VIEW _plugin_risks AS
SELECT NULL::BIGINT AS run_id, NULL::INTEGER AS position, NULL::VARCHAR AS risk, NULL::DOUBLE AS value WHERE false;
COMMENT ON VIEW _plugin_risks IS 'Private. The values of users'' risks.';
