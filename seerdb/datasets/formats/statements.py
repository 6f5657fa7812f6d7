"""Yes/no statements from captions, for VSR, What'sUp and GSR-Bench."""

import re
from collections.abc import Sequence
from typing import Any

from seerdb.core import relations
from seerdb.core.samples import YES_NO, Sample, ask_in_own_words
from seerdb.datasets.collector import BadRow, SampleCollector
from seerdb.datasets.files import cells

_ARTICLE = r"(?:an?|the) "
_OPENING = rf"(?:a photo of )?(?!a photo of )(?:{_ARTICLE}|(?!{_ARTICLE}))"
_SIDED = r"(?:(?:to|on|at|in) (?:the )?)?(?P<word>left|right|front|behind|back|top|bottom)(?: side)?(?: of)?"
_PLAIN = r"(?P<word>above|below|under|underneath|beneath|over|on|inside|in)"
# Most specific first, so that the "top" of "a tank top on a bed" is not taken for the relation.
_CAPTIONS = [
    re.compile(
        rf"{_OPENING}(?P<subject>.+?) (?:is |are )?{relation} {article}(?P<object>.+?)\.?",
        re.IGNORECASE,
    )
    for article in (_ARTICLE, "")
    for relation in (_SIDED, _PLAIN)
]
_SIDES = {"top": "above", "bottom": "below", "back": "behind"}


def parse_caption(caption: str) -> tuple[str, str, str]:
    """The subject, canonical relation and object of a caption such as "A photo of a cup to the left of a plate"."""
    for pattern in _CAPTIONS:
        if found := pattern.fullmatch(cells.name(caption)):
            word = found["word"].lower()
            return found["subject"], _SIDES.get(word) or relations.canonical(word) or word, found["object"]
    raise BadRow(f"the caption '{caption}' does not read as subject, relation and object. Correct or remove it.")


def add_statement(
    collector: SampleCollector,
    sample_id: str,
    claim: tuple[str, str, str],
    answer: str,
    key: str,
    own_words: str | None = None,
    **fields: Any,
) -> None:
    """`key` is the image's source-qualified id, and `own_words` the statement as it is to be asked."""
    subject, relation, object = claim
    family = relations.family_of([relation])
    if collector.wants(family, "statement"):
        sample = Sample(
            collector.free_id(sample_id), "statement", answer, image_id=key, image_keys=(key,), options=YES_NO, **fields
        )
        sample.subject, sample.relation, sample.object, sample.family = subject, relation, object, family
        if own_words:
            ask_in_own_words(sample, own_words)
        collector.keep(sample)


def add_captions(
    collector: SampleCollector, prefix: str, captions: Sequence[str], key: str, path: str, subset: str
) -> None:
    """One statement per caption: the first is true, and the others false."""
    if isinstance(captions, str) or len(captions) < 2:
        raise BadRow("it needs a true caption and at least one false one. Check the file.")
    claims = [parse_caption(caption) for caption in captions]
    if claims[0] in claims[1:]:
        raise BadRow(f"its true caption, '{captions[0]}', is also among the false ones. Correct or remove it.")
    for place, (caption, claim) in enumerate(zip(captions, claims, strict=True)):
        sample_id = "-".join([prefix, *claim]).replace(" ", "_")
        metadata = {"caption": caption, "subset": subset}
        add_statement(collector, sample_id, claim, "no" if place else "yes", key, image_path=path, metadata=metadata)
