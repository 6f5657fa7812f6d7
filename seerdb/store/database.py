"""Opening the database file: briefly, because one writer locks out every reader and any reader the writer."""

import logging
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from seerdb.core.errors import InputError, SeerdbError, first_line
from seerdb.core.hashing import seeded
from seerdb.store import schema, tallies
from seerdb.store.plugins import failing_plugin
from seerdb.store.sql import SAFE_SETTINGS, Connection, identifier, literal

log = logging.getLogger("seerdb")


# DuckDB 2.0's advice is for relations, which cannot run every statement that `execute` can.
warnings.filterwarnings("ignore", "Arrow output on a DB-API result")

Opened = TypeVar("Opened")

_DEFAULT_PATH = "seerdb.duckdb"
PATIENCE = 10.0  # seconds; a flush holds the file for a fraction of one
_PATIENCE_WITH_SEERDB = 600.0  # a large import or report, or a queue of sibling runs
_STORAGE_VERSION = "v1.4.0"
_HELD_HERE = "Unique file handle conflict"  # DuckDB's words for a writer in the same process
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "fuse.sshfs", "fuse.glusterfs")

# By original and by whether they have its spool, each with what it was made from.
_copies: dict[tuple[Path, bool], tuple[object, tempfile.TemporaryDirectory[str]]] = {}
_copying = threading.Lock()
HOLD_SECONDS = 0.3  # from the opening, however many reads follow, so that a writer's turn comes
_held: ContextVar[dict[Path, "_Hold"] | None] = ContextVar("held", default=None)
_idle: dict[int, tuple[Path, Connection]] = {}  # by process, since a forked one must leave its parent's alone
_being_written: list[Path] = []  # by this process's threads


class DatabaseBusy(SeerdbError):
    """Another connection holds the file."""

    def __init__(self, message: str, passing: bool = False) -> None:
        super().__init__(message)
        self.passing = passing  # whether the holder is seerdb itself, which lets go unasked


class _OpenHere(Exception):
    """This process has the file open for writing, with plain DuckDB."""


def id_of(name: str) -> int:
    """The id of the run or dataset with this name."""
    return seeded(name)


