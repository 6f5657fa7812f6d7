"""Which entity a label or a clause is about. "The fork beside the cup" and "cup holder" are not about the cup."""

import re
from collections.abc import Iterator

SUBJECT, OBJECT = 0, 1
Names = tuple[str, str]

_MARKUP = re.compile(r"<\|?/?[\w:]+\|?>")
_BREAKS = {",", "(", ")", "and", "but", "while", "whereas"}
_DENIALS = {"no", "not", "none", "cannot", "t", "without", "missing", "absent"}
_RELATIONS = set(
    """above across against along alongside around behind below beneath beside between by containing holding in
    inside near nearby next on opposite over under underneath wearing with within left right""".split()
)
_ARRIVALS = {"is", "are", "image", "picture", "photo", "scene"}  # after which a relation word's phrase is over
# Words that name no thing.
_FILLER = set(
    """is are image
    a an the this that these those it its they their there here i we you s of for at to from as and in which
    both two sure okay ok yes certainly answer output result results json python plaintext following follows
    below respectively be was were has have see seen found find located positioned placed situated appears
    appear lies sits stands sitting standing lying occupies spans detected given requested visible
    approximately about around roughly bounding box boxes bbox bboxes 2d coordinate coordinates position
    positions location locations region area""".split()
)
_MAY_FOLLOW = _FILLER | _RELATIONS | {"can"}  # a name, without making it part of another


def words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", _MARKUP.sub(" ", text).casefold())


def names_a_thing(text: str) -> bool:
    return any(word not in _FILLER and not word.isdigit() for word in words(text))


def _stems(text_words: list[str]) -> list[str]:
    return [word.removesuffix("s") or word for word in text_words]


def same_name(first: str, second: str) -> bool:
    return _stems(words(first)) == _stems(words(second))


def exact_owner(label: str, names: Names) -> int | None:
    """The entity whose name, or whose role, is the whole label."""
    plain = words(label)
    for candidates in (names, ("subject", "object")):
        for entity, name in enumerate(candidates):
            if plain and plain == words(name):
                return entity
    return next((entity for entity, name in enumerate(names) if plain and same_name(label, name)), None)


def owners(text: str, names: Names) -> list[int]:
    """The entities that a text is about, in the order named. It is read from its end, where the box follows."""
    found: list[int] = []
    for joint, phrase in reversed(list(_phrases(text, names))):
        if _DENIALS.intersection(phrase):
            break
        own = [entity for place, entity in enumerate(phrase) if isinstance(entity, int) and _is_head(phrase, place)]
        found = own + found
        is_aside = all(word in _FILLER for word in phrase) or any(word in _RELATIONS for word in phrase[:3])
        if (joint != "and") if found else not (is_aside or joint == "("):
            break
    return list(dict.fromkeys(found))


def _phrases(text: str, names: Names) -> Iterator[tuple[str, list[str | int]]]:
    """Each phrase with the word or mark before it. Names become entities, the longer first: "hot dog" has no "dog"."""
    tokens: list[str | int] = re.findall(r"[^\W_]+|[,()]", _MARKUP.sub(" ", text).casefold())
    for entity in sorted((SUBJECT, OBJECT), key=lambda entity: -len(names[entity])):
        name, place = _stems(re.findall(r"[^\W_]+|[,()]", names[entity].casefold())), 0
        while name and place < len(tokens):
            span = tokens[place : place + len(name)]
            if _stems([token for token in span if isinstance(token, str)]) == name and tokens[place - 1 : place] != [
                "bounding"
            ]:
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
    following = next((word for word in phrase[place + 1 :] if word != "s"), "at")
    if isinstance(following, str) and following not in _MAY_FOLLOW and not following.isdigit():
        return False
    before = [word for word in phrase[:place] if word not in ("the", "a", "an")]
    before = before[:-1] if before[-1:] in (["left"], ["right"]) else before  # "the left cup"
    if before[-1:] == ["of"]:  # "the box of the cup", but not "the handle of the cup"
        return all(word in _FILLER for word in before)
    return next((word for word in reversed(before) if word in _RELATIONS | _ARRIVALS), None) not in _RELATIONS
