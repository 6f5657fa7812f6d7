"""Reading the points or the box that a reply gives as its answer, and the convention that its numbers are in."""

import math
import re
from typing import NamedTuple

from seerdb.core.boxes import Box
from seerdb.core.models import BoxFormat
from seerdb.core.requests import Frame
from seerdb.grading.box_labels import as_asked_y_first, has_other_layout, written_boxes, written_points
from seerdb.grading.box_replies import FINAL_ANSWER, STILL_THINKING, after_thoughts, molmo_points

Point = tuple[float, float]


class Convention(NamedTuple):
    """What a reply's numbers mean."""

    scale: int | None  # of the image's far edge; None for pixels
    y_first: bool
    whose: str

    def __str__(self) -> str:
        unit = {None: "pixels", 1: "fractions", 100: "percent", 1000: "thousandths"}[self.scale]
        return f"{unit}{', y first' if self.y_first else ''}, {self.whose}"


class Placed(NamedTuple):
    """Points, or a box's two corners, as x and y. With none, `rule` says why."""

    points: list[Point]
    scale: int | None
    rule: str


_OWN, _ASKED, _WRITTEN = "as the model's family writes", "as asked", "as the reply shows"
_FAMILY_SCALES = {"pixels": None, "fractions": 1}
_RANGE = (  # what stands before its upper end
    r"(?:(?<![\w.])0(?:\.0)?\s{0,9}(?:and|to|-|–|~|\.\.\.?)|(?:\[|(?:range|interval|normali[sz]ed to)(?: of)? \()0(?:\.0)?,"
    r"|\(0, ?0\)[^\n()]{0,60}\([\d.]{1,5},|\b(?:normali[sz]ed to|on a scale of)(?= [\d,]+(?![\d,]| ?(?:to|and|[-–~])\s?\d)))\s{0,9}"
)
_ASKED_SCALES = (  # the first that matches: a prompt for fractions may speak of pixels too
    (1000, re.compile(rf"{_RANGE}(?:1,?000|999)(?!\.?\d)|\bthousandths\b|1000\s*[x×]\s*1000", re.I)),
    (100, re.compile(rf"{_RANGE}100(?!\.?\d)|\b(?:in|as|give|use) percent", re.I)),
    (1, re.compile(rf"{_RANGE}1(?:\.0)?(?!\.?\d)|\b(?:in|as) fractions\b", re.I)),
    (None, re.compile(r"(?<!normali[sz]ed )\bpixel (?:coordinates?|positions?|locations?)|\bin (?:absolute )?pixels", re.I)),
)  # fmt: skip
_ASKED_ORDER = re.compile(
    r"(?:[\[(<]\s*|\bas )(x|y|row|col)(?:umn|_?\d|_?min)?\s*,\s*(?!\1)(?:x|y|row|col)(?:umn|_?\d|_?min)?\b", re.I
)
_ANSWER_FOLLOWS = re.compile(r"\banswer\**:", re.I)
# The first Molmo's points, in percent, and named coordinates in JSON or prose.
_TAG = re.compile(r"<points?\s[^<>]*")
_NAMED = re.compile(
    r"""(?<![a-z])([xy])(\d{0,3})["']?\s{0,9}[:=]\s{0,9}["']?(-?(?:\d{1,9}(?:\.\d+)?|\.\d+))(?!\.?\d)""", re.I
)
_IN_TENTHS = re.compile(r'\sx1?="\d{1,3}\.\d" y1?="\d{1,3}\.\d"')  # as only Molmo writes them
_BEYOND_FRACTIONS = 2


def _asked_for(prompt: str, box_format: BoxFormat) -> tuple[Convention, Convention]:
    """The prompt's convention, with the family's where it is silent; and the family's."""
    own = Convention(_FAMILY_SCALES.get(box_format, 1000), box_format == "box_2d", _OWN)
    orders, scales = _ASKED_ORDER.findall(prompt), [scale for scale, asks in _ASKED_SCALES if asks.search(prompt)]
    y_first = orders[-1].lower() in ("y", "row") if orders else own.y_first
    whose = _ASKED if scales else f"{_OWN}, in the order asked" if orders else _OWN
    return Convention(next(iter(scales), own.scale), y_first, whose), own


def _convention(points: list[Point], prompt: str, box_format: BoxFormat) -> Convention:
    """The one that was asked for, unless the numbers cannot be in it."""
    asked, own = _asked_for(prompt, box_format)
    numbers = [number for point in points for number in point]
    if asked.scale == 1 and all(max(point) > _BEYOND_FRACTIONS for point in points if any(point)) and any(numbers):
        return own if own.scale != 1 else Convention(None, asked.y_first, _WRITTEN)
    if asked.scale != 1 and max(numbers) <= 1 and any(number % 1 for number in numbers):
        return Convention(1, asked.y_first, _WRITTEN)
    return asked


