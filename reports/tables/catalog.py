"""The tables that `seerdb report` knows, and how one is chosen."""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from copy import copy
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from seerdb.core.errors import InputError, unknown
from seerdb.core.extensions import installed, is_extension, load_extension
from seerdb.methods.registry import METHODS
from seerdb.reports.base import Report, built_in_reports, report_of
from seerdb.reports.context import Context, Metrics, NotApplicable, TableSpec
from seerdb.reports.render.formats import render
from seerdb.reports.render.table import Table
from seerdb.reports.tables import benchmarks, curve
from seerdb.reports.tables import runs as run_tables
from seerdb.reports.tables.own import BrokenTable, function_table, installed_table, own_query, stored_table
from seerdb.store.database import Database
from seerdb.store.plugins import set_aside_message
from seerdb.store.sql import computed_once

log = logging.getLogger("seerdb")


def _pivot(context: Context) -> Table:
    from seerdb.reports.tables.pivot import pivot_table  # which most commands never need

    return pivot_table(context)


PIVOT = "pivot"
_PIVOT_TABLE = TableSpec(PIVOT, "The main table, with rows and columns of your choice", None, _pivot, across_runs=True)
TABLES: dict[str, TableSpec] = {
    spec.name: spec
    for own in (
        *(report.tables for report in built_in_reports().values()),
        [_PIVOT_TABLE, *run_tables.TABLES, curve.TABLE],
    )
    for spec in own
}


@runtime_checkable
class Followed(Protocol):
    """A built-in report that names further tables to print after its main one."""

    def after_main_table(self, context: Context) -> Sequence[str]: ...


@contextmanager
def reporting(
    database: Database,
    runs: Sequence[str] = (),
    by: str | None = None,
    risks: Sequence[str] = (),
    metrics: Metrics | None = None,
    tags: Sequence[str] = (),
) -> Iterator[Context]:
    """One connection for the whole report, so that all of its tables show the same moment."""
    with database.open_to_read() as connection:
        risks = [connection.execute("SELECT risk_name(?)", [risk]).fetchall()[0][0] for risk in risks]
        context = Context(connection, runs, by, risks, metrics, tags)
        known = [*(risk for report in built_in_reports().values() for risk in report.risks), *context.added("risk")]
        for risk in risks:
            if risk not in known:
                raise InputError(f"{unknown('risk', risk, known)} `seerdb add risk` adds your own.")
        for plugin in context.plugins:
            if plugin.problem:
                log.warning(set_aside_message(plugin))
        yield context


def reports_of(context: Context) -> dict[str, Report]:
    """By the method of each chosen run, the built-in ones first."""
    references = {run.method: run.reference for run in context.runs}
    return {
        method: report_of(references[method])
        for method in (*built_in_reports(), *sorted(references))
        if method in references
    }


def all_tables(context: Context | None) -> dict[str, TableSpec]:
    """seerdb's, then those of the runs' own methods, those that the file holds, and those that are installed."""
    own: list[TableSpec] = []
    if context:
        for method, report in reports_of(context).items():
            own += [function_table(each, method=method) for each in report.tables if not isinstance(each, TableSpec)]
        own += [stored_table(plugin) for plugin in context.plugins if plugin.kind == "table"]
    own += map(installed_table, installed("table"))
    return TABLES | {spec.name: spec for spec in reversed(own) if spec.name not in TABLES}


def known_tables(context: Context | None) -> dict[str, TableSpec]:
    """Those that a whole report may hold."""
    return {name: spec for name, spec in all_tables(context).items() if not spec.only_by_name}


def _require_runs(context: Context) -> None:
    if not context.runs:
        raise InputError("There are no runs to report yet. Start one with `seerdb run`.")


def main_tables(context: Context) -> list[Table]:
    """The main table of each method among the runs, and then those that go with one."""
    _require_runs(context)
    methods = defaultdict(list)
    for method, report in reports_of(context).items():
        context.used.update(report.options if method not in METHODS else ())
        heeds = ("by" in report.options or not context.by) and ("metric" in report.options or not context.metrics)
        methods[report.main_table if heeds else Report.main_table].append(method)
    known = TABLES if methods.keys() <= TABLES.keys() else known_tables(context)
    if absent := methods.keys() - known.keys():
        name = min(absent)
        raise InputError(
            f"Method '{methods[name][0]}' names a main table that it lacks. {unknown('table', name, known)}"
        )
    tables = [
        context.with_runs(run for run in context.runs if run.method in own).build(known[name])
        for name, own in methods.items()
    ]
    return tables + [context.build(TABLES[name]) for name in _after_main_tables(context)]


