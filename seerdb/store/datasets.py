"""Storing and reading datasets. A stored sample never changes, so a run's numbers cannot move under it."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, fields
from datetime import datetime
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from seerdb.core.boxes import Box
from seerdb.core.datasets import Dataset, DatasetProfile, content_sha256, link_clusters, without_collection
from seerdb.core.errors import InputError, unknown
from seerdb.core.hashing import canonical_json, file_matches, remembered_sha256
from seerdb.core.plans import now
from seerdb.core.samples import FurtherFile, ImageFile, Sample
from seerdb.store.database import PATIENCE, Database, id_of
from seerdb.store.shared_labels import inherit_labels
from seerdb.store.sql import Connection

_BOXES = ("subject_box", "object_box", "crop", "answer_box")
_LISTS = ("image_keys", "options", "accepted")
_IMAGE = pa.struct({"path": pa.string(), "sha256": pa.string(), "width": pa.int32(), "height": pa.int32()})
_TYPES = (
    {field.name: pa.string() for field in fields(Sample)}
    | {
        "width": pa.int32(),
        "height": pa.int32(),
        "n_frames": pa.int32(),
        "hard": pa.bool_(),
        "lettered": pa.bool_(),
        "images": pa.list_(_IMAGE),
        "files": pa.list_(pa.struct([("name", pa.string()), *_IMAGE])),
        "mask": pa.list_(pa.int64()),
        "min_iou": pa.float64(),
    }
    | dict.fromkeys(_LISTS, pa.list_(pa.string()))
    | dict.fromkeys(_BOXES, pa.list_(pa.float64()))
)
_CHUNK = 120_000
_TELLING_IMAGES = 8  # of a dataset, by which its folder is recognised

Saved = Literal["new", "extended", "moved", "unchanged"]


@dataclass(frozen=True)
class DatasetInfo:
    name: str
    format: str
    n: int
    image_root: Path
    summary: dict[str, Any]
    manifest: dict[str, Any] | None
    imported_at: datetime
    has_moved: bool = False  # whether `image_root` was found, and is not the stored one


def dataset_info(database: Database, name: str) -> DatasetInfo:
    with database.open_to_read() as connection:
        rows = {row["dataset"]: row for row in connection.execute("FROM datasets").to_arrow_table().to_pylist()}
        if name not in rows:
            raise unknown("dataset", name, rows, "Add one with `seerdb import`.")
        images = connection.execute(f"""
            SELECT image_path, image_sha256 FROM _samples
            WHERE dataset_id = {id_of(name)} AND image_path IS NOT NULL LIMIT {_TELLING_IMAGES}
        """).fetchall()
    row = rows[name]
    root = stored = Path(row["image_root"] or database.beside("images"))
    if row["image_root"]:
        root = next((place for place in _places(database, stored) if _holds_any(place, images)), stored)
    summary, manifest = json.loads(row["summary"]), json.loads(row["manifest"] or "null")
    return DatasetInfo(name, row["format"], row["n"], root, summary, manifest, row["imported_at"], root != stored)


def _places(database: Database, root: Path) -> Iterator[Path]:
    """Where an image folder was, and then where it would be if it had moved with the database, the nearest first."""
    yield root
    for folder in (database.beside("images"), *database.path.parents):
        for start in range(1, len(root.parts) + 1):
            if os.path.isdir(place := folder.joinpath(*root.parts[start:])):
                yield place


def _holds_any(folder: Path, images: list[tuple[str, str]]) -> bool:
    try:
        return any((folder / path).exists() and remembered_sha256(folder / path) == sha256 for path, sha256 in images)
    except OSError:  # as in another user's folder, which a report does not need
        return False


def image_roots(database: Database) -> dict[str, Path]:
    with database.open_to_read() as connection:
        names = connection.execute("SELECT dataset FROM _datasets ORDER BY ALL").fetchall()
        return {name: dataset_info(database, name).image_root for (name,) in names}


def set_image_root(database: Database, names: list[str], folder: Path, patience: float = PATIENCE) -> None:
    root = None if folder == database.beside("images") else str(folder)
    with database.open_to_write(patience, recount=False) as connection:
        connection.execute("UPDATE _datasets SET image_root = ? WHERE list_contains(?, dataset)", [root, names])


def missing_images(database: Database, name: str, folder: Path) -> list[str]:
    """The paths of a dataset's images that a folder lacks, or has with other bytes."""
    return [path for path, sha256 in image_files(database, name) if not file_matches(folder / path, sha256)]


