"""Finding the boxes in a reply, and which entity each one's label names."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

# Which entity a label or a clause is about. "The fork beside the cup" and "cup holder" are not about the cup.

SUBJECT, OBJECT = 0, 1
Names = tuple[str, str]

_MARKUP = re.compile(r"<\|?/?[\w:]+\|?>")
_WORD = r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+"  # Chinese and Japanese have no spaces
_LABEL_TOKEN = re.compile(rf"{_WORD}|[,，()/]")
_AMOUNTS = set("slice piece pair bunch stack pile group row set box bowl plate cup glass bottle herd flock".split())
_ARTICLES = ("the", "a", "an")
_VERBS = {"is", "are", "has", "have", "holds", "contains"}
_BREAKS = {",", "，", "/", "(", ")", "and", "but", "while", "whereas"}
_DENIALS = {"no", "not", "none", "cannot", "t", "without", "missing", "absent"}
_RELATIONS = set(
    """above across against along alongside around behind below beneath beside between by containing holding in
    inside near nearby next on opposite over under underneath wearing with within left right""".split()
)
_ARRIVALS = {"is", "are", "image", "picture", "photo", "scene"}  # after which a relation word's phrase is over
# Words that name no thing.
_FILLER = set(
    """is are image 在 位 于 的 坐 标 是
    a an the this that these those it its they their there here i we you s of for at to from as and in which
    both two sure okay ok yes certainly answer output result results json python plaintext following follows
    below respectively be was were has have see seen found find located positioned placed situated appears
    appear lies sits stands sitting standing lying occupies spans detected given requested visible
    approximately about around roughly bounding box boxes bbox bboxes 2d coordinate coordinates position
    positions location locations region area""".split()
)
_MAY_FOLLOW = _FILLER | _RELATIONS | _VERBS | {"can", "full"}  # a name, without making it part of another


def words(text: str) -> list[str]:
    return re.findall(_WORD, _MARKUP.sub(" ", text).casefold())


def names_a_thing(text: str) -> bool:
    return any(word not in _FILLER and not word.isdigit() for word in words(text))


def _stems(text_words: list[str]) -> list[str]:
    return [word.removesuffix("s") or word for word in text_words]


def same_name(first: str, second: str) -> bool:
    return words(first) == words(second)


def exact_owner(label: str, names: Names) -> int | None:
    """The entity whose name, or whose role, is the whole label."""
    plain = words(label)
    for candidates in (names, ("subject", "object")):
        for entity, name in enumerate(candidates):
            if plain and plain == words(name):
                return entity
    return next((entity for entity, name in enumerate(names) if plain and _stems(plain) == _stems(words(name))), None)


def label_owners(label: str, names: Names) -> list[int]:
    """A label is about what it opens with, as in "cup, white" or "cup/mug"."""
    return owners(re.split(r"[,/]", label)[0], names) or owners(label, names)


def adjacent_owners(text: str, names: Names) -> list[int] | None:
    """If a noun stands right before the box, as in a grounded caption, the box is that noun's. Else None."""
    *_, (_, phrase) = _phrases(text, names)
    if not phrase or not re.search(r"\w[ *]*[\[(]?$", _MARKUP.sub("", text)):
        return None
    if isinstance(last := phrase[-1], int):
        is_part = "of" in phrase[-3:] and not _RELATIONS.intersection(phrase) and not _is_head(phrase, len(phrase) - 1)
        return [] if is_part or _DENIALS.intersection(phrase) else [last]
    return None if last in _MAY_FOLLOW or last.isdigit() else []


def owners(text: str, names: Names) -> list[int]:
    """The entities that a text is about, in the order named. It is read from its end, where the box follows."""
    found: list[int] = []
    for joint, phrase in reversed(list(_phrases(text, names))):
        if _DENIALS.intersection(phrase):
            break
        own = [entity for place, entity in enumerate(phrase) if isinstance(entity, int) and _is_head(phrase, place)]
        found = own + found
        is_aside = all(word in _FILLER for word in phrase) or any(word in _RELATIONS for word in phrase[:3])
        is_aside = is_aside or phrase[0] in _VERBS
        goes_on = joint == "and" if found else (is_aside or joint == "(")
        if not goes_on:
            break
    return list(dict.fromkeys(found))


