"""What every split records of itself and of its source."""

from collections import Counter
from typing import Any

from seerdb.core.datasets import Dataset, content_sha256
from seerdb.core.plans import now
from seerdb.core.samples import Sample
from seerdb.datasets.importing import sample_counts
from seerdb.datasets.splits import SIDES
from seerdb.store.database import Database
from seerdb.store.datasets import DatasetInfo


def checksums(info: DatasetInfo) -> dict[str, Any]:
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
    if "qualified" in manifest and (entry := source.summary.get("benchmark")):
        # Its categories hold for these rows. Its grader, protocol and official score are for its own prompts.
        title = f"{entry.get('title', source.name)} ({manifest['protocol']})"
        summary["benchmark"] = {key: entry[key] for key in entry if key not in ("grader", "official", "protocol")} | {
            "title": title
        }
    elif manifest["protocol"] in SIDES and (entry := source.summary.get("benchmark")):
        # It is asked and graded as the whole is, but its size must keep its score from passing as official.
        official = entry.get("official") or {}
        summary["benchmark"] = entry | {"official": official | {"samples": official.get("samples") or [source.n]}}
    root = None if source.image_root == database.beside("images") else source.image_root
    return Dataset(name, manifest["protocol"], samples, root, summary, manifest)
