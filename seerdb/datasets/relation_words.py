"""The words of a relation question: which phrases are relations, and which texts are the name of one thing."""

import re


def _any_of(phrases: str) -> str:
    return "|".join(sorted((phrase.strip() for phrase in phrases.split(",")), key=len, reverse=True))


# "On the left side of" is absent: of a road or a bed, it means a part of that thing.
RELATION = _any_of(
    """left of, right of, to the left of, to the right of, on the left of, on the right of, at the left of,
    at the right of, at the left side of, at the right side of, above, over, on, on top of, below, under, beneath,
    underneath, in, inside, inside of, within, contains, containing, in front of, behind, near, next to, beside, close to,
    far from, away from, far away from, touching, facing, facing away from, at the edge of, at the back of,
    at the side of, in the middle of, parallel to, perpendicular to, surrounding, enclosed by, part of, across from,
    adjacent to, attached to, detached from, connected to, alongside, opposite to, outside, outside of, out of, ahead of,
    against, toward, down from, beyond, blocking, by, off, into, across, along, around, through"""
)
POSTURE = _any_of(
    """sitting, standing, lying, laying, resting, parked, placed, located, positioned, sits, sit, stands, stand, lies, lie,
    rests, rest"""
)

_NEGATIONS = "not no never neither nor none cannot without except least unlikely"
_CLAUSES = "and or but between than when while if after before once as from that which who where is are was were be"
_PRONOUNS = "you your yourself me my us our we it its them their he him his she her this these those each another"
_PLACES = """left right front back top bottom side middle center centre corner edge foreground background distance
    image images photo photograph scene view frame figure chart diagram graph video viewer camera"""
_IN_NO_NAME = {*f"{_NEGATIONS} {_CLAUSES} {_PRONOUNS}".split()}
_IN_NO_PLAIN_NAME = {
    *_PLACES.split(),
    *"a an the to at with for up down next close far away picture there here some any all both same other".split(),
    *"directly just almost nearly slightly partly partially completely fully also still only very together".split(),
    *(phrase for phrase in f"{RELATION}|{POSTURE}".split("|") if " " not in phrase),
}
_ADJECTIVES = {
    *"red orange yellow green blue purple pink brown black white gray grey silver golden dark striped".split(),
    *"big large small little tall short long round old young wooden metal plastic empty open closed".split(),
}
_COMPOUNDS = {
    name.strip()
    for name in """traffic light, fire hydrant, stop sign, parking meter, sports ball, baseball bat, baseball glove,
    tennis racket, wine glass, hot dog, potted plant, dining table, cell phone, teddy bear, hair drier, hair dryer,
    coffee table, coffee cup, trash can, street sign, street light, traffic cone, remote control, water bottle""".split(
        ","
    )
}
_NOUNS_LIKE_VERBS = {*"building ceiling painting railing awning ring wing swing string bed shed sled seed".split()}
_WORD = r"[^\W_]+(?:['’-][^\W_]+)*"
_MARKED = re.compile(r" \((?:annotated|highlighted|marked) (?:by|with) (?:the|a) [a-z]+ box\)$", re.IGNORECASE)


def without_mark(name: str) -> str:
    """Without a note such as "(annotated by the red box)"."""
    return _MARKED.sub("", name)


def _words(name: str) -> list[str]:
    """None, unless it is a bare phrase."""
    bare = without_mark(name).lower()
    return bare.split() if re.fullmatch(rf"{_WORD}(?: {_WORD})*", bare) else []


def is_name(name: str) -> bool:
    """For a place in a template that only a name can fill. It may describe its thing: "person holding the cup"."""
    words = _words(name)
    return (
        0 < len(words) <= 10
        and _IN_NO_NAME.isdisjoint(words)
        and {"left", "right"}.isdisjoint(words)
        and not any(word.endswith(("n't", "n’t")) for word in words)
        and not (words[0] in _PLACES.split() and (len(words) == 1 or words[1] == "of"))
    )


def is_plain_name(name: str) -> bool:
    """For a caption, where any preposition or verb could belong to the relation."""
    words = _words(name)
    if not is_name(name) or len(words) > 5 or not _IN_NO_PLAIN_NAME.isdisjoint(words):
        return False
    return len(words) == 1 or words[-1] in _NOUNS_LIKE_VERBS or not words[-1].endswith(("ing", "ed"))


def is_sure_name(name: str) -> bool:
    """For a yes/no question, whose last word may be what it asks: "Is the cat on the table black?"."""
    words = _words(name)
    if not is_plain_name(name) or (len(words) > 1 and words[-1] in _ADJECTIVES):
        return False
    return _ADJECTIVES.issuperset(words[: -2 if " ".join(words[-2:]) in _COMPOUNDS else -1])


def may_end_in_verb(name: str, is_one_thing: bool) -> bool:
    """For a caption with no known verb: "a dog jumps", "people look". After "a", only a verb ends in s."""
    if is_one_thing:
        return bool(re.fullmatch(r".+ \w+[^su]s", name))
    return not is_sure_name(name)
