"""Choosing samples for a split: SEER's protocols, and development and test halves."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from seerdb.core.hashing import seeded
from seerdb.core.samples import Sample

# SEER's split protocols. Each ranks samples by a seeded hash of their ids, so row order plays no part.
_OF_DRAWS = {"seed", "per_relation", "exclude", "allow_short", "manifest"}
_OF_HALVES = {"seed", "dev_share", "allow_short"}
SPLIT_OPTIONS = {  # by protocol, in a file and in `SeerDB.split`
    "complete": _OF_DRAWS,
    "balance": _OF_DRAWS,
    "freeze": _OF_DRAWS,
    "partition": _OF_HALVES | {"manifests"},  # a file names each half in an entry of its own
    "dev": _OF_HALVES | {"manifest"},
    "test": _OF_HALVES | {"manifest"},
    "relations": {"manifest"},
    "statements": {"manifest"},
}


def ranked(samples: Iterable[Sample], seed: int, purpose: str) -> list[Sample]:
    return sorted(samples, key=lambda sample: seeded(seed, purpose, sample.sample_id))


def by_target(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.relation or sample.answer].append(sample)
    return groups


def due_targets(samples: Iterable[Sample], completes: bool, with_answers: bool) -> list[str]:
    """Those of a source that its split must have. A question's answer is one only where targets are counted."""
    if completes:
        samples = filter(_can_be_completed, samples)
    return sorted(by_target(sample for sample in samples if sample.relation or with_answers))


def _can_be_completed(sample: Sample) -> bool:
    return sample.kind == "choice" and sample.family != "proximity"


def at_most_per_relation(samples: list[Sample], most: int, seed: int) -> list[Sample]:
    """A seeded choice of at most `most` samples per relation, in their own order."""
    chosen = {s.sample_id for group in by_target(samples).values() for s in ranked(group, seed, "cap")[:most]}
    return [sample for sample in samples if sample.sample_id in chosen]


def in_seeded_order(samples: Iterable[Sample], seed: int) -> list[Sample]:
    """Images in a seeded order, with the samples of each together."""
    return sorted(samples, key=lambda sample: (seeded(seed, "order", sample.image_id), sample.sample_id))


def distinct_tuples(samples: Iterable[Sample]) -> list[Sample]:
    """Of samples that ask the same of the same image, the one with the first id."""
    first: dict[object, Sample] = {}
    for s in sorted(samples, key=lambda sample: sample.sample_id):
        options = frozenset(s.options or ()) if s.kind == "question" else None
        first.setdefault(
            (s.image_sha256 or s.sample_id, s.subject, s.object, s.relation, s.question, s.crop, options), s
        )
    return list(first.values())


def _by_option_set(samples: Iterable[Sample]) -> dict[frozenset[str], list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[frozenset(sample.options or ())].append(sample)
    return groups


def evened(samples: Iterable[Sample], seed: int) -> list[Sample]:
    """Each option set cut down to the same number of every target. One that lacks a target is left out."""
    chosen = []
    for options, members in _by_option_set(samples).items():
        targets = by_target(members)
        size = min(len(targets.get(option, [])) for option in options)
        chosen += [sample for group in targets.values() for sample in ranked(group, seed, "even")[:size]]
    return chosen


def _role_swapped(sample: Sample) -> Sample:
    return replace(
        sample,
        sample_id=f"{sample.sample_id}-swapped",
        subject=sample.object,
        object=sample.subject,
        subject_box=sample.object_box,
        object_box=sample.subject_box,
        relation="contains",
        answer="contains",
        question=None,
    )


def target_complete(samples: Iterable[Sample], seed: int) -> list[Sample]:
    choices = distinct_tuples(filter(_can_be_completed, samples))
    inside = ranked((s for s in choices if s.answer == "inside" and "contains" in (s.options or ())), seed, "swap")
    swapped = {sample.sample_id for sample in inside[: len(inside) // 2]}
    choices = [_role_swapped(sample) if sample.sample_id in swapped else sample for sample in choices]

    # A swap can meet a row that already asks this; if their targets differ, the names cannot settle either.
    answers = defaultdict(set)
    for s in choices:
        answers[s.image_sha256, s.subject, s.object, frozenset(s.options or ())].add(s.answer)
    choices = [s for s in choices if len(answers[s.image_sha256, s.subject, s.object, frozenset(s.options or ())]) == 1]

    choices = distinct_tuples(choices)
    # Cutting one set's options can merge it with another, whose balance may then leave it without a target.
    while True:
        balanced = {sample.sample_id for sample in evened(showing_only_targets(choices), seed)}
        if len(balanced) == len(choices):
            return showing_only_targets(choices)
        choices = [sample for sample in choices if sample.sample_id in balanced]


def showing_only_targets(samples: list[Sample]) -> list[Sample]:
    """Without the options that are never the answer in their set, and without samples that this leaves no choice."""
    targets = {options: {s.answer for s in members} for options, members in _by_option_set(samples).items()}
    shown = [(s, targets[frozenset(s.options or ())]) for s in samples]
    return [replace(s, options=tuple(o for o in s.options or () if o in own)) for s, own in shown if len(own) > 1]


def completion_pool(samples: list[Sample]) -> list[Sample]:
    """Every sample that target_complete can draw on."""
    return samples + [_role_swapped(sample) for sample in samples if sample.answer == "inside"]


def identities(sample: Sample) -> set[str]:
    return {*sample.image_keys, *filter(None, [sample.image_sha256])}


def one_per_image(samples: Iterable[Sample], most: int | None, seed: int) -> list[Sample]:
    """Targets take turns at the images, the scarcest first, so that common ones do not use them all up."""
    targets = sorted(by_target(samples).items(), key=lambda group: (len(group[1]), group[0]))
    queues = [iter(ranked(group, seed, "freeze")) for _, group in targets]
    used: set[str] = set()
    chosen, turns = [], 0
    while queues and turns != most:
        turns += 1
        for queue in list(queues):
            sample = next((sample for sample in queue if used.isdisjoint(identities(sample))), None)
            if sample is None:
                queues.remove(queue)
            else:
                used |= identities(sample)
                chosen.append(sample)
    return chosen


# Dividing a dataset into development and test samples, so that no image is on both sides and no sample is lost.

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
        if len(group) < 2 * lacking:
            dev.append(group)
            lacking -= len(group)
        else:
            test.append(group)
    for empty, whole in ((dev, test), (test, dev)):
        if not empty:
            whole.sort(key=len, reverse=True)
            empty.append(whole.pop())
    return {side: [sample for group in own for sample in group] for side, own in zip(SIDES, (dev, test), strict=True)}
