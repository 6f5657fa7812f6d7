"""Reading the subject's and object's boxes from a grounder's reply. When in doubt, a box is missing, not guessed."""

import json
import re
from dataclasses import dataclass

from seerdb.core.boxes import Box, Pair, checked_pair
from seerdb.core.models import BoxFormat
from seerdb.core.requests import Frame

_NUMBER = r"""["']?(-?\d{1,9}(?:\.\d{1,20})?|-?\.\d{1,20})["']?"""
_GAP = r"\s{0,40}"
_COMMA = rf"{_GAP},{_GAP}"
_BOX = re.compile(
    "|".join(
        [
            rf"[\[(]{_GAP}{_COMMA.join([_NUMBER] * 4)}{_GAP}[\])]",
            _COMMA.join([rf"[\[(]{_GAP}{_NUMBER}{_COMMA}{_NUMBER}{_GAP}[\])]"] * 2),
            _COMMA.join(rf"""{edge}["']?{_GAP}[:=]{_GAP}{_NUMBER}""" for edge in ("x1", "\\W?y1", "\\W?x2", "\\W?y2")),
        ]
    )
)
_LABEL = re.compile(r"""["'](?:label|name|entity)["']\s*:\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)')""")
_REFERENCE = re.compile(r"(?:<ref>|<\|object_ref_start\|>)([^<]*)<")
_MARKUP = re.compile(r"</?\|?\w+\|?>")
_CLAUSE_END = re.compile(r"[\n;]|\.\s")
_SCALES = {"thousandths": 1000, "tagged": 1000, "fractions": 1}
_SUBJECT, _OBJECT = 0, 1
_LONGEST_ENTRY = 2000  # characters searched around a box for its JSON label


@dataclass
class _Found:
    edges: list[float]
    owners: list[int]  # the entities that its label names, in the order named
    labelled: bool  # whether it has an explicit label, which rules out assigning it by order


def parse_pair(
    reply: str,
    names: tuple[str, str],
    box_format: BoxFormat,
    frame: Frame,
    size: tuple[int, int],
    cut_off: bool = False,
) -> Pair:
    """The pair in pixels of the original, whose size is `size` and which the model saw as `frame`."""
    _, closed, answer = reply.rpartition("</think>")
    if "<think>" in answer or (not closed and "<think>" in reply):
        return checked_pair(None, None, *size, "the reply ended while the model was still thinking")
    found = _find_boxes(answer, names)
    chosen = _assign(found, same_name=_words(names[0]) == _words(names[1]))
    if cut_off:
        why = "the reply was cut off"
    else:
        why = "no box in the reply has its name" if found else "the reply has no box"
    if box_format == "fractions" and any(edges and max(edges) > 2 for edges in chosen):
        return checked_pair(None, None, *size, "the coordinates are not between 0 and 1; see the box_format setting")
    subject, object = (_to_original(edges, box_format, frame, size) if edges else None for edges in chosen)
    return checked_pair(subject, object, *size, why)


def _to_original(edges: list[float], box_format: BoxFormat, frame: Frame, size: tuple[int, int]) -> Box:
    (x1, x2), (y1, y2) = sorted(edges[0::2]), sorted(edges[1::2])
    seen = Box(x1, y1, x2, y2)
    if scale := _SCALES.get(box_format):
        seen = seen.scaled(frame.width / scale, frame.height / scale)
    inner = Box(seen.x1 - frame.left, seen.y1 - frame.top, seen.x2 - frame.left, seen.y2 - frame.top)
    return inner.scaled(size[0] / frame.inner_width, size[1] / frame.inner_height)


