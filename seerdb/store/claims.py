"""Keeping two processes off one run, and knowing which runs are live."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from seerdb.core.errors import InputError, SeerdbError
from seerdb.store.database import Database, id_of


@dataclass(frozen=True)
class Claim:
    run: str = "?"
    model: str | None = None
    dataset: str | None = None
    holder: str = "another process"


class RunInUse(InputError):
    def __init__(self, name: str, claim: Claim) -> None:
        super().__init__(f"Run '{name}' is in use by {claim.holder}. Wait for it to end, or stop it.")
        self.claim = claim


@contextmanager
def claimed(database: Database, name: str, model: str | None = None, dataset: str | None = None) -> Iterator[None]:
    """Hold the run for this process. The system frees the lock however the process ends."""
    from filelock import FileLock, Timeout

    owner = database.beside("spool") / f"{id_of(name)}.owner"
    lock = FileLock(owner.with_suffix(".lock"), timeout=0)
    with _no_new_claims(database), database.explaining_disk_errors():
        try:
            lock.acquire()
        except Timeout:
            raise RunInUse(name, _claim_in(owner)) from None
        owner.write_text(
            json.dumps(asdict(Claim(name, model, dataset, f"process {os.getpid()} on {socket.gethostname()}")))
        )
    try:
        yield
    finally:
        owner.unlink(missing_ok=True)
        lock.release()


@contextmanager
def live_runs(database: Database) -> Iterator[list[Claim]]:
    """The runs that some process holds. No other can start until the block ends."""
    with _no_new_claims(database):
        yield [_claim_in(owner) for owner in sorted(database.beside("spool").glob("*.owner")) if _is_held(owner)]


def live_names(database: Database) -> set[str]:
    """For those who only read."""
    if any(database.beside("spool").glob("*.owner")):
        with suppress(SeerdbError), live_runs(database) as claims:  # a read-only folder refuses its locks
            return {claim.run for claim in claims}
    return set()


@contextmanager
def _no_new_claims(database: Database) -> Iterator[None]:
    from filelock import FileLock

    with ExitStack() as stack:
        with database.explaining_disk_errors():
            database.beside("spool").mkdir(exist_ok=True)
            stack.enter_context(FileLock(database.beside("spool") / "claims.lock"))
        yield


def _is_held(owner: Path) -> bool:
    from filelock import FileLock, Timeout

    with suppress(Timeout), FileLock(owner.with_suffix(".lock"), timeout=0):
        return False
    return True


def _claim_in(owner: Path) -> Claim:
    with suppress(OSError, ValueError, TypeError):
        return Claim(**json.loads(owner.read_text()))
    return Claim()
