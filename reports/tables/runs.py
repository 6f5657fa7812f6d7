"""Tables that hold for runs of any method: the leaderboard, comparisons and ablations."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from seerdb.core.extensions import in_users_code
from seerdb.methods.registry import METHODS
from seerdb.reports.base import Report, report_of
from seerdb.reports.context import Context, NotApplicable, RunFacts, TableSpec
from seerdb.reports.names import label_runs, natural_key
from seerdb.reports.render.table import Table
from seerdb.reports.statistics import GAIN, GAIN_NOTE, add_bounds, add_interval, drop_repeated_baseline, image_counts
from seerdb.reports.tables import benchmarks, pairing
from seerdb.reports.tables.benchmarks import (
    add_own_metrics,
    field_to_split_by,
    grader_notes,
    name_the_slices,
    reply_notes,
)
from seerdb.reports.tables.measures import Compared
from seerdb.reports.tables.partial_credit import add_p_values, drop_accuracies, with_scores
from seerdb.reports.tables.scores import FAULTS, TIE, Score, ScoreSource, add_scores, outsiders
from seerdb.store.plugins import oracle_note
from seerdb.store.sql import literal

_OF_QA = ("f1", "yes_rate", "tokens", "cost")
_LEADERBOARD_NOTE = (
    "In percent; cost in US dollars. The 95% interval allows for samples that share an image. "
    "An unparsed or refused reply is wrong. Failed and pending count the samples with any such request, even of a probe or a control."
)


def _leaderboard(context: Context) -> Table:
    """Runs ranked by their benchmark's own score, or else by accuracy."""
    source = ScoreSource(context)
    scores = [score for score in source.scores() if score.is_final]
    source.measure(scores)
    facts = {score: context.facts(score.run) for score in scores}
    dataset = {score: run.benchmark or run.dataset for score, run in facts.items()}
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
    for row in context.rows(f"SELECT run FROM _tool_gradings WHERE (has_verdicts OR stands) AND {context.chosen()}"):
        of_qa[row["run"]] |= {"f1": None, "yes_rate": None}  # which are of seerdb's grading
    left = {}
    if not all(score.is_finished for score in scores):
        left = {row["run"]: row for row in context.rows(f"FROM _unfinished_samples WHERE {context.chosen()}")}
    records: list[dict[str, Any]] = [
        {"dataset": dataset[s], "rank": ranks[s], "run": s.run, "model": context.facts(s.run).model}
        | {"policy": s.policy, "n": s.n, "answered": s.answered}
        | {name: left.get(s.run, {}).get(name, s.faults[name]) for name in FAULTS}
        | {name: of_qa.get(s.run, {}).get(name) for name in _OF_QA if of_qa}
        for s in scores
    ]
    table = Table.of_records(records)
    table.apart = ("dataset", "n")
    add_scores(table, scores, after="answered")
    add_own_metrics(context, table, "_counted_decisions", ["policy"])
    table.drop_if_zero("refused")
    if len({(dataset[score], score.n) for score in scores}) > len(set(dataset.values())):
        table.notes.append("Runs of different n have different samples, so each n has a ranking of its own.")
    table.notes += [f"{score.run} is not ranked against {rivals}." for score, rivals in outside.items()]
    table.notes += reply_notes(context) + grader_notes(context)
    return table


def _pairs(context: Context) -> list[tuple[RunFacts, RunFacts]]:
    """Named runs against the first of them; otherwise each run against the first on its dataset, under any name."""
    if context.named:
        return [(context.runs[0], run) for run in context.runs[1:]]
    names = pairing.first_names(context)
    firsts = {names[run.dataset]: run for run in reversed(context.runs)}
    return [(first, run) for run in context.runs if (first := firsts[names[run.dataset]]) != run]


def _compare(context: Context) -> Table:
    pairs = _pairs(context)
    if not pairs:
        raise NotApplicable("A comparison needs two runs: seerdb report compare --run BASELINE --run OTHER.")
    names = [(baseline.run, run.run) for baseline, run in pairs]
    listed = pairing.as_list(names)
    table = context.table(f"SELECT * FROM _compared({listed}) ORDER BY baseline, {context.run_order()}, policy")
    compared = {record["run"] for record in table.records()}
    for baseline, run in pairs:
        if context.named and run.run not in compared:
            why = "".join(f"{note} " for note in pairing.unpaired_notes(context, [(baseline.run, run.run)]))
            raise NotApplicable(
                f"Runs '{baseline.run}' and '{run.run}' have no samples in common, so there is no paired test. "
                f"{why}Compare runs on the same samples, such as a dataset and its splits."
            )
    counts = image_counts(context, f"_paired({listed})", "policy", GAIN)
    table.drop_if_zero("baseline_unparsed", "unparsed")
    table.drop_if_zero("baseline_refused", "refused")
    table.notes += grader_notes(context) + pairing.unpaired_notes(context, names)
    gains = _lead_with_scores(context, table)
    add_interval(table, counts, ("run", "policy"))
    if drop_accuracies(context, table):
        add_p_values(context, table, gains)
    return table


