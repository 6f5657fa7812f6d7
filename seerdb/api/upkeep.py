"""Looking after the file: deleting, checking, and taking a snapshot."""

import logging
from pathlib import Path

from seerdb.api.arguments import Names, PathLike, Tags, listed
from seerdb.api.base import FailedWithResult, FrameOrText, Subject, checked_format, chosen_runs, frame_or_text
from seerdb.api.plugins import KINDS as ADDED_KINDS
from seerdb.core.errors import InputError, one_per_line, unknown
from seerdb.reports.render.table import Table, printable
from seerdb.store import tallies, upkeep
from seerdb.store.database import Database
from seerdb.store.flush import caught_up
from seerdb.store.plugins import delete_plugin, set_aside_message, settle
from seerdb.store.quotes import delete_quotes
from seerdb.store.runs import all_runs, claimed
from seerdb.store.spool import Spool

log = logging.getLogger("seerdb")

_KINDS = ("run", "dataset", "audit", "reported", *ADDED_KINDS)
_REMEDIES = {  # by mark
    "earlier boxes": "Run its command with a new --name.",
    "dark images": "Run its command with a new --name.",
    "bad scores": "Mend its model, and add --recompute.",
}


class Upkeep(Subject):
    def delete(
        self, kind: str, names: Names = (), *, tags: Tags = (), purge: bool = False, yes: bool = False
    ) -> dict[str, int]:
        """Delete runs, datasets, audits' labels, or what `add` added, as `seerdb delete KIND` does.

        A run's results stay as a cache. A dataset must have no run; the images that seerdb extracted for it alone go
        with it, and your own files stay.

        Args:
            kind: "run", "dataset", "audit", "reported", "policy", "risk" or "table".
            names: A name, or several. Those of runs may be globs.
            tags: Only runs with these tags.
            purge: Also delete the results that no other run uses.
            yes: Needed where a glob or a tag chooses the runs, and for a dataset whose samples have labels.

        Returns:
            By each name that was deleted, the number of results purged with it.

        Example:
            db.delete("run", "pilot-*", yes=True)
            db.delete("dataset", "pilot")
        """
        if kind not in _KINDS:
            raise unknown("kind", kind, _KINDS)
        if kind == "run":
            return _delete_runs(self._database, listed(names), tags, purge, yes)
        if tags or purge:
            raise InputError("`tags` and `purge` are for runs. Leave them out.")
        for name in listed(names):
            if kind == "dataset":
                upkeep.delete_dataset(self._database, name, with_labels=yes)
            elif kind == "audit":
                upkeep.delete_audit_labels(self._database, name)
            elif kind == "reported":
                delete_quotes(self._database, name)
            else:
                delete_plugin(caught_up(self._database), kind, name)
        return dict.fromkeys(listed(names), 0)

    def remove(self, kind: str, name: str) -> None:
        """Delete what `add` added. It is `delete`, for those kinds alone.

        Args:
            kind: "policy", "risk" or "table".
            name: Its name.

        Example:
            db.remove("policy", "first_option")
        """
        if kind not in ADDED_KINDS:
            raise unknown("kind", kind, ADDED_KINDS)
        self.delete(kind, name)

    def check(self, *, format: str | None = None) -> FrameOrText:
        """Verify that the stored rows are consistent, and warn of runs that were misread, as `seerdb check` does.

        Args:
            format: Return text in this format, and not a DataFrame. With "table", the misread runs follow it.

        Returns:
            A row for each `finding` that is looked for, with its `count`.

        Raises:
            SeerdbError: If anything is wrong. The error's `result` has the rows.

        Example:
            db.check()
        """
        checked_format(format)
        database = caught_up(self._database)
        findings = database.query("FROM store_check")
        result = frame_or_text([Table.of("check", f"Consistency of {database.path}", findings)], format)
        _tell_of_spool(Spool(database))
        if faults := [row["finding"] for row in findings.to_pylist() if row["count"]]:
            remedy = "Restore a backup, or delete the runs that are affected."
            raise FailedWithResult(f"The database has {', '.join(faults)}. {remedy}", result)
        if _recount_if_drifted(database):
            remedy = "Make earlier reports again, since their marks may have been wrong."
            raise FailedWithResult(f"Progress is now counted again. {remedy}", result)
        for line in _misread_runs(database):  # which needs consistent rows
            if format == "table":
                result += f"{line}\n"
            else:
                log.warning(line)
        if broken := settle(database):
            raise FailedWithResult("\n".join(map(set_aside_message, broken)), result)
        return result

    def snapshot(self, out: PathLike, *, overwrite: bool = False) -> Path:
        """Make a consistent copy, which can be held open without locking a run out, as `seerdb snapshot` does.

        Args:
            out: The copy's path. An earlier snapshot there is replaced if it is untouched.
            overwrite: Replace whatever is there.

        Returns:
            The copy's path.

        Example:
            duckdb.connect(db.snapshot("copy.duckdb"))
        """
        upkeep.snapshot(self._database, Path(out), overwrite)
        log.info(f"Wrote {out}")
        return Path(out)


def _delete_runs(database: Database, names: list[str], tags: Tags, purge: bool, yes: bool) -> dict[str, int]:
    chosen = chosen_runs(database, names, tags)
    if not yes and not set(chosen) <= set(names):
        raise InputError(
            f"This would delete {len(chosen):,} of the runs:{one_per_line([*map(printable, chosen)], len(chosen))}\n"
            "Nothing was deleted. Add --yes to delete them."
        )
    for name in chosen[1:]:
        with claimed(database, name):
            pass  # so that a live one is refused before any other has gone
    purged = {}
    for name in chosen:
        with claimed(database, name):
            purged[name] = upkeep.delete_run(database, name, purge)
    return purged


def _tell_of_spool(spool: Spool) -> None:
    if waiting := spool.files():
        log.info(f"{len(waiting):,} spool files wait for a command that can write.")
    if torn := list(spool.folder.glob("*.torn")):
        log.info(
            f"{len(torn):,} damaged files were set aside in {spool.folder}. "
            "A resume computes their contents again; then delete them."
        )


def _recount_if_drifted(database: Database) -> bool:
    with database.open_to_read() as connection:
        if not tallies.has_drifted(connection):
            return False
    log.info(
        "The kept counts of progress differ from the stored rows, which something other than seerdb may have changed."
    )
    with database.open_to_write(recount=True):
        return True


def _misread_runs(database: Database) -> list[str]:
    from seerdb.runs.samples import mark_dark_images

    for run in all_runs(database).values():
        mark_dark_images(database, run)
    rows = database.rows("FROM run_marks WHERE mark IN (SELECT unnest(?)) ORDER BY run, mark", [list(_REMEDIES)])
    return [printable(f"Run '{row['run']}' is marked '{row['mark']}'. {_REMEDIES[row['mark']]}") for row in rows]
