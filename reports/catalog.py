"""The tables that `seerdb report` knows, and how one is chosen."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from seerdb.core.errors import InputError, unknown
from seerdb.reports import run_tables
from seerdb.reports.context import Context, Metrics, NotApplicable
from seerdb.reports.own_queries import own_query
from seerdb.reports.qa import tables as qa_tables
from seerdb.reports.recap import tables as recap_tables
from seerdb.reports.render.formats import render
from seerdb.reports.render.table import Table
from seerdb.reports.seer import audit_tables
from seerdb.reports.seer import tables as seer_tables
from seerdb.store.database import Database

TABLES = {
    spec.name: spec
    for module in (seer_tables, recap_tables, qa_tables, audit_tables, run_tables)
    for spec in module.TABLES
}
MAIN_TABLES = {"seer": "main", "recap": "recap_main", "qa": "qa_main"}


@contextmanager
def reporting(
    database: Database,
    runs: Sequence[str] = (),
    by: str | None = None,
    risks: Sequence[str] = (),
    metrics: Metrics | None = None,
) -> Iterator[Context]:
    """One connection for the whole report, so that all of its tables show the same moment."""
    with database.reading() as connection:
        risks = [connection.execute("SELECT risk_name(?)", [risk]).fetchall()[0][0] for risk in risks]
        for risk in risks:
            if risk not in recap_tables.RISKS:
                raise unknown("risk", risk, recap_tables.RISKS)
        context = Context(connection, runs, by, risks, metrics)
        if (by or metrics) and not context.of_method("qa"):
            raise InputError(
                "--by and --metric are for qa runs, and none is chosen. See `seerdb report --list` for other tables."
            )
        yield context


def main_tables(context: Context) -> list[Table]:
    """The main table of each method among the runs."""
    if not context.runs:
        raise InputError("There are no runs to report yet. Start one with `seerdb run`.")
    return [context.build(TABLES[name]) for method, name in MAIN_TABLES.items() if context.of_method(method)]


def named_tables(context: Context, name: str | None) -> list[Table]:
    if name in (None, "main"):
        return main_tables(context)
    if name.lower().endswith(".sql"):
        return [context.build(own_query(Path(name)))]
    key, methods = name.replace("-", "_"), {run.method for run in context.runs}
    if len(methods) == 1 and f"{min(methods)}_{key}" in TABLES:
        key = f"{min(methods)}_{key}"  # among RECAP runs alone, `ablation` is RECAP's
    spec = TABLES.get(key)
    if spec is None:
        raise unknown("table", name, TABLES)
    if not context.of_method(spec.method):
        kind = f"{spec.method} runs" if spec.method else "runs"
        raise InputError(
            f"Table '{name}' is about {kind}, and there is none {'among those named' if context.named else 'yet'}."
        )
    return [context.build(spec)]


def every_table(context: Context) -> list[Table]:
    """All tables that the runs can fill."""
    if not context.runs:
        main_tables(context)
    tables = []
    for spec in TABLES.values():
        if context.of_method(spec.method):
            with suppress(NotApplicable):
                tables.append(context.build(spec))
    return [table for table in tables if table.rows]


def describe_tables(context: Context) -> list[dict[str, Any]]:
    """For a bundle's manifest: which views and runs make each table, and a digest of the table as CSV."""
    names = context.rows(
        "SELECT view_name AS name FROM duckdb_views() WHERE NOT internal "
        "UNION SELECT function_name FROM duckdb_functions() WHERE function_type = 'table_macro' AND NOT internal"
    )
    known = {row["name"] for row in names}
    return [
        {
            "table": table.name,
            "runs": [run.run for run in context.of_method(TABLES[table.name].method)],
            "views": sorted(known & set(re.findall(r"FROM (\w+)", table.sql))),
            "csv_sha256": hashlib.sha256(render([table], "csv").encode()).hexdigest(),
        }
        for table in every_table(context)
    ]
