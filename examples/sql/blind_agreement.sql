-- A risk for RECAP runs: an answer is suspect if the model is as sure of it with no image.
SELECT run, sample_id, sign(seeing.margin) * (blind.margin - seeing.margin) AS value
FROM (FROM probes WHERE probe = 'orig' AND template = 'canonical') seeing
JOIN (FROM probes WHERE probe = 'text_only' AND template = 'canonical') blind USING (run, sample_id)
