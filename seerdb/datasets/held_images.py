"""Images that come as bytes. They wait on disk, and enter the byte store only when their import has succeeded."""

import hashlib
import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout


class HeldImages:
    def __init__(self, store: Path) -> None:
        self.paths: set[str] = set()  # as they will be in the store
        self._store = store
        self._waiting = store / f"incoming-{uuid.uuid4().hex}"
        self._lock = FileLock(self._waiting.with_suffix(".lock"))
        self._made_store = False

    def add(self, data: bytes) -> str:
        sha256 = hashlib.sha256(data).hexdigest()
        path = f"{sha256[:2]}/{sha256}"
        if not self.paths:
            self._begin()
        if path not in self.paths:
            self.file(path).write_bytes(data)
            self.paths.add(path)
        return path

    def file(self, path: str) -> Path:
        return self._waiting / os.path.basename(path)

    def store(self, path: str) -> None:
        if not (target := self._store / path).exists():
            target.parent.mkdir(exist_ok=True)
            self.file(path).replace(target)

    def discard(self) -> None:
        """Remove all that was not stored."""
        if self._lock.is_locked:
            _remove(self._lock)
        if self._made_store:
            with suppress(OSError):
                self._store.rmdir()  # only if it is empty

    def _begin(self) -> None:
        self._made_store = not self._store.exists()
        self._store.mkdir(parents=True, exist_ok=True)
        for folder in self._store.glob("incoming-" + "?" * 32):  # what a killed import left has a free lock
            with suppress(Timeout, OSError):
                (lock := FileLock(folder.with_suffix(".lock"))).acquire(blocking=False)
                _remove(lock)
        self._lock.acquire()
        self._waiting.mkdir()


def _remove(lock: "FileLock") -> None:
    shutil.rmtree(Path(lock.lock_file).with_suffix(""), ignore_errors=True)
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)
