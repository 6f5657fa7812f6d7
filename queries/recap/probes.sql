-- From RECAP's probes to its risks. A risk whose probes were not asked has no row.

CREATE OR REPLACE MACRO has_probes(family) AS _is_family(family);

CREATE OR REPLACE MACRO risk_name(name) AS CASE name WHEN 'rice_recap_selector' THEN 'recap_selector' ELSE name END;

-- A selector is the larger of two ranks: confidence's, and that of its risk.
CREATE OR REPLACE MACRO _selectors() AS TABLE
FROM (
    VALUES
        ('recap_selector', 'recap_evidence'), ('selector_claim_delta', 'recap_claim_delta'),
        ('selector_pair_delta', 'recap_pair_delta'), ('selector_answer_conditioned', 'recap_answer_conditioned'),
        ('vcd_selector', 'vcd_visual_contrast')
) pairs(selector, risk);

CREATE OR REPLACE VIEW _probes AS
WITH named AS (
    SELECT
        run_id, position, role, request, prompt, TRY_CAST(settings ->> 'support_beta' AS DOUBLE) AS run_beta,
        CASE WHEN contains(role, '.') THEN split_part(role, '.', 1) ELSE 'canonical' END AS template,
        split_part(role, '.', -1) AS probe
    FROM _steps JOIN _runs USING (run_id)
    WHERE method = 'recap'
)
SELECT
    run_id, position, role, request, prompt, template, probe,
    split_part(probe, '__', 1) AS shown, split_part(probe, '__', 2) AS part, split_part(probe, '__', 3) AS asked,
    nll[1] AS yes_loss, nll[2] AS no_loss, nll[2] - nll[1] AS margin, coalesce(beta, run_beta) AS beta
FROM named LEFT JOIN _results USING (request) LEFT JOIN _support_weights USING (run_id, position, role);
COMMENT ON VIEW _probes IS 'Private. One row per probe of a RECAP run, with its name taken apart.';

CREATE OR REPLACE VIEW probes AS
SELECT run, model, sample_id, template, probe, prompt, yes_loss, no_loss, margin
FROM _probes JOIN _all_run_samples USING (run_id, position);
COMMENT ON VIEW probes IS 'One row per probe of a RECAP run.';

-- With low_cost, `orig` stands in for the claim's image probe wherever canonicalising did not swap the roles.
CREATE OR REPLACE MACRO _recap_parts(low_cost) AS TABLE
WITH direct AS (
    SELECT
        run_id, position, template,
        any_value(margin) FILTER (probe = 'orig') AS orig,
        any_value(margin) FILTER (probe = 'constraint_bidirectional') AS bidirectional,
        any_value(margin) FILTER (probe = 'constraint_combined') AS combined,
        count(margin) FILTER (starts_with(probe, 'prompt_sc_')) AS paraphrases,
        min(margin) FILTER (probe = 'orig' OR starts_with(probe, 'prompt_sc_')) AS lowest,
        max(margin) FILTER (probe = 'orig' OR starts_with(probe, 'prompt_sc_')) AS highest
    FROM _probes GROUP BY run_id, position, template
),
relations AS (
    SELECT
        run_id, position, template, part, asked,
        any_value(margin) FILTER (shown = 'recap_img') AS img,
        any_value(margin) FILTER (shown = 'recap_text') AS text,
        any_value(margin) FILTER (shown = 'recap_vcd') AS noisy,
        max(beta) AS beta
    FROM _probes WHERE part <> '' GROUP BY run_id, position, template, part, asked
),
stood_in AS (
    SELECT r.* REPLACE (CASE WHEN low_cost AND part = 'claim' AND asked = relation THEN orig ELSE img END AS img)
    FROM relations r JOIN direct USING (run_id, position, template) JOIN _run_samples USING (run_id, position)
),
-- Aggregates skip NULL, so each is kept only where no probe of its part is missing.
evidence AS (
    SELECT
        run_id, position, template,
        max(img) FILTER (part = 'claim') AS claim_img,
        max(text) FILTER (part = 'claim') AS claim_text,
        max(img - noisy) FILTER (part = 'claim') AS claim_contrast,
        CASE WHEN bool_and(img IS NOT NULL) FILTER (part = 'anti') THEN max(img) FILTER (part = 'anti') END AS anti_img,
        CASE WHEN bool_and(text IS NOT NULL) FILTER (part = 'anti') THEN max(text) FILTER (part = 'anti') END AS anti_text,
        CASE WHEN bool_and(img - text IS NOT NULL) FILTER (part = 'anti') THEN max(img - text) FILTER (part = 'anti') END AS anti_delta,
        CASE WHEN bool_and(img - noisy IS NOT NULL) FILTER (part = 'anti') THEN max(img - noisy) FILTER (part = 'anti') END AS anti_contrast,
        bool_and(img - text IS NOT NULL) FILTER (part = 'support') AS supported,
        sum(beta * greatest(0, -(img - text))) FILTER (part = 'support') AS penalty,
        max(-beta * (img - text)) FILTER (part = 'support') AS support_failure
    FROM stood_in GROUP BY run_id, position, template
)
SELECT
    *,
    CASE WHEN orig >= 0 THEN 1 ELSE -1 END AS sign,
    claim_img - claim_text AS claim_delta,
    CASE WHEN coalesce(supported, relation <> 'on') THEN (claim_img - claim_text) - anti_delta - coalesce(penalty, 0) END AS evidence
