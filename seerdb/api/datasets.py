"""Importing datasets, and following their images when they move."""

from functools import partial
from pathlib import Path

from seerdb.core.datasets import Dataset
from seerdb.core.errors import InputError, first_few
from seerdb.datasets.collector import Source
from seerdb.datasets.importing import build_dataset
from seerdb.store.database import Database
from seerdb.store.datasets import check_fits, dataset_info, missing_images, move_images


def read_dataset(database: Database, name: str, source: Source) -> Dataset:
    """If the name holds other samples, it is refused before any of the source's images is stored."""
    return build_dataset(name, source, database.beside("images"), partial(check_fits, database))


def relocate(database: Database, name: str, folder: Path) -> list[str]:
    """Point a dataset at its images' new folder. Returns all that moved: its splits and others that shared the old one."""
    folder, old = folder.resolve(), dataset_info(database, name).image_root
    if wrong := missing_images(database, name, folder):
        raise InputError(
            f"{len(wrong):,} images of '{name}' are missing from {folder} or differ there: {first_few(wrong)}. "
            "Give the folder that holds those paths. Nothing was changed."
        )
    return move_images(database, name, old, folder)
