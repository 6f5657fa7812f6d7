"""Boxes in pixels of the upright original image, and the checks on a subject/object pair."""

import math
from dataclasses import dataclass
from typing import NamedTuple

_MIN_SIDE = 2
_MAX_IOU = 0.95


class Box(NamedTuple):
    """A rectangle, in pixels of the upright original.

    Args:
        x1: Its left edge.
        y1: Its top edge.
        x2: Its right edge.
        y2: Its bottom edge.

    Example:
        Box(10, 20, 110, 80).padded(0.5).clipped(640, 480).pixels()  # [0, 0, 160, 110]
    """

    x1: float
    y1: float
    x2: float
    y2: float

    @classmethod
    def from_corner(cls, x: float, y: float, width: float, height: float) -> "Box":
        """From its top left corner and its size."""
        return cls(float(x), float(y), float(x) + float(width), float(y) + float(height))

    @property
    def width(self) -> float:
        return self.x2 - self.x1

    @property
    def height(self) -> float:
        return self.y2 - self.y1

    @property
    def area(self) -> float:
        return max(self.width, 0) * max(self.height, 0)

    @property
    def centre(self) -> tuple[float, float]:
        return (self.x1 + self.x2) / 2, (self.y1 + self.y2) / 2

    def clipped(self, width: float, height: float) -> "Box":
        """The part of it within an image of this size."""
        limits = (width, height, width, height)
        return Box(*(float(min(max(edge, 0), limit)) for edge, limit in zip(self, limits, strict=True)))

    def scaled(self, across: float, down: float) -> "Box":
        """With its x multiplied by `across`, and its y by `down`."""
        return Box(self.x1 * across, self.y1 * down, self.x2 * across, self.y2 * down)

    def padded(self, share: float) -> "Box":
        """Grown on each side by this share of its width or height."""
        across, down = self.width * share, self.height * share
        return Box(self.x1 - across, self.y1 - down, self.x2 + across, self.y2 + down)

    def union(self, other: "Box") -> "Box":
        """The smallest box that holds both."""
        return Box(min(self.x1, other.x1), min(self.y1, other.y1), max(self.x2, other.x2), max(self.y2, other.y2))

    def iou(self, other: "Box") -> float:
        """Their intersection over their union, from 0 to 1."""
        shared = Box(max(self.x1, other.x1), max(self.y1, other.y1), min(self.x2, other.x2), min(self.y2, other.y2))
        either = self.area + other.area - shared.area
        return shared.area / either if either > 0 else 0.0

    def pixels(self) -> list[int]:
        """Its edges, rounded to whole pixels."""
        return [round(edge) for edge in self]


@dataclass(frozen=True, slots=True)
class Pair:
    """A grounded subject and object.

    Args:
        subject: The subject's box, or None if it was not found.
        object: The object's box, likewise.
        problem: Why the pair cannot serve as evidence, or None if it can.

    Example:
        Pair(subject_box, None, "the object was not found")
    """

    subject: Box | None
    object: Box | None
    problem: str | None = None

    def boxes(self) -> tuple[Box, Box] | None:
        """Both boxes of a valid pair."""
        return (self.subject, self.object) if self.subject and self.object and not self.problem else None


def checked_pair(subject: Box | None, object: Box | None, width: int, height: int, why_missing: str) -> Pair:
    """Clip both boxes to the image and judge the pair."""
    subject, object = (
        box.clipped(width, height) if box and all(map(math.isfinite, box)) else None for box in (subject, object)
    )
    if subject is None or object is None:
        absent = " and ".join(name for name, box in (("subject", subject), ("object", object)) if box is None)
        return Pair(subject, object, f"{absent} box missing: {why_missing}")
    for name, box in (("subject", subject), ("object", object)):
        if min(box.width, box.height) < _MIN_SIDE:
            return Pair(subject, object, f"{name} box is under {_MIN_SIDE} px a side")
    if subject.iou(object) > _MAX_IOU:
        return Pair(subject, object, f"the two boxes coincide (IoU above {_MAX_IOU})")
    return Pair(subject, object)