FROM _run_samples JOIN direct USING (run_id, position) LEFT JOIN evidence USING (run_id, position, template)
ANTI JOIN _waiting USING (run_id, position)  -- so that an unfinished run's risks are all ranked and scored on the same samples
WHERE orig IS NOT NULL AND has_probes(family);

CREATE OR REPLACE VIEW _probe_risks AS
WITH plain AS (
    SELECT * FROM (
        SELECT
            run_id, position, run, model, dataset, sample_id, image_id, family, relation, template,
            sign = 1 AS said_yes, answer = 'no' AS negative,
            unnest([
                {'risk': 'confidence', 'value': -abs(orig)},
                {'risk': 'recap_evidence', 'value': -sign * evidence},
                {'risk': 'recap_claim_delta', 'value': -sign * claim_delta},
                {'risk': 'recap_anti_delta', 'value': sign * anti_delta},
                {'risk': 'recap_pair_delta', 'value': -sign * (claim_delta - anti_delta)},
                {'risk': 'recap_img_pair', 'value': -sign * (claim_img - anti_img)},
                {'risk': 'recap_text_pair', 'value': -sign * (claim_text - anti_text)},
                {'risk': 'recap_answer_conditioned', 'value': CASE
                    WHEN sign = 1 OR evidence IS NULL THEN -evidence ELSE -greatest(-claim_delta, anti_delta, support_failure)
                END},
                {'risk': 'recap_no_claim_only', 'value': CASE WHEN sign = 1 THEN -evidence ELSE claim_delta END},
                {'risk': 'prompt_sc', 'value': CASE WHEN paraphrases >= 4 THEN CASE WHEN sign = 1 THEN -lowest ELSE highest END END},
                {'risk': 'vcd_claim_contrast', 'value': -sign * claim_contrast},
                {'risk': 'vcd_visual_contrast', 'value': -sign * (claim_contrast - anti_contrast)},
                {'risk': 'constraint_bidirectional', 'value': -sign * bidirectional},
                {'risk': 'constraint_bidirectional_flip', 'value': ((bidirectional >= 0) <> (sign = 1))::DOUBLE},
                {'risk': 'constraint_combined', 'value': -sign * combined},
                {'risk': 'constraint_combined_flip', 'value': ((combined >= 0) <> (sign = 1))::DOUBLE}
            ], max_depth := 2)
        FROM _recap_parts(false)
    )
    WHERE value IS NOT NULL
),
-- From 0 to 1, averaged over ties; a constant risk ranks 0.
ranked AS (
    SELECT
        *,
        CASE WHEN count(*) OVER tied = count(*) OVER everyone THEN 0
            ELSE (rank() OVER (everyone ORDER BY value) - 1 + (count(*) OVER tied - 1) / 2) / (count(*) OVER everyone - 1)
        END AS place
    FROM plain
    WHERE risk = 'confidence' OR risk IN (SELECT risk FROM _selectors())
    WINDOW everyone AS (PARTITION BY run_id, template, risk), tied AS (PARTITION BY run_id, template, risk, value)
)
FROM plain
UNION ALL BY NAME
SELECT r.* EXCLUDE (place) REPLACE (selector AS risk, greatest(r.place, c.place) AS value)
FROM ranked r JOIN _selectors() USING (risk)
JOIN (SELECT run_id, position, template, place FROM ranked WHERE risk = 'confidence') c USING (run_id, position, template);
COMMENT ON VIEW _probe_risks IS 'Private. One row per sample, prompt template and risk of RECAP''s own.';

CREATE OR REPLACE VIEW _own_risks AS SELECT run, model, sample_id, risk, value FROM _probe_risks WHERE template = 'canonical';
COMMENT ON VIEW _own_risks IS 'Private. `risks`, less users'' own.';

CREATE OR REPLACE VIEW _all_recap_direct AS
WITH asked AS (
    SELECT run_id, position, best, error IS NOT NULL AS failed
    FROM _steps LEFT JOIN _results USING (request) LEFT JOIN _failures USING (request)
    WHERE role = 'orig'
)
SELECT
    run_id, position, run, model, dataset, sample_id, image_id, family, relation, answer, 'direct' AS policy, 'full' AS source,
    options[best] AS prediction, coalesce(failed, false) AS failed
FROM _all_run_samples LEFT JOIN asked USING (run_id, position)
WHERE method = 'recap' AND has_probes(family);
COMMENT ON VIEW _all_recap_direct IS 'Private. The model''s own answer to each statement that RECAP has probes for.';

CREATE OR REPLACE VIEW _recap_direct AS FROM _kept('_all_recap_direct');
COMMENT ON VIEW _recap_direct IS 'Private. The same, less excluded samples.';
