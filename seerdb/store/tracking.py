"""Tagging and renaming runs."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from seerdb.core.errors import InputError
from seerdb.core.labels import checked_text
from seerdb.core.plans import now
from seerdb.store.annotations import label_changes
from seerdb.store.choosing import choose, known_runs, no_match
from seerdb.store.claims import RunInUse, live_runs
from seerdb.store.database import Database, DatabaseBusy, id_of
from seerdb.store.flush import flush
from seerdb.store.housekeeping import RUN_TABLES
from seerdb.store.runs import all_runs, get_run
from seerdb.store.spool import Spool
from seerdb.store.sql import literal
from seerdb.store.tallies import recount

log = logging.getLogger("seerdb")

_BRIEF_PATIENCE = 2.0  # seconds; the spool keeps what cannot be stored by then


def label_runs(
    database: Database,
    names: Sequence[str],
    tags: Mapping[str, Any] | None = None,
    remove: Sequence[str] = (),
    note: str | None = None,
    display_name: str | None = None,
    having: Sequence[str] = (),
) -> list[str]:
    """Change the runs that `names` and the tags in `having` choose, and return their names."""
    changes = label_changes(tags, note, display_name)
    if not changes and not remove:
        raise InputError("There is nothing to change. Give KEY=VALUE, --remove KEY, --note or --display-name.")
    for key in remove:
        if changes.setdefault(("tag", key), None) is not None:
            raise InputError(f"Tag '{key}' is both given and removed. Do one of the two.")
    choose(known_runs(database), names, having)  # before a lock makes a folder beside a database that is not there
    with live_runs(database):  # so that none is renamed meanwhile
        known = known_runs(database)
        chosen = choose(known, names, having)
        keys = {key for name in chosen for key in known[name].tags}
        for key in remove:
            if key not in keys:
                raise no_match("tag key", key, keys)
        Spool(database).add_annotations({name: known[name].news(changes) for name in chosen})
    with suppress(DatabaseBusy):
        flush(database, _BRIEF_PATIENCE)
    return chosen


def rename_run(database: Database, old: str, new: str) -> None:
    """A run's id is made from its name, so every row that has the id moves with it."""
    get_run(database, old)
    if not checked_text("name", new).strip():
        raise InputError("A run's name cannot be empty. Give a new name.")
    with live_runs(database) as claims:
        for claim in claims:
            if claim.run in (old, new):
                raise RunInUse(claim.run, claim)
        flush(database)
        get_run(database, old)
        if new in (taken := all_runs(database)):
            free = next(name for number in range(2, len(taken) + 3) if (name := f"{new}-{number}") not in taken)
            raise InputError(
                f"The name '{new}' is taken. Choose another, such as '{free}', or rename or delete that run first."
            )
        ids = [id_of(old), id_of(new)]
        with database.writing(recount=False) as connection:
            # A bundle's results may have been paid for by a run of the new name that was left behind.
            connection.execute("UPDATE _results SET paid_by = nullif($2, paid_by) WHERE paid_by IN ($1, $2)", ids)
            for table in RUN_TABLES:
                connection.execute(f"UPDATE {table} SET run_id = $2 WHERE run_id = $1", ids)
            recount(connection, ids)
            connection.execute("UPDATE _runs SET run = ? WHERE run_id = ?", [new, id_of(new)])
            connection.execute(
                "DELETE FROM _annotations WHERE run_id = ? AND kind = 'former_name' AND key = ?", [id_of(new), new]
            )
            connection.execute(
                "INSERT INTO _annotations VALUES (?, 'former_name', ?, ?)", [id_of(new), old, now().isoformat()]
            )
            query = "SELECT kind, name FROM plugins WHERE contains(sql, ?) ORDER BY ALL"
            for kind, name in connection.execute(query, [literal(old)]).fetchall():
                log.warning(
                    f"The SQL of {kind} '{name}' has '{old}' in it. If that means this run, correct it and add it again."
                )
