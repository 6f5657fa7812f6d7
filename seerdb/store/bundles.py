"""Bundles: chosen runs as Parquet files with a manifest, which any later seerdb can merge into any database."""

import json
import logging
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

import seerdb
from seerdb.core.errors import InputError, first_few, first_line, one_per_line
from seerdb.core.hashing import digest, file_matches, file_sha256
from seerdb.core.paths import file_name, home_in
from seerdb.core.secrets import redacted
from seerdb.evidence.images import copy_picture
from seerdb.store import schema
from seerdb.store.database import Database, id_of
from seerdb.store.datasets import dataset_info, image_files, set_image_root
from seerdb.store.matching import borrow_images
from seerdb.store.merging import Merged, merge
from seerdb.store.plugins import follow_runs, rebuild_plugin_views, settle
from seerdb.store.portable import HOME, Cleaner, Row, column_text, private_in
from seerdb.store.sql import FETCH_WHOLE, Connection

log = logging.getLogger("seerdb")

FORMAT = 1
MANIFEST = "manifest.json"
IMAGES = "images"
SHA256 = "[0-9a-f]{64}"
_UNFINISHED = ".part"
_UNCHECKED = ("request", "reply", "reading", "opening")  # hashes, and a model's words, which no user can correct

_RUNS = "run_id IN (SELECT unnest($runs))"
# A frozen split's audit needs the datasets that it excludes, and a few-shot run that of its examples.
_DATASETS = f"""dataset_id IN (
    WITH own AS (FROM _datasets WHERE dataset_id IN (SELECT dataset_id FROM _runs WHERE {_RUNS}))
    SELECT dataset_id FROM _datasets WHERE dataset IN (SELECT unnest(list_append(manifest ->> '$.excluded[*].dataset', dataset)) FROM own)
        OR dataset IN (SELECT provenance ->> '$.examples.dataset' FROM _runs WHERE {_RUNS})
)"""
_REQUESTS = f"request IN (SELECT request FROM _steps WHERE {_RUNS})"
_TABLES = {
    "datasets": f"SELECT * REPLACE (NULL::VARCHAR AS image_root) FROM _datasets WHERE {_DATASETS} ORDER BY dataset",
    "samples": f"FROM _samples WHERE {_DATASETS} ORDER BY dataset_id, position",
    "runs": f"FROM _runs WHERE {_RUNS} ORDER BY run",
    "plans": f"FROM _plans WHERE {_RUNS} ORDER BY run_id, position",
    "steps": f"FROM _steps WHERE {_RUNS} ORDER BY run_id, position, role",
    "results": f"FROM _results WHERE {_REQUESTS} ORDER BY request",
    "failures": f"FROM _failures WHERE {_REQUESTS} ORDER BY request",
    "support_weights": f"FROM _support_weights WHERE {_RUNS} ORDER BY ALL",
    "gradings": f"FROM _gradings WHERE {_RUNS} ORDER BY run_id",
    "verdicts": f"FROM _verdicts WHERE {_RUNS} ORDER BY run_id, position",
    "annotations": f"FROM _annotations WHERE {_RUNS} ORDER BY ALL",
    "sample_labels": f"FROM _sample_labels WHERE {_DATASETS} ORDER BY ALL",
    "audit_labels": f"FROM _audit_labels WHERE {_DATASETS} ORDER BY ALL",
    # Users' policies, risks and tables are part of any run's report. A method's SQL is in its runs' provenance.
    "plugins": "FROM _plugins WHERE kind <> 'method' AND problem IS NULL AND len($runs) > 0 ORDER BY ALL",
    "reported": "FROM _reported WHERE len($runs) > 0 ORDER BY ALL",
}


