"""The images that a bundle may carry. Each is one file, named by its SHA-256, so that no name says where it was."""

import logging
import re
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from seerdb.core.hashing import digest, file_matches
from seerdb.core.paths import file_name
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_info, image_files, set_image_root

log = logging.getLogger("seerdb")

IMAGES = "images"
SHA256 = "[0-9a-f]{64}"
_UNFINISHED = ".part"


def is_image_folder(folder: Path) -> bool:
    """Whether it is a bundle's, which may be overwritten, and not the user's own."""
    is_named_so = folder.name == IMAGES and folder.is_dir() and not folder.is_symlink()
    return is_named_so and all(re.fullmatch(SHA256, file.name.removesuffix(_UNFINISHED)) for file in folder.iterdir())


def find_images(database: Database, datasets: Iterable[str]) -> tuple[dict[str, Path], list[Path]]:
    """The datasets' images by SHA-256, and the files that are missing or have changed, with no good copy among them."""
    found: dict[str, Path] = {}
    wrong: dict[str, Path] = {}
    for name in datasets:
        root = dataset_info(database, name).image_root
        for path, sha256 in image_files(database, name):
            if sha256 not in found:
                (found if file_matches(root / path, sha256) else wrong)[sha256] = root / path
    return found, [file for sha256, file in wrong.items() if sha256 not in found]


def pack_images(images: dict[str, Path], bundle: Path) -> None:
    """Leave exactly these in the bundle."""
    folder = bundle / IMAGES
    folder.mkdir(exist_ok=True)
    for sha256, source in images.items():
        _copy(source, folder / sha256, sha256)
    for earlier in [file for file in folder.iterdir() if file.name not in images]:
        earlier.unlink()
    if not images:
        folder.rmdir()


def unpack_images(database: Database, dataset: str, bundle: Path, carried: Collection[str]) -> None:
    """Give a dataset those that it lacks, in a folder beside the database. A folder of the user's is never written to."""
    old, images = dataset_info(database, dataset).image_root, image_files(database, dataset)
    lacking = {(path, sha256) for path, sha256 in images if not file_matches(old / path, sha256)}
    if not any(sha256 in carried for _, sha256 in lacking):
        return
    store = database.beside("images").resolve()
    root, placed = _root_for(store, dataset, images), 0
    for path, sha256 in images:
        is_at_hand = sha256 in carried or (path, sha256) not in lacking
        if is_at_hand and (root / path).resolve().is_relative_to(store):  # the path may be from the bundle
            _copy(bundle / IMAGES / sha256 if sha256 in carried else old / path, root / path, sha256)
            placed += 1
    if root != old.resolve():
        set_image_root(database, [dataset], root)
    log.info(f"Dataset '{dataset}': {placed:,} of its {len(images):,} images are now in {root.resolve()}")


def _root_for(store: Path, dataset: str, images: list[tuple[str, str]]) -> Path:
    """Samples keep their paths, which two datasets may use for different images, and which may lead up by `..`."""
    if all(path == f"{sha256[:2]}/{sha256}" for path, sha256 in images):
        return store  # they came as bytes, and are named as all such are
    depth = max(Path(path).parts.count("..") for path, _ in images)
    return store.joinpath(f"{file_name(dataset)[:40]}-{digest(dataset)[:8]}", *["_"] * depth)


def _copy(source: Path, target: Path, sha256: str) -> None:
    if not file_matches(target, sha256):
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target.with_name(target.name + _UNFINISHED)).replace(target)
