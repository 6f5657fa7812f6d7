"""Dividing a dataset into development and test samples, so that no image is on both sides and no sample is lost."""

from collections import defaultdict
from collections.abc import Sequence

from seerdb.core.hashing import seeded
from seerdb.core.samples import Sample
from seerdb.datasets.splits import identities

SIDES = ("dev", "test")
DEV_SHARE = 0.5


def image_groups(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Samples go together if they share any image, by id or by content, also by way of other samples."""
    from scipy.cluster.hierarchy import DisjointSet

    linked = DisjointSet(sample.image_id for sample in samples)
    first_with: dict[str | None, str | None] = {}
    for sample in samples:
        for identity in identities(sample) | {image.sha256 for image in sample.images or ()}:
            linked.merge(sample.image_id, first_with.setdefault(identity, sample.image_id))
    groups = defaultdict(list)
    for sample in samples:
        groups[linked[sample.image_id]].append(sample)
    return list(groups.values())


def partition(groups: list[list[Sample]], dev_share: float, seed: int) -> dict[str, list[Sample]]:
    """In a seeded order, dev takes each group that brings it nearer its share. Neither side is left empty."""
    groups = sorted(groups, key=lambda group: seeded(seed, "partition", min(sample.sample_id for sample in group)))
    lacking = dev_share * sum(map(len, groups))
    dev, test = list[list[Sample]](), list[list[Sample]]()
    for group in groups:
        is_nearer = len(group) < 2 * lacking
        (dev if is_nearer else test).append(group)
        lacking -= len(group) * is_nearer
    for empty, whole in ((dev, test), (test, dev)):
        if not empty:
            whole.sort(key=len, reverse=True)
            empty.append(whole.pop())
    return {side: [sample for group in own for sample in group] for side, own in zip(SIDES, (dev, test), strict=True)}
