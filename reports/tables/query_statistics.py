"""From any rows of runs' samples to a table of means, with intervals and paired tests."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from seerdb.core.errors import InputError, first_few, unknown
from seerdb.core.tags import assigned
from seerdb.reports.context import Context
from seerdb.reports.names import natural_key
from seerdb.reports.render.table import Table
from seerdb.reports.statistics import (
    Estimate,
    accuracy_estimate,
    gain_estimate,
    mean_estimate,
    note_few_images,
    tallied,
)
from seerdb.reports.tables import pairing
from seerdb.store.sql import identifier, literal, query_tables

_KEYS = ("run", "sample_id")
_OF_A_RUN = ("model", "method", "dataset")
_USUAL_VALUES = ("correct", "value")
_MOST_GUESSED_GROUPS = 4
_OWN = ("n", "answered", "mean", "mean_low", "mean_high")
_PAIRED = ("paired", "paired_mean", "baseline_mean", "gain", "gain_low", "gain_high", "p", "fixed", "broken")
# `partner` is the sample's id in the run that it is tested against.
_SAMPLES = """
SELECT run, a.sample_id, image_id, baseline_sample_id AS partner, _is_answered(state) AS is_finished,
    (dataset, a.sample_id) IN (SELECT (dataset, sample_id) FROM _exclusions) AS is_excluded
FROM _sample_states a LEFT JOIN _same_samples({pairs}) USING (run, position) WHERE run IN ({runs})"""


_ByGroup = dict[tuple[Any, ...], dict[str, Any]]  # as `_by_image` gives it


@dataclass(frozen=True)
class _Question:
    value: str
    groups: list[str]  # besides the run
    is_share: bool
    beside: str | None  # a column to pair the value with
    baseline: tuple[str, str] | None  # or a column, and its value in the rows to pair with


def is_per_sample(rows: pa.Table) -> bool:
    return set(_KEYS) <= set(rows.column_names) and bool(set(_USUAL_VALUES) & set(rows.column_names))


def summarised(
    context: Context, rows: pa.Table, value: str | None = None, by: Sequence[str] = (), against: str | None = None
) -> Table:
    """One row per run and group."""
    question = _question(rows, value, by, against)
    tables = {"given": _checked(context, rows, question)}
    groups = "".join(f", g{place}" for place in range(len(question.groups)))
    own = _by_image("SELECT *, value AS x, NULL::DOUBLE AS theirs FROM given", groups, tables)
    paired: _ByGroup = {}
    if question.beside or question.baseline:
        paired = _by_image(_pairs(question), groups, tables)
        if not paired:
            raise InputError(
                "No row has a partner to be paired with. Rows pair when they are of the same sample and group."
            )
    table = _table(context, question, own, paired)
    table.notes += _notes(question)
    if paired:
        baseline = question.baseline[1] if question.baseline else None
        if alone := sorted({key[0] for key in own} - {key[0] for key in paired} - {baseline}):
            table.notes.append(f"No row of {first_few(alone)} has a partner.")
        shown = {key[0] for key in own}
        table.notes += pairing.unpaired_notes(
            context, (pair for pair in _run_pairs(context, question) if pair[1] in shown)
        )
    note_few_images(table, (len(images["sizes"]) for images in (*own.values(), *paired.values())))
    return table


def _table(context: Context, question: _Question, own: _ByGroup, paired: _ByGroup) -> Table:
    scale, columns = 100 if question.is_share else 1, ["run", "model", "dataset", *question.groups]
    table = Table("", "", [*columns, *_OWN], [], percent=r".*mean.*|gain.*" if question.is_share else "")
    if paired:
        table.columns += [name for name in _PAIRED if question.is_share or name not in ("fixed", "broken")]
    for key in sorted(own, key=lambda key: natural_key(key[0])):
        facts, images = context.facts(key[0]), own[key]
        row = [facts.run, facts.model, facts.dataset, *key[1:], images["n"], sum(images["sizes"])]
        row += _cells(images, _estimate(images, question, False), scale)
        if pairs := paired.get(key):
            estimate = _estimate(pairs, question, True)
            means = [None if pairs[side] is None else scale * pairs[side] for side in ("paired_mean", "baseline_mean")]
            row += [sum(pairs["sizes"]), *means, *_cells(pairs, estimate, scale)]
            row += [estimate.p if estimate else None, sum(pairs["ups"]), sum(pairs["downs"])]
        table.rows.append([*row, *[None] * len(_PAIRED)][: len(table.columns)])
    if question.baseline and question.baseline[0] == "run":
        table.add_column("baseline", [question.baseline[1]] * len(table.rows), after="dataset")
    return table


def _question(rows: pa.Table, value: str | None, by: Sequence[str], against: str | None) -> _Question:
    names = rows.column_names
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The query gives the column `{repeated[0]}` twice. Give each a name of its own.")
    if absent := [name for name in _KEYS if name not in names]:
        raise InputError(
            f"The query gives no `{absent[0]}`. It must give run, sample_id and a value, as `run_samples` does."
        )
    value = value or next((name for name in _USUAL_VALUES if name in names), names[-1])
    if against is None and value == "correct" and "baseline_correct" in names:
        against = "baseline_correct"
    column, beside, baseline = against, against, None
    if against and "=" in against:
        [baseline] = assigned("--against", [against], "COLUMN=VALUE").items()
        column, beside = baseline[0], None
    if beside and beside not in names:
        raise InputError(
            f"{unknown('column', beside, names)} To pair with other rows, give COLUMN=VALUE, such as run={beside}."
        )
    for name in filter(None, (value, column, *by)):
        if name not in names:
            raise unknown("column", name, names)
    groups = [name for name in by or names if name not in (*_KEYS, *_OF_A_RUN, value, beside)]
    if not by and len(groups) > _MOST_GUESSED_GROUPS:
        raise InputError(
            f"The query also gives {first_few(groups, 6)}. Name those to group by with --by, or give --by run."
        )
    if baseline and column in (*_OF_A_RUN, "sample_id", value):
        raise InputError(
            f"Rows cannot be paired across `{column}`. Give --against run=NAME, or a column that they are grouped by."
        )
    if baseline and baseline[0] != "run":
        groups.append(baseline[0])
    groups = list(dict.fromkeys(groups))
    for name in groups:
        if name in (*_OWN, *_PAIRED, "baseline", "marks") or name.startswith(("mean", "gain")):
            raise InputError(f"The table has a column `{name}` of its own. Give the query's another name.")
    shares = [_is_share(rows, name) for name in filter(None, (value, beside))]
    return _Question(value, groups, all(shares), beside, baseline)


def _is_share(rows: pa.Table, name: str) -> bool:
    kind = rows[name].type
    if not any(
        test(kind) for test in (pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    ):
        raise InputError(
            f"The column `{name}` is neither true/false nor a number. Name the value's column with --value."
        )
    is_cast = "correct" in name and pa.types.is_integer(kind)  # a count that happens to be 0 or 1 is no share
    return pa.types.is_boolean(kind) or (is_cast and set(pc.unique(rows[name]).to_pylist()) <= {0, 1, None})


def _run_pairs(context: Context, question: _Question) -> list[tuple[str, str]]:
    """Each run after the one that has its rows' partners, which is itself unless the test is against a run."""
    column, wanted = question.baseline or (None, "")
    return [(wanted if column == "run" else run.run, run.run) for run in context.runs]