def move_images(database: Database, name: str, old: Path, new: Path) -> list[str]:
    """Point a dataset at a new folder, with its splits and all others that shared the old one. Returns their names."""
    others = [other for other, root in image_roots(database).items() if other != name and root in (old, new)]
    moved = [name, *(other for other in others if not missing_images(database, other, new))]
    set_image_root(database, moved, new)
    return moved


def repoint_images(database: Database, name: str, root: Path, paths: dict[str, str]) -> None:
    """At files of other names. `paths` is by SHA-256."""
    samples = load_samples(database, name)
    for sample in samples:
        sample.image_path = paths.get(sample.image_sha256 or "")
        sample.images = sample.images and tuple(each._replace(path=paths[str(each.sha256)]) for each in sample.images)
        sample.files = sample.files and tuple(each._replace(path=paths[str(each.sha256)]) for each in sample.files)
    with database.open_to_write(recount=False) as connection:
        stored_root = None if root == database.beside("images") else str(root)
        _refresh_paths(connection, Dataset(name, "", samples, root, {}), stored_root)


def check_fits(database: Database, dataset: Dataset, may_extend: bool = True) -> None:
    """Refuse now what `save_dataset` would."""
    _prepare(database, dataset, may_extend)
    if database.exists():
        with database.open_to_read() as connection:
            _outcome(connection, dataset, may_extend)


@without_collection()
def save_dataset(database: Database, dataset: Dataset, may_extend: bool = True) -> Saved:
    """Store it whole or not at all. Under a name in use, it must be the same samples, or those and more.

    From then on their images are read from where they were found now.
    """
    _prepare(database, dataset, may_extend)
    old = dataset_info(database, dataset.name).image_root if is_stored(database, dataset.name) else None
    with database.open_to_write(recount=False) as connection:
        saved = insert_dataset(connection, dataset, may_extend)
    new = dataset.image_root or database.beside("images")
    if old and (saved == "moved" or old != new):
        move_images(database, dataset.name, old, new)
    return saved


def is_stored(database: Database, name: str) -> bool:
    return database.exists() and bool(database.rows(f"SELECT 1 FROM _datasets WHERE dataset_id = {id_of(name)}"))


def _prepare(database: Database, dataset: Dataset, may_extend: bool) -> None:
    if not dataset.name.strip():
        raise InputError("A dataset needs a name: give --name.")
    if may_extend and database.exists():
        _keep_image_ids(database, dataset)
    dataset.summary["content_sha256"] = content_sha256(dataset.samples)
    link_clusters(dataset.samples)


def _keep_image_ids(database: Database, dataset: Dataset) -> None:
    """An image with no id of its own is named by its path, which added rows can change by widening the image folder."""
    query = "SELECT DISTINCT image_sha256, image_id FROM _samples WHERE dataset_id = ? AND image_sha256 IS NOT NULL"
    stored = database.rows(query, [id_of(dataset.name)])
    if not stored:
        return
    ids, taken = {row["image_sha256"]: row["image_id"] for row in stored}, {row["image_id"] for row in stored}
    pairs = {(row["image_sha256"], row["image_id"]) for row in stored}
    paths = {sample.image_path for sample in dataset.samples}
    paths.update(image.path for sample in dataset.samples if sample.images for image in sample.images)
    for sample in dataset.samples:
        if sample.image_sha256 and sample.image_id in paths and (sample.image_sha256, sample.image_id) not in pairs:
            own = f"{sample.image_id}#{sample.image_sha256[:8]}" if sample.image_id in taken else sample.image_id
            sample.image_id = ids.get(sample.image_sha256, own)


