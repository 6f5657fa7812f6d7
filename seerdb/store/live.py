"""Which runs are live, for those who only read."""

from contextlib import suppress

from seerdb.core.errors import SeerdbError
from seerdb.store.claims import live_runs
from seerdb.store.database import Database


def live_names(database: Database) -> set[str]:
    if any(database.beside("spool").glob("*.owner")):
        with suppress(SeerdbError), live_runs(database) as claims:  # a read-only folder refuses its locks
            return {claim.run for claim in claims}
    return set()
