"""`seerdb show`, `sql` and `report`."""

from pathlib import Path
from typing import Annotated

import typer

from seerdb.cli.common import DbOption, caught_up, say
from seerdb.core.errors import InputError, first_few
from seerdb.core.extensions import load_extension
from seerdb.reports.render.formats import SUFFIXES, check_format, render
from seerdb.reports.render.table import Table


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
    print(render([Table.of("query", "", caught_up(db).query(query), rounds=False)], format), end="")


def report(
    table: Annotated[
        str | None, typer.Argument(help="A table's name, or a .sql file. Default: the main table.")
    ] = None,
    run: Annotated[list[str] | None, typer.Option(help="Only this run; may be repeated.")] = None,
    format: Annotated[str | None, typer.Option(help="table, md, latex, csv, json or html.")] = None,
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
        for spec in catalog.TABLES.values():
            print(f"{spec.name:24}{spec.method or 'any':7}{spec.title}")
        return
    if format:
        check_format(format)
    to_folder = out is not None and (not out.suffix or out.is_dir())
    if out and not to_folder and not format:
        format = next((name for name, suffix in SUFFIXES.items() if suffix == out.suffix.lower()), None)
        if format is None:
            raise InputError(f"{out} has no known suffix. Use one of {', '.join(SUFFIXES.values())}, or give --format.")
    metrics = {name.rpartition(":")[2]: load_extension("metric", name) for name in metric or []}
    with catalog.reporting(caught_up(db), run or [], by, risk or [], metrics) as context:
        tables = catalog.every_table(context) if to_folder and not table else catalog.named_tables(context, table)
    if show_sql:
        print("\n".join(f"-- {each.name}\n{each.sql}" for each in tables), end="")
    elif out is None:
        print(render(tables, format or "table"), end="")
    else:
        from seerdb.reports.folder import left_from_earlier, remove_outdated, write_folder, write_text

        if to_folder:
            written = write_folder(tables, out, [format] if format else list(SUFFIXES))
            say(f"Wrote {len(written)} files to {out}")
            if removed := remove_outdated(out, context.every_run):
                say(f"Removed {len(removed)} that an earlier report wrote of runs since deleted: {first_few(removed)}")
            if not table and (left := left_from_earlier(out, written, catalog.TABLES)):
                say(
                    f"Warning: {len(left)} files in {out} are not from this report, and may be outdated: {first_few(left)}"
                )
        else:
            say(f"Wrote {write_text(out, render(tables, format or 'table', fit_window=False))}")
