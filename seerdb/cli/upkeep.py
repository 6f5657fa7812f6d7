"""`seerdb delete`, `snapshot` and `check`."""

from pathlib import Path
from typing import Annotated

import typer

from seerdb.cli.common import Commands, DbOption, TagOption, caught_up, chosen_runs, say
from seerdb.core.errors import InputError, SeerdbError, one_per_line
from seerdb.reports.render.formats import render
from seerdb.reports.render.table import Table, printable
from seerdb.store import loading, tallies, upkeep
from seerdb.store.claims import claimed
from seerdb.store.database import Database
from seerdb.store.plugins import set_aside_message, settle
from seerdb.store.runs import all_runs
from seerdb.store.spool import Spool


def delete_run(
    names: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="Names or globs.")] = None,
    tag: TagOption = None,
    purge: Annotated[bool, typer.Option("--purge", help="Also delete the results that no other run uses.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Needed where a glob or a tag chooses the runs.")] = False,
    db: DbOption = None,
) -> None:
    """Delete runs. Their results stay as a cache unless --purge is given."""
    database = Database(db)
    chosen = chosen_runs(database, names, tag)
    if not yes and not set(chosen) <= set(names or ()):
        raise InputError(
            f"This would delete {len(chosen):,} of the runs:{one_per_line([*map(printable, chosen)], len(chosen))}\n"
            "Nothing was deleted. Add --yes to delete them."
        )
    for name in chosen if len(chosen) > 1 else ():
        with claimed(database, name):
            pass  # so that a live one is refused before any other has gone
    for name in chosen:
        with claimed(database, name):
            purged = upkeep.delete_run(database, name, purge)
        print(
            f"Deleted run '{name}'"
            + (f" and {purged:,} results that no other run used." if purge else "; its results stay cached.")
        )


def delete_dataset(name: str, db: DbOption = None) -> None:
    """Delete a dataset that no run uses, and the images that seerdb extracted for it alone. Your own files stay."""
    upkeep.delete_dataset(Database(db), name)
    print(f"Deleted dataset '{name}'.")


def delete_audit(name: str, db: DbOption = None) -> None:
    """Delete the labels that were loaded under this name. Its folder and sheets are left as they are."""
    loading.delete_labels(Database(db), name)
    print(f"Deleted audit '{name}'.")


DELETE_COMMANDS: Commands = {"run": delete_run, "dataset": delete_dataset, "audit": delete_audit}


def snapshot(
    out: Annotated[Path, typer.Option(help="The copy's path.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace whatever is there.")] = False,
    db: DbOption = None,
) -> None:
    """Make a consistent copy, which a notebook can hold open without locking a run out."""
    from seerdb.store.upkeep import snapshot as copy

    copy(Database(db), out, overwrite)
    say(f"Wrote {out}")


def check(db: DbOption = None) -> None:
    """Verify that the stored rows are consistent, and exit 1 if not. Also name what an earlier seerdb misread."""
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
    _check_tallies(database)
    _name_misread_runs(database)  # which needs consistent rows
    if broken := settle(database):
        raise SeerdbError("\n".join(map(set_aside_message, broken)))


def _check_tallies(database: Database) -> None:
    with database.open_to_read() as connection:
        if not tallies.has_drifted(connection):
            return
    say("The kept counts of progress differ from the stored rows, which something other than seerdb may have changed.")
    with database.open_to_write(recount=True):
        pass
    raise SeerdbError(
        "Progress is now counted again. Make earlier reports again, since their marks may have been wrong."
    )


def _name_misread_runs(database: Database) -> None:
    from seerdb.runs.samples import mark_dark_images

    for run in all_runs(database).values():
        mark_dark_images(database, run)
    remedies = dict.fromkeys(("earlier boxes", "dark images"), "Run its command with a new --name.")
    remedies["bad scores"] = "Mend its model, and add --recompute."
    for row in database.rows("FROM run_marks WHERE mark IN (SELECT unnest(?)) ORDER BY run, mark", [list(remedies)]):
        print(printable(f"Run '{row['run']}' is marked '{row['mark']}'. {remedies[row['mark']]}"))