def _phrases(text: str, names: Names) -> Iterator[tuple[str, list[str | int]]]:
    """Each phrase with the word or sign before it. Names become entities, the longer first: "hot dog" has no "dog"."""
    tokens: list[str | int] = _LABEL_TOKEN.findall(_MARKUP.sub(" ", text).casefold())
    stems = list if _stems(words(names[0])) == _stems(words(names[1])) else _stems  # "wheel" and "wheels"
    for entity in sorted((SUBJECT, OBJECT), key=lambda entity: -len(names[entity])):
        name, place = stems(_LABEL_TOKEN.findall(names[entity].casefold())), 0
        while name and place < len(tokens):
            span = [token for token in tokens[place : place + len(name)] if isinstance(token, str)]
            if stems(span) == name and tokens[place - 1 : place] != ["bounding"]:
                tokens[place : place + len(name)] = [entity]
            place += 1
    joint, phrase = "", list[str | int]()
    for token in tokens:
        if token in _BREAKS:
            yield joint, phrase
            joint, phrase = str(token), []
        else:
            phrase.append(token)
    yield joint, phrase


def _is_head(phrase: list[str | int], place: int) -> bool:
    """Whether the phrase is about the name at this place."""
    after = [word for word in phrase[place + 1 :] if word != "s"]
    if after and not (
        after[0] in _MAY_FOLLOW or _is_participle(after) or (isinstance(after[0], str) and after[0].isdigit())
    ):
        return False
    before = [word for word in phrase[:place] if word not in _ARTICLES]
    before = before[:-1] if before[-1:] in (["left"], ["right"]) else before  # "the left cup"
    if before[-1:] == ["of"]:  # "the box of the cup" and "a slice of pizza", but not "the handle of the cup"
        return all(word in _FILLER | _AMOUNTS for word in before)
    for earlier in reversed(range(place)):
        if phrase[earlier] in _ARRIVALS:
            break
        acts = (
            earlier
            and _is_participle(phrase[earlier:])
            and (phrase[earlier + 1] in _ARTICLES or isinstance(phrase[earlier - 1], int))
        )
        if acts or (phrase[earlier] in _RELATIONS and phrase[earlier] in before):
            return False
    return True


def _is_participle(rest: list[str | int]) -> bool:
    """Whether it opens as "riding a horse" or "filled with tea" does. "bed" alone is a thing."""
    return (
        len(rest) > 1
        and isinstance(rest[0], str)
        and rest[0] not in _FILLER
        and bool(re.fullmatch(r"\w{3,}(ing|ed)", rest[0]))
    )


# Finding boxes in a reply, with the labels that its structure gives them: JSON as models write it, cut off or not.

_DIGITS = r"-?\d{1,9}(?:\.\d{1,20})?|-?\.\d{1,20}"
_NUMBER = rf"""["']?({_DIGITS})["']?"""
_GAP = r"\s{0,40}"
_COMMA = rf"{_GAP},{_GAP}"
_POINT = rf"[\[(]{_GAP}{_NUMBER}{_COMMA}{_NUMBER}{_GAP}[\])]"
_BOX = re.compile(
    "|".join(
        [
            rf"[\[(]{_GAP}{_COMMA.join([_NUMBER] * 4)}{_GAP}[\])]",
            rf"(?<![\])],)(?<![\])], ){_POINT}{_COMMA}{_POINT}(?!{_COMMA}\({_GAP}\d)",  # two corners, not a polygon's
            _COMMA.join(rf"""{edge}["']?{_GAP}[:=]{_GAP}{_NUMBER}""" for edge in ("x1", "\\W?y1", "\\W?x2", "\\W?y2")),
            rf"<box>{_GAP}{'[ ,]{1,4}'.join([_NUMBER] * 4)}{_GAP}</box>",
        ]
    )
)
_TOKEN = re.compile(
    r"""//[^\n]*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[{}\[\]():,]|["'][^\n]*|[^\s{}\[\]():,"'/][^\n{}\[\]():,"/]*"""
)
_OF_THE_AXES = (  # pairs that explain the coordinates
    r"\b(?:range|interval|between|normali[sz]ed to|in|within)(?: of)? [\[(]0, ?10*[\])]"
    r"|\(0, ?0\)[a-z ]{1,30}(?:top|upper)[- ]left|\(10*, ?10*\)[a-z ]{1,30}(?:bottom|lower)[- ]right"
)
_LONE_POINT = re.compile(
    rf"{_OF_THE_AXES}|{_POINT}|<point>{_GAP}{_NUMBER}[ ,]{{1,4}}{_NUMBER}{_GAP}</point>"
    rf"|\A{_GAP}{_NUMBER}{_COMMA}{_NUMBER}{_GAP}\Z"
)
_POINT_LIST = re.compile(rf"\[{_GAP}{_POINT}(?:{_COMMA}{_POINT})*{_GAP},?{_GAP}\]")
_DEEPEST = 20
_LABEL_KEYS = ("label", "name", "entity")
_NAMED_EDGES = (("x1", "y1", "x2", "y2"), ("xmin", "ymin", "xmax", "ymax"), ("left", "top", "right", "bottom"))
_BOX_WORDS = set(
    """box boxes bbox bboxes bb box2d boundingbox bounding 2d xyxy rect region coords coordinates position location""".split()
)
_LIST_WORDS = set("""objects entities items results result detections annotations data output answer""".split())
_NOT_CORNERS = re.compile(r"xywh|cxcy|\bwidth,\s*height\]|\bw,\s*h\]", re.I)
_SAYS_Y_FIRST = re.compile(r"yxyx|y_?min,\s*x_?min|top,\s*left,\s*bottom|y1,\s*x1", re.I)
_SAYS_X_FIRST = re.compile(r"xyxy|bbox_?2d|x_?(1|min)\W[\W\d]{0,40}y_?(1|min)|left,\s*top,\s*right", re.I)
_POINTS = re.compile(r"\bpoints?(_2d)?\b")  # two of which would pass for corners
_Y_FIRST = re.compile(r"(?<![a-z])box_?2d")  # Gemini's and Gemma's key


