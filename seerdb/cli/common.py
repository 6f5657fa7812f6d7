"""What the commands share: their options, and printing."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from seerdb.api.base import FailedWithResult

Commands = dict[str, Callable[..., None]]
Texts = list[str] | None
RunsArgument = Annotated[Texts, typer.Argument(metavar="[RUN]...", help="Names or globs.", show_default=False)]
DbOption = Annotated[
    Path | None,
    typer.Option("--db", help="The database file. Default: $SEERDB_DB, else ./seerdb.duckdb.", show_default=False),
]
BesideOption = Annotated[str | None, typer.Option(metavar="RUN", help="A second run, which asks the same question.")]
EncodingOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Of a table that is not Unicode, such as cp1252 or cp1251.")
]
SetOption = Annotated[Texts, typer.Option("--set", metavar="KEY=VALUE", help="A setting; may be repeated.")]
TagOption = Annotated[
    Texts, typer.Option("--tag", metavar="KEY=VALUE", help="Only runs with this tag; may be repeated.")
]
NewTagOption = Annotated[
    Texts, typer.Option("--tag", metavar="KEY=VALUE", help="Give the run this tag; may be repeated.")
]
NoteOption = Annotated[str | None, typer.Option(metavar="TEXT", help="The run's note. Empty text removes it.")]
DisplayNameOption = Annotated[
    str | None, typer.Option(metavar="TEXT", help="What tables call the run. Empty text removes it.")
]


def say(message: str) -> None:
    """Progress and warnings go to standard error, so that data can be piped."""
    print(message, file=sys.stderr)


def print_text(text: object) -> None:
    """Of a result that ends its own last line."""
    print(text, end="")


@contextmanager
def printing_on_failure(printer: Callable[[Any], None] = print_text) -> Iterator[None]:
    """A failure's result, such as the table of a check, is printed before its message."""
    try:
        yield
    except FailedWithResult as error:
        printer(error.result)
        raise
