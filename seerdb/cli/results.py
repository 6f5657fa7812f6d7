"""`seerdb show`, `sql`, `stats` and `report`."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from seerdb.cli.common import FIGURE_SUFFIXES, BesideOption, DbOption, TagOption, caught_up, say, write_file
from seerdb.core.errors import InputError, first_few
from seerdb.core.tags import assigned
from seerdb.reports.render.formats import SUFFIXES, check_format, render
from seerdb.reports.render.table import Table, printable
from seerdb.store.database import Database, run_query
from seerdb.store.querying import warn_of_loose_join

if TYPE_CHECKING:
    from seerdb.reports.context import Context, Metrics
    from seerdb.reports.tables.request import TableRequest

_OTHER_FILE_SUFFIXES = (
    ".xlsx",
    ".xls",
    ".docx",
    ".tsv",
    ".parquet",
    ".jsonl",
    ".yaml",
    ".jpg",
    ".eps",
    ".zip",
    ".duckdb",
)

Texts = list[str] | None
RunsOption = Annotated[Texts, typer.Option(help="Only this run, or those of a glob; may be repeated.")]
FormatOption = Annotated[str | None, typer.Option(help="table, md, latex, csv, json or html.")]


def show(
    run: Annotated[str, typer.Argument(help="The run's name.")],
    sample: Annotated[str, typer.Argument(help="The sample's id.")],
    out: Annotated[Path | None, typer.Option(help="A folder for the sample's views, as PNG.")] = None,
    db: DbOption = None,
    beside: BesideOption = None,
) -> None:
    """Show one sample's boxes and scores, and why it was decided so."""
    from seerdb.reports.sample import as_text, both_as_text, save_views, trace_beside, trace_sample
    from seerdb.reports.tables import marks

    trace = trace_sample(database := caught_up(db), run, sample)
    other = None if beside is None else trace_beside(database, trace, beside)
    with database.open_to_read() as connection:
        marked = {name: marks.as_text(own) for name, own in marks.stored_marks(connection).items()}
    print(both_as_text(trace, other, marked) if other else as_text(trace, marked.get(trace.sample["run"], "")), end="")
    if out:
        say(f"Wrote {len(save_views(trace, out))} views to {out}")
    if out and other:
        say(f"Wrote {len(save_views(other, out / 'beside'))} views to {out / 'beside'}")


def sql(
    query: Annotated[str, typer.Argument(help="A SELECT statement.")],
    format: Annotated[str, typer.Option(help="table, csv or json; also md, latex or html.")] = "table",
    db: DbOption = None,
) -> None:
    """Run a read-only query."""
    check_format(format)
    with caught_up(db).open_to_read() as connection:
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
    tag: TagOption = None,
    format: FormatOption = None,
    out: Annotated[Path | None, typer.Option(help="A file.")] = None,
    db: DbOption = None,
) -> None:
    """Turn a row per run and sample into means, with intervals and paired tests."""
    from seerdb.reports.tables.catalog import reporting
    from seerdb.reports.tables.own import statistics_table

    format = _format(format, out)
    with reporting(caught_up(db), run or [], tags=tag or []) as context:
        table = statistics_table(context, query, value, by or [], against)
    _write([table], format, out)