def _lead_with_scores(context: Context, table: Table) -> list[Compared | None]:
    """Where a benchmark's own score is no plain accuracy. Two runs have it only if they are scored in one way."""
    source = ScoreSource(context)
    if all(each["is_plain"] and not each["control"] for each in source.benchmarks.values()):
        return []
    scores = source.scores()
    source.measure(scores)
    own = {(score.run, score.policy): score for score in scores}
    finals = {score.run: score for score in scores if score.is_final}  # a required control, if the run has it
    for row in context.rows(f"SELECT DISTINCT run, policy FROM _decisions WHERE is_final AND {context.chosen()}"):
        own[row["run"], row["policy"]] = finals[row["run"]]
    pairs = [
        (own[row["baseline"], row["policy"].split(" / ")[0]], own[row["run"], row["policy"].split(" / ")[-1]])
        for row in table.records()
    ]
    found = [
        compared if ours.is_scored_like(theirs) else None
        for (theirs, ours), compared in zip(pairs, source.compared(pairs), strict=True)
    ]
    columns: dict[str, list[Any]] = {
        "metric": [ours.metric if ours.policy != "circular" else f"circular {ours.metric}" for _, ours in pairs],
        "baseline_score": [each.baseline_value if each else None for each in found],
        "score": [each.value if each else None for each in found],
        "score_gain": [each.gain if each else None for each in found],
    }
    for name, values in reversed(columns.items()):
        table.add_column(name, values, after="answered")
    add_bounds(table, "score_gain", [each.test if each else None for each in found])
    if any(source.benchmarks[ours.run]["metric"] not in benchmarks.PARTIAL_CREDIT for _, ours in pairs):
        table.notes.append(
            "score is the benchmark's own, as in the leaderboard; runs that are scored in different ways have none. "
            "gain and p are the paired test of per-sample accuracy."
        )
    return found


def _integrity(context: Context) -> Table:
    """Leaks are shown between the chosen runs' datasets, so that the table does not depend on what else is stored."""
    leaks = ", ".join(literal(f"images shared with dataset {run.dataset}") for run in context.runs)
    return context.table(
        f"SELECT * FROM integrity WHERE {context.chosen()} "
        f"AND (finding NOT LIKE 'images shared with %' OR finding IN ({leaks})) ORDER BY {context.run_order()}, finding"
    )


def _policies(context: Context, field: str | None = None) -> Table:
    """Each method's own order, then by name. With a `field`, a row for each of its values, in a column `slice`."""
    query = f"WITH sliced AS (FROM {_sliced(field)}) FROM _policies_in('sliced') WHERE {context.chosen()} ORDER BY run, policy"
    table = context.table(query) if field else context.view("policy_accuracy", "policy")
    order = {run.run: list(report.policies) for run, report in zip(context.runs, _reports(context.runs), strict=True)}
    table.rows.sort(key=lambda row: _place(order, dict(zip(table.columns, row, strict=True))))
    _add_interval(context, table, field, "gain")
    for record in table.records():
        if record["undecided"]:
            table.notes.append(
                f"{record['policy']} gives no prediction for {record['undecided']:,} samples of {record['run']}; they count as wrong."
            )
    table.drop_columns("is_baseline", "undecided")
    table.drop_if_zero("unparsed")
    table.drop_if_zero("refused")
    drop_repeated_baseline(table)
    return table


def _sliced(field: str | None) -> str:
    return f"_decision_slices({literal(field)})" if field else "(SELECT *, 'all' AS slice FROM _decisions)"


def _counted(field: str | None) -> str:
    return f"(WITH sliced AS (FROM {_sliced(field)}) FROM _counted('sliced'))"


