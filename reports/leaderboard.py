"""Runs of any method, ranked by their benchmark's own score or else by accuracy."""

from typing import Any

from seerdb.reports.context import Context, TableSpec
from seerdb.reports.gains import drop_if_zero
from seerdb.reports.graders import grader_notes, reply_notes
from seerdb.reports.metrics import add_own_metrics, answers_of
from seerdb.reports.page_names import label_runs
from seerdb.reports.pivot.labels import natural_key
from seerdb.reports.pivot.scores import FAULTS, TIE, Reader, Score, add_scores, outsiders
from seerdb.reports.render.table import Table

_OF_QA = ("f1", "yes_rate", "tokens", "cost")
_NOTE = (
    "In percent; cost in US dollars. The 95% interval allows for samples that share an image. "
    "An unparsed or refused reply is wrong. Failed and pending count the samples with any such request, even of a probe or a control."
)


def _build(context: Context) -> Table:
    reader = Reader(context, None)
    reader.measure(scores := [score for score in reader.scores() if score.is_final])
    dataset = {score: context.facts(score.run).dataset for score in scores}
    outside = outsiders(dataset, context)
    ranked = {s: s.value for s in scores if s.value is not None and s.is_finished and s not in outside}

    def rank(score: Score) -> int | None:
        if score not in ranked:
            return None
        rivals = (other for other in ranked if (dataset[other], other.samples) == (dataset[score], score.samples))
        return 1 + sum(ranked[other] > ranked[score] + TIE for other in rivals)

    ranks = {score: rank(score) for score in scores}
    scores.sort(key=lambda s: (dataset[s], -s.n, ranks[s] or len(ranks) + 1, natural_key(s.run)))
    of_qa = {row["run"]: row for row in context.rows(f"FROM qa_main WHERE {context.chosen('qa')}")}
    are_finished = all(score.is_finished for score in scores)
    left = (
        {}
        if are_finished
        else {r["run"]: r for r in context.rows(f"FROM _unfinished_samples WHERE {context.chosen()}")}
    )
    records: list[dict[str, Any]] = [
        {"dataset": dataset[s], "rank": ranks[s], "run": s.run, "model": context.facts(s.run).model}
        | {"policy": s.policy, "n": s.n, "answered": s.answered}
        | {name: left.get(s.run, {}).get(name, s.faults[name]) for name in FAULTS}
        | {name: of_qa.get(s.run, {}).get(name) for name in _OF_QA if of_qa}
        for s in scores
    ]
    table = Table("", "", list(records[0]), [list(record.values()) for record in records], apart=("dataset", "n"))
    add_scores(table, scores, after="answered")
    add_own_metrics(context, table, lambda row: answers_of("_counted_decisions", row, "run", "policy"))
    drop_if_zero(table, "refused")
    if len({(dataset[score], score.n) for score in scores}) > len(set(dataset.values())):
        table.notes.append("Runs of different n have different samples, so each n has a ranking of its own.")
    table.notes += [f"{score.run} is not ranked against {rivals}." for score, rivals in outside.items()]
    table.notes += reply_notes(context) + grader_notes(context)
    return table


TABLE = TableSpec(
    "leaderboard",
    "Leaderboard",
    None,
    _build,
    r"score.*|accuracy.*|f1|yes_rate",
    (_NOTE,),
    finish=label_runs,
    across_runs=True,
)
