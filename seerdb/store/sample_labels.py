"""The labels and notes of samples. Changes go through the spool, so a running job neither blocks nor loses them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from seerdb.core.errors import InputError, first_few, unknown
from seerdb.core.tags import checked_tags, checked_text
from seerdb.store.database import Database, DatabaseBusy, id_of
from seerdb.store.flush import flush
from seerdb.store.runs import live_runs
from seerdb.store.spool import Spool
from seerdb.store.upkeep import BRIEF_PATIENCE

NOTE = "note"  # the key of a sample's note
EXCLUDED = "excluded"  # and of the label that leaves it out of tables, as the view `_exclusions` has it


class SampleLabel(NamedTuple):
    sample_id: str
    key: str
    value: str
    labelled_at: datetime


def labels_of(database: Database, dataset: str) -> list[SampleLabel]:
    """Oldest first, with the changes that are only spooled so far."""
    spool, dataset_id = Spool(database), id_of(dataset)
    with database.open_to_read():  # no flush can move a file meanwhile
        rows = database.rows("FROM _sample_labels WHERE dataset_id = ? ORDER BY labelled_at, key", [dataset_id])
        rows += spool.read(spool.files(), "sample_labels").to_pylist()
    newest = {(row["sample_id"], row["key"]): row for row in rows if row.pop("dataset_id") == dataset_id}
    labels = (SampleLabel(**row) for row in newest.values() if row["value"] is not None)
    return sorted(labels, key=lambda label: label.labelled_at)


def label_samples(
    database: Database,
    dataset: str,
    sample_ids: Sequence[str],
    labels: Mapping[str, Any] | Sequence[str] = (),
    remove: Sequence[str] = (),
    note: str | None = None,
    exclude: bool | None = None,
) -> None:
    """All of them or none. None leaves a note or an exclusion as it is, and empty text removes a note."""
    changes = _changes(labels, remove, note, exclude)
    check_dataset(database, dataset)  # before a lock makes a folder beside a database that is not there
    with live_runs(database):  # so that the dataset is not deleted meanwhile
        with database.open_to_read():
            _check_samples(database, dataset, sample_ids)
            keys = {label.key for label in labels_of(database, dataset)} if remove else set()
        if absent := [key for key in remove if key not in keys]:
            raise unknown("label", absent[0], keys, f"Dataset '{dataset}' has no labels.")
        Spool(database).add_sample_labels(dataset, sample_ids, changes)
    with suppress(DatabaseBusy):
        flush(database, BRIEF_PATIENCE)


def check_dataset(database: Database, dataset: str) -> None:
    known = [row["dataset"] for row in database.rows("SELECT dataset FROM _datasets")]
    if dataset not in known:
        raise unknown("dataset", dataset, known, "Add one with `seerdb import`.")


def _changes(
    labels: Mapping[str, Any] | Sequence[str], remove: Sequence[str], note: str | None, exclude: bool | None
) -> dict[str, str | None]:
    changes: dict[str, str | None] = dict(checked_tags(labels, "label"))
    if EXCLUDED in changes:  # or excluded=no would exclude
        raise InputError(f"The label '{EXCLUDED}' is seerdb's own. Give --exclude or --include, or use another key.")
    if exclude is not None:
        changes[EXCLUDED] = "true" if exclude else None
    if note is not None:
        if NOTE in changes:
            raise InputError(f"The note is given twice, as {NOTE}=TEXT and as --note. Keep one of them.")
        changes[NOTE] = checked_text(NOTE, note).strip() or None
    for key in remove:
        if changes.setdefault(key, None) is not None:
            raise InputError(f"Label '{key}' is both given and removed. Do one of the two.")
    if not changes:
        raise InputError("There is nothing to change. Give KEY=VALUE, --remove KEY, --note, --exclude or --include.")
    return changes


def _check_samples(database: Database, dataset: str, sample_ids: Sequence[str]) -> None:
    query = "SELECT sample_id FROM _samples WHERE dataset_id = ? ORDER BY position"
    known = database.query(query, [id_of(dataset)])["sample_id"].to_pylist()
    if absent := sorted(set(sample_ids).difference(known)):
        raise InputError(
            f"Dataset '{dataset}' has no sample {first_few(map(repr, absent))}, so nothing was changed. "
            f"Give ids such as {first_few(map(repr, known))}."
        )
