"""`seerdb show`, `sql`, `stats` and `report`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from seerdb.cli.common import DbOption, caught_up, say
from seerdb.core.errors import InputError, first_few
from seerdb.core.extensions import load_extension
from seerdb.reports.render.cells import printable
from seerdb.reports.render.formats import SUFFIXES, check_format, render
from seerdb.reports.render.table import Table
from seerdb.store.database import Database, run_query
from seerdb.store.joins import warn_of_loose_join

RunsOption = Annotated[list[str] | None, typer.Option(help="Only this run; may be repeated.")]
FormatOption = Annotated[str | None, typer.Option(help="table, md, latex, csv, json or html.")]


def show(
    run: Annotated[str, typer.Argument(help="The run's name.")],
    sample: Annotated[str, typer.Argument(help="The sample's id.")],
    out: Annotated[Path | None, typer.Option(help="A folder for the sample's views, as PNG.")] = None,
    db: DbOption = None,
) -> None:
    """Show one sample's boxes and scores, and why it was decided so."""
    from seerdb.reports.sample import as_text, save_views, trace_sample

    trace = trace_sample(caught_up(db), run, sample)
    print(as_text(trace), end="")
    if out:
        say(f"Wrote {len(save_views(trace, out))} views to {out}")


def sql(
    query: Annotated[str, typer.Argument(help="A SELECT statement.")],
    format: Annotated[str, typer.Option(help="table, csv or json; also md, latex or html.")] = "table",
    db: DbOption = None,
) -> None:
    """Run a read-only query."""
    check_format(format)
    with caught_up(db).reading() as connection:
        rows = run_query(connection, query)
        warn_of_loose_join(connection, query)
    print(render([Table.of("query", "", rows, rounds=False)], format), end="")


def stats(
    query: Annotated[str, typer.Argument(help="A query, or a .sql file, that gives run, sample_id and a value.")],
    value: Annotated[str | None, typer.Option(help="The value's column. Default: correct, value, or the last.")] = None,
    by: Annotated[
        list[str] | None, typer.Option(help="A column to group by; may be repeated. Default: all others.")
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(help="What to test against: the rows with COLUMN=VALUE, or another COLUMN of each row."),
    ] = None,
    run: RunsOption = None,
    format: FormatOption = None,
    out: Annotated[Path | None, typer.Option(help="A file.")] = None,
    db: DbOption = None,
) -> None:
    """Turn a row per run and sample into means, with intervals and paired tests."""
    from seerdb.reports.catalog import reporting
    from seerdb.reports.own_tables import statistics_table

    format = _format(format, out)
    with reporting(caught_up(db), run or []) as context:
        table = statistics_table(context, query, value, by or [], against)
    _write([table], format, out)


def report(
    table: Annotated[
        str | None, typer.Argument(help="A table's name, a .sql file, or module:function. Default: the main table.")
    ] = None,
    run: RunsOption = None,
    format: FormatOption = None,
    out: Annotated[
        Path | None, typer.Option(help="A file; or, with no suffix, a folder of every table and plot.")
    ] = None,
    risk: Annotated[list[str] | None, typer.Option(help="Only this risk, in RECAP's tables; may be repeated.")] = None,
    by: Annotated[str | None, typer.Option(metavar="FIELD", help="Split qa's table by a metadata column.")] = None,
    metric: Annotated[
        list[str] | None, typer.Option(help="Add a metric of your own to qa's tables, as module:name.")
    ] = None,
    list_tables: Annotated[bool, typer.Option("--list", help="Name the tables.")] = False,
    show_sql: Annotated[bool, typer.Option("--show-sql", help="Print the queries behind the table.")] = False,
    db: DbOption = None,
) -> None:
    """Write the paper tables and plots."""
    from seerdb.reports import catalog

    if list_tables:
        with catalog.reporting(Database(db)) if Database(db).exists() else nullcontext() as known:
            for spec in catalog.known_tables(known).values():
                print(printable(f"{spec.name:23} {spec.method or 'any':6} {spec.title}"))
        return
    to_folder = out is not None and (not out.suffix or out.is_dir())
    format = _format(format, None if to_folder else out)
    metrics = {name.rpartition(":")[2]: load_extension("metric", name) for name in metric or []}
    with catalog.reporting(caught_up(db), run or [], by, risk or [], metrics) as context:
        tables = catalog.every_table(context) if to_folder and not table else catalog.named_tables(context, table)
        names, plots = (catalog.known_tables(context), catalog.known_plots(context)) if to_folder else ({}, {})
    if show_sql:
        print("\n".join(f"-- {each.name}\n{each.sql}" for each in tables), end="")
    elif out and to_folder:
        from seerdb.reports.folder import left_from_earlier, remove_outdated, write_folder

        written = write_folder(tables, out, [format] if format else list(SUFFIXES), plots)
        say(f"Wrote {len(written)} files to {out}")
        if removed := remove_outdated(out, context.every_run):
            say(f"Removed {len(removed)} that an earlier report wrote of runs since deleted: {first_few(removed)}")
        if not table and (left := left_from_earlier(out, written, names, plots)):
            say(f"Warning: {len(left)} files in {out} are not from this report, and may be outdated: {first_few(left)}")
    else:
        _write(tables, format, out)


def _format(given: str | None, file: Path | None) -> str | None:
    if given:
        check_format(given)
    elif file:
        given = next((name for name, suffix in SUFFIXES.items() if suffix == file.suffix.lower()), None)
        if given is None:
            raise InputError(
                f"{file} has no known suffix. Use one of {', '.join(SUFFIXES.values())}, or give --format."
            )
    return given


def _write(tables: list[Table], format: str | None, file: Path | None) -> None:
    if file is None:
        print(render(tables, format or "table"), end="")
    else:
        from seerdb.reports.folder import write_text

        say(f"Wrote {write_text(file, render(tables, format or 'table', fit_window=False))}")
