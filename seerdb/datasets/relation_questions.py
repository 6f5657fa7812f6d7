"""Reading a benchmark's question as a relation between two named things.

A wrong reading would be a wrong number, so the whole text must fit a known shape. Anything else is refused with a reason.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from seerdb.core.markup import PLACEHOLDER
from seerdb.core.relations import FAMILY_OF, INVERSE, canonical
from seerdb.datasets.relation_words import POSTURE, RELATION, is_name, is_plain_name, is_sure_name, may_end_in_verb

NO_RELATION = "not read as one relation between two named things"
OTHER_FRAME = "asked in 3D, or from a viewpoint that may not be the camera's"
COMPARISON = "compares distances, heights or sizes"
SAME_NAMES = "the two things have the same name"
SAME_OPTIONS = "two options mean the same"
NO_INVERSE = "its options swap the roles of a relation that has no inverse"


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

_YES_NO = _pattern(rf"(?P<verb>is|are) the <S> (?:located |positioned )?(?P<words>{RELATION}) the <O>")
_CONTAINS = _pattern(r"does the <S> contain the <O>")
_WHERE = _pattern(
    r"(?:considering the relative positions of (?P<pair>.+), )?where (?:is|are) the <S> (?:located |positioned )?"
    r"(?:relative to|in relation to|with respect to) the <O>"
)
_EITHER = _pattern(
    r"(?:is|are) the <S> (?:located |positioned )?(?:(?:to|on) the (?:left|right)(?: of)? or (?:(?:to|on) )?(?:the )?"
    rf"(?:left|right) of|(?:{RELATION}) or (?:{RELATION})) the <O>"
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
    rf"(?P<verb>(?:(?:is|are) )?(?:(?P<posture>{POSTURE}) )?)"
    rf"(?P<words>{RELATION}) (?:(?P<one_object>an? )|{_THE_OR_NONE})<O>"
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
    subject, object = _names(found, is_sure_name, asked)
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
            return _choice([_sentence(option, *_names(found, is_name, asked)) for option in options])
    if found := _WHERE.fullmatch(asked):
        subject, object = _names(found, is_name, asked)
        if found["pair"] not in (None, f"the {subject} and the {object}", f"the {object} and the {subject}"):
            raise _refusal(asked)
    elif found := _EITHER.fullmatch(asked):
        subject, object = _names(found, is_sure_name, asked)
    else:
        raise _refusal(asked)
    return _choice([Claim(subject, _option_words(option), object) for option in options])


def check_prompt(own_prompt: str) -> None:
    """A benchmark's prompt can set a viewpoint that its bare question leaves out."""
    if _OTHER_FRAME.search(re.sub(_CAMERA, "", own_prompt, flags=re.IGNORECASE)):
        raise NoRelation(OTHER_FRAME)


def _asked(question: str, options: Sequence[str]) -> str:
    """The question alone: without its image, its list of options, and words that only say where to look or how to reply."""
    asked, _, rest = " ".join(PLACEHOLDER.sub(" ", question).split()).partition("?")
    for option in sorted(options, key=len, reverse=True):
        rest = re.sub(rf"(?:\([A-Z]\)|\b[A-Z][.:)]) (?i:{re.escape(' '.join(option.split()))})", "", rest)
    if len(asked) > _LONGEST:
        raise NoRelation(NO_RELATION)
    asked = _SETTING.sub("", asked.strip("'\" "))
    if _OTHER_FRAME.search(f"{asked} {rest}"):
        raise NoRelation(COMPARISON if _COMPARISON.search(asked) else OTHER_FRAME)
    if len(rest) > _LONGEST or not _INSTRUCTIONS.fullmatch(" ".join(rest.split())):
        raise _refusal(asked)
    return asked


def _refusal(asked: str) -> NoRelation:
    return NoRelation(COMPARISON if _COMPARISON.search(asked) else NO_RELATION)


def _names(found: re.Match[str], is_good: Callable[[str], bool], asked: str) -> tuple[str, str]:
    subject, object = found["subject"], found["object"]
    if not (is_good(subject) and is_good(object)):
        raise _refusal(asked)
    if subject.lower() == object.lower():
        raise NoRelation(SAME_NAMES)
    return subject, object


def _option_words(option: str) -> str:
    words = "above" if option.lower() == "on/above" else option.lower()
    if not canonical(words) and not re.fullmatch(RELATION, words):
        raise NoRelation(NO_RELATION)
    return words


def _sentence(option: str, first: str, second: str) -> Claim:
    """An option about the two things that its question names."""
    for subject, object in ((first, second), (second, first)):
        shape = rf"the {re.escape(subject)} (?:(?:is|are) (.+)|(contains)) the {re.escape(object)}"
        if found := re.fullmatch(shape, option, re.IGNORECASE):
            return Claim(subject, _option_words(found[1] or found[2]), object)
    raise NoRelation(NO_RELATION)


def _captions(options: Sequence[str]) -> list[Claim]:
    claims, postures = [], set()
    for option in options:
        if not (found := _CAPTION.fullmatch(option.lower())):
            raise NoRelation(NO_RELATION)
        subject, object = _names(found, is_plain_name, "")
        if not found["verb"] and (
            may_end_in_verb(subject, bool(found["one_subject"])) or may_end_in_verb(object, bool(found["one_object"]))
        ):
            raise NoRelation(NO_RELATION)
        claims.append(Claim(subject, found["words"], object))
        postures.add((found["posture"] or "")[:2])  # sit, sits and sitting are one
    if len(postures) > 1:
        raise NoRelation(NO_RELATION)  # the posture may be what is false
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
                raise NoRelation(NO_INVERSE)
            name = inverse
        elif (claim.subject, claim.object) != (subject, object):
            raise NoRelation(NO_RELATION)
        # What is on a table is near it too, but not next to it.
        relations.append(claim.words if name == "near" and not is_about_distance else name)
    if len({canonical(relation) or relation for relation in relations}) < len(relations):
        raise NoRelation(SAME_OPTIONS)
    return Choice(subject, object, tuple(relations))
