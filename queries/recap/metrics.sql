-- How well each risk finds the answers to distrust. All metrics are shares, from 0 to 1.

-- The Mann-Whitney form, from ranks averaged over ties. NULL where one class is missing.
CREATE OR REPLACE MACRO auroc(rank_sum, positives, n) AS
    (rank_sum - positives * (positives + 1) / 2) / nullif(positives * (n - positives), 0);

-- One row per sample, risk and coverage, with the flags of the tables.
CREATE OR REPLACE MACRO _risk_flags(risk_rows, slicing, coverages) AS TABLE
WITH sliced AS (
    SELECT
        *, said_yes = negative AS wrong, said_yes AND negative AS hallucinated,
        unnest(CASE slicing
            WHEN 'family' THEN [family]
            WHEN 'relation' THEN [relation]
            WHEN 'direct_answer' THEN ['all', CASE WHEN said_yes THEN 'yes' ELSE 'no' END]
            ELSE ['all']
        END) AS slice
    FROM query_table(risk_rows)
    WHERE template = 'canonical' OR slicing = 'template'
),
ordered AS (
    SELECT
        run, model, dataset, position, template, slice, risk, wrong, hallucinated, negative,
        count(*) OVER everyone AS n,
        rank() OVER by_value + (count(*) OVER tied - 1) / 2 AS mean_rank,
        row_number() OVER in_turn AS turn,
        sum(wrong::INTEGER) OVER in_turn AS wrong_so_far
    FROM sliced
    WINDOW
        everyone AS (PARTITION BY run, template, slice, risk),
        tied AS (PARTITION BY run, template, slice, risk, value),
        by_value AS (everyone ORDER BY value),
        in_turn AS (everyone ORDER BY value, position)
),
cut AS (SELECT *, turn <= accepted_count(n, coverage) AS accepted FROM ordered, (SELECT unnest(coverages)::DOUBLE AS coverage))
SELECT
    *, CASE WHEN accepted THEN NOT wrong END AS selective_accuracy, NOT selective_accuracy AS selective_error,
    CASE WHEN accepted AND negative THEN hallucinated END AS hallucination_fpr,
    NOT wrong AS direct_accuracy, CASE WHEN negative THEN hallucinated END AS direct_fpr
FROM cut;

CREATE OR REPLACE MACRO _metrics_of(ranked_rows, slicing, coverages) AS TABLE
SELECT
    run, model, dataset, template, slice, risk, coverage, n, count(*) FILTER (accepted) AS accepted,
    _share_true(selective_accuracy) AS selective_accuracy, _share_true(hallucination_fpr) AS hallucination_fpr,
    auroc(sum(mean_rank) FILTER (wrong), count(*) FILTER (wrong), n) AS error_auroc,
    auroc(sum(mean_rank) FILTER (hallucinated), count(*) FILTER (hallucinated), n) AS hallucination_auroc,
    sum(round(wrong_so_far / turn * 1e15)::BIGINT) / 1e15 / n AS aurc,  -- as integers, so that row order cannot change it
    _share_true(direct_accuracy) AS direct_accuracy, _share_true(direct_fpr) AS direct_fpr
FROM _risk_flags(ranked_rows, slicing, coverages)
GROUP BY run, model, dataset, template, slice, risk, coverage, n;

CREATE OR REPLACE MACRO _risk_metrics(slicing, coverages) AS TABLE
SELECT * EXCLUDE (direct_accuracy, direct_fpr) FROM _metrics_of('_risks', slicing, coverages);

-- For a row that sets risks side by side: on the samples that have all of those that the run has.
CREATE OR REPLACE MACRO _risks_together(names) AS TABLE
FROM _risks WHERE template = 'canonical' AND list_contains(names, risk)
QUALIFY count(*) OVER (PARTITION BY run_id, position) = count(DISTINCT risk) OVER (PARTITION BY run_id);

CREATE OR REPLACE MACRO _metrics_together(names, share := 0.8) AS TABLE
WITH shared_risks AS (FROM _risks_together(names))
FROM _metrics_of('shared_risks', 'all', [share]);

CREATE OR REPLACE MACRO risk_metrics_at(share) AS TABLE
SELECT * EXCLUDE (template, slice)
FROM _risk_metrics('all', [CASE WHEN share > 0 AND share <= 1 THEN share ELSE error('coverage must be above 0 and at most 1') END]);
COMMENT ON MACRO TABLE risk_metrics_at IS '`risk_metrics` at any coverage, such as 0.9.';

CREATE OR REPLACE VIEW risk_metrics AS FROM risk_metrics_at(0.8);
COMMENT ON VIEW risk_metrics IS 'One row per RECAP run and risk, with selective metrics at 80% coverage.';