def report(
    table: Annotated[
        str | None, typer.Argument(help="A table's name, a .sql file, or module:function. Default: the main table.")
    ] = None,
    run: RunsOption = None,
    tag: TagOption = None,
    format: FormatOption = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="A table's file, a figure's .pdf, .png or .svg, or a folder for all."),
    ] = None,
    risk: Annotated[list[str] | None, typer.Option(help="Only this risk, in RECAP's tables; may be repeated.")] = None,
    by: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Split a method's main table by a metadata column.")
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(
            help="pivot's metric: official, accuracy, f1 or mra. Or your own, as module:name, for main tables too."
        ),
    ] = None,
    rows: Annotated[Texts, typer.Option(metavar="FIELD", help="pivot's rows, such as model or tag.KEY.")] = None,
    columns: Annotated[
        Texts, typer.Option(help="pivot's fields across; of another table, the columns to show.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="FIELD=VALUE", help="What pivot tests its cells against.")
    ] = None,
    where: Annotated[
        Texts, typer.Option(metavar="FIELD=A,B", help="Only these values in pivot, in this order.")
    ] = None,
    mean: Annotated[
        bool | None, typer.Option(help="pivot's means over datasets. Default: if there are several.")
    ] = None,
    cells: Annotated[bool, typer.Option("--cells", help="pivot with a row for each cell and all its figures.")] = False,
    name_as: Annotated[Texts, typer.Option(metavar="OLD=NEW", help="A name to print in pivot or a figure.")] = None,
    caption: Annotated[str | None, typer.Option(help="The table's caption, as plain text.")] = None,
    label: Annotated[str | None, typer.Option(help="Its LaTeX label. Default: tab:NAME.")] = None,
    decimals: Annotated[int | None, typer.Option(help="Of its figures, in formats for reading.")] = None,
    width: Annotated[str | None, typer.Option(help="column or page, of a two-column paper.")] = None,
    draws: Annotated[int | None, typer.Option(help="Of a bootstrap.")] = None,
    seed: Annotated[int | None, typer.Option(help="Of a bootstrap.")] = None,
    coverage: Annotated[float | None, typer.Option(help="The share of answers that RECAP's tables accept.")] = None,
    list_tables: Annotated[bool, typer.Option("--list", help="Name the tables.")] = False,
    show_sql: Annotated[bool, typer.Option("--show-sql", help="Print the queries behind the table.")] = False,
    db: DbOption = None,
) -> None:
    """Write the paper tables and plots."""
    from seerdb.reports.tables.benchmarks import is_built_in, own_metrics
    from seerdb.reports.tables.request import INDEX, table_request

    if list_tables and table:
        raise InputError(f"'{table}' has no effect with --list. Leave one of them out.")
    if list_tables:
        return _list_tables(Database(db))
    given: dict[str, Any] = {
        "table": table,
        "runs": run,
        "tags": tag,
        "by": by,
        "risks": risk,
        "names": assigned("--name-as", name_as, "OLD=NEW"),
    }
    given |= {"rows": rows, "columns": columns, "baseline": baseline, "where": where, "mean": mean, "cells": cells}
    given |= {"caption": caption, "label": label, "decimals": decimals, "width": width}
    built_in = [name for name in metric or [] if is_built_in(name)]
    if built_in and len(metric or []) > 1:
        raise InputError("A cell of pivot has one metric. Give --metric once.")
    metrics = own_metrics([] if built_in else metric or [])
    request = table_request(
        given | {"metric": next(iter(built_in), None), "draws": draws, "seed": seed, "coverage": coverage}, "--"
    )
    path = Path(out) if out else None
    to_folder = bool(out and _is_folder(out, is_one_table=bool(table or format)))
    if path and not to_folder and not format and path.suffix.lower() in FIGURE_SUFFIXES:
        return _write_figure(caught_up(db), request, metrics, path)
    format = _format(format, None if to_folder else path)
    formats = [] if show_sql else [format] if format else list(SUFFIXES) if to_folder else ["table"]
    if to_folder:
        request.share(f"names.{old}" for old in request.names)  # with the plots, which are drawn last
    with request.opened(caught_up(db), metrics) as context:
        if to_folder and not table:
            tables = request.every_table(context, [*formats, INDEX] if "html" in formats else formats)
        else:
            tables = request.tables(context, formats)
        write_folder = _folder_writer(context, request) if to_folder else None
    if show_sql:
        print("\n".join(f"-- {each.name}\n{each.sql}" for each in tables), end="")
    elif path and write_folder:
        write_folder(tables, path, formats)
        request.refuse_unused_by_all()
    else:
        _write(tables, format, path)


def _list_tables(database: Database) -> None:
    from seerdb.reports.tables import catalog

    with catalog.reporting(database) if database.exists() else nullcontext() as known:
        for spec in catalog.known_tables(known).values():
            print(printable(f"{spec.name:23} {spec.method or 'any':6} {spec.title}"))
    print(f"{catalog.PIVOT:23} {'any':6} The main table, with rows and columns of your choice")


def _is_folder(out: str, is_one_table: bool) -> bool:
    """A whole report may go to a name such as paper.v2. One table's file may have any suffix, given its format."""
    suffix = Path(out).suffix.lower()
    if not suffix or out.endswith(("/", os.sep)) or Path(out).is_dir():
        return True
    return not is_one_table and suffix not in (*SUFFIXES.values(), *FIGURE_SUFFIXES, *_OTHER_FILE_SUFFIXES)


def _write_figure(database: Database, request: "TableRequest", metrics: "Metrics", path: Path) -> None:
    from seerdb.reports.plots.catalog import figure_file, figure_names

    with request.opened(database, metrics) as context:
        if not request.table:
            raise InputError(f"{path} holds one figure. Name it: {', '.join(figure_names(context))}.")
        request.refuse_what_no_figure_takes()
        content = figure_file(context, request.table, path.suffix.lower()[1:], request.width, request.names)
    write_file(path, content)


def _folder_writer(context: "Context", request: "TableRequest") -> Callable[[list[Table], Path, list[str]], None]:
    """It takes what it needs of the database now, so that the file is free while the plots are drawn."""
    from seerdb.reports.folder import left_from_earlier, remove_outdated, write_folder
    from seerdb.reports.plots.catalog import report_plots
    from seerdb.reports.tables import catalog

    methods = {name: spec.method for name, spec in catalog.known_tables(context).items()}
    plots = report_plots(context, request.width, request.names)

    def write(tables: list[Table], out: Path, formats: list[str]) -> None:
        written = write_folder(tables, out, formats, plots, methods)
        say(f"Wrote {len(written)} files to {out}")
        if removed := remove_outdated(out, context.every_run):
            say(f"Removed {len(removed)} that an earlier report wrote of runs since deleted: {first_few(removed)}")
        if not request.table and (left := left_from_earlier(out, written, methods, plots)):
            say(f"Warning: {len(left)} files in {out} are not from this report, and may be outdated: {first_few(left)}")

    return write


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
        write_file(file, render(tables, format or "table", fit_window=False).encode())
