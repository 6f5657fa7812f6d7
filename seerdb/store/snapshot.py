"""A consistent copy of the database, for a notebook to hold open."""

import tempfile
from pathlib import Path

from seerdb.core.errors import InputError
from seerdb.store.database import Database
from seerdb.store.datasets import image_roots
from seerdb.store.flush import flush
from seerdb.store.spool import Spool


def snapshot(database: Database, out: Path, overwrite: bool = False) -> None:
    """The copy includes what is still in the spool. An earlier snapshot that is unchanged is replaced."""
    target = Database(out)
    stamp = target.beside("snapshot")
    if target.path == database.path or target.path.is_dir():
        raise InputError(
            f"{out} is {'a folder' if target.path.is_dir() else 'the database itself'}. Give --out a new file."
        )
    if target.exists() and not overwrite and not (stamp.exists() and stamp.read_text() == _stamp(target)):
        raise InputError(f"{out} exists and is not an untouched snapshot. Give another --out, or add --overwrite.")
    target.path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.path.parent, prefix=".snapshot-") as folder:
        draft = Database(Path(folder) / "draft.duckdb")
        with database.reading():  # keeps every writer out while the three parts are copied
            database.copy_to(draft, Spool(database).files())
            roots = image_roots(database)
        flush(draft)
        with draft.writing(recount=False) as connection:
            for name, root in roots.items():
                if root.exists():
                    connection.execute("UPDATE _datasets SET image_root = ? WHERE dataset = ?", [str(root), name])
        target.beside("wal").unlink(missing_ok=True)
        draft.path.replace(target.path)
    stamp.write_text(_stamp(target))


def _stamp(database: Database) -> str:
    status = database.path.stat()
    return f"{status.st_size} {status.st_mtime_ns}\n"
