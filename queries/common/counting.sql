-- How every table and gallery counts decisions.

CREATE OR REPLACE MACRO _is_answered(status) AS status NOT IN ('pending', 'failed');

CREATE OR REPLACE MACRO _worse_status(first, second) AS
    CASE WHEN 'failed' IN (first, second) THEN 'failed' WHEN 'pending' IN (first, second) THEN 'pending' ELSE first END;

-- An unanswered sample is neither right nor wrong, and so is in no flag's denominator.
CREATE OR REPLACE MACRO _if_answered(status, flag) AS CASE WHEN _is_answered(status) THEN flag END;

-- Decisions as tables count them: answered only beside the answers that they are compared with.
CREATE OR REPLACE MACRO _counted(decision_rows) AS TABLE
WITH stated AS (SELECT * REPLACE (_worse_status(status, sample_status) AS status) FROM query_table(decision_rows))
SELECT * REPLACE (_if_answered(status, correct) AS correct, _if_answered(status, baseline_correct) AS baseline_correct)
FROM stated;

-- With the flags of a table of policies.
CREATE OR REPLACE MACRO _flagged(unflagged_rows) AS TABLE
SELECT
    *, _is_answered(status) AS answered, correct AS accuracy, baseline_correct AS baseline_accuracy,
    correct AND NOT baseline_correct AS fixed, baseline_correct AND NOT correct AS broken,
    status = 'undecided' AS undecided, status = 'unparsed' AS unparsed, status = 'refused' AS refused,
    status = 'failed' AS failed, status = 'pending' AS pending
FROM _counted(unflagged_rows);

CREATE OR REPLACE MACRO _metadata_value(metadata, field) AS metadata ->> ('/' || replace(replace(field, '~', '~0'), '/', '~1'));

-- A sample's value of what `--by` names.
CREATE OR REPLACE MACRO _slice(field, metadata, answer, relation, family, label_value) AS
    CASE
        WHEN field IS NULL THEN 'all'
        ELSE coalesce(
            _metadata_value(metadata, field),
            CASE field WHEN 'answer' THEN answer WHEN 'relation' THEN relation WHEN 'family' THEN family END,
            label_value,
            '(none)'
        )
    END;
