"""A gap as five parts that add up to it.

Each side's score is taken, a step at a time, to one that can be compared with the other's: to a common way of aggregating,
then to the samples that both answered, then to one grader. A part is what its step takes from the second score, less what it
takes from the first. What is left is due to the replies. Both sides are treated alike, so swapping them only changes signs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from seerdb.reports.context import Context, NotApplicable
from seerdb.reports.gap.sides import Side, sides_of
from seerdb.reports.tables import catalog, pairing
from seerdb.reports.tables.benchmarks import PARTIAL_CREDIT, as_ratios
from seerdb.reports.tables.marks import as_text, exclusion_notes
from seerdb.reports.tables.scores import TIE
from seerdb.store.database import Database
from seerdb.store.sql import query_tables

PARTS = {
    "samples": "different samples",
    "grading": "the same reply graded differently",
    "cut_off": "replies cut off",
    "replies": "different replies",
    "aggregation": "the way of aggregating",
}
Totals = Sequence[dict[str, Any]]

# One row per sample that both runs have. Steps that only one has, such as a further probe, make no reply differ.
# A letter is another reply where the options were in another order.
_REPLIES = """
WITH a AS MATERIALIZED ({a}), b AS MATERIALIZED ({b}), same AS MATERIALIZED (FROM _same_samples({pair})),
-- Or DuckDB may first join the two runs' steps by their turn alone.
placed AS MATERIALIZED (SELECT a.* REPLACE (same.position AS position) FROM same JOIN a ON a.position = baseline_position),
compared AS (
    SELECT
        position, count(*) AS steps,
        bool_and((a.said, a.margin, a.option_order) IS NOT DISTINCT FROM (b.said, b.margin, b.option_order)) AS agree,
        bool_or(a.cut_off AND a.said <> b.said) AS a_cut, bool_or(b.cut_off AND a.said <> b.said) AS b_cut,
        bool_or(a.cut_off IS NOT false AND a.said <> b.said AND starts_with(b.said, a.said)) AS a_begins,
        bool_or(b.cut_off IS NOT false AND a.said <> b.said AND starts_with(a.said, b.said)) AS b_begins
    FROM placed a JOIN b USING (position, turn) GROUP BY position
)
SELECT
    baseline_position AS a_position, position AS b_position, coalesce(agree AND steps = least(a_steps, b_steps), false) AS is_same,
    coalesce(COLUMNS('^[ab]_(cut|begins)$'), false)
FROM same LEFT JOIN compared USING (position)
LEFT JOIN (SELECT position AS baseline_position, count(*) AS a_steps FROM a GROUP BY ALL) USING (baseline_position)
LEFT JOIN (SELECT position, count(*) AS b_steps FROM b GROUP BY ALL) USING (position)"""

# A sample's grade at each step: as its run reports it, in the common way of aggregating, and by the standard grader.
_SIDE = """
SELECT
    position, r.sample_id, r.in_overall, r.stratum, r.grade.correct IS NOT NULL AS answered, r.grade AS reported, o.grade AS own,
    CASE WHEN s.grade.correct IS NULL THEN o.grade ELSE s.grade END AS standard
FROM reported r JOIN own o USING (position) JOIN standard s USING (position)"""

_ALIKE = """
SELECT
    count(*) FILTER (is_same AND (a.grade.correct, a.grade.points) <> (b.grade.correct, b.grade.points)) = 0 AS is_graded_alike,
    count(*) FILTER (NOT is_same) > 0 AS has_other_replies
FROM replies JOIN a ON a.position = a_position JOIN b ON b.position = b_position
WHERE a.grade.correct IS NOT NULL AND b.grade.correct IS NOT NULL"""
# As a WHERE, the inequality would become the join of every sample with every other.
_REGROUPED = """
SELECT bool_or((a.stratum, a.in_overall) <> (b.stratum, b.in_overall))
FROM replies JOIN a ON a.position = a_position JOIN b ON b.position = b_position"""

# Two of three signs make a cut the cause: the limit was reached, the other reply goes on from there, and no answer was read.
_SAMPLES = """
WITH joined AS (
    SELECT a, b, replies.* EXCLUDE (a_position, b_position)
    FROM a LEFT JOIN replies ON a.position = a_position FULL JOIN b ON b.position = b_position
    WHERE a.answered OR b.answered
)
SELECT
    a, b, CASE WHEN $is_grouped THEN coalesce(a.stratum, b.stratum) ELSE ['', ''] END AS stratum,
    CASE
        WHEN a.answered IS NOT true THEN 'only_b'
        WHEN b.answered IS NOT true THEN 'only_a'
        WHEN is_same THEN 'same'
        WHEN a_cut::INTEGER + a_begins::INTEGER + (a.standard.status = 'unparsed')::INTEGER >= 2
            OR b_cut::INTEGER + b_begins::INTEGER + (b.standard.status = 'unparsed')::INTEGER >= 2 THEN 'cut_off'
        ELSE 'replies'
    END AS kind