def _after_main_tables(context: Context) -> list[str]:
    reports = reports_of(context).values()
    scores = [benchmarks.TABLE.name] if benchmarks.follows_main_table(context) else []
    return scores + [
        name for report in reports if isinstance(report, Followed) for name in report.after_main_table(context)
    ]


def named_tables(context: Context, name: str | None) -> list[Table]:
    if name in (None, "main"):
        return main_tables(context)
    if name.lower().endswith(".sql"):
        return [context.build(own_query(Path(name)))]
    known, methods = all_tables(context), {run.method for run in context.runs}
    key = name if name in known else name.replace("-", "_")
    if len(methods) == 1 and f"{min(methods)}_{key}" in known:
        key = f"{min(methods)}_{key}"  # among one method's runs alone, `ablation` is its own if it has one
    spec = known.get(key)
    if spec is None and is_extension("table", name):
        spec = function_table(load_extension("table", name), name.rpartition(":")[2])
    if spec is None:
        raise unknown("table", name, known)
    if not context.of_method(spec.method):
        kind = f"{spec.method} runs" if spec.method else "runs"
        raise InputError(
            f"Table '{name}' is about {kind}, and there is none {'among those named' if context.named else 'yet'}."
        )
    if spec.method and spec.method not in METHODS:
        context.used.update(reports_of(context)[spec.method].options)
    return [context.build(spec)]


def one_table(context: Context, name: str | None) -> Table:
    """For a caption, a choice of columns or a paper. `main` is then the table of that name, and not each method's."""
    if name == "main" and (runs := context.of_method(TABLES[name].method)):
        return main_tables(context.with_runs(runs))[0]
    first, *more = named_tables(context, name)
    if more:
        raise InputError(
            f"This is for one table, and these runs give {', '.join(table.name for table in (first, *more))}. "
            "Name one, or choose one method's runs with --run."
        )
    return first


def every_table(context: Context) -> list[Table]:
    """All tables that the runs can fill."""
    _require_runs(context)
    tables, overall = [], copy(context)
    overall.by = None  # a field splits a main table only where that stands alone
    across = copy(context)  # users' metrics are further columns, and the main table has none
    across.metrics, across.choices = {}, context.choices.including(finds_rows=True)
    contexts = {report.main_table: overall for report in built_in_reports().values()} | {PIVOT: across}
    known = known_tables(context)
    is_built_in = not context.plugins and known.keys() <= TABLES.keys()  # users' SQL is tried with runs hidden
    is_of_most_runs = 2 * len(context.runs) >= len(context.every_run)
    with computed_once(context.connection) if is_built_in and is_of_most_runs else nullcontext():
        for spec in known.values():
            if context.of_method(spec.method) and spec.is_wanted(context):
                try:
                    with suppress(NotApplicable):
                        tables.append(contexts.get(spec.name, context).build(spec))
                except BrokenTable as error:
                    log.warning(f"{error} It is left out.")
    return [table for table in tables if table.rows]


def describe_tables(context: Context) -> list[dict[str, Any]]:
    """For a bundle's manifest: which views and runs make each table, and a digest of the table as CSV."""
    names = context.rows(
        "SELECT view_name AS name FROM duckdb_views() WHERE NOT internal "
        "UNION SELECT function_name FROM duckdb_functions() WHERE function_type = 'table_macro' AND NOT internal"
    )
    known, specs = {row["name"] for row in names}, known_tables(context)
    return [
        {
            "table": table.name,
            "runs": [run.run for run in context.of_method(specs[table.name].method)],
            "views": sorted(known & set(re.findall(r"FROM (\w+)", table.sql))),
            "csv_sha256": hashlib.sha256(render([table], "csv").encode()).hexdigest(),
        }
        for table in every_table(context)
    ]
