"""What the commands share: the --db option, and printing."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from seerdb.core.errors import InputError
from seerdb.store import flush
from seerdb.store.database import Database
from seerdb.store.runs import choose_runs

FIGURE_SUFFIXES = (".pdf", ".png", ".svg")

Commands = dict[str, Callable[..., None]]
DbOption = Annotated[
    Path | None,
    typer.Option("--db", help="The database file. Default: $SEERDB_DB, else ./seerdb.duckdb.", show_default=False),
]
BesideOption = Annotated[str | None, typer.Option(metavar="RUN", help="A second run, which asks the same question.")]
EncodingOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Of a table that is not Unicode, such as cp1252 or cp1251.")
]
SetOption = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting; may be repeated.")]
TagOption = Annotated[
    list[str] | None, typer.Option("--tag", metavar="KEY=VALUE", help="Only runs with this tag; may be repeated.")
]
NewTagOption = Annotated[
    list[str] | None, typer.Option("--tag", metavar="KEY=VALUE", help="Give the run this tag; may be repeated.")
]
NoteOption = Annotated[str | None, typer.Option(metavar="TEXT", help="The run's note. Empty text removes it.")]
DisplayNameOption = Annotated[
    str | None, typer.Option(metavar="TEXT", help="What tables call the run. Empty text removes it.")
]


def say(message: str) -> None:
    """Progress and warnings go to standard error, so that data can be piped."""
    print(message, file=sys.stderr)


def write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    say(f"Wrote {path}")


def caught_up(path: Path | None) -> Database:
    return flush.caught_up(Database(path))


def chosen_runs(database: Database, names: list[str] | None, tags: list[str] | None) -> list[str]:
    """For a command that must not take every run unasked."""
    if not names and not tags:
        raise InputError("No run is chosen. Give a name, a glob such as 'seer-*', or --tag KEY=VALUE.")
    return choose_runs(database, names or (), tags or ())
