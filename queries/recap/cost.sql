-- What RECAP and its baselines cost, and how constrained prompts move answers.

CREATE OR REPLACE VIEW recap_cost AS
WITH used AS (
    SELECT run_id, position, request, evidence, probe, unnest(CASE
        WHEN template <> 'canonical' THEN ['templates']
        WHEN probe = 'orig' THEN ['confidence', 'recap', 'prompt_sc', 'vcd', 'constraint_bidirectional', 'constraint_combined']
        WHEN shown = 'recap_img' AND part <> 'support' THEN ['recap', 'vcd']
        WHEN probe = 'text_only' OR shown IN ('recap_img', 'recap_text') THEN ['recap']
        WHEN shown = 'recap_vcd' THEN ['vcd']
        WHEN starts_with(probe, 'prompt_sc_') THEN ['prompt_sc']
        ELSE [probe]
    END) AS variant
    FROM _probes JOIN _shown_steps USING (run_id, position, role, request)
),
counted AS (
    SELECT run_id, variant, count(DISTINCT position) AS n, count(*) AS probes
    FROM used GROUP BY run_id, variant
    -- A variant is there only if it has probes of its own, beyond those that it shares.
    HAVING bool_or(CASE variant WHEN 'confidence' THEN true WHEN 'vcd' THEN starts_with(probe, 'recap_vcd') ELSE probe <> 'orig' END)
),
shared AS (
    SELECT run_id, variant, count(DISTINCT request) AS requests, nullif(count(DISTINCT evidence), 0) AS passes
    FROM used GROUP BY run_id, variant
)
SELECT
    run, model, dataset, variant, n, 2 * probes / n AS likelihood_calls_per_sample,
    requests / n AS calls_per_sample, passes / n AS encoder_passes_per_sample
FROM counted JOIN shared USING (run_id, variant) JOIN _run_settings USING (run_id);
COMMENT ON VIEW recap_cost IS 'One row per RECAP run and variant. `templates` counts the three beyond the canonical one.';

CREATE OR REPLACE VIEW recap_low_cost AS
WITH compared AS (
    SELECT run, f.model, f.dataset, run_id, position, f.relation, abs(f.evidence - l.evidence) AS difference
    FROM _recap_parts(false) f JOIN _recap_parts(true) l USING (run, run_id, position, template)
    WHERE template = 'canonical' AND f.evidence IS NOT NULL
),
checked AS (
    SELECT
        run, model, dataset, count(DISTINCT position) AS n, max(difference) AS largest_difference,
        max(difference) <= 1e-9 AS verified,
        2 * count(*) AS calls,
        2 * count(*) FILTER (probe <> 'text_only' AND NOT (shown = 'recap_img' AND part = 'claim' AND asked = relation)) AS fewer
    FROM compared JOIN _probes USING (run_id, position)
    WHERE template = 'canonical' AND shown IN ('orig', 'text_only', 'recap_img', 'recap_text')
    GROUP BY run, model, dataset
)
SELECT
    run, model, dataset, n, largest_difference, verified, calls / n AS likelihood_calls_per_sample,
    CASE WHEN verified THEN fewer / n END AS low_cost_calls_per_sample
FROM checked;
COMMENT ON VIEW recap_low_cost IS 'RECAP without `text_only`, and with `orig` as the claim where the roles are not swapped.';

CREATE OR REPLACE VIEW _recap_flipped AS
SELECT
    run, model, dataset, position, replace(risk, '_flip', '') AS variant, value = 1 AS flip_rate,
    CASE WHEN said_yes THEN flip_rate END AS yes_to_no, CASE WHEN NOT said_yes THEN flip_rate END AS no_to_yes,
    flip_rate AND said_yes = negative AS fixed, flip_rate AND said_yes <> negative AS broken
FROM _probe_risks
WHERE ends_with(risk, '_flip');
COMMENT ON VIEW _recap_flipped IS 'Private. One row per sample and constrained prompt, with the flags of `recap_flips`.';

CREATE OR REPLACE VIEW recap_flips AS
SELECT
    run, model, dataset, variant, count(*) AS n,
    _share_true(flip_rate) AS flip_rate, _share_true(yes_to_no) AS yes_to_no, _share_true(no_to_yes) AS no_to_yes,
    count(*) FILTER (fixed) AS fixed, count(*) FILTER (broken) AS broken
FROM _recap_flipped
GROUP BY run, model, dataset, variant;
COMMENT ON VIEW recap_flips IS 'How often a constrained prompt changes the direct answer, and in which direction.';