def _find_boxes(text: str, names: tuple[str, str]) -> list[_Found]:
    matches = list(_BOX.finditer(text))
    if not matches:
        return []
    cuts = [0, *(edge for match in matches for edge in match.span()), len(text)]
    between = [text[start:end] for start, end in zip(cuts[0::2], cuts[1::2], strict=True)]
    # Prose names a box before it ("cat: [...]") or, all through one reply, after it ("[...] cat").
    same_line = between[0].rpartition("\n")[2]
    names_follow = not _named(same_line, names) and bool(_named(between[-1].partition("\n")[0], names))
    found: list[_Found] = []
    for index, match in enumerate(matches):
        edges = [float(number) for number in match.groups() if number is not None]
        before = between[index]
        references = _REFERENCE.findall(before)
        label = _json_label(text, match) or (references[-1] if references else None)
        if label is not None:
            found.append(_Found(edges, _named(label, names, whole_label=True), labelled=True))
        elif names_follow:
            found.append(_Found(edges, _named(between[index + 1].partition("\n")[0], names), labelled=False))
        elif found and not _words(before) and len(found[-1].owners) == 1:  # one name, then a list of boxes
            found.append(_Found(edges, found[-1].owners, found[-1].labelled))
        else:
            clauses = [clause for clause in _CLAUSE_END.split(before) if _words(clause)]
            owners = _named(clauses[-1], names) if clauses else []
            # "sofa: [...]" labels a box as something else; "Here they are: [...]" does not.
            titled = bool(clauses) and clauses[-1].rstrip().endswith(":") and len(_words(clauses[-1])) <= 2
            found.append(_Found(edges, owners, labelled=titled))
    return found


def _json_label(text: str, match: re.Match[str]) -> str | None:
    """The label in the JSON object around a box, which may lack its closing brace."""
    before = text[max(0, match.start() - _LONGEST_ENTRY) : match.start()]
    if before.rfind("{") <= before.rfind("}"):
        return None
    after = re.split(r"[{}]", text[match.end() : match.end() + _LONGEST_ENTRY], maxsplit=1)
    label = _LABEL.search(before[before.rfind("{") :] + after[0])
    if not label:
        return "\0" if len(after) == 1 else None  # cut off before its label, so nobody's
    try:
        return json.loads(f'"{label[1]}"') if label[1] is not None else label[2]
    except ValueError:
        return label[1]


def _words(text: str) -> list[str]:
    return [word.removesuffix("s") or word for word in re.findall(r"[^\W_]+", _MARKUP.sub(" ", text).casefold())]


def _named(text: str, names: tuple[str, str], whole_label: bool = False) -> list[int]:
    """The entities that a text names, in order. "hot dog" does not also name "dog"."""
    if whole_label:
        exact = [entity for entity in (_SUBJECT, _OBJECT) if text.strip().casefold() == names[entity].casefold()]
        roles = [entity for entity, role in enumerate(("subject", "object")) if _words(text) == [role]]
        if exact or roles:
            return (exact or roles)[:1]
    line = f" {' '.join(_words(text))} "
    places = {}
    for entity in sorted((_SUBJECT, _OBJECT), key=lambda entity: -len(names[entity])):
        name = " ".join(_words(names[entity]))
        if name and (place := line.find(f" {name} ")) >= 0:
            places[entity] = place
            line = re.sub(f"(?<= ){re.escape(name)}(?= )", "#" * len(name), line)
    return sorted(places, key=lambda entity: places[entity])


def _assign(found: list[_Found], same_name: bool) -> list[list[float] | None]:
    if same_name:
        named = [box.edges for box in found if box.owners or not box.labelled]
        return [*named, None, None][:2]
    # Of several boxes with one label, the first counts.
    chosen = [next((box.edges for box in found if box.owners == [entity]), None) for entity in (_SUBJECT, _OBJECT)]
    if len(found) != 2 or all(chosen):
        return chosen
    first, second = found
    if not any(chosen) and not first.labelled and not second.labelled and not second.owners:
        # "A and B are at [...] and [...]", or two bare boxes in the order asked.
        return [second.edges, first.edges] if first.owners == [_OBJECT, _SUBJECT] else [first.edges, second.edges]
    # "the cat beside the dog" names both, and is the one that the other box leaves over.
    both = next((box.edges for box in found if len(box.owners) == 2), None)
    return [edges or both for edges in chosen] if any(chosen) else chosen
