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

CREATE OR REPLACE MACRO _worse_status(first, second) AS
    CASE WHEN 'failed' IN (first, second) THEN 'failed' WHEN 'pending' IN (first, second) THEN 'pending' ELSE first END;

CREATE OR REPLACE VIEW _counted_decisions AS
WITH stated AS (SELECT * REPLACE (_worse_status(status, sample_status) AS status) FROM _decisions)
SELECT * REPLACE (correct AND status = 'done' AS correct, full_correct AND status = 'done' AS full_correct) FROM stated;
COMMENT ON VIEW _counted_decisions IS 'Private. Decisions as tables count them: correct only beside the answers that they are compared with.';

CREATE OR REPLACE VIEW decisions AS
SELECT run, model, sample_id, policy, source, prediction, correct, answer, status FROM _decisions;
COMMENT ON VIEW decisions IS 'One row per run, sample and policy, whether or not the sample has been answered yet.';
