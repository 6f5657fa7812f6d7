"""A dataset's rows, with their gold answers (Sample) and without (Item)."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from seerdb.core.boxes import Box

Kind = Literal["choice", "statement", "question"]
YES_NO = ("yes", "no")
LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_OPENING, _CLOSING = "Is it true that ", " Answer yes or no."  # around a statement in its source's words


class ImageFile(NamedTuple):
    """One of a sample's images. The import fills in all but its path."""

    path: str
    sha256: str | None = None
    width: int | None = None
    height: int | None = None


class FurtherFile(NamedTuple):
    """An image that a row names beside its own, such as a depth map."""

    name: str
    path: str
    sha256: str | None = None
    width: int | None = None
    height: int | None = None


@dataclass(slots=True)
class Sample:
    sample_id: str
    kind: Kind
    answer: str
    image_id: str | None = None
    image_path: str | None = None  # relative to the dataset's image folder, with forward slashes
    image_sha256: str | None = None
    image_keys: tuple[str, ...] = ()  # source-qualified ids, such as coco:139, which hold across datasets
    width: int | None = None
    height: int | None = None
    subject: str | None = None
    object: str | None = None
    relation: str | None = None  # a statement's claim, or a choice's target
    family: str | None = None
    question: str | None = None
    options: tuple[str, ...] | None = None
    subject_box: Box | None = None
    object_box: Box | None = None
    crop: Box | None = None  # the part of the image that the question is about
    hard: bool | None = None
    metadata: dict[str, Any] | None = None
    images: tuple[ImageFile, ...] | None = None  # all, where it has several or its text places one
    cluster: str | None = None  # the image_id that stands for all samples linked through any of their images
    lettered: bool | None = None  # whether its options are asked as A, B, C
    accepted: tuple[str, ...] | None = None  # every right answer, where there are several; `answer` is the first
    own_prompt: str | None = None  # the benchmark's whole prompt, with any list of options
    # Where the gold answer is a region, which `answer` then names: a mask as its runs, or a box and the IoU to reach.
    mask: Sequence[int] | None = None
    answer_box: Box | None = None
    min_iou: float | None = None
    n_frames: int | None = None  # where its image is a video; 0 until the import has counted them
    files: tuple[FurtherFile, ...] | None = None


@dataclass(frozen=True, slots=True)
class Picture:
    """An image or a video, as it was at import.

    Attributes:
        path: Where the file is.
        sha256: The hash of its bytes.
        width: Its upright width in pixels.
        height: Its upright height.
        data: Its bytes, on a worker that may not have the file.
        white: The value to show as white, for integer pixels that use only their low bits; or `brightest`.
        n_frames: How many frames it has, if it is a video. None for an image.

    Example:
        is_wide = item.picture.width > item.picture.height
    """

    path: str
    sha256: str
    width: int
    height: int
    data: bytes | None = field(default=None, compare=False, repr=False)
    white: float | Literal["brightest"] | None = None
    n_frames: int | None = None


class Files(dict[str, Picture]):
    def __missing__(self, name: str) -> Picture:
        """One with no path, which fails the steps that show it, and not the run."""
        return Picture("", name, 1, 1)


@dataclass(frozen=True, slots=True)
class Item:
    """All that a planner may know of a sample. The gold answer has no field here, so it cannot reach a request.

    Attributes:
        position: Its place in the dataset, from 0.
        sample_id: Its id in the dataset.
        kind: `choice`, `statement` or `question`.
        picture: Its first image or its video, or None. A video has `n_frames`.
        subject: The thing whose place is asked about.
        object: The thing that it is placed against.
        claim: A statement's relation. It is empty for a choice, whose relation is its answer.
        question: The question's text, if it has its own.
        options: The answers to choose from, if any.
        subject_box: The subject's annotated box, only for a method that `reads_annotations`.
        object_box: The object's, likewise.
        crop: The part of the image that the question is about.
        pictures: All of its images, where it has several or its text places one as `<image 1>`.
        lettered: Whether its options are asked as A, B, C.
        own_prompt: The benchmark's whole prompt, with any list of options.
        numeric: Whether it has no options and asks for a number.
        asks_for: `points` or `box`, if its answer is a place in its image.
        metadata: Its row's other fields, less those that give the answer away, which `seerdb fields` lists.
        files: The further images that its row names, such as a depth map, by their column. A step on an absent one fails.

    Example:
        f"Where is the {item.subject} relative to the {item.object}?"
    """

    position: int
    sample_id: str
    kind: Kind
    picture: Picture | None
    subject: str = ""
    object: str = ""
    claim: str = ""
    question: str = ""
    options: tuple[str, ...] = ()
    subject_box: Box | None = None
    object_box: Box | None = None
    crop: Box | None = None
    pictures: tuple[Picture, ...] = ()
    lettered: bool = False
    own_prompt: str = ""
    numeric: bool = False
    asks_for: Literal["points", "box"] | None = field(default=None, kw_only=True)
    metadata: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False, kw_only=True)
    files: Mapping[str, Picture] = field(default_factory=Files, compare=False, kw_only=True)


def ask_in_own_words(sample: Sample, statement: str) -> None:
    """Where its relation's canonical name would reword it. `statement` reads "the cat is beneath the table"."""
    sample.question = f"{_OPENING}{statement}?"
    sample.own_prompt = sample.question + _CLOSING


def own_statement(item: Item) -> str | None:
    """What `ask_in_own_words` was given, for a method that sets it in prompts of its own."""
    found = re.fullmatch(rf"{_OPENING}(.+)\?{re.escape(_CLOSING)}", item.own_prompt)
    return found[1] if found else None
