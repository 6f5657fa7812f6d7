"""Which runs are live, for those who only read."""

from seerdb.store.claims import live_runs
from seerdb.store.database import Database


def live_names(database: Database) -> set[str]:
    if not any(database.beside("spool").glob("*.owner")):
        return set()  # and takes no lock, which a read-only folder would refuse
    with live_runs(database) as claims:
        return {claim.run for claim in claims}
