-- Runs' answers by their own methods. A user's policy or risk reads these under the public names, and so never itself.

CREATE OR REPLACE VIEW _all_method_decisions AS FROM _counted('_all_built_in_decisions') UNION ALL BY NAME FROM _plugin_method_decisions;
COMMENT ON VIEW _all_method_decisions IS 'Private. One row per run, sample and policy of the run''s own method.';

CREATE OR REPLACE VIEW _method_decisions AS FROM _kept('_all_method_decisions');
COMMENT ON VIEW _method_decisions IS 'Private. The same, less excluded samples.';

CREATE OR REPLACE VIEW _own_decisions AS
SELECT run, model, sample_id, policy, source, prediction, correct, answer, status FROM _method_decisions;
COMMENT ON VIEW _own_decisions IS 'Private. `decisions`, less users'' policies.';

CREATE OR REPLACE MACRO _side_by_side(decisions_in, risks_in) AS TABLE
WITH decided AS (
    SELECT
        run, position,
        any_value({'policy': policy, 'source': source, 'prediction': prediction, 'correct': correct, 'status': status})
            FILTER (is_final) AS last_word,
        any_value(baseline_correct) FILTER (is_final) AS baseline_correct,
        any_value(prediction) FILTER (is_baseline) AS baseline_prediction,
        map_from_entries(list_sort(list((policy, prediction)))) AS predictions
    FROM _counted(decisions_in) GROUP BY run, position
),
risked AS (SELECT run, sample_id, map_from_entries(list_sort(list((risk, value)))) AS risks FROM query_table(risks_in) GROUP BY ALL)
SELECT
    run, model, method, dataset, sample_id, position, image_id, kind, subject, object, relation, family, question, options,
    answer, hard, metadata, unnest(last_word), baseline_prediction, baseline_correct, predictions, risks,
    valid, p.subject_box, p.object_box, s.subject_box AS subject_bbox, s.object_box AS object_bbox, image_path, width, height
FROM _run_samples s
LEFT JOIN _plans p USING (run_id, position) LEFT JOIN decided USING (run, position) LEFT JOIN risked USING (run, sample_id);

CREATE OR REPLACE VIEW _own_run_samples AS FROM _side_by_side('_method_decisions', '_own_risks');
COMMENT ON VIEW _own_run_samples IS 'Private. `run_samples`, less users'' policies and risks.';
