"""`seerdb add`, `delete`, `snapshot` and `check`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from seerdb.api import SeerDB
from seerdb.cli.common import (
    Commands,
    DbOption,
    EncodingOption,
    RunsArgument,
    TagOption,
    print_text,
    printing_on_failure,
)
from seerdb.reports.render.table import printable

_ADDED = {
    "policy": "a decision policy: SQL that gives run, sample_id and prediction",
    "risk": "a risk for RECAP's tables: SQL that gives run, sample_id and value",
    "table": "a table for the report: any SQL",
}
_DELETED = {
    "audit": "the labels that were loaded under this name. Its folder and sheets are left as they are",
    "reported": "the quoted numbers that were added under this name",
    **{kind: f"a {kind} that was added" for kind in _ADDED},
}


def _adding(kind: str) -> Callable[..., None]:
    def command(
        source: Annotated[str, typer.Argument(help="A .sql file, or the module:NAME or entry point of one.")],
        name: Annotated[str | None, typer.Option(help="Default: the file's name.")] = None,
        db: DbOption = None,
    ) -> None:
        print(SeerDB(db).add(kind, source, name=name).message)

    command.__doc__ = f"Add or replace {_ADDED[kind]}."
    return command


def add_reported(
    file: Annotated[Path, typer.Argument(help="A table with the columns model, dataset, score and source.")],
    name: Annotated[str | None, typer.Option(help="Default: the file's name.")] = None,
    shares: Annotated[bool, typer.Option("--shares", help="The scores are between 0 and 1, not in percent.")] = False,
    encoding: EncodingOption = None,
    db: DbOption = None,
) -> None:
    """Add or replace numbers quoted from papers, for the main table."""
    print(printable(SeerDB(db).add_reported(file, name=name, shares=shares, encoding=encoding).message))


def delete_dataset(
    name: Annotated[str, typer.Argument(help="Its name.")],
    yes: Annotated[bool, typer.Option("--yes", help="Needed if its samples have labels, which go with it.")] = False,
    db: DbOption = None,
) -> None:
    """Delete a dataset that no run uses, and the images that seerdb extracted for it alone. Your own files stay."""
    SeerDB(db).delete("dataset", name, yes=yes)
    print(f"Deleted dataset '{name}'.")


def _deleting(kind: str) -> Callable[..., None]:
    def command(name: Annotated[str, typer.Argument(help="Its name.")], db: DbOption = None) -> None:
        SeerDB(db).delete(kind, name)
        print(f"Deleted {kind} '{name}'.")

    command.__doc__ = f"Delete {_DELETED[kind]}."
    return command


def delete_run(
    names: RunsArgument = None,
    tags: TagOption = None,
    purge: Annotated[bool, typer.Option("--purge", help="Also delete the results that no other run uses.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Needed where a glob or a tag chooses the runs.")] = False,
    db: DbOption = None,
) -> None:
    """Delete runs. Their results stay as a cache unless --purge is given."""
    for name, purged in SeerDB(db).delete("run", names or (), tags=tags or (), purge=purge, yes=yes).items():
        results = f" and {purged:,} results that no other run used" if purge else "; its results stay cached"
        print(f"Deleted run '{name}'{results}.")


def snapshot(
    out: Annotated[Path, typer.Option(help="The copy's path.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace whatever is there.")] = False,
    db: DbOption = None,
) -> None:
    """Make a consistent copy of the file. A notebook can hold it open without locking a run out."""
    SeerDB(db).snapshot(out, overwrite=overwrite)


def check(db: DbOption = None) -> None:
    """Verify that the stored rows are consistent. Exit 1 if not. Also name the runs that cannot go on."""
    with printing_on_failure():
        print_text(SeerDB(db).check(format="table"))


ADD_COMMANDS: Commands = {kind: _adding(kind) for kind in _ADDED} | {"reported": add_reported}
DELETE_COMMANDS: Commands = {
    "run": delete_run,
    "dataset": delete_dataset,
    **{kind: _deleting(kind) for kind in _DELETED},
}
