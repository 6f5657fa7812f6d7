"""A dataset ready to be stored, what a method may know of one, and how its authors ask its questions."""

import gc
import hashlib
import math
import re
import struct
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from pathlib import Path
from string import Formatter
from typing import Any

from pydantic import Field, PositiveInt, ValidationInfo, field_validator, model_serializer

from seerdb.core.hashing import canonical_json, digest
from seerdb.core.samples import Sample
from seerdb.core.settings import Settings

_FIELDS = {
    "around_prompt": ("prompt", "instruction"),
    "around_question": ("question", "options", "instruction"),
    "option": ("letter", "option"),
    "reply": ("answer", "option"),
}


def wording_digest(instruction: str) -> str:
    """The same whatever its case, spaces and punctuation."""
    return digest(re.sub(r"\W", "", instruction.lower()))[:12]


class Protocol(Settings):
    """How a benchmark's authors put its questions to a model. A prompt's line with only empty fields is left out."""

    source: str | None = Field(default=None, description="The authors' code that this follows.")
    around_prompt: list[str] = Field(
        default=["{prompt}", "{instruction}"],
        min_length=1,
        description="The prompt's lines, for a row that has a whole prompt.",
    )
    around_question: list[str] = Field(
        default=["{question}", "{options}", "{instruction}"],
        min_length=1,
        description="The prompt's lines, for any other row.",
    )
    before_video: str | None = Field(default=None, description="A first line, for a row that has a video.")
    option: str = Field(default="{letter}. {option}", description="How each option is written.")
    separator: str = Field(default="\n", description="What stands between two options.")
    instruction: str = Field(default="", description="The text that says how to answer.")
    open_instruction: str | None = Field(default=None, description="In its place, for a row with no options.")
    reply: str = Field(default="{answer}", description="A reply as the instruction asks for it, for few-shot examples.")
    authors_wording: str | None = Field(
        default=None, description="A digest of the authors' own instruction, where `instruction` restates it."
    )
    max_tokens: PositiveInt | None = Field(default=None, description="The authors' limit on a reply's tokens.")
    system: str | None = Field(default=None, description="The authors' system prompt. A run's own takes its place.")
    stop: list[str] = Field(default=[], description="Texts at which the authors end a reply.")

    @field_validator(*_FIELDS)
    @classmethod
    def _has_known_fields(cls, given: Any, info: ValidationInfo) -> Any:
        text, known = "".join(given), _FIELDS[str(info.field_name)]
        named = {field for _, field, _, _ in Formatter().parse(text)} - {None}
        needed = "option" if info.field_name == "option" else known[0]
        if needed not in named or not named <= set(known):
            raise ValueError(f"it must hold {{{needed}}}, and no field but {', '.join(known)}")
        return given

    @model_serializer(mode="wrap")
    def _as_stored(self, dump: Callable[["Protocol"], dict[str, Any]]) -> dict[str, Any]:
        """One without the later fields is stored as it was before them."""
        return {name: value for name, value in dump(self).items() if value or name not in ("system", "stop")}

    def form(self) -> dict[str, Any]:
        """All that decides a prompt's text."""
        return self.model_dump(
            include={*_FIELDS, "separator", "instruction", "open_instruction", "before_video", "system"} - {"reply"}
        )

    def instruction_for(self, has_options: bool, given: str | None) -> str:
        """A run's own is for every row, but the authors' takes the place only of the one that restates it."""
        if not has_options and self.open_instruction is not None and (given is None or self.allows(given)):
            return self.open_instruction
        return self.instruction if given is None else given

    def allows(self, instruction: str) -> bool:
        return instruction == self.instruction or wording_digest(instruction) == self.authors_wording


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

    Attributes:
        dataset: The dataset's name.
        kinds: How many samples are a `choice`, a `statement` or a `question`.
        claims: How many statements claim each relation.
        options: The options of all samples together.
        without_image: How many samples have no image.
        without_options: How many have no options.
        with_boxes: How many have annotated boxes for both subject and object.
        with_several_images: How many have more than one image.
        with_video: How many have a video.
        most_options: The most options that any one sample has.
        with_regions: How many have a mask or a box as their answer.
        benchmark: What its catalogue entry says of grading, if it has one.
        protocol: The wording in which the run asks its questions, if its benchmark has one.

    Example:
        if data.without_image or data.options != {"left_of", "right_of"}:
            raise InputError(f"Dataset '{data.dataset}' does not suit this method.")
    """

    dataset: str
    kinds: Counter[str]
    claims: Counter[str]
    options: set[str]
    without_image: int
    without_options: int
    with_boxes: int
    with_several_images: int = 0
    with_video: int = field(default=0, kw_only=True)
    most_options: int = field(default=0, kw_only=True)
    with_regions: int = field(default=0, kw_only=True)
    benchmark: Mapping[str, Any] = field(default_factory=dict)
    protocol: Protocol | None = None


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
    images = [image.sha256 for image in sample.images] if sample.images else sample.images
    later: tuple[Any, ...] = (images, *_LATER(sample))
    if sample.files:
        later += ({file.name: file.sha256 for file in sample.files},)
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