def _parts(reply: str) -> list[str]:
    """Where the answer may stand, the likeliest first. There is no such part while the model is still thinking."""
    answer, _ = after_thoughts(reply.replace("\\_", "_"))
    if answer is None:
        return []
    answer = _ANSWER_FOLLOWS.split(answer)[-1]
    return [FINAL_ANSWER.split(answer)[-1], answer]


def _named_points(text: str) -> list[Point]:
    found, waiting = [], dict[str, dict[str, float]]()
    for axis, number, value in _NAMED.findall(text):
        waiting.setdefault(number, {})[axis.lower()] = float(value)
        if len(waiting[number]) == 2:
            own = waiting.pop(number)
            found.append((own["x"], own["y"]))
    return found


def _placed(points: list[Point], convention: Convention) -> Placed:
    return Placed([(y, x) for x, y in points] if convention.y_first else points, convention.scale, str(convention))


def read_points(reply: str, prompt: str, box_format: BoxFormat) -> Placed:
    parts = _parts(reply)
    for text in parts:
        if points := molmo_points(text):
            return _placed(points, Convention(1000, False, "in Molmo's tag"))
        if points := _named_points(tags := " ".join(_TAG.findall(text))):
            largest = max(map(max, points))
            is_molmos = largest <= 100 and (box_format == "points" or (largest > 1 and _IN_TENTHS.search(tags)))
            named = Convention(100, False, "in Molmo's tag") if is_molmos else _convention(points, prompt, box_format)
            return _placed(points, named._replace(y_first=False))
        if points := written_points(text):
            return _placed(points, _convention(points, prompt, box_format))
        if not written_boxes(text) and (points := _named_points(text)):
            return _placed(points, _convention(points, prompt, box_format)._replace(y_first=False))
    return Placed([], None, "the reply has no point" if parts else STILL_THINKING)


def read_box(reply: str, prompt: str, box_format: BoxFormat) -> Placed:
    """The first box of its answer."""
    parts = _parts(reply)
    for text in parts:
        if not (boxes := written_boxes(text)[:1]):
            continue
        x1, y1, x2, y2 = boxes[0].edges
        convention = _convention([(x1, y1), (x2, y2)], prompt, box_format)
        if boxes[0].in_thousandths and convention.scale != 1:
            convention = Convention(1000, True, "by its key box_2d")
        turned = as_asked_y_first(text, boxes) if convention.y_first else None if has_other_layout(text) else boxes
        if not turned:
            return Placed([], None, "the reply says that its box is in another order")
        x1, y1, x2, y2 = turned[0].edges
        if x2 < x1 or y2 < y1:
            return Placed([], None, "the box's corners are out of order")
        return Placed([(x1, y1), (x2, y2)], convention.scale, str(convention))
    return Placed([], None, "the reply has no box" if parts else STILL_THINKING)


def in_view(placed: Placed, frame: Frame, size: tuple[int, int]) -> list[Point]:
    """In pixels of a view of this size, which the model received as `frame`."""

    def along(number: float, whole: int, before: int, inner: int, side: int) -> float:
        if placed.scale and inner == whole:  # the benchmarks' own arithmetic, which decides on a pixel's edge
            return number / placed.scale * side
        return ((number / placed.scale * whole if placed.scale else number) - before) * side / inner

    across, down = (frame.width, frame.left, frame.inner_width), (frame.height, frame.top, frame.inner_height)
    return [(along(x, *across, size[0]), along(y, *down, size[1])) for x, y in placed.points]


def as_pixels(points: list[Point], region: Box, is_mirrored: bool) -> list[list[int]]:
    """The pixels of the image that hold these points of a view of `region`."""
    left, top, right, _ = region.pixels()
    whole = [(math.floor(x), math.floor(y)) for x, y in points]
    return [[right - 1 - x if is_mirrored else left + x, top + y] for x, y in whole]


def as_edges(corners: list[Point], region: Box, is_mirrored: bool) -> list[float]:
    """The same for a box."""
    (x1, y1), (x2, y2) = corners
    left, right = (region.x2 - x2, region.x2 - x1) if is_mirrored else (region.x1 + x1, region.x1 + x2)
    return [round(edge, 3) for edge in (left, region.y1 + y1, right, region.y1 + y2)]
