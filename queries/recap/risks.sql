-- RECAP's risks, and users' own beside them.

CREATE OR REPLACE VIEW _risks AS
FROM _probe_risks
UNION ALL BY NAME
SELECT
    run_id, position, run, model, dataset, sample_id, image_id, family, relation, 'canonical' AS template,
    prediction = 'yes' AS said_yes, answer = 'no' AS negative, risk, value
FROM _plugin_risks JOIN _recap_direct USING (run_id, position) ANTI JOIN _waiting USING (run_id, position)
WHERE prediction IS NOT NULL;
COMMENT ON VIEW _risks IS 'Private. One row per sample, prompt template and risk, with the direct answer and the truth.';

-- Ordered, since DuckDB 1.5 can stall while it streams a long UNION ALL.
CREATE OR REPLACE VIEW risks AS SELECT run, model, sample_id, risk, value FROM _risks WHERE template = 'canonical' ORDER BY run, position;
COMMENT ON VIEW risks IS 'One row per sample of a RECAP run and risk. Higher means reject first.';
