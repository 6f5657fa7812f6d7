"""`seerdb list`, `tag`, `diff` and `rename`."""

import json
from itertools import takewhile
from typing import Annotated

import typer

from seerdb.cli.common import Commands, DbOption, DisplayNameOption, NoteOption, TagOption, caught_up
from seerdb.core.tags import parse_tags
from seerdb.reports.render.formats import check_format, render
from seerdb.reports.render.table import printable
from seerdb.store import upkeep
from seerdb.store.database import Database

Runs = Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="Names or globs.", show_default=False)]
Only = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Only runs with this one; may be repeated.")]
When = Annotated[
    str | None,
    typer.Option(metavar="WHEN", help="Of a run's start: 2026-03-01, 2026-03-01T14:30 (UTC), or 3d for ago."),
]
Format = Annotated[str, typer.Option(help="table, md, latex, csv, json or html.")]


def list_runs(
    runs: Runs = None,
    tag: TagOption = None,
    method: Only = None,
    model: Only = None,
    dataset: Only = None,
    state: Annotated[list[str] | None, typer.Option(help="running, complete, failed or incomplete.")] = None,
    since: When = None,
    until: When = None,
    sort: Annotated[str, typer.Option(metavar="COLUMN", help="A column, or tag:KEY.")] = "created_at",
    reverse: Annotated[bool, typer.Option("--reverse", help="Sort from last to first.")] = False,
    long: Annotated[bool, typer.Option("--long", help="Also show notes, git commits and commands.")] = False,
    format: Format = "table",
    db: DbOption = None,
) -> None:
    """List the runs, with their dates, states and tags."""
    from seerdb.reports import tracking as run_tables

    check_format(format)
    filters = run_tables.Filters(
        runs or (), tag or (), method or (), model or (), dataset or (), state or (), since, until
    )
    table = run_tables.list_runs(caught_up(db), filters, sort, reverse)
    if format == "csv":
        for row in table.rows:
            row[:] = [json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value for value in row]
    print(render([table if format in ("csv", "json") else run_tables.list_for_terminal(table, long)], format), end="")


def tag(
    run: Annotated[str, typer.Argument(help="A run's name, or a glob. More may follow.")],
    assignments: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", show_default=False)] = None,
    remove: Annotated[list[str] | None, typer.Option(metavar="KEY", help="Take this tag off; may be repeated.")] = None,
    note: NoteOption = None,
    display_name: DisplayNameOption = None,
    tag: TagOption = None,
    db: DbOption = None,
) -> None:
    """Give runs tags, a note or a display name, or take them off."""
    more = list(takewhile(lambda word: "=" not in word, assignments or []))
    database, tags = Database(db), parse_tags((assignments or [])[len(more) :])
    if more and not (tags or remove or note is not None or display_name is not None):
        parse_tags(more)  # they are tags that lack their values, and are refused as such
    for name in upkeep.label_runs(database, [run, *more], tags, remove or (), note, display_name, tag or ()):
        print(printable(f"Updated run '{name}'."))


def diff(
    runs: Runs = None,
    tag: TagOption = None,
    with_equal: Annotated[bool, typer.Option("--all", help="Also show what is the same.")] = False,
    format: Format = "table",
    db: DbOption = None,
) -> None:
    """Show the settings, models, versions and datasets that differ between runs."""
    from seerdb.reports.tracking import differences, differences_for_terminal

    check_format(format)
    table = differences(caught_up(db), runs or (), tag or (), with_equal)
    print(render([table if format in ("csv", "json") else differences_for_terminal(table)], format), end="")


def rename_run(old: str, new: str, db: DbOption = None) -> None:
    """Rename a run. It keeps its answers, costs and tags, and the command that made it still finds it."""
    upkeep.rename_run(Database(db), old, new)
    print(printable(f"Renamed run '{old}' to '{new}'."))


RENAME_COMMANDS: Commands = {"run": rename_run}