def _add_interval(context: Context, table: Table, field: str | None, column: str) -> None:
    value = GAIN if column == "gain" else "correct::INTEGER"
    where = "WHERE NOT is_baseline" if column == "gain" else ""
    rows = f"(FROM {_counted(field)} {where})"
    slices, keys = ("[policy, slice]", ("run", "policy", "slice")) if field else ("policy", ("run", "policy"))
    add_interval(table, image_counts(context, rows, slices, value), keys, column)


def _place(order: dict[str, list[str]], record: dict[str, Any]) -> tuple[Any, str, bool, int]:
    own = order[record["run"]]
    return (
        natural_key(record["run"]),
        record.get("slice", ""),
        not record["is_baseline"],
        [*own, record["policy"]].index(record["policy"]),
    )


def _reports(runs: Sequence[RunFacts]) -> list[Report]:
    by_reference = {reference: report_of(reference) for reference in {run.reference for run in runs}}
    return [by_reference[run.reference] for run in runs]


def _with_accuracy_intervals(context: Context) -> Table:
    field = field_to_split_by(context) if context.by else None
    table = _policies(context, field)
    _add_interval(context, table, field, "accuracy")
    add_own_metrics(context, table, _counted(field), ["policy", "slice"])
    table.notes += benchmarks.official_score_notes(context)
    with_scores(context, table, field)
    if field:
        name_the_slices(table, field)
    return table


def _ablation(context: Context) -> Table:
    table = _policies(context)
    policies = Counter(row[0] for row in table.rows)
    table.rows = [row for row in table.rows if policies[row[0]] > 1]
    if not table.rows:
        raise NotApplicable(
            "Table 'ablation' is about runs with several policies, such as seer runs, and none is chosen."
        )
    taus = {
        row["run"]: row["tau"] for row in context.rows(f"SELECT run, tau FROM _run_settings WHERE {context.chosen()}")
    }
    table.add_column("tau", [taus[row[0]] for row in table.rows], after="policy")
    table.notes += benchmarks.official_score_notes(context)
    return with_scores(context, table)


def _with_policy_notes(context: Context, table: Table) -> None:
    runs = [context.facts(name) for name in table.runs]
    for reference in dict.fromkeys(run.reference for run in runs):
        with in_users_code(f"Method '{reference}'", "while writing a table's notes"):
            table.notes += report_of(reference).policy_notes([run for run in runs if run.reference == reference])
    shown = {record["policy"] for record in table.records()}
    for plugin in context.plugins:
        is_shown = (
            plugin.name in shown if plugin.kind == "policy" else any(run.reference == plugin.name for run in runs)
        )
        if plugin.problem and plugin.kind in ("method", "policy"):
            table.notes.append(f"{plugin.label} is set aside, because its SQL fails, and so has no rows.")
        elif is_shown and (note := oracle_note(context.connection, plugin)):
            table.notes.append(note)


def _has_plugins(context: Context) -> bool:
    return bool(context.added("policy")) or any(run.reference not in METHODS for run in context.runs)


def _stands_in(context: Context) -> bool:
    """For the main table of a method whose own cannot be split or measured."""
    return bool(context.by or context.metrics) and not all(report.options for report in _reports(context.runs))


_PERCENT = r".*accuracy.*|gain.*|.*score.*"
_BASELINE_NOTE = "Gains are against each run's first policy."
TABLES = [
    TableSpec(
        "policies",
        "Accuracy of each policy",
        None,
        _with_accuracy_intervals,
        _PERCENT,
        (GAIN_NOTE, _BASELINE_NOTE),
        finish=_with_policy_notes,
        is_wanted=lambda context: _has_plugins(context) or _stands_in(context),
    ),
    TableSpec(
        "ablation",
        "Mechanism ablation and controls",
        None,
        _ablation,
        _PERCENT,
        (GAIN_NOTE,),
        finish=_with_policy_notes,
        passes_over="has only one policy",
        is_wanted=lambda context: (
            _has_plugins(context) or any(len(report.policies) > 1 for report in _reports(context.runs))
        ),
    ),
    TableSpec(
        "compare",
        "Paired comparison of runs",
        None,
        _compare,
        _PERCENT,
        (GAIN_NOTE,),
        across_runs=True,
    ),
    TableSpec(
        "leaderboard",
        "Leaderboard",
        None,
        _leaderboard,
        r"score.*|accuracy.*|f1|yes_rate",
        (_LEADERBOARD_NOTE,),
        finish=label_runs,
        across_runs=True,
    ),
    benchmarks.TABLE,
    TableSpec("integrity", "Integrity", None, _integrity),
]
