"""Which entity a label or a clause is about. "The fork beside the cup" and "cup holder" are not about the cup."""

import re
from collections.abc import Iterator

SUBJECT, OBJECT = 0, 1
Names = tuple[str, str]

_MARKUP = re.compile(r"<\|?/?[\w:]+\|?>")
_WORD = r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+"  # Chinese and Japanese have no spaces
_TOKEN = re.compile(rf"{_WORD}|[,，()/]")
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
        if (joint != "and") if found else not (is_aside or joint == "("):
            break
    return list(dict.fromkeys(found))


def _phrases(text: str, names: Names) -> Iterator[tuple[str, list[str | int]]]:
    """Each phrase with the word or mark before it. Names become entities, the longer first: "hot dog" has no "dog"."""
    tokens: list[str | int] = _TOKEN.findall(_MARKUP.sub(" ", text).casefold())
    stems = list if _stems(words(names[0])) == _stems(words(names[1])) else _stems  # "wheel" and "wheels"
    for entity in sorted((SUBJECT, OBJECT), key=lambda entity: -len(names[entity])):
        name, place = stems(_TOKEN.findall(names[entity].casefold())), 0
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
