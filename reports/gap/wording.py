"""How the prompts of two runs differ, as the few changes of wording that recur."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Any

from seerdb.reports.gap.parts import Gap
from seerdb.reports.render.table import Table
from seerdb.reports.tables import pairing
from seerdb.store.database import Database

_MOST_READ, _MOST_SHOWN = 2000, 8  # prompts, and changes
_CONTEXT = 2  # words on either side of a change
_PAIRED = """
WITH a AS ({a}), b AS MATERIALIZED (SELECT position, turn, prompt, messages, recipe FROM ({b})),
placed AS MATERIALIZED (
    SELECT same.position, turn, prompt, messages, recipe FROM _same_samples({pair}) same JOIN a ON a.position = baseline_position
),
paired AS MATERIALIZED (
    SELECT
        position, turn, a.prompt AS a_prompt, b.prompt AS b_prompt, a.messages AS a_messages, b.messages AS b_messages,
        a.prompt IS NOT NULL AND b.prompt IS NOT NULL AS is_known,
        is_known AND (a.prompt, a.messages::VARCHAR) IS DISTINCT FROM (b.prompt, b.messages::VARCHAR) AS differs,
        a.recipe <> b.recipe AS has_other_view
    FROM placed a JOIN b USING (position, turn)
),
drawn AS (
    SELECT p.*, question, options, subject, object
    FROM (FROM paired WHERE differs ORDER BY hash(position, turn) LIMIT {most}) p
    JOIN (FROM _samples WHERE dataset_id = {dataset_id}) USING (position)
)
SELECT
    count(*) AS steps, count(*) FILTER (is_known) AS known, count(*) FILTER (differs) AS differing,
    count(*) FILTER (has_other_view) AS other_views, (SELECT list(drawn ORDER BY position, turn) FROM drawn) AS drawn
FROM paired"""


def prompts_table(database: Database, gap: Gap) -> Table:
    """With no rows if no prompt differs; its notes then say what is known."""
    a, b = gap.footing
    pair = pairing.as_list([(a.run, b.run)])
    [found] = database.rows(_PAIRED.format(a=a.steps, b=b.steps, pair=pair, most=_MOST_READ, dataset_id=b.dataset_id))
    drawn = found["drawn"] or []
    counts = Counter(
        change for row in drawn for change in dict.fromkeys(changes(*(_lines(row, side) for side in "ab")))
    )
    share = 100 * found["differing"] / found["known"] / len(drawn) if drawn else 0.0
    rows = [[share * count, *change] for change, count in counts.most_common(_MOST_SHOWN)]
    notes = list(_notes(found, len(drawn), len(counts) - len(rows)))
    return Table("prompts", "How the prompts differ", ["% of prompts", "A", "B"], rows, notes, percent="%.*")


def _notes(found: dict[str, Any], read: int, left_out: int) -> Iterator[str]:
    if not found["steps"]:
        yield "The runs have no step in common whose prompts could be compared."
    elif not found["known"]:
        yield "The prompts cannot be compared, since a log does not hold them."
    elif not found["differing"]:
        yield f"All {found['known']:,} prompts of the shared samples are the same."
    else:
        basis = f" The shares are from {read:,} of them." if read < found["differing"] else ""
        rest = f" {left_out:,} rarer changes are not shown." if left_out else ""
        yield f"{found['differing']:,} of {found['known']:,} prompts differ.{basis}{rest}"
    if found["other_views"]:
        yield f"With {found['other_views']:,} of the prompts, the images are drawn or chosen differently."


def _lines(row: dict[str, Any], side: str) -> list[str]:
    """With the sample's own words as {fields}, so that one change of wording is the same in every sample."""
    text = row[f"{side}_prompt"]
    if row["question"]:
        text = re.sub(rf"(?<!\w){re.escape(row['question'].strip())}(?!\w)", "{question}", text, count=1)
    for field in ("subject", "object"):
        text = re.sub(rf"\b{re.escape(row[field])}\b", f"{{{field}}}", text) if row[field] else text
    lines = [_option_line(line, row["options"] or ()) for line in text.split("\n")]
    return [*_earlier_turns(row[f"{side}_messages"]), *dict.fromkeys(lines)]


def _option_line(line: str, options: Sequence[str]) -> str:
    for option in options:
        before, found, after = line.rpartition(option or "\0")
        if found and not after.strip() and re.fullmatch(r"\W*[A-Z]\W+", before):
            return re.sub("[A-Z]", "{letter}", before) + "{option}" + after
    return line


def _earlier_turns(messages: str | None) -> Iterator[str]:
    earlier = json.loads(messages)[:-1] if messages else []
    for message in earlier:
        if message["role"] == "system":
            yield "system: " + "".join(part for part in message["content"] if isinstance(part, str))
    if turns := sum(message["role"] != "system" for message in earlier):
        yield f"({turns} earlier turns)"


def changes(before: Sequence[str], after: Sequence[str]) -> Iterator[tuple[str | None, str | None]]:
    """Each stretch of lines that differs, less the words that both begin and end it with. None stands for no line."""
    if before == after:
        yield "(differs in its earlier turns, or in its options' order)", "(likewise)"
    for kind, start, end, new_start, new_end in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        old, new = before[start:end], after[new_start:new_end]
        if kind in ("delete", "insert"):
            lines = "\n".join([*old, *new]) or "(an empty line)"
            yield (lines, None) if old else (None, lines)
        elif kind == "replace" and len(old) == len(new):
            yield from map(_trimmed, old, new)
        elif kind == "replace":
            yield _trimmed("\n".join(old), "\n".join(new))


def _trimmed(old: str, new: str) -> tuple[str, str]:
    words = [re.findall(r"\s*\S+|\s+", text) for text in (old, new)]
    lead = _shared(words)
    tail = _shared([own[lead:][::-1] for own in words])
    lead, tail = max(0, lead - _CONTEXT), max(0, tail - _CONTEXT)
    first, second = (
        ("..." if lead else "") + "".join(own[lead : len(own) - tail]) + (" ..." if tail else "") for own in words
    )
    return (repr(first), repr(second)) if first.split() == second.split() else (first, second)  # spaces must show


def _shared(words: Sequence[Sequence[str]]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(*words, strict=False))))
