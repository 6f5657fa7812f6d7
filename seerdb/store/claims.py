"""Keeping two processes off one run."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from seerdb.core.errors import InputError
from seerdb.store.database import Database, id_of


@contextmanager
def claimed(database: Database, name: str) -> Iterator[None]:
    """Hold the run for this process. The system frees the lock however the process ends."""
    from filelock import FileLock, Timeout

    folder = database.beside("spool")
    owner = folder / f"{id_of(name)}.owner"
    lock = FileLock(owner.with_suffix(".lock"), timeout=0)
    with database.explaining_disk_errors():
        folder.mkdir(exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            holder = owner.read_text() if owner.exists() else "another process"
            raise InputError(f"Run '{name}' is in use by {holder}. Wait for it to end, or stop it.") from None
        owner.write_text(f"process {os.getpid()} on {socket.gethostname()}")
    try:
        yield
    finally:
        owner.unlink(missing_ok=True)
        lock.release()
