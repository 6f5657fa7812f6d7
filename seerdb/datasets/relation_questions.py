"""Reading a benchmark's question as a relation between two named things.

A wrong relation would be a wrong number, so the whole text must fit a known shape. Anything else is refused with a reason.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from seerdb.core.markup import PLACEHOLDER
from seerdb.core.relations import FAMILY_OF, INVERSE, canonical

# The words of a relation question: which phrases are relations, and which texts are the name of one thing.


def _any_of(phrases: str) -> str:
    return "|".join(sorted((phrase.strip() for phrase in phrases.split(",")), key=len, reverse=True))


# "On the left side of" is absent: of a road or a bed, it means a part of that thing.
_RELATION = _any_of(
    """left of, right of, to the left of, to the right of, on the left of, on the right of, at the left of,
    at the right of, at the left side of, at the right side of, above, over, on, on top of, below, under, beneath,
    underneath, in, inside, inside of, within, contains, containing, in front of, behind, near, next to, beside, close to,
    far from, away from, far away from, touching, facing, facing away from, at the edge of, at the back of,
    at the side of, in the middle of, parallel to, perpendicular to, surrounding, enclosed by, part of, across from,
    adjacent to, attached to, detached from, connected to, alongside, opposite to, outside, outside of, out of, ahead of,
    against, toward, down from, beyond, blocking, by, off, into, across, along, around, through"""
)
_POSTURE = _any_of(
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
    *(phrase for phrase in f"{_RELATION}|{_POSTURE}".split("|") if " " not in phrase),
}
_ADJECTIVES = {
    *"red orange yellow green blue purple pink brown black white gray grey silver golden dark striped".split(),
    *"big large small little tall short long round old young wooden metal plastic empty open closed".split(),
}
_COMPOUNDS = _any_of(
    """traffic light, fire hydrant, stop sign, parking meter, sports ball, baseball bat, baseball glove,
    tennis racket, wine glass, hot dog, potted plant, dining table, cell phone, teddy bear, hair drier, hair dryer,
    coffee table, coffee cup, trash can, street sign, street light, traffic cone, remote control, water bottle"""
).split("|")
_NOUNS_LIKE_VERBS = {*"building ceiling painting railing awning ring wing swing string bed shed sled seed".split()}
_WORD = r"[^\W_]+(?:['’-][^\W_]+)*"
_BOX_NOTE = re.compile(r" \((?:annotated|highlighted|marked) (?:by|with) (?:the|a) [a-z]+ box\)$", re.IGNORECASE)


def without_box_note(name: str) -> str:
    """Without a note such as "(annotated by the red box)"."""
    return _BOX_NOTE.sub("", name)


def _words(name: str) -> list[str]:
    """None, unless it is a bare phrase."""
    bare = without_box_note(name).lower()
    return bare.split() if re.fullmatch(rf"{_WORD}(?: {_WORD})*", bare) else []


def _is_name(name: str) -> bool:
    """For a place in a template that only a name can fill. It may describe its thing: "person holding the cup"."""
    words = _words(name)
    return (
        0 < len(words) <= 10
        and _IN_NO_NAME.isdisjoint(words)
        and {"left", "right"}.isdisjoint(words)
        and not any(word.endswith(("n't", "n’t")) for word in words)
        and not (words[0] in _PLACES.split() and (len(words) == 1 or words[1] == "of"))
    )


def _is_plain_name(name: str) -> bool:
    """For a caption, where any preposition or verb could belong to the relation."""
    words = _words(name)
    if not _is_name(name) or len(words) > 5 or not _IN_NO_PLAIN_NAME.isdisjoint(words):
        return False
    return len(words) == 1 or words[-1] in _NOUNS_LIKE_VERBS or not words[-1].endswith(("ing", "ed"))


def _is_sure_name(name: str) -> bool:
    """For a yes/no question, whose last word may be what it asks: "Is the cat on the table black?"."""
    words = _words(name)
    if not _is_plain_name(name) or (len(words) > 1 and words[-1] in _ADJECTIVES):
        return False
    noun_words = 2 if " ".join(words[-2:]) in _COMPOUNDS else 1
    return _ADJECTIVES.issuperset(words[:-noun_words])


def _may_end_in_verb(name: str, is_one_thing: bool) -> bool:
    """For a caption with no known verb: "a dog jumps", "people look". After "a", only a verb ends in s."""
    if is_one_thing:
        return bool(re.fullmatch(r".+ \w+[^su]s", name))
    return not _is_sure_name(name)


# The shapes of question that are read, and the reasons for which others are not.

_NO_RELATION = "not read as one relation between two named things"
_IN_OTHER_FRAME = "asked in 3D, or from a viewpoint that may not be the camera's"
_COMPARES = "compares distances, heights or sizes"
_SAME_NAMES = "the two things have the same name"
_SAME_OPTIONS = "two options mean the same"
_NO_INVERSE = "its options swap the roles of a relation that has no inverse"


class NoRelation(ValueError):
    """Why a row does not qualify."""


class Claim(NamedTuple):
    subject: str
    words: str  # the relation as it is written
    object: str
    text: str = ""  # of a yes/no question: "the cat is beneath the table"


class Choice(NamedTuple):
    subject: str
    object: str
    relations: tuple[str, ...]  # one for each option, in order


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text.replace("<S>", "(?P<subject>.+?)").replace("<O>", "(?P<object>.+?)"), re.IGNORECASE)


_LONGEST = 400  # characters; it also bounds the patterns' backtracking
_IMAGE = r"(?:in|within|according to) (?:the|this) (?:image|picture|photo)(?: provided)?"
_CAMERA = r"from the (?:camera|viewer)['’]s (?:perspective|viewpoint|point of view)"
_SETTING = _pattern(rf"^(?:{_IMAGE}|{_CAMERA}), |,? (?:{_IMAGE}|{_CAMERA})(?=,| concerning |$)")
_INSTRUCTIONS = _pattern(
    r"(?: ?(?:please )?(?:answer (?:directly )?(?:with |using )?(?:yes or no|a single word(?: or (?:number|phrase))?"
    r"|only the letter of the correct option and nothing else|in one (?:word|sentence))"
    r"|select from the following choices|options|choices)[.:]?)*"
)
_OTHER_FRAME = _pattern(
    r"\b(?:if (?:you|i)|imagine|suppose|perspective|viewpoint|point of view|real.world|3d|(?:to|of) (?:you|me|us))\b"
)
_COMPARISON = _pattern(r"\b(?:than|(?:clos|near|farth|furth|high|low|larg|small|tall|bigg|long|short)e(?:r|st))\b")

_YES_NO = _pattern(rf"(?P<verb>is|are) the <S> (?:located |positioned )?(?P<words>{_RELATION}) the <O>")
_CONTAINS = _pattern(r"does the <S> contain the <O>")
_WHERE = _pattern(
    r"(?:considering the relative positions of (?P<pair>.+), )?where (?:is|are) the <S> (?:located |positioned )?"
    r"(?:relative to|in relation to|with respect to) the <O>"
)
_EITHER = _pattern(
    r"(?:is|are) the <S> (?:located |positioned )?(?:(?:to|on) the (?:left|right)(?: of)? or (?:(?:to|on) )?(?:the )?"
    rf"(?:left|right) of|(?:{_RELATION}) or (?:{_RELATION})) the <O>"
)
_PAIR = "(?:the )?<S> and (?:the )?<O>"
_ABOUT_A_PAIR = [
    _pattern(
        rf"what is the spatial (?:relationship|relation|configuration|arrangement) (?:between|of) {_PAIR}"
        r"(?: (?:concerning|in relation to) each other)?"
    ),
    _pattern(rf"how are {_PAIR} positioned (?:in relation|relative) to each other"),
    _pattern(rf"how do the positions of {_PAIR} interact with each other"),
]
_WHICH_IS_TRUE = _pattern(
    r"which (?:caption|statement|sentence)(?: best)? (?:describes the (?:image|picture|photo)|is (?:true|correct))"
)
_THE_OR_NONE = r"the |(?!(?:an?|the) )"
_CAPTION = _pattern(
    rf"(?:there (?:is|are) )?(?:(?P<one_subject>an? )|{_THE_OR_NONE})<S> "
    rf"(?P<verb>(?:(?:is|are) )?(?:(?P<posture>{_POSTURE}) )?)"
    rf"(?P<words>{_RELATION}) (?:(?P<one_object>an? )|{_THE_OR_NONE})<O>"
)


def read_claim(question: str) -> Claim:
    """What a yes/no question claims."""
    asked = _asked(question, ("yes", "no"))
    if found := _YES_NO.fullmatch(asked):
        words = found["words"].lower()
        verb = words if words == "contains" else f"{found['verb'].lower()} {words}"
    elif found := _CONTAINS.fullmatch(asked):
        words = verb = "contains"
    else:
        raise _refusal(asked)
    subject, object = _names(found, _is_sure_name, asked)
    return Claim(subject, words, object, f"the {subject} {verb} the {object}")


def read_choice(question: str, options: Sequence[str]) -> Choice:
    """The relations that a question's options stand for. The answer plays no part, so it cannot show in the roles."""
    asked = _asked(question, options)
    options = [" ".join(option.split()).rstrip(". ") for option in options]
    if len(options) < 2 or max(map(len, options)) > _LONGEST:
        raise _refusal(asked)
    if _WHICH_IS_TRUE.fullmatch(asked):
        return _choice(_captions(options))
    for pattern in _ABOUT_A_PAIR:
        if found := pattern.fullmatch(asked):
            return _choice([_sentence(option, *_names(found, _is_name, asked)) for option in options])
    if found := _WHERE.fullmatch(asked):
        subject, object = _names(found, _is_name, asked)
        if found["pair"] not in (None, f"the {subject} and the {object}", f"the {object} and the {subject}"):
            raise _refusal(asked)
    elif found := _EITHER.fullmatch(asked):
        subject, object = _names(found, _is_sure_name, asked)
    else:
        raise _refusal(asked)
    return _choice([Claim(subject, _option_words(option), object) for option in options])


