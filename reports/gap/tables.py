"""A gap's tables: its parts, and the samples of each."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from seerdb.core.errors import unknown
from seerdb.reports.gap.parts import PARTS, Gap
from seerdb.reports.gap.sides import Side
from seerdb.reports.render.table import Layout, Table
from seerdb.reports.tables.benchmarks import BUILT_IN, PARTIAL_CREDIT
from seerdb.store.database import Database, run_query
from seerdb.store.sql import query_tables

Row = dict[str, Any]

_EXAMPLES, _LEAST_EXAMPLES = 12, 3  # in all, and of a part
_WIDEST_ANSWER, _WIDEST_REPLY = 24, 64
_COUNTS = """
SELECT
    part, count(*) AS n, count(*) FILTER (lean < 0) AS for_a, count(*) FILTER (lean > 0) AS for_b,
    count(*) FILTER (kind = 'only_a') AS only_a, count(*) FILTER (kind = 'only_b') AS only_b,
    count(*) FILTER (kind = 'only_a' AND NOT b.answered) AS open_in_b, count(*) FILTER (kind = 'only_b' AND NOT a.answered) AS open_in_a,
    count(*) FILTER (kind <> 'same') AS other_replies
FROM members GROUP BY part"""
_TEXTS = """
WITH said AS (
    SELECT
        position, bool_or(cut_off) AS cut_off,
        if(count(*) = 1, any_value(said), string_agg(role || ': ' || said, chr(10) ORDER BY role)) AS reply
    FROM ({steps}) SEMI JOIN wanted USING (position) GROUP BY position
)
SELECT position, coalesce(question, concat_ws(', ', subject, object)) AS question, answer, reply, cut_off
FROM (FROM _samples WHERE dataset_id = {dataset_id}) SEMI JOIN wanted USING (position) LEFT JOIN said USING (position)"""
_OF_A_SIDE = """
    {0}.position AS {0}_position, {0}.sample_id AS {0}_sample_id, {0}_texts.reply AS {0}_reply, {0}_texts.cut_off AS {0}_cut_off,
    {0}.{1}.status AS {0}_status, {0}.{1}.prediction AS {0}_prediction, {2} AS {0}_score,
    {0}.standard.prediction AS {0}_standard_prediction, {3} AS {0}_standard_score"""
_LISTED = """
SELECT coalesce(a_texts.question, b_texts.question) AS question, coalesce(a_texts.answer, b_texts.answer) AS answer, {sides}
FROM members LEFT JOIN a_texts ON a_texts.position = a.position LEFT JOIN b_texts ON b_texts.position = b.position
ORDER BY kind <> 'same', a.position, b.position"""
_WITHOUT_VERDICT = """
SELECT * REPLACE ('no verdict' AS {side}_status, NULL::VARCHAR AS {side}_prediction, NULL::DOUBLE AS {side}_score) FROM ({listed})"""


def parts_table(gap: Gap) -> Table:
    """As programs want it."""
    a, b = gap.sides
    counts = {row["part"]: row for row in query_tables(_COUNTS, [], {"members": gap.members}).to_pylist()}
    both = {"a": a.run, "a_policy": a.policy, "a_score": gap.scores[0]}
    both |= {"b": b.run, "b_policy": b.policy, "b_score": gap.scores[1]}
    table = Table.of_records(
        [
            {"part": part, "points": points, "samples": counts[part]["n"] if part in counts else 0}
            | {"detail": _detail(gap, part, counts.get(part)), **both}
            for part, points in gap.points.items()
        ]
    )
    table.name, table.notes = "gap", list(_notes(gap, counts))
    return table


def parts_for_reading(gap: Gap) -> Table:
    table = parts_table(gap)
    rows = [[PARTS[row["part"]], row["points"], row["samples"] or None, row["detail"]] for row in table.records()]
    rows.append(["the gap, B - A", gap.total, None, ""])
    a, b = gap.sides
    title = f"Why A, {a.label}, scores {gap.scores[0]:.2f} and B, {b.label}, {gap.scores[1]:.2f}"
    return Table("gap", title, ["part", "points", "samples", "detail"], rows, table.notes, layout=Layout(decimals=2))


def _detail(gap: Gap, part: str, counts: Row | None) -> str:
    if part == "aggregation":
        a, b = gap.sides
        if a.aggregation != b.aggregation:
            return f"A: {a.aggregation}; B: {b.aggregation}"
        return (
            "what the other parts leave of the published scores' gap"
            if gap.points[part] and a.published is not None
            else ""
        )
    if not counts:
        return ""
    if part != "samples":
        return f"{counts['for_a']:,} in favour of A, {counts['for_b']:,} of B"
    return "; ".join(
        f"{only:,} only in {own.upper()}" + (f" ({waiting:,} unanswered in {other.upper()})" if waiting else "")
        for own, other in ("ab", "ba")
        for only, waiting in [(counts[f"only_{own}"], counts[f"open_in_{other}"])]
        if only
    )


def _notes(gap: Gap, counts: dict[str, Row]) -> Iterator[str]:
    a, b = gap.sides
    if a.aggregation == b.aggregation:
        yield f"Both scores are {a.aggregation}."
    if a.aggregation == b.aggregation and a.published is not None:
        yield "seerdb cannot work that out for a part of the samples, so any cause may also show in the way of aggregating."
    if a.aggregation != b.aggregation or a.published is not None:
        pooled = "" if gap.is_grouped else ", over all samples alike"
        once = "" if gap.footing == gap.sides else ", asked once"
        yield f"The other parts are measured in {BUILT_IN.get(gap.metric, gap.metric)}{pooled}{once}."
    if gap.shared:
        scores = "; on them A has {:.2f} and B {:.2f}".format(*gap.shared_scores)
        scores = scores if "samples" in counts else ""
        yield f"Both answered {_samples(gap.shared)}, {gap.kinds.get('same', 0):,} with the same reply{scores}."
    if a.grader and b.grader and a.grader != b.grader:
        yield f"A is graded by {a.grader}, and B by {b.grader}."
    if gap.hidden_grading is not None:
        hidden = counts.get("grading", {}).get("other_replies", 0)
        found = (
            f"in {_samples(hidden)}, which make {gap.hidden_grading:z.2f} of the points for grading"
            if hidden
            else "in none"
        )
        yield f"Replies that differ are compared as the standard grader reads both. The runs' own graders disagree with it {found}."
    for side, plain in zip(gap.sides, gap.footing, strict=True):
        if side.lacks_verdicts or side.tool != plain.tool:
            yield (
                f"For {side.run}, the way of aggregating also holds whatever its tool graded differently: "
                "there is no verdict on each reply."
                + (
                    " That part lists the replies that seerdb cannot read."
                    if side.lacks_verdicts and "aggregation" in counts
                    else ""
                )
            )
    yield from gap.notes


def members_of(gap: Gap, part: str) -> pa.Table:
    if part not in PARTS:
        raise unknown("part", part, PARTS)
    return gap.members.filter(pc.field("part") == part)


def samples_of(database: Database, gap: Gap, part: str, start: int = 0, count: int | None = None) -> pa.Table:
    """Side by side. A sample's `score` is from 0 to 1, and the `standard` columns are as the part compares them."""
    members = members_of(gap, part).slice(start, count)
    sides, grade = (gap.sides, "reported") if part == "aggregation" else (gap.footing, "own")
    tables, columns = {"members": members}, []
    for name, side in zip("ab", sides, strict=True):
        tables[f"{name}_texts"] = _texts(database, side, pc.struct_field(members[name], "position"))
        scores = _worth(f"{name}.{grade}", side.metric if part == "aggregation" else gap.metric)
        columns.append(_OF_A_SIDE.format(name, grade, scores, _worth(f"{name}.standard", gap.metric)))
    query = _LISTED.format(sides=", ".join(columns))
    for name, side in zip("ab", sides, strict=True):
        if side.lacks_verdicts and part == "aggregation":  # seerdb's grade would pass for the tool's
            query = _WITHOUT_VERDICT.format(side=name, listed=query)
    return query_tables(query, [], tables)


