"""Running a method on the rows of a dataset that qualify for it. They are stored as a split, `DATASET:PROTOCOL`."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from seerdb.core.datasets import Dataset, content_sha256
from seerdb.core.errors import InputError, SeerdbError, unknown
from seerdb.core.plans import now
from seerdb.core.samples import Sample
from seerdb.datasets.importing import sample_counts
from seerdb.datasets.relation_rows import FOR_THE_REST, KINDS, converted
from seerdb.datasets.splits import SIDES
from seerdb.methods.registry import find_method
from seerdb.runs.spec import RunSpec
from seerdb.store.database import Database
from seerdb.store.datasets import DatasetInfo, dataset_info, dataset_profile, load_samples, save_dataset, store_counts
from seerdb.store.runs import all_runs
from seerdb.store.upkeep import delete_dataset

log = logging.getLogger("seerdb")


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
    suits = data.kinds.keys() <= KINDS[protocol] and not data.without_image and not data.with_several_images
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
            f"named things ({_reasons(left_out)}). docs/commands.md lists the questions that do. {FOR_THE_REST}"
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
