-- From token log-probabilities to a winner. Each is applied once, as a result is stored.

CREATE OR REPLACE MACRO mean_nlls(logprobs) AS
    list_transform(logprobs, lambda tokens: -list_sum(tokens) / len(tokens));

-- An exact tie goes to the first option.
CREATE OR REPLACE MACRO best_option(nlls) AS list_position(nlls, list_min(nlls));

CREATE OR REPLACE MACRO nll_margin(nlls) AS list_sort(nlls)[2] - list_min(nlls);

-- NULL for an empty group, which tables show as a dash.
CREATE OR REPLACE MACRO percent(part, whole) AS 100.0::DOUBLE * part / nullif(whole, 0);

CREATE OR REPLACE MACRO decision_status(prediction, failed) AS
    CASE WHEN prediction IS NOT NULL THEN 'done' WHEN failed THEN 'failed' ELSE 'pending' END;

-- A missing prediction is not correct, and stays in the denominator.
CREATE OR REPLACE MACRO is_correct(prediction, answer) AS coalesce(prediction = answer, false);
