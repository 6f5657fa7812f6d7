-- Every method's answers, in one shape.

CREATE OR REPLACE VIEW _decisions AS
SELECT * EXCLUDE (failed), is_correct(prediction, answer) AS correct, decision_status(prediction, failed) AS status
FROM (FROM _seer_policies UNION ALL BY NAME FROM _seer_controls UNION ALL BY NAME FROM _recap_direct)
UNION ALL BY NAME
SELECT
    run_id, position, run, model, dataset, sample_id, image_id, family, relation, answer,
    'direct' AS policy, 'full' AS source, prediction, correct, status
FROM _qa_answers;
COMMENT ON VIEW _decisions IS 'Private. Decisions, with the columns that tables group by.';

CREATE OR REPLACE VIEW decisions AS
SELECT run, model, sample_id, policy, source, prediction, correct, answer, status FROM _decisions;
COMMENT ON VIEW decisions IS 'One row per run, sample and policy, whether or not the sample has been answered yet.';