CREATE OR REPLACE VIEW recap_direct AS
WITH answers AS (
    SELECT
        run,
        count(*) AS n,
        count(prediction) AS answered,
        _share_true(prediction = answer) AS direct_accuracy,
        count(*) FILTER (prediction = 'yes' AND answer = 'no') / nullif(count(prediction) FILTER (answer = 'no'), 0) AS direct_fpr,
        count(*) FILTER (failed) AS failed,
        count(*) FILTER (prediction IS NULL AND NOT failed) AS pending
    FROM _recap_direct GROUP BY run
)
SELECT run, model, dataset, answers.* EXCLUDE (run), size - n AS no_probes
FROM (SELECT run, model, dataset, count(*) AS size FROM _run_samples WHERE method = 'recap' GROUP BY ALL) JOIN answers USING (run);
COMMENT ON VIEW recap_direct IS 'One row per RECAP run: how its answers do with none rejected.';

-- The views below have fixed coverages. A report at another one calls their macros.
CREATE OR REPLACE MACRO _recap_main(shares) AS TABLE
SELECT m.* EXCLUDE (template, slice, accepted, aurc), d.n - m.n AS missing, no_probes
FROM _metrics_of('_risks', 'all', shares) m JOIN recap_direct d USING (run);

CREATE OR REPLACE VIEW recap_main AS FROM _recap_main([0.7, 0.8, 0.9]);
COMMENT ON VIEW recap_main IS 'One row per RECAP run, risk and coverage of 70, 80 and 90%.';

CREATE OR REPLACE MACRO _recap_by_family(shares) AS TABLE
SELECT * EXCLUDE (template) RENAME (slice AS family) FROM _risk_metrics('family', shares);

CREATE OR REPLACE VIEW recap_by_family AS FROM _recap_by_family([0.7, 0.8, 0.9]);
COMMENT ON VIEW recap_by_family IS 'The metrics within each family. Coverage is cut within the family.';

CREATE OR REPLACE MACRO _recap_by_relation(shares) AS TABLE
SELECT * EXCLUDE (template) RENAME (slice AS relation) FROM _risk_metrics('relation', shares);

CREATE OR REPLACE VIEW recap_by_relation AS FROM _recap_by_relation([0.7, 0.8, 0.9]);
COMMENT ON VIEW recap_by_relation IS 'The metrics within each claimed relation.';

CREATE OR REPLACE MACRO _recap_ablation(shares) AS TABLE
SELECT * EXCLUDE (template) RENAME (slice AS direct_answer) FROM _risk_metrics('direct_answer', shares);

CREATE OR REPLACE VIEW recap_ablation AS FROM _recap_ablation([0.8]);
COMMENT ON VIEW recap_ablation IS 'Every risk at 80% coverage, on all samples and by the model''s direct answer.';

CREATE OR REPLACE VIEW recap_curves AS
SELECT run, model, dataset, risk, coverage, n, accepted, 1 - selective_accuracy AS selective_error, hallucination_fpr
FROM _risk_metrics('all', list_transform(range(1, 21), lambda step: step / 20));
COMMENT ON VIEW recap_curves IS 'Risk-coverage curves, in steps of 5%.';

CREATE OR REPLACE MACRO _recap_prompts(shares) AS TABLE
WITH metrics AS (
    UNPIVOT (
        SELECT run, model, dataset, template, risk, selective_accuracy, hallucination_fpr, error_auroc, hallucination_auroc, aurc
        FROM _risk_metrics('template', shares)
    )
    ON selective_accuracy, hallucination_fpr, error_auroc, hallucination_auroc, aurc INTO NAME metric VALUE value
)
SELECT run, model, dataset, risk, metric, avg(value ORDER BY template) AS mean, stddev_pop(value ORDER BY template) AS sd
FROM metrics
GROUP BY run, model, dataset, risk, metric
HAVING count(*) = 4;

CREATE OR REPLACE VIEW recap_prompts AS FROM _recap_prompts([0.8]);
COMMENT ON VIEW recap_prompts IS 'Each metric''s mean and population SD over the four fixed templates. No template is singled out.';

CREATE OR REPLACE VIEW recap_prompt_agreement AS
WITH paired AS (
    SELECT a.run, a.model, a.dataset, risk, position, a.template, b.template AS other_template, a.value AS x, b.value AS y
    FROM _probe_risks a JOIN _probe_risks b USING (run_id, position, risk)
    WHERE a.template < b.template
),
ranked AS (
    SELECT
        *,
        rank() OVER by_x + (count(*) OVER (PARTITION BY run, risk, template, other_template, x) - 1) / 2 AS x_rank,
        rank() OVER by_y + (count(*) OVER (PARTITION BY run, risk, template, other_template, y) - 1) / 2 AS y_rank
    FROM paired
    WINDOW pair AS (PARTITION BY run, risk, template, other_template), by_x AS (pair ORDER BY x), by_y AS (pair ORDER BY y)
)
SELECT
    run, model, dataset, risk, template, other_template, count(*) AS n,
    nullif(corr(x_rank, y_rank ORDER BY position), 'nan') AS spearman
FROM ranked
GROUP BY run, model, dataset, risk, template, other_template;
COMMENT ON VIEW recap_prompt_agreement IS 'The Spearman correlation of a risk between each pair of templates.';
