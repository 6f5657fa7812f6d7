"""Following a dataset's image files after import: noticing that they changed, and finding them after a move."""

from contextlib import suppress
from datetime import timezone
from pathlib import Path

from seerdb.core.errors import InputError, first_few
from seerdb.core.hashing import file_sha256
from seerdb.store.database import Database
from seerdb.store.datasets import DatasetInfo, dataset_info, image_files
from seerdb.store.housekeeping import set_image_root

_IMPORT_TAKES_AT_MOST = 600  # seconds between hashing an image and storing its dataset, clock skew included


def changed_images(database: Database, dataset: DatasetInfo, first: int) -> list[str]:
    """A message if any have changed. Only files touched since about the time of the import are hashed."""
    since = dataset.imported_at.replace(tzinfo=timezone.utc).timestamp() - _IMPORT_TAKES_AT_MOST
    changed = []
    for path, sha256 in image_files(database, dataset.name, first):
        file = dataset.image_root / path
        with suppress(OSError):  # a missing file matters only to a request that needs it
            if file.stat().st_ctime >= since and file_sha256(file) != sha256:
                changed.append(str(file))
    if not changed:
        return []
    return [
        f"{len(changed):,} of the images changed after dataset '{dataset.name}' was imported: {first_few(changed)}. "
        "Stored results are for the old pixels. Put the files back, or import them under a new name."
    ]


def relocate(database: Database, name: str, folder: Path) -> list[str]:
    """Point a dataset at its images' new folder. Returns all that moved: its splits and others that shared the old one."""
    folder, old = folder.resolve(), dataset_info(database, name).image_root
    if wrong := _not_in(folder, image_files(database, name)):
        raise InputError(
            f"{len(wrong):,} images of '{name}' are missing from {folder} or differ there: {first_few(wrong)}. "
            "Give the folder that holds those paths. Nothing was changed."
        )
    others = database.rows(
        "SELECT dataset FROM datasets WHERE image_root = ? AND dataset <> ? ORDER BY ALL", [str(old), name]
    )
    moved = [name, *(row["dataset"] for row in others if not _not_in(folder, image_files(database, row["dataset"])))]
    set_image_root(database, moved, folder)
    return moved


def _not_in(folder: Path, images: list[tuple[str, str]]) -> list[str]:
    return [path for path, sha256 in images if not (folder / path).is_file() or file_sha256(folder / path) != sha256]
