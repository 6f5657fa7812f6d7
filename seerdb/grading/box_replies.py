"""Reading the subject's and object's boxes or points from a reply. When in doubt, a box is missing, not guessed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from seerdb.core.boxes import Box, Pair, checked_pair
from seerdb.core.markup import CLOSES_THOUGHT, OPENS_THOUGHT
from seerdb.core.models import BoxFormat
from seerdb.core.requests import Frame
from seerdb.grading.box_labels import (
    OBJECT,
    SUBJECT,
    Names,
    Written,
    adjacent_owners,
    as_asked_y_first,
    exact_owner,
    has_other_layout,
    label_owners,
    names_a_thing,
    owners,
    same_name,
    words,
    written_boxes,
)

STILL_THINKING = "the reply ended while the model was still thinking"
_ANSWER_BEGINS = re.compile(rf"{CLOSES_THOUGHT.pattern}|<answer>|<conclusion>|</tool_call>", re.I)
FINAL_ANSWER = re.compile(r"\bfinal answer\b", re.I)
_SECOND_THOUGHTS = re.compile(
    r"\b(but wait|wait[,.!]|hmm|on second thought|correction|let me (correct|re-?\w+)|that's wrong)", re.I
)
_REFERENCE = re.compile(r"(?:<\|?ref\|?>|<\|object_ref_start\|>)([^<]*)<?")
_ATTACHED = re.compile(r"\w\[$")  # as in cup[[...]]
_CLAUSE_END = re.compile(r"[\n;!。]|\.\s")
_UNIT = re.compile(r"(?<=\bin )pixel|pixel(?= coordinates)|percent(?=ages)", re.I)
_SCALES = {"thousandths": 1000, "tagged": 1000, "box_2d": 1000, "fractions": 1}
_OVERSHOOT = 0.02  # of the image, by which a box may pass its edge
_PATCH_ROUNDING = 14  # pixels that a server may add to a side


@dataclass
class _Claim:
    box: Written
    owners: list[int]  # in the order named
    is_exact: bool = False  # whether its label is just the name
    is_bare: bool = False  # whether nothing at all is said of it, so that its place in the reply may decide


class Found(NamedTuple):
    """What a reply gives, in pixels of the original."""

    boxes: Sequence[Box | None]
    why_missing: str

    def at(self, place: int) -> Box | None:
        return self.boxes[place] if place < len(self.boxes) else None


def after_thoughts(reply: str) -> tuple[str | None, bool]:
    """The answer, or None if the reply ends within a thought; and whether a thought came before it."""
    *thoughts, answer = _ANSWER_BEGINS.split(reply)
    return None if OPENS_THOUGHT.search(answer) else answer, bool(thoughts)


def parse_pair(
    reply: str, names: Names, box_format: BoxFormat, frame: Frame, size: tuple[int, int], cut_off: bool = False
) -> Pair:
    """The pair in pixels of the original, whose size is `size` and which the model saw as `frame`."""
    found = read_boxes(reply, names, box_format, frame, size, cut_off)
    return checked_pair(found.at(SUBJECT), found.at(OBJECT), *size, found.why_missing)


def read_boxes(
    reply: str, names: Names, box_format: BoxFormat, frame: Frame, size: tuple[int, int], cut_off: bool = False
) -> Found:
    """A box for each name. If the two are one name, its first two."""
    answer, has_thought = after_thoughts(reply.replace("\\_", "_"))  # LLaVA escapes underscores, as Markdown does
    if answer is None:
        return Found([], STILL_THINKING)
    final = FINAL_ANSWER.split(answer)[-1]
    if written_boxes(final):
        answer = final
    boxes = written_boxes(answer)
    if cut_off and not has_thought:
        boxes = _before_any_prose(answer, boxes, names)
    if boxes and _SECOND_THOUGHTS.search(answer, boxes[0].end):
        return Found([], "the reply has second thoughts about its boxes")
    if box_format == "box_2d":
        if (turned := as_asked_y_first(answer, boxes)) is None:
            return Found([], "the reply says that its boxes are not [ymin, xmin, ymax, xmax]")
        boxes = turned
    elif boxes and has_other_layout(answer):
        return Found([], "the reply says that its boxes are not [x1, y1, x2, y2]")
    if doubt := _doubt_of_scale(answer, boxes, box_format, frame):
        return Found([], doubt)
    chosen = _assign(_attributed(answer, boxes, names), same_name(*names))
    limits = _limits(box_format, frame)
    if any(box and (box.edges[0] >= limits[0] or box.edges[1] >= limits[1]) for box in chosen):
        return Found([], "a box starts where the image ends")
    if cut_off:
        why = "the reply was cut off"
    else:
        why = "no box in the reply is clearly its own" if boxes else "the reply has no box"
    return Found([_to_original(box.edges, box_format, frame, size) if box else None for box in chosen], why)


def _limits(box_format: BoxFormat, frame: Frame) -> tuple[int, int]:
    return _SCALES.get(box_format, frame.width), _SCALES.get(box_format, frame.height)


def _doubt_of_scale(text: str, boxes: list[Written], box_format: BoxFormat, frame: Frame) -> str | None:
    """One box on another scale puts all of the reply's in doubt."""
    if not boxes:
        return None
    if (unit := _UNIT.search(text)) and unit[0].lower() not in box_format:
        return f"the reply speaks of {unit[0].lower()} coordinates; see the box_format setting"
    if _SCALES.get(box_format) != 1000 and any(box.in_thousandths for box in boxes):
        return "box_2d is in thousandths; see the box_format setting"
    for axis, limit in enumerate(_limits(box_format, frame)):
        room = max(_OVERSHOOT * limit, _PATCH_ROUNDING if box_format == "pixels" else 0)
        if not all(-room <= edge <= limit + room for box in boxes for edge in box.edges[axis::2]):
            scale = "the image's size in pixels" if box_format == "pixels" else limit
            return f"the coordinates are not between 0 and {scale}; see the box_format setting"
    across, down = _limits(box_format, frame)
    edges = [box.edges for box in boxes]
    if any(x2 < x1 or y2 < y1 for x1, y1, x2, y2 in edges) and all(
        x + w <= across and y + h <= down for x, y, w, h in edges
    ):
        return "the corners are out of order, so the boxes may be [x, y, width, height]"
    if box_format != "fractions" and 0 < max(edge for box in boxes for edge in box.edges) <= 1:
        return "the coordinates seem to be fractions of the image; see the box_format setting"
    return None


