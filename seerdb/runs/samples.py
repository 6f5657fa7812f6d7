"""A run's samples as its method sees them, and whether their image files are still those that were imported."""

import hashlib
import json
import logging
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from seerdb.core.boxes import Box
from seerdb.core.errors import SeerdbError, first_few
from seerdb.core.hashing import digest, file_stamp
from seerdb.core.plans import Run
from seerdb.core.samples import Item, Picture
from seerdb.evidence.images import white_level
from seerdb.store.database import Database, id_of
from seerdb.store.datasets import DatasetInfo, dataset_info, image_files, set_image_root
from seerdb.store.runs import add_to_provenance

log = logging.getLogger("seerdb")

_AS_STORED = ("subject", "object", "claim", "question", "own_prompt", "lettered", "numeric")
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
    """Of a dataset's first samples: whether the files still hold the bytes that were imported."""
    root, images = dataset.image_root, image_files(database, dataset.name, first)
    if dataset.has_moved:
        with suppress(SeerdbError):  # only users' SQL needs it stored
            set_image_root(database, [dataset.name], root, patience=0)
    stamps = {}
    for path, _ in images:
        with suppress(OSError):  # a missing file matters only to a request that needs it
            stamps[path] = file_stamp(root / path)
    notes = _current_notes(database, dataset, stamps)
    changed = [
        str(root / path) for path, sha256 in images if path in stamps and path in notes and notes[path].sha256 != sha256
    ]
    files = ImageFiles(root, {note.sha256: note.white for note in notes.values() if note.white}, [])
    if changed:
        files.problems.append(
            f"{len(changed):,} of the images changed after dataset '{dataset.name}' was imported: {first_few(changed)}. "
            "Stored results are for the old pixels. Put the files back, or import them under a new name."
        )
    return files


def _current_notes(database: Database, dataset: DatasetInfo, stamps: dict[str, list[int]]) -> dict[str, _Note]:
    """By path. Each file is read once, and again whenever it is not the very file, untouched, that was read."""
    root, notes = dataset.image_root, dict[str, _Note]()
    record = database.beside("spool") / f"{digest(str(root))}.images.json"
    with suppress(OSError, ValueError, TypeError):
        notes = {path: _Note(*note) for path, note in json.loads(record.read_text()).items()}
    if unread := [path for path, stamp in stamps.items() if path not in notes or notes[path].stamp != stamp]:
        if len(unread) > _MANY:
            log.info(f"Checking {len(unread):,} images of '{dataset.name}' against their imported bytes")
        with ThreadPoolExecutor() as pool:
            found = pool.map(lambda path: _read(root / path), unread)
            notes |= {path: note for path, note in zip(unread, found, strict=True) if note}
        with suppress(OSError):
            draft = record.with_suffix(f".{os.getpid()}")
            draft.write_text(json.dumps(notes))
            draft.replace(record)
    return notes


def _read(file: Path) -> _Note | None:
    try:
        is_settled = time.time() - file.stat().st_ctime > _SETTLED_AFTER
        stamp, data, white = file_stamp(file), file.read_bytes(), None
    except OSError:
        return None
    with suppress(Exception):  # what is no image any more has changed, which its hash tells
        white = white_level(data)
    return _Note(stamp if is_settled else None, hashlib.sha256(data).hexdigest(), white)


def mark_dark_images(database: Database, run: Run) -> None:
    """The first release drew 12-bit and int32 images nearly black. Only the files tell which, so the finding is stored."""
    if run.rules > 1 or "dark_images" in run.provenance:
        return
    deep = check_images(database, dataset_info(database, run.dataset), run.n_samples).white_levels
    query = """
        SELECT DISTINCT position FROM _steps SEMI JOIN _results USING (request) JOIN _run_samples USING (run_id, position)
        WHERE run_id = ? AND image_sha256 IN (SELECT unnest(?)) AND NOT contains(recipe, '"white"')
    """
    if deep and (dark := database.rows(query, [id_of(run.name), list(deep)])):
        add_to_provenance(database, run.name, {"dark_images": len(dark)})


def image_groups(samples: pa.Table, images: ImageFiles) -> Iterator[list[Item]]:
    rows = (row for batch in samples.to_batches(1000) for row in batch.to_pylist())
    for _, members in groupby(rows, key=lambda row: row["image_group"]):
        yield [_item(row, images) for row in members]


def every_item(samples: pa.Table) -> Iterator[Item]:
    """For work that opens no image."""
    return chain.from_iterable(image_groups(samples, ImageFiles(Path(), {}, [])))


def _item(row: dict[str, Any], files: ImageFiles) -> Item:
    def picture(path: str, sha256: str, width: int, height: int) -> Picture:
        whole = os.path.join(files.root, path)
        return Picture(whole, sha256, width, height, white=files.white_levels.get(sha256))

    first = picture(row["image_path"], row["image_sha256"], row["width"], row["height"]) if row["image_path"] else None
    given: dict[str, Any] = {name: row[name] for name in _AS_STORED if row[name]}
    given.update((name, Box(*row[name])) for name in ("subject_box", "object_box", "crop") if row[name])
    pictures = tuple(picture(**image) for image in row["images"]) if row["images"] else ()
    options = tuple(row["options"] or ())
    return Item(row["position"], row["sample_id"], row["kind"], first, options=options, pictures=pictures, **given)
