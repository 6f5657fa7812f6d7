-- The tables have no keys, so what keys would guarantee is counted here.

CREATE OR REPLACE VIEW store_check AS
SELECT unnest(checks, max_depth := 2) FROM (SELECT [
    {'finding': 'datasets stored twice', 'count': (SELECT count(*) - count(DISTINCT dataset_id) FROM _datasets)},
    {'finding': 'runs stored twice', 'count': (SELECT count(*) - count(DISTINCT run_id) FROM _runs)},
    {'finding': 'samples stored twice', 'count': (SELECT count(*) - count(DISTINCT (dataset_id, sample_id)) FROM _samples)},
    {'finding': 'plans stored twice', 'count': (SELECT count(*) - count(DISTINCT (run_id, position)) FROM _plans)},
    {'finding': 'steps stored twice', 'count': (SELECT count(*) - count(DISTINCT (run_id, position, role)) FROM _steps)},
    {'finding': 'results stored twice', 'count': (SELECT count(*) - count(DISTINCT request) FROM _results)},
    {'finding': 'failures stored twice', 'count': (SELECT count(*) - count(DISTINCT request) FROM _failures)},
    {'finding': 'datasets with gaps in their positions', 'count': (
        SELECT count(*) FROM (SELECT 1 FROM _samples GROUP BY dataset_id HAVING count(DISTINCT position) <> max(position) + 1)
    )},
    {'finding': 'samples of no dataset', 'count': (SELECT count(*) FROM _samples ANTI JOIN _datasets USING (dataset_id))},
    {'finding': 'runs that lack samples', 'count': (
        SELECT count(*) FROM _runs r WHERE n_samples > (SELECT count(*) FROM _samples s WHERE s.dataset_id = r.dataset_id)
    )},
    {'finding': 'plans of no sample', 'count': (SELECT count(*) FROM _plans ANTI JOIN _all_run_samples USING (run_id, position))},
    {'finding': 'steps of no plan', 'count': (SELECT count(*) FROM _steps ANTI JOIN _plans USING (run_id, position))},
    {'finding': 'verdicts stored twice', 'count': (SELECT count(*) - count(DISTINCT (run_id, position)) FROM _verdicts)},
    {'finding': 'verdicts on no sample', 'count': (SELECT count(*) FROM _verdicts ANTI JOIN _all_run_samples USING (run_id, position))},
    {'finding': 'audit labels of no sample', 'count': (SELECT count(*) FROM _audit_labels ANTI JOIN _samples USING (dataset_id, position))},
    {'finding': 'labels stored twice', 'count': (SELECT count(*) - count(DISTINCT (dataset_id, sample_id, key)) FROM _sample_labels)},
    {'finding': 'labels on unknown samples', 'count': (SELECT count(*) FROM _sample_labels ANTI JOIN _samples USING (dataset_id, sample_id))},
    {'finding': 'requests both answered and failed', 'count': (SELECT count(*) FROM _failures SEMI JOIN _results USING (request))},
    {'finding': 'results with no answer', 'count': (SELECT count(*) FROM _results WHERE nll IS NULL AND reply IS NULL)},
    {'finding': 'scores that are not finite', 'count': (
        SELECT count(*) FROM _results WHERE NOT list_bool_and(list_transform(nll, lambda x: isfinite(x)))
    )},
    {'finding': 'scores that differ from their tokens', 'count': (
        SELECT count(*) FROM _results
        WHERE nll <> _option_nlls(logprobs, option_logprobs, option_lengths) OR best IS DISTINCT FROM best_option(nll) OR margin IS DISTINCT FROM nll_margin(nll)
    )},
    {'finding': 'steps with another number of options than scores', 'count': (
        SELECT count(*) FROM _steps JOIN _results USING (request) WHERE len(options) <> len(nll)
    )}
] AS checks);
COMMENT ON VIEW store_check IS 'One row per consistency check of the stored rows. `seerdb check` fails unless all are 0.';