def _to_original(edges: list[float], box_format: BoxFormat, frame: Frame, size: tuple[int, int]) -> Box:
    (x1, x2), (y1, y2) = sorted(edges[0::2]), sorted(edges[1::2])
    seen = Box(x1, y1, x2, y2)
    if scale := _SCALES.get(box_format):
        seen = seen.scaled(frame.width / scale, frame.height / scale)
    inner = Box(seen.x1 - frame.left, seen.y1 - frame.top, seen.x2 - frame.left, seen.y2 - frame.top)
    return inner.scaled(size[0] / frame.inner_width, size[1] / frame.inner_height)


def _gaps(text: str, boxes: list[Written]) -> list[str]:
    """The text before each box, and after the last."""
    ends, starts = [0, *(box.end for box in boxes)], [*(box.start for box in boxes), len(text)]
    return [text[end:start] for end, start in zip(ends, starts, strict=True)]


def _before_any_prose(text: str, boxes: list[Written], names: Names) -> list[Written]:
    """Some servers give reasoning with no tag, so in a reply that was cut off only an opening list is an answer."""
    for place, gap in enumerate(_gaps(text, boxes)[:-1]):
        rest = _REFERENCE.sub(" ", gap)
        is_label = exact_owner(rest, names) is not None or (_ATTACHED.search(rest) and len(words(rest)) <= 3)
        if names_a_thing(rest) and not is_label:
            return boxes[:place]
    return boxes


def _attributed(text: str, boxes: list[Written], names: Names) -> list[_Claim]:
    gaps = _gaps(text, boxes)
    after = [gap.partition("\n")[0] for gap in gaps[1:]]
    # Prose names a box before it ("cat: [...]") or, all through one reply, after it ("[...] cat").
    lead = gaps[0].rpartition("\n")[2]
    is_led = _ATTACHED.search(lead) or _REFERENCE.search(lead) or owners(_last_clause(lead, names), names)
    names_follow = bool(after) and not is_led and names_a_thing(after[0]) and names_a_thing(after[-1])
    found: list[_Claim] = []
    for box, before, behind in zip(boxes, gaps, after, strict=False):
        if labels := box.labels or _REFERENCE.findall(before)[-1:] or _key_if_a_name(box, names):
            found.append(_labelled(box, labels, names))
        elif names_follow:  # unless the first box has a word before it too, so that it can be read both ways
            found.append(_Claim(box, []) if names_a_thing(lead) else _labelled(box, [behind.strip(" ,;)")], names))
        elif found and not words(before) and len(found[-1].owners) < 2:  # one name, then a list of boxes
            found.append(replace(found[-1], box=box))
        else:
            found.append(_in_prose(box, before, names))
    if len(found) > 2 and found[0].is_bare and not boxes[-1].labels and names_a_thing(gaps[-1]):
        return []  # the first box has no name before it and the last has one after it, so each name may follow its box
    return found