def _worth(grade: str, metric: str) -> str:
    return f"{grade}.points / {grade}.out_of" if metric in PARTIAL_CREDIT else f"{grade}.correct::INTEGER::DOUBLE"


def _texts(database: Database, side: Side, positions: pa.ChunkedArray) -> pa.Table:
    with database.open_to_read() as connection:
        connection.register("wanted", pa.table({"position": positions}))
        return run_query(connection, _TEXTS.format(steps=side.steps, dataset_id=side.dataset_id))


def samples_table(database: Database, gap: Gap, part: str) -> Table:
    """As programs want it."""
    return Table.of(part, PARTS[part], samples_of(database, gap, part).drop_columns(["a_position", "b_position"]))


def verdict(sample: Row, side: str, part: str) -> str:
    """A side's grade in words, and the standard grader's where that is another."""

    def worded(score: float) -> str:
        return {1.0: "right", 0.0: "wrong"}.get(score, f"{score:.2f}")

    score, standard, status = (sample[f"{side}_{name}"] for name in ("score", "standard_score", "status"))
    if score is None:
        return status or "not asked"
    words = [
        worded(score),
        *([status] if status != "done" else []),
        *(["cut off"] if sample[f"{side}_cut_off"] else []),
    ]
    with_standard = part not in ("samples", "aggregation")
    return ", ".join(words) + (f" (standard: {worded(standard)})" if with_standard and standard != score else "")


def samples_for_reading(database: Database, gap: Gap, part: str, count: int | None = None) -> Table:
    """Three rows to a sample: its question, and each side's reply."""
    rows, total = [], members_of(gap, part).num_rows
    for sample in samples_of(database, gap, part, 0, count).to_pylist():
        name = " / ".join(dict.fromkeys(filter(None, (sample["a_sample_id"], sample["b_sample_id"]))))
        rows.append([name, "gold", _cut(sample["answer"], _WIDEST_ANSWER), "", _cut(sample["question"], _WIDEST_REPLY)])
        for side in "ab":
            is_repeated = side == "b" and sample["b_reply"] is not None and sample["a_reply"] == sample["b_reply"]
            reply = "(the same)" if is_repeated else _cut(sample[f"{side}_reply"], _WIDEST_REPLY)
            read, graded = (
                _cut(sample[f"{side}_prediction"], _WIDEST_ANSWER),
                verdict(sample, side, part),
            )
            rows.append(["", side.upper(), read, graded, reply])
    title = f"{PARTS[part].capitalize()}: " + (
        f"{count} of {total:,} samples (--part {part} lists all)" if count and count < total else _samples(total)
    )
    return Table(part, title, ["sample", "of", "answer", "grade", "question or reply"], rows, rounds=False)


def examples(database: Database, gap: Gap) -> list[Table]:
    parts = [part for part in PARTS if members_of(gap, part).num_rows]
    return [samples_for_reading(database, gap, part, max(_LEAST_EXAMPLES, _EXAMPLES // len(parts))) for part in parts]


def _samples(count: int) -> str:
    return "1 sample" if count == 1 else f"{count:,} samples"


def _cut(text: str | None, width: int) -> str | None:
    """In the middle, since a reply often ends in its answer."""
    if text is None or len(text) <= width:
        return text
    return f"{text[: width // 2 - 2]} ... {text[3 - width // 2 :]}"
