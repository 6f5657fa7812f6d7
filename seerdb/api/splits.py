"""Making splits of a stored dataset, each with a manifest from which it can be rebuilt."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from seerdb.core.datasets import Dataset, content_sha256
from seerdb.core.errors import InputError, first_few
from seerdb.core.samples import Sample
from seerdb.datasets import splits
from seerdb.datasets.files.encodings import read_text
from seerdb.datasets.files.json_files import parse_json
from seerdb.datasets.relation_rows import PROTOCOLS, converted
from seerdb.datasets.splits import DEV_SHARE, SIDES, image_groups, in_seeded_order, partition
from seerdb.runs.qualifying import as_dataset, checksums, contents, qualifying_rows
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_info, image_identities, load_samples

ALLOW_SHORT = "To keep it as it is, give --allow-short, or in an experiment file `allow_short: true`."


def make_split(
    database: Database,
    protocol: str,
    source: str,
    name: str,
    seed: int = 0,
    per_relation: int | None = None,
    exclude: Sequence[str] = (),
    allow_short: bool = False,
) -> Dataset:
    if protocol in PROTOCOLS:
        if per_relation or exclude:
            raise InputError(f"The split `{protocol}` keeps every row that qualifies. Narrow it with a second split.")
        return qualifying_rows(database, protocol, source, name)
    info, excluded = dataset_info(database, source), [dataset_info(database, other) for other in sorted(set(exclude))]
    samples = load_samples(database, source)
    left_out: Counter[str] = Counter()
    targets = splits.due_targets(samples, protocol == "complete", bool(per_relation))

    def narrow(kept: list[Sample], reason: str) -> None:
        nonlocal samples
        left_out[reason] += len(samples) - len(kept)
        samples = kept

    taken = image_identities(database, [other.name for other in excluded])
    overlap = {sample.image_id for sample in samples if not taken.isdisjoint(splits.identities(sample))}
    narrow([sample for sample in samples if sample.image_id not in overlap], "its image is in an excluded dataset")
    narrow(splits.distinct_tuples(samples), "repeats another sample")
    is_complete = protocol == "complete" or bool(info.manifest and info.manifest["target_complete"])
    if protocol == "complete":
        if not any(sample.kind == "choice" for sample in samples):
            raise InputError(f"`split complete` needs choices between relations, and dataset '{source}' has none.")
        narrow(splits.target_complete(samples, seed), "not needed for balanced targets")
    if protocol == "freeze":
        narrow(splits.one_per_image(samples, per_relation, seed), "its image or its relation's places are taken")
    elif per_relation or protocol == "balance":
        per_relation = per_relation or min(map(len, splits.by_target(samples).values()), default=1)
        narrow(splits.at_most_per_relation(samples, per_relation, seed), "over --per-relation")
    if is_complete:
        narrow(splits.evened(samples, seed), "not needed for balanced targets")
    if not samples:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in (+left_out).items())
        raise InputError(
            f"No sample of '{source}' is left for the split ({reasons}). Use a larger source, or exclude less."
        )
    counts, least = splits.by_target(samples), per_relation or 1
    targets = sorted({*targets, *counts}) if per_relation else targets
    if (short := [name for name in targets if len(counts[name]) < least]) and not allow_short:
        found = first_few((f"{name} has {len(counts[name]):,}" for name in short), 12)
        raise InputError(
            f"'{source}' cannot fill the split with {least:,} of each target: {found}. Use a larger source"
            f"{' or a smaller --per-relation' if least > 1 else ''}. {ALLOW_SHORT}"
        )

    samples = splits.in_seeded_order(samples, seed)
    manifest = {
        "protocol": protocol,
        "seed": seed,
        "per_relation": per_relation,
        "targets": targets,
        "target_complete": is_complete,
        "source": checksums(info),
        "excluded": [checksums(other) for other in excluded],
        "overlap_images_removed": len(overlap),
        "overlap_images_left": len({s.image_id for s in samples if not taken.isdisjoint(splits.identities(s))}),
        **contents(samples),
    }
    return as_dataset(database, name, info, samples, manifest, left_out)


def rebuild_split(database: Database, manifest_file: Path, name: str, source: str | None = None) -> Dataset:
    """The split that a manifest describes, checked against its SHA-256. The excluded datasets are not needed."""
    manifest = parse_json(manifest_file, read_text(manifest_file))
    try:
        info = dataset_info(database, source or manifest["source"]["dataset"])
        pool = load_samples(database, info.name)
        if manifest["protocol"] == "complete":
            pool = splits.completion_pool(pool)
        elif manifest["protocol"] in PROTOCOLS:
            pool = converted(pool, manifest["protocol"])[0]
        by_id = {sample.sample_id: sample for sample in pool}
        absent = [sample_id for sample_id in manifest["sample_ids"] if sample_id not in by_id]
        samples = [by_id[sample_id] for sample_id in manifest["sample_ids"] if sample_id in by_id]
        if manifest["protocol"] == "complete":
            samples = splits.showing_only_targets(samples)
        matches = content_sha256(samples) == manifest["sha256"] and isinstance(manifest["target_complete"], bool)
    except (KeyError, TypeError) as error:
        raise InputError(
            f"{manifest_file} is not a split's manifest ({error}). Give the file that --manifest wrote."
        ) from None
    if not matches:
        cause = f"it lacks {first_few(absent)}" if absent else "its samples or images differ"
        raise InputError(
            f"Dataset '{info.name}' does not give the split in {manifest_file}: {cause}. "
            f"Make it as the manifest's source was made: {json.dumps(manifest['source'])}"
        )
    left_out = Counter({"not in the manifest": info.n - manifest.get("qualified", len(samples))})
    return as_dataset(database, name, info, samples, manifest, left_out)


_LEAST_FILL = 0.8  # of a half's share; whole images seldom meet it exactly


def make_partition(
    database: Database, source: str, prefix: str, dev_share: float = DEV_SHARE, seed: int = 0, allow_short: bool = False
) -> dict[str, Dataset]:
    """By side, named PREFIX-dev and PREFIX-test."""
    if not 0 < dev_share < 1:
        raise InputError(f"The dev share must lie between 0 and 1, such as 0.3, and not be {dev_share:g}.")
    info, groups = dataset_info(database, source), image_groups(load_samples(database, source))
    if len(groups) < 2:
        raise InputError(
            f"Dataset '{source}' cannot be divided by image: all its samples share one, or are linked through shared ones."
        )
    halves = {}
    for side, members in partition(groups, dev_share, seed).items():
        due = info.n * (dev_share if side == "dev" else 1 - dev_share)
        if len(members) < min(_LEAST_FILL * due, due - 1) and not allow_short:
            raise InputError(
                f"The {side} half of '{source}' would have {len(members):,} samples in place of {due:,.0f}, since up to "
                f"{max(map(len, groups)):,} share images and stay together. Try another share or seed. {ALLOW_SHORT}"
            )
        samples, [other] = in_seeded_order(members, seed), set(SIDES) - {side}
        manifest = {
            "protocol": side,
            "seed": seed,
            "dev_share": dev_share,
            "target_complete": False,
            "source": checksums(info),
            "excluded": [],
            **contents(samples),
        }
        left_out = Counter({f"in the {other} half": info.n - len(samples)})
        halves[side] = as_dataset(database, f"{prefix}-{side}", info, samples, manifest, left_out)
    return halves
