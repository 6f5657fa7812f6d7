"""A run's samples: the rows that qualify for its method (stored as the split `DATASET:PROTOCOL`), their image files, and its items."""

import json
import logging
import os
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from seerdb.core.boxes import Box
from seerdb.core.datasets import Dataset, content_sha256
from seerdb.core.errors import InputError, SeerdbError, first_few, unknown
from seerdb.core.hashing import digest, file_sha256, file_stamp
from seerdb.core.plans import Run, now
from seerdb.core.samples import Files, Item, Picture, Sample
from seerdb.datasets.importing import sample_counts
from seerdb.datasets.splits import FOR_THE_REST, KINDS, SIDES, converted
from seerdb.evidence.images import white_level
from seerdb.methods.registry import find_method
from seerdb.runs.metadata import DatasetMetadata, SampleMetadata
from seerdb.runs.spec import RunSpec
from seerdb.store.database import Database, id_of
from seerdb.store.datasets import (
    DatasetInfo,
    dataset_info,
    dataset_profile,
    image_files,
    load_samples,
    save_dataset,
    set_image_root,
    store_counts,
)
from seerdb.store.runs import add_to_provenance, all_runs
from seerdb.store.upkeep import delete_dataset

log = logging.getLogger("seerdb")

_AS_STORED = ("subject", "object", "claim", "question", "own_prompt", "lettered", "numeric", "asks_for")
_SETTLED_AFTER = 2  # seconds; some file systems keep times no finer, so a newer file could change under its stamp
_MANY = 5000


def dataset_of_run(database: Database, spec: RunSpec, run: str) -> str:
    """The command's dataset if the method takes the samples that it would get, and else the name of its qualifying rows."""
    protocol = find_method(spec.method).kind.needs
    if protocol is None:
        return spec.dataset
    if protocol not in KINDS:
        raise InputError(f"Method '{spec.method}', `needs`: {unknown('protocol', str(protocol), KINDS)}")
    derived = f"{spec.dataset}:{protocol}"
    with database.open_to_read():
        source, stored = dataset_info(database, spec.dataset), all_runs(database).get(run)
        if stored and stored.dataset in (spec.dataset, derived):
            return stored.dataset
        data = dataset_profile(database, source.name, spec.limit or source.n)
    suits = (
        data.kinds.keys() <= KINDS[protocol]
        and not data.without_image
        and not data.with_several_images
        and not data.with_video
    )
    return spec.dataset if suits else derived


def _stored(database: Database, name: str) -> DatasetInfo | None:
    with suppress(InputError):
        return dataset_info(database, name)
    return None


def store_qualifying(database: Database, source: str, name: str) -> bool:
    """Returns whether it is new. Rows are read again only if the source has changed, so a later parser moves no run."""
    with database.open_to_read():
        protocol, stored = name.rpartition(":")[2], _stored(database, name)
        content = dataset_info(database, source).summary["content_sha256"]
        if stored and (stored.format, stored.summary["source_sha256"]) == (protocol, content):
            return False
        rows = qualifying_rows(database, protocol, source, name)
    beginning = content_sha256(rows.samples[: stored.n]) if stored else None
    if stored and (stored.format, stored.summary["content_sha256"]) != (protocol, beginning):
        raise InputError(
            f"Dataset '{name}' exists with other samples than '{source}' gives now, and runs may rest on them. Delete it, "
            f"or make another with `seerdb split {protocol} {source} --name NEW` and run on that."
        )
    if save_dataset(database, rows) == "unchanged":
        store_counts(database, rows)  # the source has grown by rows that do not qualify
    return stored is None


def remove_unless_run(database: Database, name: str) -> None:
    with suppress(SeerdbError):  # a stored or a live run uses it, or it was never stored
        delete_dataset(database, name)


@contextmanager
def dataset_for_run(database: Database, spec: RunSpec, run: str) -> Iterator[str]:
    """Gives the run's dataset. Qualifying rows that are first stored within the block are removed unless a run has them."""
    name = dataset_of_run(database, spec, run)
    is_new = name != spec.dataset and not _stored(database, name)
    try:
        yield name
    finally:
        if is_new:
            remove_unless_run(database, name)


def tell_how_many(dataset: DatasetInfo) -> None:
    manifest: dict[str, Any] = dataset.manifest or {}
    if "qualified" not in manifest:
        return
    rest = f" Left out: {_reasons(manifest['left_out'])}." if manifest["left_out"] else ""
    log.log(
        logging.INFO if log.isEnabledFor(logging.INFO) else logging.WARNING,  # a notebook shows no notes
        f"{manifest['qualified']:,} of the {manifest['rows']:,} rows of '{manifest['source']['dataset']}' qualify. "
        f"The run is on dataset '{dataset.name}' (n = {dataset.n:,}).{rest}",
    )


def qualifying_rows(database: Database, protocol: str, source: str, name: str) -> Dataset:
    info = dataset_info(database, source)
    samples, left_out = converted(load_samples(database, source), protocol)
    if not samples:
        raise InputError(
            f"No row of dataset '{source}' qualifies for `{protocol}`, which takes one image and a relation between two "
            f"named things ({_reasons(left_out)}). The manual's guide to splits lists the questions that do. {FOR_THE_REST}"
        )
    manifest = {
        "protocol": protocol,
        "target_complete": False,
        "source": checksums(info),
        "excluded": [],
        "rows": info.n,
        "qualified": info.n - left_out.total(),
        "left_out": dict(left_out),
        **contents(samples),
    }
    return as_dataset(database, name, info, samples, manifest, left_out)


