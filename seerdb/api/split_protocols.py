"""What each split protocol makes of a stored dataset: its samples, and the manifest that records them."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from seerdb.core.datasets import Dataset, content_sha256
from seerdb.core.errors import InputError, first_few
from seerdb.core.samples import Sample
from seerdb.datasets import splits
from seerdb.datasets.files.text import parse_json, read_text
from seerdb.datasets.splits import PROTOCOLS, converted
from seerdb.runs.samples import as_dataset, checksums, contents
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_info, image_identities, load_samples

_ALLOW_SHORT = "To keep it as it is, give --allow-short, or in an experiment file `allow_short: true`."
_LEAST_FILL = 0.8  # of a half's share; whole images seldom meet it exactly


class _Selection:
    """The samples that are still in a split, and why the others are not."""

    def __init__(self, samples: list[Sample]) -> None:
        self.samples = samples
        self.left_out: Counter[str] = Counter()

    def keep(self, samples: list[Sample], else_because: str) -> None:
        self.left_out[else_because] += len(self.samples) - len(samples)
        self.samples = samples


def drawn(
    database: Database,
    protocol: str,
    source: str,
    name: str,
    seed: int,
    per_relation: int | None,
    exclude: Sequence[str],
    allow_short: bool,
) -> Dataset:
    """A split by one of SEER's protocols: complete, balance or freeze."""
    info, excluded = dataset_info(database, source), [dataset_info(database, other) for other in sorted(set(exclude))]
    chosen = _Selection(load_samples(database, source))
    targets = splits.due_targets(chosen.samples, protocol == "complete", bool(per_relation))
    is_complete = protocol == "complete" or bool(info.manifest and info.manifest["target_complete"])

    taken = image_identities(database, [other.name for other in excluded])
    overlap = _images_among(chosen.samples, taken)
    chosen.keep(
        [each for each in chosen.samples if each.image_id not in overlap], "its image is in an excluded dataset"
    )
    chosen.keep(splits.distinct_tuples(chosen.samples), "repeats another sample")
    if protocol == "complete":
        if not any(sample.kind == "choice" for sample in chosen.samples):
            raise InputError(f"`split complete` needs choices between relations, and dataset '{source}' has none.")
        chosen.keep(splits.target_complete(chosen.samples, seed), "not needed for balanced targets")
    if protocol == "balance" and not per_relation:
        per_relation = min(map(len, splits.by_target(chosen.samples).values()), default=1)
    if protocol == "freeze":
        frozen = splits.one_per_image(chosen.samples, per_relation, seed)
        chosen.keep(frozen, "its image or its relation's places are taken")
    elif per_relation:
        chosen.keep(splits.at_most_per_relation(chosen.samples, per_relation, seed), "over --per-relation")
    if is_complete:
        chosen.keep(splits.evened(chosen.samples, seed), "not needed for balanced targets")

    if not chosen.samples:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in (+chosen.left_out).items())
        raise InputError(
            f"No sample of '{source}' is left for the split ({reasons}). Use a larger source, or exclude less."
        )
    if per_relation:
        targets = sorted({*targets, *splits.by_target(chosen.samples)})
    if not allow_short:
        _refuse_if_short(source, chosen.samples, targets, per_relation or 1)

    samples = splits.in_seeded_order(chosen.samples, seed)
    manifest = {
        "protocol": protocol,
        "seed": seed,
        "per_relation": per_relation,
        "targets": targets,
        "target_complete": is_complete,
        "source": checksums(info),
        "excluded": [checksums(other) for other in excluded],
        "overlap_images_removed": len(overlap),
        "overlap_images_left": len(_images_among(samples, taken)),
        **contents(samples),
    }
    return as_dataset(database, name, info, samples, manifest, chosen.left_out)


def _images_among(samples: Sequence[Sample], identities: set[str]) -> set[str | None]:
    return {sample.image_id for sample in samples if not identities.isdisjoint(splits.identities(sample))}


def _refuse_if_short(source: str, samples: Sequence[Sample], targets: Sequence[str], least: int) -> None:
    by_target = splits.by_target(samples)
    if short := [f"{name} has {len(by_target[name]):,}" for name in targets if len(by_target[name]) < least]:
        raise InputError(
            f"'{source}' cannot fill the split with {least:,} of each target: {first_few(short, 12)}. "
            f"Use a larger source{' or a smaller --per-relation' if least > 1 else ''}. {_ALLOW_SHORT}"
        )


def halves(
    database: Database, source: str, prefix: str, dev_share: float, seed: int, allow_short: bool
) -> dict[str, Dataset]:
    """By side, named PREFIX-dev and PREFIX-test."""
    if not 0 < dev_share < 1:
        raise InputError(f"The dev share must lie between 0 and 1, such as 0.3, and not be {dev_share:g}.")
    info, groups = dataset_info(database, source), splits.image_groups(load_samples(database, source))
    if len(groups) < 2:
        raise InputError(
            f"Dataset '{source}' cannot be divided by image: all its samples share one, or are linked through shared ones."
        )
    by_side = {}
    for side, members in splits.partition(groups, dev_share, seed).items():
        due = info.n * (dev_share if side == "dev" else 1 - dev_share)
        if len(members) < min(_LEAST_FILL * due, due - 1) and not allow_short:
            raise InputError(
                f"The {side} half of '{source}' would have {len(members):,} samples in place of {due:,.0f}, since up to "
                f"{max(map(len, groups)):,} share images and stay together. Try another share or seed. {_ALLOW_SHORT}"
            )
        samples, other = splits.in_seeded_order(members, seed), "test" if side == "dev" else "dev"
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
        by_side[side] = as_dataset(database, f"{prefix}-{side}", info, samples, manifest, left_out)
    return by_side


def rebuilt(database: Database, manifest_file: Path, name: str, source: str | None) -> Dataset:
    """The split that a manifest describes, checked against its SHA-256."""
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