FROM joined WHERE NOT $is_grouped OR coalesce(a.in_overall, b.in_overall)
ORDER BY a.position, b.position"""
_TOTALS = """
SELECT stratum[1] AS major, stratum[2] AS minor, kind AS image, sum({grade}.points)::BIGINT AS points, sum({grade}.out_of)::BIGINT AS out_of
FROM samples WHERE {side}.answered GROUP BY ALL"""

_REPORTED = """
SELECT stratum[1] AS major, stratum[2] AS minor, '' AS image, sum(grade.points)::BIGINT AS points, sum(grade.out_of)::BIGINT AS out_of
FROM grades WHERE in_overall AND grade.correct IS NOT NULL GROUP BY ALL"""

# The samples of each part. `lean` is positive where the part favours the second side.
# A tool that left no verdicts may have read, or guessed, what seerdb could not.
_MEMBERS = """
WITH worths AS (
    SELECT
        *, kind NOT LIKE 'only%' AS is_shared,
        [if($is_partial, g.points / g.out_of, g.correct::INTEGER) FOR g IN [a.own, a.standard, b.standard, b.own]] AS worth,
        [(g.correct, g.points, g.out_of) FOR g IN [a.own, a.standard, b.standard, b.own]] AS outcome,
        [coalesce(s.answered AND (s.reported.correct <> s.own.correct OR NOT s.in_overall), false) FOR s IN [a, b]] AS is_moved
    FROM samples
),
members AS (
    SELECT 'samples' AS part, a, b, kind, NULL AS lean FROM worths WHERE NOT is_shared
    UNION ALL
    SELECT 'grading', a, b, kind, worth[4] - worth[1] FROM worths WHERE kind = 'same' AND outcome[1] <> outcome[4]
    UNION ALL
    SELECT 'grading', a, b, kind, (worth[4] - worth[3]) - (worth[1] - worth[2]) FROM worths
    WHERE kind IN ('cut_off', 'replies') AND (outcome[1] <> outcome[2] OR outcome[3] <> outcome[4])
    UNION ALL
    SELECT kind, a, b, kind, worth[3] - worth[2] FROM worths WHERE kind IN ('cut_off', 'replies') AND outcome[2] <> outcome[3]
    UNION ALL
    SELECT 'aggregation', a, b, kind, NULL FROM worths WHERE is_moved[1] OR is_moved[2]
        OR ($a_lacks_verdicts AND a.own.status = 'unparsed') OR ($b_lacks_verdicts AND b.own.status = 'unparsed')
)
FROM members ORDER BY part, kind <> 'same', a.position, b.position"""


@dataclass(frozen=True)
class Gap:
    """The second side's score less the first's."""

    sides: tuple[Side, Side]
    scores: tuple[float, float]  # as their runs report them
    footing: tuple[Side, Side]  # the same, asked once where only one of them sums up several askings
    metric: str  # in which all parts but the last are measured
    is_grouped: bool  # whether those keep the benchmark's groups
    points: dict[str, float]  # by part
    shared_scores: tuple[float, float]  # on the samples that both answered
    hidden_grading: (
        float | None
    )  # of the part `grading`, that on replies that differ; None if one grader read both sides
    kinds: dict[str, int]  # samples, by how their replies compare
    members: pa.Table
    notes: list[str]

    @property
    def total(self) -> float:
        return self.scores[1] - self.scores[0]

    @property
    def shared(self) -> int:
        return sum(count for kind, count in self.kinds.items() if not kind.startswith("only"))


def explain(database: Database, runs: Sequence[str], policies: Sequence[str] = (), metric: str | None = None) -> Gap:
    metric = None if metric == "official" else metric
    with catalog.reporting(database, runs) as context:
        a, b = sides = sides_of(context, policies, metric)
        footing = sides if a.askings == b.askings else (a.asked_once(), b.asked_once())
        common = _common_metric(a.metric, b.metric)
        pair = pairing.as_list([(a.run, b.run)])
        replies = database.query(_REPLIES.format(a=footing[0].steps, b=footing[1].steps, pair=pair))
        reported = [side.grades(database, metric) for side in sides]
        own = [
            grades if (once, common) == (side, side.metric) else once.grades(database, common)
            for side, once, grades in zip(sides, footing, reported, strict=True)
        ]
        standard = _standard_grades(database, footing, common, replies, own)
        notes = _notes(context, a, b)
    tables = {"replies": replies} | {
        name: query_tables(_SIDE, [], {"reported": first, "own": second, "standard": third or second})
        for name, first, second, third in zip("ab", reported, own, standard, strict=True)
    }
    is_grouped = a.is_grouped == b.is_grouped and not query_tables(_REGROUPED, [], tables)[0][0].as_py()
    samples = {"samples": query_tables(_SAMPLES, {"is_grouped": is_grouped}, tables)}
    scores = _reported_score(a, reported[0]), _reported_score(b, reported[1])
    points, shared_scores, hidden = _split(samples, *scores)
    kinds = query_tables("SELECT kind, count(*) FROM samples GROUP BY kind", [], samples)
    lacking = {"a_lacks_verdicts": a.lacks_verdicts, "b_lacks_verdicts": b.lacks_verdicts}
    return Gap(
        sides,
        scores,
        footing,
        common,
        is_grouped,
        points,
        shared_scores,
        hidden if any(standard) else None,
        dict(zip(*kinds.to_pydict().values(), strict=True)),
        query_tables(_MEMBERS, {"is_partial": common in PARTIAL_CREDIT, **lacking}, samples),
        notes,
    )


def _reported_score(side: Side, grades: pa.Table) -> float:
    if side.published is not None:
        return side.published
    totals = query_tables(_REPORTED, [], {"grades": grades}).to_pylist()
    if not totals or not all(total["out_of"] for total in totals):
        raise NotApplicable(f"Run '{side.run}' has no score yet, so there is no gap to explain.")
    return _score(totals)


def _common_metric(first: str, second: str) -> str:
    """Partial credit is kept where either side gives it."""
    if first == second:
        return first
    return next((metric for metric in PARTIAL_CREDIT if metric in (first, second)), "accuracy")


def _standard_grades(
    database: Database, sides: Sequence[Side], metric: str, replies: pa.Table, own: Sequence[pa.Table]
) -> list[pa.Table | None]:
    """Where two graders read different replies, only a third opinion on both tells the graders' share from the model's."""
    [found] = query_tables(_ALIKE, [], {"replies": replies, "a": own[0], "b": own[1]}).to_pylist()
    have_one_name = sides[0].grader == sides[1].grader
    if not found["has_other_replies"] or (have_one_name and found["is_graded_alike"]):
        return [None, None]
    return [side.standard_grades(database, metric, is_stale=have_one_name) for side in sides]


def _notes(context: Context, a: Side, b: Side) -> list[str]:
    marked = (f"{run} has the marks: {as_text(own)}." for run in (a.run, b.run) if (own := context.marks_of(run)))
    excluded = exclusion_notes([*context.marks_of(a.run), *context.marks_of(b.run)])
    return [*dict.fromkeys(marked), *excluded, *pairing.unpaired_notes(context, [(a.run, b.run)])]


def _split(
    samples: dict[str, pa.Table], a_score: float, b_score: float
) -> tuple[dict[str, float], tuple[float, float], float]:
    """The parts; both scores on the shared samples; and the graders' share of the replies that differ."""

    def totals(side: str, grade: str) -> tuple[Totals, Totals]:
        every = query_tables(_TOTALS.format(side=side, grade=f"{side}.{grade}"), [], samples).to_pylist()
        return every, [total for total in every if not total["image"].startswith("only")]

    (a_all, a_shared), (b_all, b_shared) = totals("a", "own"), totals("b", "own")
    own, standard = _changes(a_shared, b_shared), _changes(totals("a", "standard")[1], totals("b", "standard")[1])
    on_shared = _score(b_shared) - _score(a_shared)
    points = {
        "samples": (_score(b_all) - _score(a_all)) - on_shared,
        "grading": on_shared - (standard["cut_off"] + standard["replies"]),
        "cut_off": standard["cut_off"],
        "replies": standard["replies"],
        "aggregation": (b_score - a_score) - (_score(b_all) - _score(a_all)),
    }
    rounded = {part: value if abs(value) > TIE else 0.0 for part, value in points.items()}
    return rounded, (_score(a_shared), _score(b_shared)), points["grading"] - own["same"]


