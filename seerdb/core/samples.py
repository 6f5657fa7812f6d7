"""A dataset's rows, with their gold answers (Sample) and without (Item)."""

from dataclasses import dataclass, field
from typing import Any, Literal

from seerdb.core.boxes import Box

Kind = Literal["choice", "statement", "question"]
YES_NO = ("yes", "no")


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


@dataclass(frozen=True, slots=True)
class Picture:
    """An image file, and the bytes and upright size that it had at import.

    Example:
        is_wide = item.picture.width > item.picture.height
    """

    path: str
    sha256: str
    width: int
    height: int
    data: bytes | None = field(default=None, compare=False, repr=False)  # on a worker, which may not have the file
    white: int | None = None  # the value to show as white, for integer pixels that use only their low bits


@dataclass(frozen=True, slots=True)
class Item:
    """All that a planner may know of a sample. The gold answer has no field here, so it cannot reach a request.

    Example:
        f"Where is the {item.subject} relative to the {item.object}?"
    """

    position: int
    sample_id: str
    kind: Kind
    picture: Picture | None
    subject: str = ""
    object: str = ""
    claim: str = ""  # a statement's relation; empty for a choice, whose relation is its answer
    question: str = ""
    options: tuple[str, ...] = ()
    subject_box: Box | None = None  # annotations, only for a method that `reads_annotations`
    object_box: Box | None = None
    crop: Box | None = None