def _in_prose(box: Written, before: str, names: Names) -> _Claim:
    clause = _last_clause(before, names)
    if (exact := exact_owner(clause, names)) is not None:
        return _Claim(box, [exact], is_exact=True)
    adjacent = adjacent_owners(clause, names) if before.endswith(clause) else None
    is_bare = not names_a_thing(clause) and not _ATTACHED.search(before)
    return _Claim(box, owners(clause, names) if adjacent is None else adjacent, is_bare=is_bare)


def _last_clause(text: str, names: Names) -> str:
    """The last that says anything: a heading may have "Bounding box:" between it and its box."""
    clauses = reversed(_CLAUSE_END.split(text))
    return next((clause for clause in clauses if names_a_thing(clause) or owners(clause, names)), "")


def _key_if_a_name(box: Written, names: Names) -> list[str]:
    return [box.key] if exact_owner(box.key, names) is not None else []  # an entity may be a box


def _labelled(box: Written, labels: list[str], names: Names) -> _Claim:
    """Among several texts, only one that is just a name counts: the others may describe what lies around."""
    exact = {exact_owner(label, names) for label in labels} - {None}
    if len(exact) == 1:
        return _Claim(box, [OBJECT if OBJECT in exact else SUBJECT], is_exact=True)
    return _Claim(box, label_owners(labels[0], names) if len(labels) == 1 else [])


def _assign(found: list[_Claim], is_same_name: bool) -> list[Written | None]:
    if is_same_name:
        return [*(each.box for each in found if each.owners or each.is_bare), None, None][:2]
    if len(found) == 2 and found[1].is_bare and not found[1].owners:
        first, second = found  # "A and B are at [...] and [...]", or two bare boxes in the order asked
        if first.owners == [OBJECT, SUBJECT]:
            return [second.box, first.box]
        if first.owners == [SUBJECT, OBJECT] or (first.is_bare and not first.owners):
            return [first.box, second.box]
    ranked = sorted(found, key=lambda each: not each.is_exact)  # of several boxes with one label, the first counts
    return [next((each.box for each in ranked if each.owners == [entity]), None) for entity in (SUBJECT, OBJECT)]


# Reading Molmo's points. A point has no extent, so each gets a box of one size, which says only where it is.

_POINT_SHARE = 0.2  # of each side of the image, which the box around a point takes
# The image's number, then each point's own number, x and y, from 0 to 1000.
_POINTS = re.compile(r'<points\b[^<>]*?\bcoords="1((?: \d{1,4} \d{1,4} \d{1,4})+)"')


def molmo_points(text: str) -> list[tuple[float, float]]:
    numbers = [int(number) for tag in _POINTS.findall(text) for number in tag.split()]
    return list(zip(numbers[1::3], numbers[2::3], strict=True))


def read_points(reply: str, frame: Frame, size: tuple[int, int], cut_off: bool = False) -> Found:
    """A box around each point of a reply about one entity, in pixels of the original."""
    answer, _ = after_thoughts(reply)
    if answer is None:
        return Found([], STILL_THINKING)
    points = molmo_points(answer)
    if any(max(point) > 1000 for point in points):
        return Found([], "the coordinates are not between 0 and 1000; see the box_format setting")
    places = [_to_original([x, y, x, y], "thousandths", frame, size) for x, y in points]
    why = "the reply was cut off" if cut_off else "the reply has no point for it"
    return Found([_around(place.x1, place.y1, *size) for place in places], why)


def _around(x: float, y: float, width: int, height: int) -> Box:
    """At an edge it is moved and not clipped: geometry would read boxes of two sizes as one inside the other."""
    across, down = round(width * _POINT_SHARE), round(height * _POINT_SHARE)
    left = min(max(round(x - across / 2), 0), width - across)
    top = min(max(round(y - down / 2), 0), height - down)
    return Box(left, top, left + across, top + down)