def _outcome(connection: Connection, dataset: Dataset, may_extend: bool) -> Saved:
    stored = connection.execute(
        "SELECT n, summary ->> 'content_sha256' FROM datasets WHERE dataset = ?", [dataset.name]
    ).fetchall()
    if not stored:
        return "new"
    [(n_stored, content)] = stored
    if content == dataset.summary["content_sha256"]:
        return "unchanged"
    if not may_extend or content != content_sha256(dataset.samples[:n_stored]):
        raise InputError(
            f"Dataset '{dataset.name}' already exists with other samples or images, and runs may rest on them. "
            "Choose another --name; scores of unchanged questions are reused there."
        )
    return "extended"


def _refresh_benchmark(connection: Connection, dataset_id: int, benchmark: Any) -> None:
    """How a benchmark is graded and aggregated can be corrected while its samples stay."""
    [(stored,)] = connection.execute("SELECT summary FROM _datasets WHERE dataset_id = ?", [dataset_id]).fetchall()
    summary = json.dumps(json.loads(stored) | {"benchmark": benchmark})
    connection.execute("UPDATE _datasets SET summary = ? WHERE dataset_id = ?", [summary, dataset_id])


def _refresh_paths(connection: Connection, dataset: Dataset, root: str | None) -> bool:
    """Of the same samples. Returns whether any image is in another place now."""
    paths = {name: list(map(attrgetter(name), dataset.samples)) for name in ("image_path", "images", "files")}
    table = pa.table(paths, pa.schema({name: _TYPES[name] for name in paths}))
    connection.register("paths", table.append_column("position", pa.arange(0, len(table))))
    [(samples,)] = connection.execute(
        """
        UPDATE _samples s SET image_path = p.image_path, images = p.images, files = p.files FROM paths p
        WHERE dataset_id = ? AND s.position = p.position
            AND (s.image_path, s.images, s.files) IS DISTINCT FROM (p.image_path, p.images, p.files)
        """,
        [id_of(dataset.name)],
    ).fetchall()
    [(folders,)] = connection.execute(
        "UPDATE _datasets SET image_root = $2 WHERE dataset_id = $1 AND image_root IS DISTINCT FROM $2",
        [id_of(dataset.name), root],
    ).fetchall()
    return bool(samples or (folders and any(paths["image_path"])))


def insert_dataset(connection: Connection, dataset: Dataset, may_extend: bool = False) -> Saved:
    dataset_id, saved = id_of(dataset.name), _outcome(connection, dataset, may_extend)
    root = str(dataset.image_root) if dataset.image_root else None
    if saved == "unchanged":
        if "benchmark" in dataset.summary:
            _refresh_benchmark(connection, dataset_id, dataset.summary["benchmark"])
        return "moved" if _refresh_paths(connection, dataset, root) else saved
    if saved == "extended":
        for table in ("_datasets", "_samples"):  # the same samples, whose paths may be from another folder now
            connection.execute(f"DELETE FROM {table} WHERE dataset_id = ?", [dataset_id])
    manifest = None if dataset.manifest is None else json.dumps(dataset.manifest)
    connection.execute(
        "INSERT INTO _datasets VALUES (?, ?, ?, ?, ?, ?, ?)",
        [dataset_id, dataset.name, dataset.format, root, json.dumps(dataset.summary), manifest, now()],
    )
    for start in range(0, len(dataset.samples), _CHUNK):
        connection.register("chunk", _as_table(dataset.samples[start : start + _CHUNK], start))
        connection.execute("INSERT INTO _samples BY NAME SELECT ? AS dataset_id, * FROM chunk", [dataset_id])
    inherit_labels(connection, dataset_id)
    return saved