class Database:
    """A path to a seerdb file. It holds no connection, and so no lock, between calls."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(path or os.environ.get("SEERDB_DB") or _DEFAULT_PATH).expanduser().resolve()

    def beside(self, suffix: str) -> Path:
        return self.path.with_name(f"{self.path.name}.{suffix}")

    def exists(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > 0

    @contextmanager
    def open_to_read(self, patience: float = PATIENCE) -> Iterator[Connection]:
        """It never waits for the write lock: an older file that cannot be upgraded just now is read through a copy.

        So is one that a notebook in this process has open for writing.
        """
        if not self.exists():
            raise InputError(
                f"There is no database at {self.path}. Start one with `seerdb import`, or name another with --db."
            )
        with ExitStack() as held:
            try:
                connection = held.enter_context(self._connect(True, patience))
                is_current = self._is_current(connection)
                if not is_current:
                    held.close()
                    with suppress(SeerdbError), self.open_to_write(patience=0, recount=False):
                        pass  # which upgrades it, so that plain DuckDB gets the new views too
                    connection = held.enter_context(self._connect(True, patience))
                    is_current = self._is_current(connection)
            except _OpenHere:
                is_current = False
            yield connection if is_current else held.enter_context(private_copy(self).open_to_read(patience))

    def stamp(self) -> list[tuple[int, int]]:
        """It differs once anything has been stored."""
        files = [file.stat() for file in (self.path, self.beside("wal")) if file.exists()]
        return [(file.st_mtime_ns, file.st_size) for file in files]

    def copy_to(self, target: "Database", spooled: Sequence[Path] = ()) -> None:
        """With these files of the spool. The caller must keep writers out meanwhile."""
        _copy_while_held(self.path, target.path)
        if self.beside("wal").exists():
            _copy_while_held(self.beside("wal"), target.beside("wal"))
        target.beside("spool").mkdir()
        for file in spooled:
            shutil.copyfile(file, target.beside("spool") / file.name)

    @contextmanager
    def open_to_write(
        self, patience: float = PATIENCE, recount: bool = True, is_small: bool = False, memory: str | None = None
    ) -> Iterator[Connection]:
        """One transaction, on disk when the block ends. The file is created or upgraded first if it must be.

        Every run's progress is counted again, unless the caller changes no step or result, or sees to that itself.
        A small write takes one thread, since handing its work over would cost more than doing it.
        So does one with a limit on its `memory`, beyond which its rows wait on disk.
        """
        with self.explaining_disk_errors():
            if not self.exists():
                self._create()
            with self._connect(False, patience) as connection:
                # It stays after the write, as a change is costly.
                connection.execute("SET threads = 1" if is_small or memory else "RESET threads")
                if not self._is_current(connection):
                    self._upgrade(connection)
                if memory:
                    connection.execute(f"SET memory_limit = {literal(memory)}")
                connection.begin()
                yield connection
                if recount:
                    tallies.recount(connection)
                connection.commit()
                connection.execute("CHECKPOINT")  # one that fails inside close() is silent
                if memory:  # after an error, the next write has a new DuckDB
                    connection.execute("RESET memory_limit")

    def query(self, sql: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> pa.Table:
        with self.open_to_read() as connection:
            return run_query(connection, sql, parameters)

    def rows(self, sql: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> list[dict[str, Any]]:
        return self.query(sql, parameters).to_pylist()

    @contextmanager
    def explaining_disk_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, duckdb.IOException, duckdb.FatalException, duckdb.TransactionException) as error:
            raise SeerdbError(
                f"Cannot write to {self.path} or its folder: {first_line(error)}. Check the free space and "
                "permissions, then run the command again; nothing that was stored is lost."
            ) from None

    def warn_if_on_network(self) -> None:
        with suppress(OSError, ValueError):
            mounts = [line.split()[1:3] for line in Path("/proc/mounts").read_text().splitlines()]
            _, kind = max((m for m in mounts if self.path.is_relative_to(m[0])), key=lambda mount: len(mount[0]))
            if kind.startswith(_NETWORK_FILE_SYSTEMS):
                log.warning(
                    f"{self.path} is on a network file system ({kind}), where locks may fail. Prefer a local disk."
                )

    @contextmanager
    def _connect(self, read_only: bool, patience: float) -> Iterator[Connection]:
        with (self._to_read if read_only else self._to_write)(patience) as connection:
            try:
                # As a SET, this fails in a Jupyter kernel that has no ipywidgets.
                yield connection.execute(f"PRAGMA disable_progress_bar; {SAFE_SETTINGS}")
            except BaseException:
                connection.interrupt()  # after Ctrl-C, closing would wait for the statement's other threads
                raise

    @contextmanager
    def _to_read(self, patience: float) -> Iterator[Connection]:
        def connect() -> Connection:
            was_ours = self.path in _being_written
            try:
                return connect_to_read(self.path)
            except duckdb.Error as error:
                if was_ours or self.path in _being_written or _HELD_HERE not in str(error):
                    raise
                raise _OpenHere from None

        with self.when_free(connect, patience) as connection:
            _hold_open(self.path, connect)
            yield connection

    def _to_write(self, patience: float) -> AbstractContextManager[Connection]:
        let_go()
        return _attached(self.path, lambda attach: self.when_free(attach, patience))

    def when_free(self, connect: Callable[[], Opened], patience: float = PATIENCE) -> Opened:
        """Connect as soon as no other connection holds the file."""
        started, told = time.monotonic(), False
        while True:
            try:
                return connect()
            except duckdb.Error as error:
                if not _is_lock_conflict(error):
                    raise self._cannot_open(error) from None
                if (waited := time.monotonic() - started) >= patience:
                    busy = self._busy(error)
                    if not busy.passing or patience < PATIENCE or waited > _PATIENCE_WITH_SEERDB:
                        raise busy from None
                    if not told:
                        log.info(f"Waiting: {busy}")
                        told = True
                time.sleep(random.uniform(0.01, 0.08))

    def _busy(self, error: duckdb.Error) -> DatabaseBusy:
        holder = re.search(r"held in (.*?\(PID (\d+)\))", str(error))
        if holder and (command := _seerdb_command(int(holder[2]), self.beside("spool"))):
            advice = "It lets go by itself; if it does not, it may be suspended."
            return DatabaseBusy(f"{self.path} is in use by `{command}` (PID {holder[2]}). {advice}", passing=True)
        return DatabaseBusy(
            f"{self.path} is held open by {holder[1] if holder else 'another connection'}. "
            "Close that connection; `seerdb snapshot` gives a notebook a copy of its own."
        )

    def _cannot_open(self, error: duckdb.Error) -> Exception:
        if self.path.is_dir() or "not a valid DuckDB" in str(error):
            return self._not_ours()
        return SeerdbError(f"Cannot open {self.path}: {first_line(error)}. Check the file and its permissions.")

    def _not_ours(self) -> InputError:
        return InputError(f"{self.path} is not a seerdb database. It was left as it is; name another with --db.")

    def _is_current(self, connection: Connection) -> bool:
        state = schema.stored_state(connection)
        if state is None:
            raise self._not_ours()
        if state[0] > len(schema.migrations()):
            raise InputError(
                f"{self.path} was written by a newer seerdb (schema {state[0]}; this one knows "
                f"{len(schema.migrations())}). Upgrade seerdb to open it."
            )
        return state == (len(schema.migrations()), schema.queries_digest())

    def _create(self) -> None:
        """Build the file under another name, so that no process ever sees half a database."""
        from filelock import FileLock

        draft = self.beside("spool") / "new.duckdb"
        draft.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(draft.with_name("new.lock")):
            if self.exists():
                return
            for leftover in draft.parent.glob("new.duckdb*"):
                leftover.unlink()
            write_empty(draft)
            draft.replace(self.path)

    def _upgrade(self, connection: Connection) -> None:
        version = schema.stored_version(connection)
        if version < len(schema.migrations()):
            connection.execute("CHECKPOINT")
            backup = self.beside(f"v{version}.backup")
            _copy_while_held(self.path, backup)
            log.warning(f"Upgrading {self.path} from schema {version}; the old file is kept as {backup.name}.")
        schema.upgrade(connection, version)


def connect_to_read(file: Path) -> Connection:
    """Without the prefix, DuckDB opens a CSV or SQLite file as if it were a database."""
    return duckdb.connect(f"duckdb:{file}", read_only=True)


def write_empty(path: Path) -> None:
    with duckdb.connect(str(path), config={"storage_compatibility_version": _STORAGE_VERSION}) as connection:
        schema.upgrade(connection, 0)


def private_copy(original: Database, spooled: Sequence[Path] = ()) -> Database:
    """An upgraded copy for this process, made again when the original changes. The process holds the original open."""
    with _copying:
        key, sources = (original.path, bool(spooled)), (original.stamp(), spooled)
        made_from, folder = _copies.get(key, (None, None))
        if folder is None or made_from != sources:
            folder = tempfile.TemporaryDirectory(prefix="seerdb-", ignore_cleanup_errors=True)
            copy = Database(Path(folder.name) / original.path.name)
            original.copy_to(copy, spooled)
            with copy.explaining_disk_errors(), copy._connect(False, 0) as connection:
                if not original._is_current(connection):
                    schema.upgrade(connection, schema.stored_version(connection))
            _copies[key] = (sources, folder)
        return Database(Path(folder.name) / original.path.name)


def _copy_while_held(source: Path, target: Path) -> None:
    """Copy in a child process: closing any handle on a file drops this process's lock on it."""
    draft = target.with_name(f"{target.name}.partial")
    script = "import shutil, sys; shutil.copyfile(*sys.argv[1:])"
    done = subprocess.run([sys.executable, "-c", script, source, draft], capture_output=True, text=True)
    if done.returncode:
        draft.unlink(missing_ok=True)
        raise SeerdbError(f"Cannot copy {source} to {target}: {done.stderr.strip().splitlines()[-1]}")
    draft.replace(target)