@dataclass
class Written:
    """Four numbers, as x1, y1, x2, y2, and the part of the reply that holds them."""

    edges: list[float]
    start: int = 0
    end: int = 0
    labels: list[str] = field(default_factory=list)  # its structure's: the one, or several that it may be among
    in_thousandths: bool = False  # by the convention of its key
    key: str = ""
    has_named_edges: bool = False


class _Object(dict[str, Any]):
    is_closed = False


def has_other_layout(text: str) -> bool:
    """Whether the reply says that its numbers are something else than two corners, x first."""
    return bool(_NOT_CORNERS.search(text) or _SAYS_Y_FIRST.search(text)) and not _Y_FIRST.search(text)


def as_asked_y_first(text: str, boxes: list[Written]) -> list[Written] | None:
    """The boxes of a reply that was asked for y first, with or without that key. None if it speaks of another order."""
    is_plain = [not (box.in_thousandths or box.has_named_edges) for box in boxes]
    if any(is_plain) and (_SAYS_X_FIRST.search(text) or _NOT_CORNERS.search(text)):
        return None
    return [
        replace(box, edges=_other_axis_first(box.edges)) if plain else box
        for box, plain in zip(boxes, is_plain, strict=True)
    ]


def written_boxes(text: str) -> list[Written]:
    boxes, place, read = list[Written](), 0, 0
    while (start := text.find("{", place)) >= 0:
        structure, place = _parse(text, start)
        if (inside := list(_walk(structure))) or _POINTS.search(text, start, place):
            boxes += _in_prose(text, read, start)
            for box in inside:
                box.start, box.end = start, place
            boxes, read = boxes + inside, place
    return boxes + _in_prose(text, read, len(text))


def written_points(text: str) -> list[tuple[float, float]]:
    """Each pair of numbers, in the order written. Beside a list of pairs, those in the prose are no answer."""
    text = " ".join(match[0] for match in _POINT_LIST.finditer(text)) or text
    return [(pair[0], pair[1]) for match in _LONE_POINT.finditer(text) if (pair := _numbers(match))]


def _in_prose(text: str, start: int, end: int) -> list[Written]:
    key = "box_2d" if _Y_FIRST.search(text, start, end) else ""
    return [_box(_numbers(match), key, [], *match.span()) for match in _BOX.finditer(text, start, end)]


def _numbers(match: re.Match[str]) -> list[float]:
    return [float(number) for number in match.groups() if number is not None]


def _box(edges: list[float], key: str, labels: list[str], start: int = 0, end: int = 0) -> Written:
    y_first = bool(_Y_FIRST.search(key))
    return Written(_other_axis_first(edges) if y_first else edges, start, end, labels, y_first, key)


def _other_axis_first(edges: list[float]) -> list[float]:
    y1, x1, y2, x2 = edges
    return [x1, y1, x2, y2]