def _ratio(totals: Sequence[tuple[int, int]]) -> tuple[float, int]:
    """And its denominator. F1 is 0 where no answer and no prediction is yes."""
    points, out_of = map(sum, zip(*totals, strict=True))
    return points / out_of if out_of else 0.0, out_of


def _score(totals: Totals) -> float:
    return 100 * math.fsum(each.weight * _ratio([*each.totals.values()])[0] for each in as_ratios(totals).values())


def _changes(before: Totals, after: Totals) -> dict[str, float]:
    """By kind of sample. For ratios R = P / O, the change in R is that in P less R's mean times that in O, over O's mean."""
    terms: dict[str, list[float]] = {"same": [], "cut_off": [], "replies": []}
    for first, second in zip(as_ratios(before).values(), as_ratios(after).values(), strict=True):
        (ratio, out_of), (new_ratio, new_out_of) = (_ratio([*each.totals.values()]) for each in (first, second))
        for kind in first.totals if out_of + new_out_of else ():
            gained, added = (new - old for old, new in zip(first.totals[kind], second.totals[kind], strict=True))
            terms[kind].append(first.weight * (2 * gained - (ratio + new_ratio) * added) / (out_of + new_out_of))
    return {kind: 100 * math.fsum(own) for kind, own in terms.items()}
