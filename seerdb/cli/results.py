"""`seerdb report`, `paper`, `stats`, `sql`, `show` and `view`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from seerdb.api import SeerDB
from seerdb.cli.common import (
    BesideOption,
    DbOption,
    TagOption,
    Texts,
    print_text,
    printing_on_failure,
    say,
)
from seerdb.core.errors import InputError
from seerdb.core.tags import assigned
from seerdb.reports.render.table import printable

RunsOption = Annotated[Texts, typer.Option("--run", help="Only this run, or those of a glob; may be repeated.")]
FormatOption = Annotated[str | None, typer.Option(help="table, md, latex, csv, json or html.")]


def report(
    table: Annotated[
        str | None, typer.Argument(help="A table's name, a .sql file, or module:function. Default: the main table.")
    ] = None,
    runs: RunsOption = None,
    tags: TagOption = None,
    format: FormatOption = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="A table's file, a figure's .pdf, .png or .svg, or a folder for all."),
    ] = None,
    risks: Annotated[Texts, typer.Option("--risk", help="Only this risk, in RECAP's tables; may be repeated.")] = None,
    by: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Split a method's main table by a metadata column or label.KEY.")
    ] = None,
    metric: Annotated[
        Texts,
        typer.Option(
            help="pivot's metric: official, accuracy, f1, mra, caa or pointing; or any of RECAP's, such as hallucination_auroc. "
            "Or your own, as module:name, for main tables too."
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
    over: Annotated[
        str | None, typer.Option(metavar="FIELD", help="pivot's cells as mean ± sd over this field, such as seed.")
    ] = None,
    chance: Annotated[bool, typer.Option("--chance", help="pivot's rows for chance and the commonest answer.")] = False,
    quoted: Annotated[
        bool | None, typer.Option(help="pivot's quoted numbers. Default: if it is by model and dataset.")
    ] = None,
    mean: Annotated[
        bool | None, typer.Option(help="pivot's means over datasets. Default: if there are several.")
    ] = None,
    cells: Annotated[bool, typer.Option("--cells", help="pivot with a row for each cell and all its figures.")] = False,
    names: Annotated[
        Texts, typer.Option("--name-as", metavar="OLD=NEW", help="A name to print in pivot or a figure.")
    ] = None,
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
    from seerdb.reports.tables.request import table_request

    if list_tables and table:
        raise InputError(f"'{table}' has no effect with --list. Leave one of them out.")
    if list_tables:
        for each in SeerDB(db).tables().itertuples():
            print(printable(f"{each.name:23} {each.method:6} {each.title}"))
        return
    options: dict[str, Any] = {"tags": tags, "by": by, "risks": risks, "names": assigned("--name-as", names, "OLD=NEW")}
    options |= {"rows": rows, "columns": columns, "baseline": baseline, "where": where, "mean": mean, "cells": cells}
    options |= {"over": over, "chance": chance, "quoted": quoted}
    options |= {"caption": caption, "label": label, "decimals": decimals, "width": width}
    options |= {"draws": draws, "seed": seed, "coverage": coverage}
    table_request(options, "--")  # so that a bad value is named as it was typed
    if out:
        SeerDB(db).write_report(out, table, runs or (), format=format or None, metric=metric, **options)
    else:
        format = None if show_sql else format or "table"
        print_text(SeerDB(db).report(table, runs or (), format=format, show_sql=show_sql, metric=metric, **options))


def paper(
    file: Annotated[Path, typer.Argument(help="A YAML file that names the tables, figures and numbers.")],
    out: Annotated[Path | None, typer.Option(help="A folder, in place of the file's `out`.")] = None,
    db: DbOption = None,
) -> None:
    """Rebuild a paper's tables, figures and numbers.tex."""
    SeerDB(db).paper(file, out=out)


def stats(
    query: Annotated[str, typer.Argument(help="A query, or a .sql file, that gives run, sample_id and a value.")],
    value: Annotated[str | None, typer.Option(help="The value's column. Default: correct, value, or the last.")] = None,
    by: Annotated[Texts, typer.Option(help="A column to group by; may be repeated. Default: all others.")] = None,
    against: Annotated[
        str | None,
        typer.Option(help="What to test against: the rows with COLUMN=VALUE, or another COLUMN of each row."),
    ] = None,
    runs: RunsOption = None,
    tags: TagOption = None,
    format: FormatOption = None,
    out: Annotated[Path | None, typer.Option(help="A file.")] = None,
    db: DbOption = None,
) -> None:
    """Give means, intervals and paired tests from a query. It needs a row per run and sample."""
    options: dict[str, Any] = {"value": value, "by": by or (), "against": against, "tags": tags or ()}
    if out:
        SeerDB(db).stats(query, runs or (), format=format or None, out=out, **options)
    else:
        print_text(SeerDB(db).stats(query, runs or (), format=format or "table", **options))


def sql(
    query: Annotated[str, typer.Argument(help="A SELECT statement.")],
    format: Annotated[str, typer.Option(help="table, csv or json; also md, latex or html.")] = "table",
    db: DbOption = None,
) -> None:
    """Run a read-only query."""
    print_text(SeerDB(db).sql(query, format=format))


def show(
    run: Annotated[str, typer.Argument(help="The run's name.")],
    sample: Annotated[str, typer.Argument(help="The sample's id.")],
    out: Annotated[Path | None, typer.Option(help="A folder for the sample's views, as PNG.")] = None,
    db: DbOption = None,
    beside: BesideOption = None,
) -> None:
    """Explain one sample. It shows the boxes and scores, and why the sample was decided so."""
    with printing_on_failure():
        print_text(SeerDB(db).show(run, sample, beside=beside, out=out))


def view(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8642, db: DbOption = None
) -> None:
    """Explore runs, tables and samples in a browser. It serves this machine only."""
    explorer = SeerDB(db).view(port)
    print(explorer.url, flush=True)
    say("Ctrl-C stops the explorer.")
    explorer.wait()