def _checked(context: Context, rows: pa.Table, question: _Question) -> pa.Table:
    """The chosen runs' rows under fixed names, each with its sample's image."""
    names = ", ".join(literal(run.run) for run in context.runs) or "NULL"
    pairs = pairing.as_list(_run_pairs(context, question))
    groups = "".join(f", r.{identifier(name)} AS g{place}" for place, name in enumerate(question.groups))
    numbers = {"value": question.value, "beside": question.beside or question.value}
    values = "".join(f", r.{identifier(name)}::DOUBLE AS {alias}" for alias, name in numbers.items())
    where = f"AND r.run::VARCHAR IN ({names})" if len(context.runs) < len(context.every_run) else ""
    given = query_tables(
        f"SELECT r.run::VARCHAR AS run, r.sample_id::VARCHAR AS sample_id, s.run IS NOT NULL AS is_known, "
        f"s.image_id, s.partner, s.is_finished{groups}{values} "
        f"FROM own r LEFT JOIN samples s ON s.run = r.run::VARCHAR AND s.sample_id = r.sample_id::VARCHAR "
        f"WHERE s.is_excluded IS NOT TRUE {where}",
        [],
        {"own": rows, "samples": context.arrow(_SAMPLES.format(runs=names, pairs=pairs))},
    )
    if not given.num_rows:
        raise InputError(f"The query gives no rows{' of the chosen runs' if where else ''}.")
    _refuse_faulty_rows(given, question)
    if question.baseline:
        _refuse_absent_baseline(context, given, question, *question.baseline)
    return given


def _refuse_faulty_rows(given: pa.Table, question: _Question) -> None:
    keys = ", ".join([*_KEYS, *(f"g{place}" for place in range(len(question.groups)))])
    values = "` or `".join(dict.fromkeys([question.value, question.beside or question.value]))
    faults = [
        ("WHERE NOT is_known", "of no sample of their run", ""),
        (
            # Of an unfinished sample, NULL is an answer that is still to come.
            "WHERE NOT coalesce(isfinite(value) AND isfinite(beside), NOT is_finished)",
            f"whose `{values}` is NULL or not finite",
            " Leave them out with WHERE, or select `correct`, by which an unparsed reply is wrong.",
        ),
        (
            f"QUALIFY count(*) OVER (PARTITION BY {keys}) > 1",
            "that repeat a sample within a group",
            " Select the column that tells them apart, such as `policy`, or mend the join.",
        ),
    ]
    for clause, cause, advice in faults:
        query = f"SELECT run, sample_id FROM given {clause} ORDER BY ALL"
        if found := query_tables(query, [], {"given": given}).to_pylist():
            first = f"sample '{found[0]['sample_id']}' of run '{found[0]['run']}'"
            raise InputError(f"The query gives {len(found):,} rows {cause}, such as {first}.{advice}")