def store_counts(database: Database, dataset: Dataset) -> None:
    """Bring a split's records up to date, where its samples stay the same."""
    with database.open_to_write(recount=False) as connection:
        connection.execute(
            "UPDATE _datasets SET summary = ?, manifest = ? WHERE dataset = ?",
            [json.dumps(dataset.summary), json.dumps(dataset.manifest), dataset.name],
        )


def _as_table(samples: list[Sample], start: int) -> pa.Table:
    columns = {name: list(map(attrgetter(name), samples)) for name in _TYPES}
    columns["metadata"] = [canonical_json(metadata) if metadata else metadata for metadata in columns["metadata"]]
    return pa.table(columns, pa.schema(_TYPES)).append_column("position", pa.arange(start, start + len(samples)))


@without_collection()
def load_samples(database: Database, name: str) -> list[Sample]:
    table = database.query(
        f"SELECT {', '.join(_TYPES)} FROM _samples WHERE dataset_id = ? ORDER BY position", [id_of(name)]
    )
    return [_sample(row) for batch in table.to_batches(_CHUNK) for row in batch.to_pylist()]


def _sample(row: dict[str, Any]) -> Sample:
    row.update({name: Box(*row[name]) for name in _BOXES if row[name]})
    row.update({name: tuple(row[name]) for name in _LISTS if row[name] is not None})
    if row["images"]:
        row["images"] = tuple(ImageFile(**image) for image in row["images"])
    if row["files"]:
        row["files"] = tuple(FurtherFile(**file) for file in row["files"])
    if row["metadata"]:
        row["metadata"] = json.loads(row["metadata"])
    return Sample(**row)


def image_files(database: Database, name: str, first: int | None = None) -> list[tuple[str, str]]:
    """The path and SHA-256 of each image of a dataset, or of its first samples."""
    with database.open_to_read() as connection:
        return connection.execute(
            """
            SELECT DISTINCT path, sha256 FROM _sample_images
            WHERE dataset_id = ? AND position < coalesce(?, position + 1) ORDER BY ALL
            """,
            [id_of(name), first],
        ).fetchall()


def dataset_profile(database: Database, name: str, first: int) -> DatasetProfile:
    [row] = database.rows(
        """
        SELECT
            histogram(kind) AS kinds, histogram(relation) FILTER (kind = 'statement') AS claims,
            flatten(list(DISTINCT options) FILTER (options IS NOT NULL)) AS options,
            count(*) - count(image_path) AS without_image, count(*) - count(options) AS without_options,
            count(*) FILTER (subject_box IS NOT NULL AND object_box IS NOT NULL) AS with_boxes,
            count(*) FILTER (len(images) > 1) AS with_several_images, coalesce(max(len(options)), 0) AS most_options,
            count(n_frames) AS with_video,
            count(mask) + count(min_iou) AS with_regions,
            (SELECT summary -> 'benchmark' FROM _datasets WHERE dataset_id = $1) AS benchmark
        FROM _samples WHERE dataset_id = $1 AND position < $2
        """,
        [id_of(name), first],
    )
    kinds, claims = (Counter(dict(row.pop(column) or [])) for column in ("kinds", "claims"))
    row["benchmark"] = json.loads(row["benchmark"] or "{}")
    return DatasetProfile(name, kinds, claims, set(row.pop("options") or ()), **row)


def image_identities(database: Database, names: list[str]) -> set[str]:
    """Every source-qualified id and content hash of the datasets' images."""
    identities = database.query(
        """
        SELECT DISTINCT unnest(list_append(image_keys, image_sha256)) AS identity
        FROM samples WHERE list_contains(?::VARCHAR[], dataset)
        """,
        [names],
    )
    return set(identities["identity"].to_pylist()) - {None}
