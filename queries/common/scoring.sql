-- Macros that every method uses. The first four are applied once, as a result is stored.

CREATE OR REPLACE MACRO mean_nlls(logprobs) AS
    list_transform(logprobs, lambda tokens: -list_sum(tokens) / len(tokens));

-- An option whose spellings are summed has the log of that sum, and a length of its own.
CREATE OR REPLACE MACRO _option_nlls(logprobs, sums, lengths) AS
    coalesce(list_transform(sums, lambda total, place: -total / lengths[place]), mean_nlls(logprobs));

-- An exact tie goes to the first option.
CREATE OR REPLACE MACRO best_option(nlls) AS list_position(nlls, list_min(nlls));

CREATE OR REPLACE MACRO nll_margin(nlls) AS list_sort(nlls)[2] - list_min(nlls);

-- The probability that the options hold. Taken as written, one may begin another, and their sum pass 1.
CREATE OR REPLACE MACRO _option_mass(logprobs, sums) AS
    CASE WHEN logprobs IS NOT NULL THEN least(
        list_sum([exp(least(total, 0)) FOR total IN coalesce(sums, [list_sum(tokens) FOR tokens IN logprobs])]), 1
    ) END;

-- Summed over scores, it is positive where their median mass is low.
CREATE OR REPLACE MACRO _low_vote(mass) AS CASE WHEN mass < 0.1 THEN 1 WHEN mass IS NULL THEN 0 ELSE -1 END;

CREATE OR REPLACE MACRO _is_scan(role) AS starts_with(role, 'scan_');

-- NULL for an empty group, which tables show as a dash.
CREATE OR REPLACE MACRO percent(part, whole) AS 100.0::DOUBLE * part / nullif(whole, 0);

-- A cell that counts samples counts a flag: true for those that it counts, false for the rest of its denominator,
-- and NULL for others. The explorer opens a cell by the same flag, so a table must add no condition of its own.
CREATE OR REPLACE MACRO _percent_true(flag) AS percent(count(*) FILTER (flag), count(flag));

CREATE OR REPLACE MACRO _share_true(flag) AS count(*) FILTER (flag) / nullif(count(flag), 0);

-- In points, over the samples that both sides answered.
CREATE OR REPLACE MACRO _gain(is_right, was_right) AS percent(sum(is_right::INTEGER - was_right::INTEGER), count(is_right = was_right));

CREATE OR REPLACE MACRO decision_status(prediction, failed) AS
    CASE WHEN prediction IS NOT NULL THEN 'done' WHEN failed THEN 'failed' ELSE 'pending' END;

-- Rounded to nine decimals before summing, so that a total does not depend on the order of its rows.
-- A stored value that is no amount, such as NaN, counts as unknown.
CREATE OR REPLACE MACRO exact_sum(x) AS sum(TRY_CAST(round(CASE WHEN x >= 0 THEN x END * 1e9) AS BIGINT)) / 1e9;

-- Counts that a model did not give are stored as 0.
CREATE OR REPLACE MACRO _tokens(input_tokens, output_tokens) AS nullif(input_tokens, 0) + output_tokens;

-- Rounded first, since 100 * 0.55 is a hair over 55 in floating point.
CREATE OR REPLACE MACRO accepted_count(n, coverage) AS ceil(round(n * coverage::DOUBLE, 9));