def check_prompt(own_prompt: str) -> None:
    """A benchmark's prompt can set a viewpoint that its bare question leaves out."""
    if _OTHER_FRAME.search(re.sub(_CAMERA, "", own_prompt, flags=re.IGNORECASE)):
        raise NoRelation(_IN_OTHER_FRAME)


def _asked(question: str, options: Sequence[str]) -> str:
    """The question alone: without its image, its list of options, and words that only say where to look or how to reply."""
    asked, _, rest = " ".join(PLACEHOLDER.sub(" ", question).split()).partition("?")
    for option in sorted(options, key=len, reverse=True):
        rest = re.sub(rf"(?:\([A-Z]\)|\b[A-Z][.:)]) (?i:{re.escape(' '.join(option.split()))})", "", rest)
    if len(asked) > _LONGEST:
        raise NoRelation(_NO_RELATION)
    asked = _SETTING.sub("", asked.strip("'\" "))
    if _OTHER_FRAME.search(f"{asked} {rest}"):
        raise NoRelation(_COMPARES if _COMPARISON.search(asked) else _IN_OTHER_FRAME)
    if len(rest) > _LONGEST or not _INSTRUCTIONS.fullmatch(" ".join(rest.split())):
        raise _refusal(asked)
    return asked


def _refusal(asked: str) -> NoRelation:
    return NoRelation(_COMPARES if _COMPARISON.search(asked) else _NO_RELATION)


