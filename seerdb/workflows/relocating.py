"""Finding a dataset's images after they have moved."""

from pathlib import Path

from seerdb.core.errors import InputError, first_few
from seerdb.core.hashing import file_matches
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_info, image_files
from seerdb.store.housekeeping import set_image_root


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
    return [path for path, sha256 in images if not file_matches(folder / path, sha256)]