def write_bundle(
    connection: Connection,
    runs: list[str],
    folder: Path,
    tables: list[dict[str, Any]],
    images: dict[str, Path] | None = None,
) -> None:
    """`tables` says which views and runs make each table of the report. `images` has the files to carry, by SHA-256."""
    known = {f"{name}.parquet" for name in _TABLES} | {MANIFEST}
    present = list(folder.iterdir()) if folder.is_dir() else []
    if folder.is_file() or not all(file.name in known or _is_image_folder(file) for file in present):
        raise InputError(f"{folder} exists and is not a bundle. Give --out a new or empty folder.")
    with tempfile.TemporaryDirectory(prefix="seerdb-") as drafts:  # so that a refusal leaves the folder as it was
        if faults := list(_write_tables(connection, runs, Path(drafts))):
            raise InputError(
                f"Nothing was exported, since your own text is never changed, and this is private:{one_per_line(faults)}\n"
                "Correct a tag or a note with `seerdb tag`, and a label with `seerdb label`. "
                "For samples, import them without it and run again."
            )
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MANIFEST).unlink(missing_ok=True)  # written last, so that half a bundle has none
        _pack_images(images or {}, folder)
        files = {}
        for name in _TABLES:
            file = folder / f"{name}.parquet"
            shutil.move(Path(drafts, file.name), file)
            files[file.name] = {"sha256": file_sha256(file), "rows": pq.read_metadata(file).num_rows}
    manifest = _manifest(folder, files, tables)
    if images:
        manifest[IMAGES] = sorted(images)
    manifest["checksum"] = digest(manifest)
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")


def _manifest(folder: Path, files: dict[str, Any], tables: list[dict[str, Any]]) -> dict[str, Any]:
    """From the tables as they were written, and so cleaned."""
    datasets = {row["dataset_id"]: row for row in pq.read_table(folder / "datasets.parquet").to_pylist()}
    return {
        "seerdb_bundle": FORMAT,
        "schema_version": len(schema.migrations()),
        "written_by": {"seerdb": seerdb.__version__, "duckdb": duckdb.__version__},
        "files": files,
        "runs": [
            {key: row[key] for key in ("run", "method", "model", "n_samples")}
            | {"dataset": datasets[row["dataset_id"]]["dataset"]}
            | {key: json.loads(row[key]) for key in ("settings", "provenance")}
            for row in pq.read_table(folder / "runs.parquet").to_pylist()
        ],
        "datasets": [
            {
                "dataset": row["dataset"],
                "format": row["format"],
                "summary": json.loads(row["summary"]),
                "split": json.loads(row["manifest"] or "null"),
            }
            for row in datasets.values()
        ],
        "tables": tables,
    }


def _write_tables(connection: Connection, runs: list[str], folder: Path) -> Iterator[str]:
    """Gives the first place in each column where users' text is private. No such text is written."""
    chosen = {"runs": [id_of(run) for run in runs]}
    own_runs, datasets = (
        connection.execute(_TABLES[name], chosen).to_arrow_table().to_pylist() for name in ("runs", "datasets")
    )
    cleaner = Cleaner(own_runs, datasets)
    run_of = {row["run_id"]: f"run {row['run']!r}" for row in own_runs}
    dataset_of = {row["dataset_id"]: f"dataset {row['dataset']!r}" for row in datasets}
    connection.execute("SET streaming_buffer_size = '1MB'")  # these alone are not fetched whole
    for name, query in _TABLES.items():
        batches, private = connection.execute(query, chosen).to_arrow_reader(200_000), set[str]()
        with pq.ParquetWriter(folder / f"{name}.parquet", batches.schema, compression="zstd") as writer:
            for stored in batches:
                batch = cleaner.cleaned(name, stored)
                for column in sorted(set(batch.schema.names) - {*private, *_UNCHECKED}):
                    if found := _first_private(batch, column, cleaner.keys):
                        row, kind = found
                        whose = (
                            run_of.get(row.get("run_id")) or dataset_of.get(row.get("dataset_id")) or row.get("name")
                        )
                        private.add(column)
                        yield redacted(f"the {_part(column, row)} in {whose or name} holds {kind}")
                if not private:
                    writer.write_batch(batch)
    connection.execute(FETCH_WHOLE)


