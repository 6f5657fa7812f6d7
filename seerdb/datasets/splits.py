"""Choosing samples for a split: SEER's protocols, development and test halves, and the rows that are relations."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

from seerdb.core.hashing import seeded, shuffled
from seerdb.core.relations import FAMILY_OF, OPPOSITE, canonical, family_of
from seerdb.core.samples import YES_NO, Sample, ask_in_own_words
from seerdb.datasets.relation_questions import NoRelation, check_prompt, read_choice, read_claim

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


def linked(names: Sequence[Sequence[Hashable]]) -> list[Hashable]:
    """From each thing's names, one name for it. Things get the same if they share any, also by way of others."""
    from scipy.cluster.hierarchy import DisjointSet

    sets = DisjointSet(name for own in names for name in own)
    for first, *others in names:
        for name in others:
            sets.merge(first, name)
    return [sets[first] for first, *_ in names]


def image_groups(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Samples go together if they share any image, by id or by content, also by way of other samples."""
    names = [[("id", s.image_id), *identities(s), *(image.sha256 for image in s.images or ())] for s in samples]
    groups = defaultdict(list)
    for sample, group in zip(samples, linked(names), strict=True):
        groups[group].append(sample)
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


def _as_relation(sample: Sample) -> list[Sample]:
    """A choice between relations, or a yes/no statement of one, under the row's own id."""
    if not sample.image_path:
        raise NoRelation("has no image")
    if sample.n_frames:
        raise NoRelation("has a video")
    if len(sample.images or ()) > 1:
        raise NoRelation("has several images")
    if sample.accepted and sample.accepted[-2:] in (("1", "yes"), ("0", "no")):
        sample = replace(sample, answer=sample.accepted[-1], accepted=None)  # it qualifies only if it makes a claim
    if len(sample.accepted or ()) > 1:
        raise NoRelation("has several right answers")
    row = replace(sample, images=None, metadata={**(sample.metadata or {}), "derived_from": sample.sample_id})
    if sample.kind != "question":
        return [row]
    question, options = sample.question or "", sample.options or ()
    row = replace(row, question=None, lettered=None, accepted=None, own_prompt=None)
    if sample.answer.lower() in YES_NO and {option.lower() for option in options or YES_NO} == set(YES_NO):
        claim = read_claim(question)
        row.kind, row.subject, row.object, row.options = "statement", claim.subject, claim.object, YES_NO
        row.relation, row.answer = canonical(claim.words) or claim.words, sample.answer.lower()
        row.family = family_of([row.relation])
        ask_in_own_words(row, claim.text)  # a "no" to "next to" is no "no" to "near"
    else:
        row.subject, row.object, row.options = read_choice(question, options)
        row.kind, row.family = "choice", family_of(row.options)
        row.relation = row.answer = row.options[options.index(sample.answer)]
    check_prompt(sample.own_prompt or "")
    return [row]


def _as_statements(sample: Sample) -> list[Sample]:
    """A choice gives its answer as a yes and that one's opposite as a no.

    Its other options are not called false, since they need not be: what is on a table is above it, and may be to its left.
    """
    [row] = _as_relation(sample)
    true = canonical(row.relation or "") or ""
    if true not in FAMILY_OF:
        raise NoRelation("its relation is in none of the five families")
    if row.kind == "statement":
        return [row]
    vertical = {"above", "on"}.intersection(row.options or ())
    false = "on" if true == "below" and vertical == {"on"} else OPPOSITE[true]
    row = replace(row, kind="statement", options=YES_NO, family=FAMILY_OF[true])
    row = replace(row, question=None, lettered=None, accepted=None, own_prompt=None)
    return [
        replace(
            row, sample_id=f"{row.sample_id}:{relation}", relation=relation, answer="yes" if relation == true else "no"
        )
        for relation in shuffled(sorted((true, false)), 0, row.sample_id)  # ties between risks go by this order
    ]


PROTOCOLS: dict[str, Callable[[Sample], list[Sample]]] = {"relations": _as_relation, "statements": _as_statements}
KINDS = {"relations": {"choice", "statement"}, "statements": {"statement"}}  # of the samples that each gives
FOR_THE_REST = "For any others, use `seerdb run qa`."


def converted(samples: Iterable[Sample], protocol: str) -> tuple[list[Sample], Counter[str]]:
    """The samples that the rows give, in their order, and the rows that give none, by reason."""
    by_id: dict[str, Sample] = {}
    left_out: Counter[str] = Counter()
    for sample in samples:
        try:
            made = {each.sample_id: each for each in PROTOCOLS[protocol](sample)}
            if any(sample_id in by_id for sample_id in made):
                raise NoRelation("its id is that of an earlier row's statement")
            by_id |= made
        except NoRelation as reason:
            left_out[str(reason)] += 1
    return list(by_id.values()), Counter(dict(left_out.most_common()))
