"""`seerdb list`, `tag`, `diff` and `rename`."""

from itertools import takewhile
from typing import Annotated

import typer

from seerdb.api import SeerDB
from seerdb.cli.common import (
    Commands,
    DbOption,
    DisplayNameOption,
    NoteOption,
    RunsArgument,
    TagOption,
    Texts,
    print_text,
)
from seerdb.core.tags import parse_tags
from seerdb.reports.render.table import printable

Only = Annotated[Texts, typer.Option(metavar="GLOB", help="Only runs with this one; may be repeated.")]
When = Annotated[
    str | None,
    typer.Option(
        metavar="WHEN", help="Of a run's start: 2026-03-01, 2026-03-01T14:30 (UTC), or 3d for ago. A day counts whole."
    ),
]
Format = Annotated[str, typer.Option(help="table, md, latex, csv, json or html.")]


def list_runs(
    runs: RunsArgument = None,
    tags: TagOption = None,
    method: Only = None,
    model: Only = None,
    dataset: Only = None,
    state: Annotated[Texts, typer.Option(help="running, complete, failed or incomplete.")] = None,
    since: When = None,
    until: When = None,
    sort: Annotated[str, typer.Option(metavar="COLUMN", help="A column, or tag:KEY.")] = "created_at",
    reverse: Annotated[bool, typer.Option("--reverse", help="Sort from last to first.")] = False,
    long: Annotated[bool, typer.Option("--long", help="Also show notes, git commits and commands.")] = False,
    format: Format = "table",
    db: DbOption = None,
) -> None:
    """List the runs, with their dates, states and tags."""
    text = SeerDB(db).runs(
        runs or (),
        tags=tags or (),
        method=method or (),
        model=model or (),
        dataset=dataset or (),
        state=state or (),
        since=since,
        until=until,
        sort=sort,
        reverse=reverse,
        format=format,
        long=long,
    )
    print_text(text)


def tag(
    run: Annotated[str, typer.Argument(help="A run's name, or a glob. More may follow.")],
    tags: Annotated[
        Texts, typer.Argument(metavar="[KEY=VALUE]...", help="The tags to set.", show_default=False)
    ] = None,
    remove: Annotated[Texts, typer.Option(metavar="KEY", help="Take this tag off; may be repeated.")] = None,
    note: NoteOption = None,
    display_name: DisplayNameOption = None,
    having: TagOption = None,
    db: DbOption = None,
) -> None:
    """Give runs tags, a note or a display name, or take them off."""
    more_runs = list(takewhile(lambda word: "=" not in word, tags or ()))
    given = parse_tags((tags or [])[len(more_runs) :])
    if more_runs and not (given or remove or note is not None or display_name is not None):
        parse_tags(more_runs)  # they are tags that lack their values, and are refused as such
    updated = SeerDB(db).tag(
        [run, *more_runs], given, remove=remove or (), note=note, display_name=display_name, having=having or ()
    )
    for name in updated:
        print(printable(f"Updated run '{name}'."))


def diff(
    runs: RunsArgument = None,
    tags: TagOption = None,
    all: Annotated[bool, typer.Option("--all", help="Also show the settings that are the same.")] = False,
    gap: Annotated[bool, typer.Option("--gap", help="Show only the parts of the gap between two scores.")] = False,
    part: Annotated[
        str | None, typer.Option(help="List one part's samples: samples, grading, cut_off, replies or aggregation.")
    ] = None,
    policies: Annotated[
        Texts, typer.Option("--policy", help="That of both runs; or twice, that of each. Default: their scores' own.")
    ] = None,
    metric: Annotated[str | None, typer.Option(help="A built-in metric, in place of each benchmark's own.")] = None,
    format: Format = "table",
    db: DbOption = None,
) -> None:
    """Compare runs' settings and prompts, and explain the gap between two scores.

    One loaded run alone sets its tool's grading against seerdb's.
    """
    text = SeerDB(db).diff(
        runs or (), tags=tags or (), all=all, gap=gap, part=part, policies=policies or (), metric=metric, format=format
    )
    print_text(text)


def rename_run(
    old: Annotated[str, typer.Argument(help="The run's name.")],
    new: Annotated[str, typer.Argument(help="A name that is free.")],
    db: DbOption = None,
) -> None:
    """Rename a run. It keeps its answers, costs and tags, and the command that made it still finds it."""
    SeerDB(db).rename(old, new)
    print(printable(f"Renamed run '{old}' to '{new}'."))


RENAME_COMMANDS: Commands = {"run": rename_run}
