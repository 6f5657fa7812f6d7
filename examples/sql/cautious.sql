-- A policy for SEER runs: keep the Full answer unless geometry and Marker agree on another.
SELECT
    run, sample_id,
    CASE WHEN geometry_prediction = marker_prediction THEN marker_prediction ELSE full_prediction END AS prediction
FROM seer_evidence