def _names(found: re.Match[str], is_good: Callable[[str], bool], asked: str) -> tuple[str, str]:
    subject, object = found["subject"], found["object"]
    if not (is_good(subject) and is_good(object)):
        raise _refusal(asked)
    if subject.lower() == object.lower():
        raise NoRelation(_SAME_NAMES)
    return subject, object


def _option_words(option: str) -> str:
    words = "above" if option.lower() == "on/above" else option.lower()
    if not canonical(words) and not re.fullmatch(_RELATION, words):
        raise NoRelation(_NO_RELATION)
    return words


def _sentence(option: str, first: str, second: str) -> Claim:
    """An option about the two things that its question names."""
    for subject, object in ((first, second), (second, first)):
        shape = rf"the {re.escape(subject)} (?:(?:is|are) (.+)|(contains)) the {re.escape(object)}"
        if found := re.fullmatch(shape, option, re.IGNORECASE):
            return Claim(subject, _option_words(found[1] or found[2]), object)
    raise NoRelation(_NO_RELATION)


def _captions(options: Sequence[str]) -> list[Claim]:
    claims, postures = [], set()
    for option in options:
        if not (found := _CAPTION.fullmatch(option.lower())):
            raise NoRelation(_NO_RELATION)
        subject, object = _names(found, _is_plain_name, "")
        if not found["verb"] and (
            _may_end_in_verb(subject, bool(found["one_subject"])) or _may_end_in_verb(object, bool(found["one_object"]))
        ):
            raise NoRelation(_NO_RELATION)
        claims.append(Claim(subject, found["words"], object))
        postures.add((found["posture"] or "")[:2])  # sit, sits and sitting are one
    if len(postures) > 1:
        raise NoRelation(_NO_RELATION)  # the posture may be what is false
    return claims


def _choice(claims: Sequence[Claim]) -> Choice:
    """Every option as a relation from the first one's subject to its object."""
    subject, object = claims[0].subject, claims[0].object
    names = [canonical(claim.words, scene_graph=True) or claim.words for claim in claims]
    is_about_distance = all(FAMILY_OF.get(name) == "proximity" for name in names)
    relations = []
    for claim, name in zip(claims, names, strict=True):
        if (claim.subject, claim.object) == (object, subject):
            # A wall is not below the picture that is on it.
            if not (inverse := "below" if claim.words == "on top of" else INVERSE.get(name)):
                raise NoRelation(_NO_INVERSE)
            name = inverse
        elif (claim.subject, claim.object) != (subject, object):
            raise NoRelation(_NO_RELATION)
        # What is on a table is near it too, but not next to it.
        relations.append(claim.words if name == "near" and not is_about_distance else name)
    if len({canonical(relation) or relation for relation in relations}) < len(relations):
        raise NoRelation(_SAME_OPTIONS)
    return Choice(subject, object, tuple(relations))
