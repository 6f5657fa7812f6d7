"""Reading a source for one database, where its name may be in use."""

from dataclasses import replace
from functools import partial

from seerdb.core.datasets import Dataset
from seerdb.core.errors import InputError
from seerdb.datasets.collector import Source
from seerdb.datasets.importing import build_dataset, reads_table_rows
from seerdb.store.database import Database
from seerdb.store.datasets import check_fits, stored_summary


def read_dataset(database: Database, name: str, source: Source) -> Dataset:
    """A stored table keeps the reading that it was first imported with, so its command finds it unchanged."""
    stored = stored_summary(database, name)
    has_later_options = source.columns or (source.format == "table" and source.params)
    former = stored is not None and "reading" not in stored and reads_table_rows(source) and not has_later_options
    try:
        return build_dataset(
            name,
            replace(source, former_reading=True) if former else source,
            database.beside("images"),
            partial(check_fits, database),
        )
    except InputError as error:
        if not former or "--name" in str(error):
            raise
        raise InputError(
            f"{error} Dataset '{name}' is read as by the earlier seerdb that stored it; a new --name is not."
        ) from None
