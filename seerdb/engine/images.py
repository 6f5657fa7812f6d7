"""Noticing image files that changed after import, even when every result for them is already stored."""

from contextlib import suppress
from datetime import timezone

from seerdb.core.errors import first_few
from seerdb.core.hashing import file_sha256
from seerdb.store.database import Database
from seerdb.store.datasets import DatasetInfo, image_files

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
