"""Noticing that a dataset's image files have changed since its import."""

import hashlib
import json
import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from seerdb.core.errors import SeerdbError, first_few
from seerdb.core.hashing import digest, file_stamp
from seerdb.evidence.images import white_level
from seerdb.store.database import Database
from seerdb.store.datasets import DatasetInfo, image_files, set_image_root

log = logging.getLogger("seerdb")

_SETTLED_AFTER = 2  # seconds; some file systems keep times no finer, so a newer file could change under its stamp
_MANY = 5000


class _Note(NamedTuple):
    stamp: list[int] | None
    sha256: str
    white: int | None


@dataclass(frozen=True)
class ImageFiles:
    """A run's images, as they are on disk now."""

    root: Path
    white_levels: dict[str, int]  # by SHA-256, of the few that have one
    problems: list[str]


def check_images(database: Database, dataset: DatasetInfo, first: int) -> ImageFiles:
    """Each file is read once, and again whenever it is not the very file, untouched, that was read."""
    root, images = dataset.image_root, image_files(database, dataset.name, first)
    if dataset.has_moved:
        with suppress(SeerdbError):  # only users' SQL needs it stored
            set_image_root(database, [dataset.name], root, patience=0)
    notebook, notes = database.beside("spool") / f"{digest(str(root))}.images.json", dict[str, _Note]()
    with suppress(OSError, ValueError, TypeError):
        notes = {path: _Note(*note) for path, note in json.loads(notebook.read_text()).items()}
    stamps = {}
    for path, _ in images:
        with suppress(OSError):  # a missing file matters only to a request that needs it
            stamps[path] = file_stamp(root / path)
    if unread := [path for path, stamp in stamps.items() if path not in notes or notes[path].stamp != stamp]:
        if len(unread) > _MANY:
            log.info(f"Checking {len(unread):,} images of '{dataset.name}' against their imported bytes")
        with ThreadPoolExecutor() as pool:
            found = pool.map(lambda path: _read(root / path), unread)
            notes |= {path: note for path, note in zip(unread, found, strict=True) if note}
        with suppress(OSError):
            (draft := notebook.with_suffix(f".{os.getpid()}")).write_text(json.dumps(notes))
            draft.replace(notebook)
    changed = [
        str(root / path) for path, sha256 in images if path in stamps and path in notes and notes[path].sha256 != sha256
    ]
    problem = (
        f"{len(changed):,} of the images changed after dataset '{dataset.name}' was imported: {first_few(changed)}. "
        "Stored results are for the old pixels. Put the files back, or import them under a new name."
    )
    return ImageFiles(
        root, {note.sha256: note.white for note in notes.values() if note.white}, [problem] * bool(changed)
    )


def _read(file: Path) -> _Note | None:
    try:
        is_settled = time.time() - file.stat().st_ctime > _SETTLED_AFTER
        stamp, data, white = file_stamp(file), file.read_bytes(), None
    except OSError:
        return None
    with suppress(Exception):  # what is no image any more has changed, which its hash tells
        white = white_level(data)
    return _Note(stamp if is_settled else None, hashlib.sha256(data).hexdigest(), white)
