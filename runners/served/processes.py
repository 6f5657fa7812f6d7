"""Processes that end when this one does, however it ends, with all that they have started."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

_GRACE_SECONDS = 5  # in which they can free their shared memory
# It waits for a line, or for the pipe to close, which the kernel does even after kill -9. "0" is its whole process group.
# The folder is in a variable, so that killing seerdb by its name leaves the watchdog.
_WATCHDOG = f"""trap '' TERM HUP; read _; kill -TERM 0; sleep {_GRACE_SECONDS}; rm -rf "$SCRATCH"; kill -KILL 0"""


class ProcessGroup:
    """It gets none of the terminal's signals. `folder` is for its files, and is removed with it."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="seerdb-"))
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG],
            env={"PATH": os.environ.get("PATH", os.defpath) + os.pathsep + os.defpath, "SCRATCH": str(self.folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._started: list[subprocess.Popen[bytes]] = []

    def start(self, command: Sequence[str], environment: Mapping[str, str], output: Path) -> subprocess.Popen[bytes]:
        with output.open("wb") as file:
            process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                process_group=self._watchdog.pid,
            )
        self._started.append(process)
        return process

    def close(self) -> None:
        """Returns once they are gone, so that the next model finds their memory free."""
        if self._watchdog.returncode is not None:
            return
        try:
            self._end(signal.SIGTERM, _GRACE_SECONDS)
        finally:
            self._end(signal.SIGKILL, 60)
            shutil.rmtree(self.folder, ignore_errors=True)
            self._watchdog.communicate()  # only now may another process take the group's number
            for process in self._started:
                process.poll()

    def _end(self, signal_number: int, seconds: float) -> None:
        with suppress(ProcessLookupError, PermissionError):  # only zombies are left
            os.killpg(self._watchdog.pid, signal_number)
        deadline = time.monotonic() + seconds
        while any(map(self._is_at_work, psutil.pids())) and time.monotonic() < deadline:
            time.sleep(0.05)

    def _is_at_work(self, pid: int) -> bool:
        with suppress(OSError, psutil.Error):
            is_member = pid != self._watchdog.pid == os.getpgid(pid)
            return is_member and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        return False
