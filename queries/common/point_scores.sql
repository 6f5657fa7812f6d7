-- Each answer to a sample whose gold answer is a mask or a box.

CREATE OR REPLACE MACRO _point_scores_in(decision_rows) AS TABLE
WITH placed AS (
    SELECT
        d.run, d.model, d.dataset, d.sample_id, position, policy, status, correct, mask IS NOT NULL AS has_mask,
        CASE WHEN has_mask THEN TRY_CAST(prediction AS DOUBLE[][]) END AS spots,
        CASE WHEN has_mask THEN _credits(prediction, mask, width, height) END AS credits,
        CASE WHEN NOT has_mask THEN TRY_CAST(prediction AS DOUBLE[]) END AS box,
        CASE WHEN NOT has_mask THEN _answer_iou(prediction, answer_box, width, height) END AS iou
    FROM query_table(decision_rows) d JOIN _run_samples s USING (run_id, position) WHERE mask IS NOT NULL OR min_iou IS NOT NULL
)
SELECT
    run, model, dataset, sample_id, policy,
    list_transform(spots, lambda spot, place: {'x': spot[1], 'y': spot[2], 'credit': credits[place] / 255}) AS points, box, iou,
    _if_answered(status, CASE WHEN has_mask THEN coalesce(list_avg(credits), 0) / 255 ELSE correct::INTEGER END) AS sample_score,
    status
FROM placed ORDER BY run, position, policy;

CREATE OR REPLACE VIEW point_scores AS FROM _point_scores_in('_counted_decisions');
COMMENT ON VIEW point_scores IS 'One row per run, policy and sample whose gold answer is a mask or a box: where it pointed, and its score.';