def _first_private(batch: pa.RecordBatch, column: str, keys: list[str]) -> tuple[Row, str] | None:
    """The row, and what it holds."""
    text = column_text(column, batch[column])
    if not (kind := next(private_in(text, keys), None)):
        return None
    if len(batch) > 1:
        half = len(batch) // 2
        return _first_private(batch[:half], column, keys) or _first_private(batch[half:], column, keys)
    return batch.to_pylist()[0], f"{kind} ({home})" if kind == HOME and (home := home_in(text)) else kind


def _part(column: str, row: Row) -> str:
    if "sample_id" in row:
        what = f"label {row['key']!r}" if "key" in row else column
        return f"{what} of sample {row['sample_id']!r}"
    return f"{row['kind']} {row['key']}".strip() if "key" in row else column


def _verified(folder: Path) -> tuple[dict[str, Path], dict[str, Any]]:
    """The bundle's files by table, and its manifest, once every checksum holds."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8-sig"))
        if manifest["seerdb_bundle"] > FORMAT or manifest["schema_version"] > len(schema.migrations()):
            raise InputError(f"{folder} was written by a newer seerdb. Upgrade seerdb to load it.")
        # A table that was added after the bundle was written is not in its manifest, and loads as empty.
        files = {name: folder / f"{name}.parquet" for name in _TABLES if f"{name}.parquet" in manifest["files"]}
        checksums = {file: manifest["files"][file.name]["sha256"] for file in files.values()}
        checksums |= {folder / IMAGES / sha256: sha256 for sha256 in manifest.get(IMAGES, [])}
        wrong = [file for file, sha256 in checksums.items() if not file_matches(file, sha256)]
        if manifest.pop("checksum") != digest(manifest):
            wrong.append(folder / MANIFEST)
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"{folder} has no readable {MANIFEST} ({first_line(error)}). Give a folder that `seerdb export bundle` wrote."
        ) from None
    if wrong:
        raise InputError(
            f"{first_few(map(str, wrong))}: missing, or not matching its checksum. Nothing was loaded; get the bundle again."
        )
    return files, manifest


def load_bundle(database: Database, folder: Path, prefix: str = "") -> Merged:
    """Merge it whole or not at all."""
    files, manifest = _verified(folder)
    with database.open_to_write() as connection:
        for name in _TABLES:
            connection.execute(f"CREATE TEMP TABLE new_{name} AS FROM _{name} LIMIT 0")
        try:
            for name, file in files.items():
                connection.register("incoming", pq.ParquetFile(file).read())
                connection.execute(f"INSERT INTO new_{name} BY NAME FROM incoming")
        except (duckdb.Error, pa.ArrowException) as error:
            raise InputError(
                f"{file} is not a bundle's {name} table ({first_line(error)}). Nothing was loaded."
            ) from None
        merged = merge(connection, prefix)
        follow_runs(connection)
        rebuild_plugin_views(connection)
    settle(database)
    examples = {run["provenance"]["examples"]["dataset"] for run in manifest["runs"] if "examples" in run["provenance"]}
    for dataset in sorted({merged.datasets[name] for name in {run["dataset"] for run in manifest["runs"]} | examples}):
        borrow_images(database, dataset)
        if carried := set(manifest.get(IMAGES, [])):
            _unpack_images(database, dataset, folder, carried)
    return merged


# The images that a bundle may carry. Each is one file or folder of frames, named by its SHA-256, so that no name says where it was.


def _is_image_folder(folder: Path) -> bool:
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
                files = found if file_matches(root / path, sha256) else wrong
                files[sha256] = root / path
    return found, [file for sha256, file in wrong.items() if sha256 not in found]


def _pack_images(images: dict[str, Path], bundle: Path) -> None:
    """Leave exactly these in the bundle."""
    folder = bundle / IMAGES
    folder.mkdir(exist_ok=True)
    for sha256, source in images.items():
        _copy(source, folder / sha256, sha256)
    for earlier in [file for file in folder.iterdir() if file.name not in images]:
        _remove(earlier)
    if not images:
        folder.rmdir()


def _unpack_images(database: Database, dataset: str, bundle: Path, carried: Collection[str]) -> None:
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
        _remove(draft := target.with_name(target.name + _UNFINISHED))
        copy_picture(source, draft)
        _remove(target)
        draft.replace(target)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
