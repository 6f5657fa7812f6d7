"""`seerdb delete`."""

from typing import Annotated

import typer

from seerdb.cli.common import Commands, DbOption
from seerdb.store import housekeeping
from seerdb.store.database import Database
from seerdb.store.runs import claimed, get_run


def delete_run(
    name: str,
    purge: Annotated[bool, typer.Option("--purge", help="Also delete the results that no other run uses.")] = False,
    db: DbOption = None,
) -> None:
    """Delete a run. Its results stay as a cache unless --purge is given."""
    database = Database(db)
    get_run(database, name)
    with claimed(database, name):
        purged = housekeeping.delete_run(database, name, purge)
    print(
        f"Deleted run '{name}'"
        + (f" and {purged:,} results that no other run used." if purge else "; its results stay cached.")
    )


def delete_dataset(name: str, db: DbOption = None) -> None:
    """Delete a dataset that no run uses. Its image files are left as they are."""
    housekeeping.delete_dataset(Database(db), name)
    print(f"Deleted dataset '{name}'.")


DELETE_COMMANDS: Commands = {"run": delete_run, "dataset": delete_dataset}
