"""The `relations` and `statements` protocols. Each row is converted alone, so a longer source gives a longer result."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

from seerdb.core.hashing import shuffled
from seerdb.core.relations import FAMILY_OF, OPPOSITE, canonical, family_of
from seerdb.core.samples import YES_NO, Sample, ask_in_own_words
from seerdb.datasets.relation_questions import NoRelation, check_prompt, read_choice, read_claim


def _as_relation(sample: Sample) -> list[Sample]:
    """A choice between relations, or a yes/no statement of one, under the row's own id."""
    if not sample.image_path:
        raise NoRelation("has no image")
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
