-- The `exact` grader, and how any grader's reading is compared with the right answer.

-- Without any thinking block, case, extra spaces, end punctuation, or quotes and emphasis around the whole.
CREATE OR REPLACE MACRO normalised(reply) AS
    regexp_replace(
        regexp_replace(lower(nfc_normalize(regexp_replace(reply, '(?s)^.*</think>|<think>.*$', '', 'g'))), '[\s\p{Z}]+', ' ', 'g'),
        '^[ "''`*“‘]+|[ "''`*”’.,;:!?。！？]+$', '', 'g'
    );

-- An opening "yes," or "no." decides. Otherwise exactly one of the two words must be there.
CREATE OR REPLACE MACRO whole_word_yes_no(text) AS
    CASE
        WHEN regexp_matches(text, '^(yes|no)[*"'']*([.,;:!]| [-–—] )') THEN regexp_extract(text, '^(yes|no)')
        WHEN list_contains(regexp_split_to_array(text, '[^\pL\pN]+'), 'yes') <> list_contains(regexp_split_to_array(text, '[^\pL\pN]+'), 'no')
            THEN CASE WHEN list_contains(regexp_split_to_array(text, '[^\pL\pN]+'), 'yes') THEN 'yes' ELSE 'no' END
    END;

-- The answer that a normalised reply gives, or NULL if it cannot be read as one.
CREATE OR REPLACE MACRO parsed_answer(text, kind, options, force_binary) AS
    CASE
        WHEN options IS NULL THEN nullif(text, '')
        WHEN options = ['yes', 'no'] THEN
            CASE
                WHEN text IN ('yes', 'true') THEN 'yes' WHEN text IN ('no', 'false') THEN 'no'
                WHEN force_binary THEN whole_word_yes_no(text)
            END
        ELSE list_filter(options, lambda choice:
            text = normalised(choice) OR (kind = 'choice' AND text IN (replace(choice, '_', ' '), regexp_replace(choice, '^in_|_of$', '', 'g')))
        )[1]
    END;

-- Through a lambda, since a macro would compute its argument again at each use.
CREATE OR REPLACE MACRO _exact_answer(given, kind, options, force_binary, lettered) AS
    list_transform([given], lambda said: coalesce(
        CASE WHEN lettered AND regexp_full_match(said, '[a-z]') THEN options[ascii(said) - 96] END,
        parsed_answer(said, kind, options, force_binary)
    ))[1];

-- The number that a gold answer is, in figures or as a word: 20 for 20%. A code such as 007 is none.
CREATE OR REPLACE MACRO _as_number(text) AS
    CASE
        WHEN regexp_full_match(text, '[-+]?((0|[1-9][0-9]*|[1-9][0-9]{0,2}(,[0-9]{3})+)([.][0-9]+)?|[.][0-9]+)( ?%)?')
            THEN TRY_CAST(translate(text, ', %', '') AS DOUBLE)
        WHEN regexp_full_match(text, '[０-９]+([.．][０-９]+)?')
            THEN TRY_CAST(translate(text, '０１２３４５６７８９．', '0123456789.') AS DOUBLE)
        ELSE list_position(
            string_split(
                'zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen '
                || 'seventeen eighteen nineteen twenty', ' '
            ),
            lower(text)
        ) - 1
    END;

-- An open answer without case, extra spaces or a full stop. Other punctuation may be part of it, as in 5! and x'.
CREATE OR REPLACE MACRO _folded(text) AS
    regexp_replace(trim(regexp_replace(lower(nfc_normalize(text)), '[\s\p{Z}]+', ' ', 'g')), '([^.。])[.。]$', '\1');

CREATE OR REPLACE MACRO _unwrapped(text) AS
    regexp_replace(
        text, '^(?:(?:\*\*(.+)\*\*|\*(.+)\*|"(.+)"|''(.+)''|`(.+)`|“(.+)”|\((.+)\)|\$(.+)\$)[.,;:!。！]*|(.+?) ?[.,;:!。！]+)$', '\1\2\3\4\5\6\7\8\9'
    );

-- The one of the folded `golds` that a folded answer is, if any. A double tells numbers of up to 15 digits apart.
-- An answer keeps its percent sign where the question asks for a share, which may be given as 20%, 20 or 0.2.
CREATE OR REPLACE MACRO _matching(said, golds) AS
    list_filter(golds, lambda gold:
        gold IN (said, _unwrapped(said), _unwrapped(_unwrapped(said)))
        OR (length(gold) < 16 AND _as_number(gold) = _as_number(said))
        OR (ends_with(said, '%') AND NOT ends_with(gold, '%') AND abs(100 * _as_number(gold) - _as_number(said)) < 1e-9)
    )[1];

CREATE OR REPLACE MACRO _grader_failed(rule) AS starts_with(rule, 'failed: ');