def _is_lock_conflict(error: duckdb.Error) -> bool:
    signs = ("Could not set lock", "different configuration", "used by another process", _HELD_HERE)
    return any(sign in str(error) for sign in signs)


def run_query(connection: Connection, sql: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> pa.Table:
    """Run SQL that a user may have written; its mistakes come back as one message."""
    try:
        result = connection.execute(sql, parameters or None)
        if result is None or result.description is None:
            raise InputError("There is no query to run. Give a SELECT statement.")
        return result.to_arrow_table()
    except duckdb.Error as error:
        if "read-only" in str(error):
            raise InputError("Queries are read-only. To change a copy, make one with `seerdb snapshot`.") from None
        is_of_rows = isinstance(error, duckdb.DataError | duckdb.InvalidInputException)
        if is_of_rows and (message := failing_plugin(connection)):
            raise InputError(message) from None
        is_reserved = isinstance(error, duckdb.ParserException) and re.search(
            r"""(?<!["'\w])full\b(?!\s+(outer|join))""", sql, re.I
        )
        hint = "\nSQL reserves the word `full`: select `full_accuracy` instead." if is_reserved else ""
        raise InputError(f"The query failed: {str(error).strip()}{hint}") from None


def as_frame(connection: Connection, table: pa.Table) -> Any:
    """A pandas DataFrame, through DuckDB, which makes sums plain numbers where Arrow would make Decimals."""
    numbered = table.rename_columns([f"c{place}" for place in range(table.num_columns)])  # a join may repeat a name
    return connection.from_arrow(numbered).df().set_axis(table.column_names, axis=1)


class _Hold(threading.Thread):
    """DuckDB shares an open file among a process's connections, so one idle connection makes the next ones quick."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(daemon=True)
        self._connection, self._is_over = connection, threading.Event()
        self.start()

    def run(self) -> None:
        self._is_over.wait(HOLD_SECONDS)
        self._connection.close()

    def end(self) -> None:
        self._is_over.set()
        self.join()


@contextmanager
def shared_openings() -> Iterator[None]:
    """Within it, this thread's reads share an opening if they come close together. Nothing stays open after it.

    Opening the file costs more than most queries do.
    """
    if _held.get() is not None:
        yield
        return
    token = _held.set({})
    try:
        yield
    finally:
        let_go()
        _held.reset(token)


def _hold_open(path: Path, connect: Callable[[], Connection]) -> None:
    held = _held.get()
    if held is not None and not (path in held and held[path].is_alive()):
        held[path] = _Hold(connect())


def let_go() -> None:
    held = _held.get()
    while held:
        held.popitem()[1].end()


@contextmanager
def _attached(path: Path, when_free: Callable[[Callable[[], Connection]], Connection]) -> Iterator[Connection]:
    """Write through a DuckDB that outlives the write, since starting one takes a fifth of a flush.

    The file is locked just while it is attached. After any error, the next write starts a new DuckDB.
    """
    last_path, engine = _idle.pop(os.getpid(), (None, None))
    if engine is None or last_path != path:
        engine = duckdb.connect(config={"temp_directory": f"{path}.tmp"})
        # A file may be named `memory`.
        engine.execute("""ATTACH ':memory:' AS "seerdb.idle"; USE "seerdb.idle"; DETACH memory""")
    _being_written.append(path)
    try:
        when_free(lambda: engine.execute(f"ATTACH {literal(f'duckdb:{path}')}"))
        [(name,)] = engine.execute("SELECT database_name FROM duckdb_databases() WHERE path IS NOT NULL").fetchall()
        with engine.cursor() as connection:
            yield connection.execute(f"USE {identifier(name)}.main")
        engine.execute(f"DETACH {identifier(name)}")
    except BaseException:
        engine.close()
        raise
    finally:
        _being_written.remove(path)
    _idle[os.getpid()] = (path, engine)


def _seerdb_command(pid: int, spool: Path) -> str | None:
    """The command that a process is running, if it is one of seerdb's, or a run made through the Python API.

    Those hold the database briefly, where a notebook keeps it.
    """
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        words = process.cmdline()
        for place, word in enumerate(words[:4]):
            if Path(word).name in ("seerdb", "seerdb.exe"):
                return " ".join(["seerdb", *(word for word in words[place + 1 :][:1] if word.isalpha())])
        if any(
            re.fullmatch(r"\d+\.lock", Path(file.path).name) and Path(file.path).parent == spool
            for file in process.open_files()
        ):
            return "db.run"
    return None
