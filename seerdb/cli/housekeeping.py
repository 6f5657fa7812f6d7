"""`seerdb delete`, `snapshot` and `check`."""

from pathlib import Path
from typing import Annotated

import typer

from seerdb.cli.common import Commands, DbOption, caught_up, say
from seerdb.core.errors import SeerdbError
from seerdb.reports.formats import render
from seerdb.reports.table import Table
from seerdb.store import housekeeping
from seerdb.store.claims import claimed
from seerdb.store.database import Database
from seerdb.store.runs import get_run
from seerdb.store.spool import Spool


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


def snapshot(
    out: Annotated[Path, typer.Option(help="The copy's path.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace whatever is there.")] = False,
    db: DbOption = None,
) -> None:
    """Make a consistent copy, which a notebook can hold open without locking a run out."""
    from seerdb.store.snapshot import snapshot as copy

    copy(Database(db), out, overwrite)
    say(f"Wrote {out}")


def check(db: DbOption = None) -> None:
    """Verify that the stored rows are consistent. Exits 1 if they are not."""
    database = caught_up(db)
    findings = database.query("FROM store_check")
    print(render([Table.of("check", f"Consistency of {database.path}", findings)], "table"), end="")
    spool = Spool(database)
    if waiting := spool.files():
        say(f"{len(waiting):,} spool files wait for a command that can write.")
    if torn := list(spool.folder.glob("*.torn")):
        say(
            f"{len(torn):,} damaged files were set aside in {spool.folder}. A resume computes their contents again; then delete them."
        )
    if faults := [row["finding"] for row in findings.to_pylist() if row["count"]]:
        raise SeerdbError(
            f"The database has {', '.join(faults)}. Restore a backup, or delete the runs that are affected."
        )