def _refuse_absent_baseline(context: Context, given: pa.Table, question: _Question, column: str, wanted: str) -> None:
    present = query_tables(f"SELECT DISTINCT {_alias(question, column)}::VARCHAR FROM given", [], {"given": given})
    if wanted in (choices := present.column(0).drop_null().to_pylist()):
        return
    if column != "run" or wanted not in context.every_run:
        raise unknown(column, wanted, choices)
    if context.facts(wanted) in context.runs:
        raise InputError(f"The query gives no rows of run '{wanted}', so there is nothing to test against.")
    raise InputError(f"Run '{wanted}' is not among those that --run and --tag choose. Choose it too.")


def _alias(question: _Question, column: str) -> str:
    return "run" if column == "run" else f"g{question.groups.index(column)}"


def _pairs(question: _Question) -> str:
    if not question.baseline:
        return "SELECT *, value - beside AS x, beside AS theirs FROM given"
    column, wanted = question.baseline
    same = ["partner", *(_alias(question, name) for name in ("run", *question.groups) if name != column)]
    on, across = " AND ".join(f"a.{name} IS NOT DISTINCT FROM b.{name}" for name in same), _alias(question, column)
    return (
        f"SELECT a.*, a.value - b.value AS x, b.value AS theirs FROM given a JOIN given b ON {on} "
        f"WHERE b.{across}::VARCHAR = {literal(wanted)} AND a.{across} IS DISTINCT FROM b.{across}"
    )


def _by_image(source: str, groups: str, tables: dict[str, pa.Table]) -> _ByGroup:
    """For each run and group: each image's size, total, and how often x is 1 and -1. A NULL x counts only in `n`."""
    found = query_tables(
        f"""
        WITH images AS (
            SELECT
                run{groups}, coalesce(image_id, 'sample ' || sample_id) AS image, count(*) AS n, count(x) AS size,
                fsum(x ORDER BY sample_id) AS total, count(*) FILTER (x = 1) AS up, count(*) FILTER (x = -1) AS down,
                fsum(value ORDER BY sample_id) FILTER (x IS NOT NULL) AS ours,
                fsum(theirs ORDER BY sample_id) FILTER (x IS NOT NULL) AS others
            FROM ({source}) GROUP BY run{groups}, image
        )
        SELECT
            run{groups}, sum(n)::BIGINT AS n,
            fsum(ours ORDER BY image) / sum(size) AS paired_mean, fsum(others ORDER BY image) / sum(size) AS baseline_mean,
            coalesce(list(size) FILTER (size > 0), []) AS sizes, coalesce(list(total) FILTER (size > 0), []) AS totals,
            coalesce(list(up) FILTER (size > 0), []) AS ups, coalesce(list(down) FILTER (size > 0), []) AS downs
        FROM images GROUP BY run{groups} ORDER BY run{groups}
        """,
        [],
        tables,
    )
    return {tuple(map(_hashable, list(row.values())[:-7])): row for row in found.to_pylist()}


def _hashable(value: Any) -> Any:
    return str(value) if isinstance(value, list | dict) else value


def _estimate(images: dict[str, list[Any]], question: _Question, is_gain: bool) -> Estimate | None:
    if not question.is_share:
        return mean_estimate(images["sizes"], images["totals"]) if images["sizes"] else None
    alike = tallied(zip(images["sizes"], images["ups"], images["downs"], strict=True))
    return gain_estimate(alike) if is_gain else accuracy_estimate(alike)


def _cells(images: dict[str, list[Any]], estimate: Estimate | None, scale: int) -> list[Any]:
    n = sum(images["sizes"])
    return [
        scale * math.fsum(images["totals"]) / n if n else None,
        scale * estimate.low if estimate else None,
        scale * estimate.high if estimate else None,
    ]


def _notes(question: _Question) -> list[str]:
    unit, own, paired = (", in percent", "Wilson's", "Tango's") if question.is_share else ("", "Student's", "Student's")
    notes = [
        f"The mean of {question.value}{unit}, with {own} 95% interval, which allows for samples that share an image."
    ]
    if partner := question.beside or "=".join(question.baseline or ()):
        notes.append(f"Gains are against {partner}, paired by sample, with {paired} interval and test.")
    return notes
