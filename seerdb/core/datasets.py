"""A dataset ready to be stored, what a method may know of one, and how its authors ask its questions."""

import gc
import hashlib
import math
import re
import struct
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from pathlib import Path
from string import Formatter
from typing import Any

from pydantic import Field, PositiveInt, ValidationInfo, field_validator

from seerdb.core.hashing import canonical_json, digest
from seerdb.core.samples import Sample
from seerdb.core.settings import Settings

# How a benchmark's authors put its questions to a model.

_FIELDS = {
    "around_prompt": ("prompt", "instruction"),
    "around_question": ("question", "options", "instruction"),
    "option": ("letter", "option"),
}


def wording_digest(instruction: str) -> str:
    """The same whatever its case, spaces and punctuation."""
    return digest(re.sub(r"\W", "", instruction.lower()))[:12]


class Protocol(Settings):
    source: str | None = None  # the code that it follows
    # The lines of a prompt: for a row that has a whole one, and for any other. A line with only empty fields is left out.
    around_prompt: list[str] = Field(default=["{prompt}", "{instruction}"], min_length=1)
    around_question: list[str] = Field(default=["{question}", "{options}", "{instruction}"], min_length=1)
    option: str = "{letter}. {option}"
    separator: str = "\n"  # between options
    instruction: str = ""
    authors_wording: str | None = None  # the `wording_digest` of their instruction, where `instruction` restates it
    max_tokens: PositiveInt | None = None

    @field_validator(*_FIELDS)
    @classmethod
    def _has_known_fields(cls, given: Any, info: ValidationInfo) -> Any:
        text, known = "".join(given), _FIELDS[str(info.field_name)]
        named = {field for _, field, _, _ in Formatter().parse(text)} - {None}
        needed = "option" if info.field_name == "option" else known[0]
        if needed not in named or not named <= set(known):
            raise ValueError(f"it must hold {{{needed}}}, and no field but {', '.join(known)}")
        return given

    def form(self) -> dict[str, Any]:
        """All that decides a prompt's text."""
        return self.model_dump(include={*_FIELDS, "separator", "instruction"})

    def allows(self, instruction: str) -> bool:
        return instruction == self.instruction or wording_digest(instruction) == self.authors_wording


# A dataset ready to be stored, and what a method may know of one.


@dataclass(slots=True)
class Dataset:
    name: str
    format: str
    samples: list[Sample]
    image_root: Path | None  # None: the content-addressed folder beside the database
    summary: dict[str, Any]
    manifest: dict[str, Any] | None = None


@dataclass(frozen=True)
class DatasetProfile:
    """What kinds of sample a run would get.

    Example:
        if data.without_image or data.options != {"left_of", "right_of"}:
            raise InputError(f"Dataset '{data.dataset}' does not suit this method.")
    """

    dataset: str
    kinds: Counter[str]  # samples that are a choice, a statement or a question
    claims: Counter[str]  # statements, by relation
    options: set[str]  # of all samples together
    without_image: int
    without_options: int
    with_boxes: int
    with_several_images: int = 0
    most_options: int = field(default=0, kw_only=True)  # of any one sample
    benchmark: Mapping[str, Any] = field(default_factory=dict)  # its catalogue entry's word on grading, if it has one
    protocol: Protocol | None = None  # by which the run asks them


_CONTENT = attrgetter(
    "sample_id", "kind", "image_id", "image_sha256", "subject", "object", "relation", "question",
    "options", "answer", "hard", "metadata",
)  # fmt: skip
_LATER = attrgetter("lettered", "accepted", "own_prompt")
_BOXES = attrgetter("subject_box", "object_box", "crop")
_NO_BOX = (-math.inf,) * 4
_CHUNK = 2000


def _content(sample: Sample) -> tuple[Any, ...]:
    """A sample with none of the later fields has the digest that it had before them."""
    later = (sample.images and [image.sha256 for image in sample.images], *_LATER(sample))
    return _CONTENT(sample) + later if any(later) else _CONTENT(sample)


def content_sha256(samples: Sequence[Sample]) -> str:
    """A digest of what the samples ask and answer, in order. Where their images are kept plays no part."""
    texts, boxes = hashlib.sha256(), hashlib.sha256()  # boxes go in as bytes: writing out millions of floats is slow
    for start in range(0, len(samples), _CHUNK):
        chunk = samples[start : start + _CHUNK]
        rows = canonical_json([_content(sample) for sample in chunk])
        texts.update(f"{rows[1:-1]},".encode())  # each row and a comma, so the chunks' size plays no part either
        edges = list(chain.from_iterable([box or _NO_BOX for own in map(_BOXES, chunk) for box in own]))
        boxes.update(struct.pack(f"<{len(edges)}d", *edges))
    return hashlib.sha256(texts.digest() + boxes.digest()).hexdigest()


def link_clusters(samples: Sequence[Sample]) -> None:
    """Name each group of samples that are linked through shared images by the image_id of its first."""
    if not any(sample.images and len(sample.images) > 1 for sample in samples):
        return
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    nodes: dict[tuple[str, str | None], int] = {}
    own = [nodes.setdefault(("id", sample.image_id), len(nodes)) for sample in samples]
    edges = [
        (node, nodes.setdefault(("bytes", sha256), len(nodes)))
        for node, sample in zip(own, samples, strict=True)
        for sha256 in (sample.image_sha256, *(image.sha256 for image in sample.images or ()))
        if sha256
    ]
    graph = coo_array(([True] * len(edges), tuple(zip(*edges, strict=True))), shape=(len(nodes), len(nodes)))
    labels = connected_components(graph, directed=False)[1][own].tolist()
    first: dict[int, str | None] = {}
    linked = {
        label
        for label, sample in zip(labels, samples, strict=True)
        if first.setdefault(label, sample.image_id) != sample.image_id
    }
    for label, sample in zip(labels, samples, strict=True):
        sample.cluster = first[label] if label in linked else None


@contextmanager
def without_collection() -> Iterator[None]:
    """Samples have no cycles, and with millions of them the garbage collector would take much of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