def _reasons(left_out: dict[str, int]) -> str:
    return "; ".join(f"{reason}: {count:,}" for reason, count in left_out.items())


def checksums(info: DatasetInfo) -> dict[str, Any]:
    """What a split's manifest records of its source."""
    recorded = {key: info.summary.get(key) for key in ("source", "source_sha256", "content_sha256", "options")}
    return {"dataset": info.name, "format": info.format, **recorded}


def contents(samples: list[Sample]) -> dict[str, Any]:
    """The end of every manifest."""
    return {
        "created_at": f"{now():%Y-%m-%dT%H:%M:%SZ}",
        "sha256": content_sha256(samples),
        "relations": sample_counts(samples)["relations"],
        "sample_ids": [sample.sample_id for sample in samples],
    }


def as_dataset(
    database: Database,
    name: str,
    source: DatasetInfo,
    samples: list[Sample],
    manifest: dict[str, Any],
    left_out: Counter[str],
) -> Dataset:
    """A split, ready to be stored."""
    summary = {
        "source": source.name,
        "source_sha256": source.summary["content_sha256"],
        "options": {key: manifest.get(key) for key in ("seed", "per_relation")},
        "unit": "samples",
        "read": source.n,
        "left_out": dict(+left_out),
        "notes": [],
        **sample_counts(samples),
    }
    entry = source.summary.get("benchmark")
    if entry and "qualified" in manifest:
        # Its categories hold for these rows. Its grader, protocol and official score are for its own prompts.
        summary["benchmark"] = {key: entry[key] for key in entry if key not in ("grader", "official", "protocol")}
        summary["benchmark"]["title"] = f"{entry.get('title', source.name)} ({manifest['protocol']})"
    elif entry and manifest["protocol"] in SIDES:
        # It is asked and graded as the whole is, but its size must keep its score from passing as official.
        official = entry.get("official") or {}
        summary["benchmark"] = entry | {"official": official | {"samples": official.get("samples") or [source.n]}}
    root = None if source.image_root == database.beside("images") else source.image_root
    return Dataset(name, manifest["protocol"], samples, root, summary, manifest)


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
        stamp, sha256, white = file_stamp(file), file_sha256(file), None
    except OSError:
        return None
    with suppress(Exception):  # a video; or what is no image any more, which its hash tells
        white = white_level(file)
    return _Note(stamp if is_settled else None, sha256, white)


def mark_dark_images(database: Database, run: Run) -> None:
    """The first release drew 12-bit and int32 images nearly black. Only the files tell which, so the finding is stored."""
    if run.rules > 1 or "dark_images" in run.provenance:
        return
    deep = check_images(database, dataset_info(database, run.dataset), run.n_samples).white_levels
    query = """
        SELECT DISTINCT position FROM _steps SEMI JOIN _results USING (request) JOIN _all_run_samples USING (run_id, position)
        WHERE run_id = ? AND image_sha256 IN (SELECT unnest(?)) AND NOT contains(recipe, '"white"')
    """
    if deep and (dark := database.rows(query, [id_of(run.name), list(deep)])):
        add_to_provenance(database, run.name, {"dark_images": len(dark)})


def image_groups(
    samples: pa.Table, images: ImageFiles, metadata: DatasetMetadata | None = None
) -> Iterator[list[Item]]:
    rows = (row for batch in samples.to_batches(1000) for row in batch.to_pylist())
    for _, members in groupby(rows, key=lambda row: row["image_group"]):
        yield [item_of(row, images, metadata) for row in members]


def every_item(samples: pa.Table, metadata: DatasetMetadata | None = None) -> Iterator[Item]:
    """For work that opens no image."""
    return chain.from_iterable(image_groups(samples, ImageFiles(Path(), {}, []), metadata))


def item_of(row: dict[str, Any], files: ImageFiles, metadata: DatasetMetadata | None = None) -> Item:
    def picture(path: str, sha256: str, width: int, height: int) -> Picture:
        whole = os.path.join(files.root, path)
        return Picture(whole, sha256, width, height, white=files.white_levels.get(sha256), n_frames=row["n_frames"])

    first = picture(row["image_path"], row["image_sha256"], row["width"], row["height"]) if row["image_path"] else None
    given: dict[str, Any] = {name: row[name] for name in _AS_STORED if row[name]}
    given.update((name, Box(*row[name])) for name in ("subject_box", "object_box", "crop") if row[name])
    pictures = tuple(picture(**image) for image in row["images"]) if row["images"] else ()
    options = tuple(row["options"] or ())
    if row["files"]:
        further = ((file.pop("name"), picture(**file)) for file in row["files"])
        given["files"] = Files((name, replace(file, white="brightest", n_frames=None)) for name, file in further)
    if metadata:
        given["metadata"] = SampleMetadata(metadata, row["position"])
    return Item(row["position"], row["sample_id"], row["kind"], first, options=options, pictures=pictures, **given)
