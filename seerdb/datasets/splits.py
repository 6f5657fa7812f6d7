"""SEER's split protocols. Each ranks samples by a seeded hash of their ids, so row order plays no part."""

from collections import defaultdict
from collections.abc import Iterable

from seerdb.core.hashing import seeded
from seerdb.core.samples import Sample


def ranked(samples: Iterable[Sample], seed: int, purpose: str) -> list[Sample]:
    return sorted(samples, key=lambda sample: seeded(seed, purpose, sample.sample_id))


def by_target(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.relation or sample.answer].append(sample)
    return groups


def at_most_per_relation(samples: list[Sample], most: int, seed: int) -> list[Sample]:
    """A seeded choice of at most `most` samples per relation, in their own order."""
    chosen = {s.sample_id for group in by_target(samples).values() for s in ranked(group, seed, "cap")[:most]}
    return [sample for sample in samples if sample.sample_id in chosen]