def _parse(text: str, start: int) -> tuple[_Object, int]:
    """The object that opens at `start`, and its end. Every scalar is text. What was cut off in it is left out."""
    root = _Object()
    stack: list[Any] = [root]
    last, key = "", None  # within an object: the last scalar, and the key that waits for its value
    for found in _TOKEN.finditer(text, start + 1):
        token, top = found[0], stack[-1]
        value: Any = None
        if token in ("}", "]", ")"):
            if isinstance(stack.pop(), _Object):
                top.is_closed = True
            if not stack:
                return root, found.end()
        elif token == ":":
            key = last
        elif token in ("{", "[", "("):
            if len(stack) > _DEEPEST:
                return root, found.end()
            stack.append(value := _Object() if token == "{" else [])
        elif token != "," and not token.startswith("//") and (found.end() < len(text) or _is_quoted(token)):
            value = last = _unquoted(token)
        if value is not None and isinstance(top, list):
            top.append(value)
        elif value is not None and key is not None:
            top.setdefault(key, value)
        key = key if token == ":" or token.startswith("//") else None
    if isinstance(stack[-1], list) and all(isinstance(member, str) for member in stack[-1]):
        stack[-1].clear()
    return root, len(text)


def _is_quoted(token: str) -> bool:
    return len(token) > 1 and token[0] in "\"'" and token[-1] == token[0]


def _unquoted(token: str) -> str:
    if not _is_quoted(token):
        return token.strip()
    with suppress(ValueError):
        return json.loads(f'"{token[1:-1]}"')
    return token[1:-1]


def _is_number(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(_DIGITS, value))


def _edges_in(value: Any) -> list[list[float]]:
    """The boxes that a value is: four numbers, two corners, a text of those, or a list of such."""
    if isinstance(value, str):
        return [_numbers(match)] if (match := _BOX.fullmatch(value) or _BOX.fullmatch(f"[{value}]")) else []
    if not isinstance(value, list):
        return []
    is_corners = len(value) == 2 and all(isinstance(corner, list) and len(corner) == 2 for corner in value)
    numbers = [*value[0], *value[1]] if is_corners else value
    if len(numbers) == 4 and all(map(_is_number, numbers)):
        return [list(map(float, numbers))]
    return [edges for member in value for edges in _edges_in(member)]


def _texts(value: Any) -> list[str]:
    if isinstance(value, str):
        return [] if _is_number(value) or _edges_in(value) or value in ("true", "false", "null") else [value]
    return [text for member in (value.values() if isinstance(value, dict) else value) for text in _texts(member)]


def _key_as_label(key: str) -> list[str]:
    rest = [word for word in words(key) if word not in _BOX_WORDS]
    return [" ".join(rest)] if rest and not _LIST_WORDS.issuperset(rest) else []


def _walk(node: Any) -> Iterator[Written]:
    """A box takes its object's label, else its key, else its object's other texts, else those of the object around."""
    if isinstance(node, list):
        yield from (box for member in node for box in _walk(member))
    if not isinstance(node, _Object):
        return
    inner = {key: list(_walk(value)) for key, value in node.items()}
    fields = {key.casefold(): value for key, value in node.items() if not inner[key]}
    texts = _texts(fields)
    stated = next((found for key in _LABEL_KEYS if (found := _texts(fields.get(key, [])))), None)
    unlabelled = [] if node.is_closed else ["?"]  # it may have been cut off before its label
    plain = {key.replace("_", ""): value for key, value in fields.items()}
    for edges in _NAMED_EDGES:
        if all(_is_number(plain.get(edge)) for edge in edges):
            numbers = [float(plain[edge]) for edge in edges]
            yield Written(numbers, labels=stated or texts or unlabelled, has_named_edges=True)
    has_box_key = any(_edges_in(value) and not _key_as_label(key) for key, value in node.items())
    for key, value in node.items():
        own = _key_as_label(key)
        if own:
            own = _texts(fields.get(own[0], [])) or own  # "subject": "cup", "subject_bbox": [...]
        boxes = [] if _POINTS.search(key) or (own and has_box_key and (stated or texts)) else _edges_in(value)
        labels = stated or own or texts or unlabelled
        is_parallel = len(boxes) > 1 and any(isinstance(v, list) and _texts(v) == labels for v in fields.values())
        for place, edges_found in enumerate(boxes):
            yield _box(edges_found, key.casefold(), labels[place : place + 1] or ["?"] if is_parallel else labels)
        for box in inner[key]:
            box.labels = box.labels or own or stated or texts
            is_nested = _Y_FIRST.search(key) and box.key and not box.in_thousandths  # "box_2d": {"cup": [...]}
            yield _box(box.edges, key, box.labels) if is_nested else box
