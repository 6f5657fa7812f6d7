"""Finding a dataset's images after they have moved."""

from pathlib import Path

from seerdb.core.errors import InputError, first_few
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_info, missing_images, move_images


def relocate(database: Database, name: str, folder: Path) -> list[str]:
    """Point a dataset at its images' new folder. Returns all that moved: its splits and others that shared the old one."""
    folder, old = folder.resolve(), dataset_info(database, name).image_root
    if wrong := missing_images(database, name, folder):
        raise InputError(
            f"{len(wrong):,} images of '{name}' are missing from {folder} or differ there: {first_few(wrong)}. "
            "Give the folder that holds those paths. Nothing was changed."
        )
    return move_images(database, name, old, folder)
