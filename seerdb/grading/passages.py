"""The answers that a stretch of a reply asserts: by name, by a comparison, or by restating the question."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from seerdb.core.samples import YES_NO
from seerdb.grading.language import (
    ASIDE,
    CLAUSE_ENDS,
    GOES_ON_ABOUT_IT,
    SENTENCE_END,
    YES_OR_NO,
    after_markup,
    bare,
    folded,
    is_denied,
    lower_in_place,
)
from seerdb.grading.replies import SEVERAL, Answers, Mention

LONGEST_ANSWER = 400  # characters of a text that is tried as an answer whole

_JOINED = re.compile(
    r"""[\s*"')$]{0,8}(?:,? ?(?:(?:or|and|plus)(?: (?:maybe|perhaps|possibly|also))?\b|/|&)|,|(?<= )(?=\([A-Z]\)))\s{0,8}"""
)
_BESIDE_ANOTHER = re.compile(
    r"\b(?:than|or|either|next to|beside|by|near|behind|in front of) (?:(?:the|an?|point|option) )?\W*$"
)


class Passage:
    """A stretch of a reply, with the answers that its question allows."""

    __slots__ = ("_mentions", "answers", "lower", "question", "text")

    def __init__(self, text: str, answers: Answers, question: str) -> None:
        self.text, self.lower, self.answers, self.question = text, lower_in_place(text), answers, question
        self._mentions: list[Mention] | None = None

    def of(self, text: str) -> "Passage":
        return Passage(text, self.answers, self.question)

    def line_at(self, start: int) -> "Passage":
        return self.of(self.text[start : start + LONGEST_ANSWER].partition("\n")[0])

    def ending(self, count: int) -> "Passage":
        """Its last sentences, from the stop that ends the one before them."""
        tail = self.text[-LONGEST_ANSWER:]
        ends = (end for end in SENTENCE_END.finditer(tail) if end.end() < len(tail))
        starts = [end.start() for end in ends if tail[end.start() - 2 : end.start() - 1] != "\n"]  # not a list's "B."
        return self.of(tail[starts[-count] :] if len(starts) >= count else tail)

    def is_after(self, words: re.Pattern[str], mention: Mention) -> bool:
        return bool(words.search(self.lower, max(0, mention.start - 60), mention.start))

    @property
    def mentions(self) -> list[Mention]:
        if self._mentions is None:
            self._mentions = self.answers.mentions(self.text)
        return self._mentions

    def asserted(self) -> Iterator[Mention]:
        lower = self.lower
        denied: Mention | None = None
        for mention in self.mentions:
            between = lower[denied.end : mention.start].strip(" ,()") if denied else None
            goes_with_last = between == "or" or (between == "" and _JOINED.match(lower, mention.end))
            if goes_with_last or is_denied(lower, mention.start, mention.end):
                denied = mention
            else:
                yield mention

    def asserts_other_than(self, answer: str) -> bool:
        return any(each.answer != answer for each in self.asserted())

    def whole(self) -> Mention | None:
        answer = self.answers.exactly(self.text) if len(self.text) <= LONGEST_ANSWER else None
        return Mention(0, len(self.text), answer) if answer else None

    def leading(self) -> Mention | None:
        """The answer with which a line opens."""
        first = self.answers.at_start(self.text)
        if first is None or is_denied(self.lower, first.start, first.end):
            return None
        return first._replace(answer=SEVERAL, decides=False) if self._is_joined_to_another(first) else first

    def only(self) -> Mention | None:
        """The one answer that it asserts."""
        last, is_decided = None, False
        for mention in self.asserted():
            if last and mention.answer != last.answer:
                return Mention(0, 0, SEVERAL)
            last, is_decided = mention, is_decided or (mention.decides and not self.is_beside_another(mention))
        return last if is_decided else None

    def ends_its_clause(self, mention: Mention) -> bool:
        lower, end = self.lower, mention.end
        if not CLAUSE_ENDS.match(lower, end) or lower.startswith((", and ", ", or "), end):
            return False
        return not GOES_ON_ABOUT_IT.match(lower, end) and not self._is_joined_to_another(mention)

    def _is_joined_to_another(self, first: Mention) -> bool:
        if not (joined := _JOINED.match(self.text, first.end)):
            return False
        rest = self.line_at(joined.end())
        others = [self.answers.at_start(rest.text)]
        is_comma = not joined[0].strip(" *\"')$,")  # after which another option may be the subject of a new clause
        for each in rest.mentions[:1]:
            if each.start <= after_markup(rest.text) + len("the (") and (
                not is_comma or _JOINED.match(rest.text, each.end)
            ):
                others.append(each)
        return any(
            other and other.answer != first.answer and not is_denied(rest.lower, other.start, other.end)
            for other in others
        )

    def is_beside_another(self, mention: Mention) -> bool:
        """As in "the second or third image" and "the rug next to the door", where the other is no option by name."""
        return self.is_after(_BESIDE_ANOTHER, mention) or self.text.startswith(" or ", mention.end)


# A reply that answers "Which is closer?" with "The cup is closer than the plate" names two options, and gives one.

_POLES = (
    ("clos near", "farth furth"), ("larg bigg", "small"), ("high tall", "low short"), ("long", "short"), ("wid", "narrow"),
    ("dark", "bright"),
)  # fmt: skip
_STEMS = sorted({stem for poles in _POLES for pole in poles for stem in pole.split()})
_FAR = "far|distant|back|background|behind"
_ASKS = re.compile(
    rf"\bwhich\b[^.?]{{0,200}}?\b(?P<word>(?:more|most|less|least) \w+|better|best|(?P<stem>{'|'.join(_STEMS)})e(?:r|st))\b"
    r"(?:(?: away)? (?:to|from) (?:the )?(?P<target>\w+))?"
)
_TARGET = re.compile(r"\**(?: away)?\** (?:to|from) (?:the |an? )?\**(\w+)")
_CLAUSE = re.compile(r"[;:]|^[Cc]ompared (?:to|with) [^,]+,|\b(?:while|whereas|but|although|because|since)\b")
_LINK = re.compile(
    rf"{ASIDE}(?: \**(?:is|are|has|appears|seems|looks|to|be|a|the|located|positioned|much|slightly|clearly|actually|all|at|in|on))* \**"
)
_LINK_AFTER = re.compile(r"(?: \w+)? is (?:the |option )?[*(]*")
_THAN = re.compile(r"er\b[^,]{0,80}\bthan\b")


class _Asked(NamedTuple):
    word: re.Pattern[str]  # or one that means the same
    opposite: re.Pattern[str] | None
    target: str | None  # as in "closer to the door"
    is_superlative: bool


def compared(passage: Passage) -> Mention | None:
    """The one option of which the reply says what the question asks."""
    if "?" in passage.text or not (asked := _asked(passage.question)) or not passage.mentions:
        return None
    said = set[str | None]()
    for sentence in SENTENCE_END.split(passage.text):
        if not asked.word.search(sentence.lower()):
            continue
        is_answered = len(said) == 1 and None not in said  # what follows explains, and may only contradict
        for clause in _CLAUSE.split(sentence):
            said |= _subjects(passage.of(clause[:LONGEST_ANSWER]), asked, is_answered)
        if None in said or len(said) > 1:
            return None
    answer = said.pop() if said else None
    return next((each for each in passage.mentions if each.answer == answer), None)


def _subjects(clause: Passage, asked: _Asked, is_answered: bool) -> set[str | None]:
    """The options to which a clause gives the asked word. None stands for what is unclear or denied."""
    lower, said = clause.lower, set[str | None]()
    for found in asked.word.finditer(lower):
        target = _TARGET.match(lower, found.end())
        before = [each for each in clause.mentions if each.start < found.start()]
        # Nearer than one is not nearest of all.
        is_of_two = asked.is_superlative and _THAN.match(lower, found.end() - 2)
        if is_of_two or (target and target[1] != asked.target):
            continue
        if not before:  # "The nearest is the cup"
            link = _LINK_AFTER.match(lower, (target or found).end())
            named = [
                each for each in clause.mentions if link and each.start == link.end() and clause.ends_its_clause(each)
            ]
            said |= {None if is_denied(lower, each.start, each.end) else each.answer for each in named}
            continue
        *others, last = before
        is_its_subject = last.decides and (last.end > found.start() or _LINK.fullmatch(lower, last.end, found.start()))
        denied = is_denied(lower, last.start, last.end)
        if is_its_subject and not denied and all(each.answer == last.answer for each in others):
            said.add(last.answer)
        elif not is_answered or (is_its_subject and denied):
            said.add(None)
    return said


def says_the_opposite(passage: Passage, answer: str) -> bool:
    """Whether the reply only says of this answer the opposite of what is asked: "The cup is farther"."""
    asked, lower = _asked(passage.question), passage.lower
    if not asked or not asked.opposite or asked.word.search(lower) or not asked.opposite.search(lower):
        return False
    named = [each for each in passage.mentions if each.answer == answer]
    places = ((each, asked.opposite.search(lower, each.end, each.end + 120)) for each in named)
    return bool(named) and all(place and _is_said_to_be(lower[each.end : place.start()]) for each, place in places)


def _is_said_to_be(link: str) -> bool:
    """Since "the lamp is at the back" says where it is, and "the lamp at the back" which one is meant."""
    return bool(_LINK.fullmatch(link)) and not {"is", "are", "appears", "seems", "looks"}.isdisjoint(link.split())


@lru_cache(maxsize=256)
def _asked(question: str) -> _Asked | None:
    if not (found := _ASKS.search(question.lower())):
        return None
    sides = [(one.split(), other.split()) for poles in _POLES for one, other in (poles, poles[::-1])]
    same = "|".join(stem for one, _ in sides if found["stem"] in one for stem in one)
    others = "|".join(stem for one, other in sides if found["stem"] in one for stem in other)
    word = rf"(?:{same})e(?:r|st)" if same else found["word"]
    opposite = rf"(?:{others})e(?:r|st)" + (f"|{_FAR}" if "near" in same else "")
    return _Asked(
        re.compile(rf"\b{word}\b"),
        re.compile(rf"\b(?:{opposite})\b") if others else None,
        found["target"],
        found["word"].endswith("est"),
    )


# A reply that answers "Is there a dog?" or "How many dogs?" with no yes, no or number.

_SHOWN = r"(?:the|this) (?:image|picture|photo|scene|room)"
_SCENE = rf"(?: (?:is |are )?(?:visible|present))?(?: (?:anywhere )?in {_SHOWN}| in it| here| anywhere)?"
_ASKS_FOR_ONE = re.compile(
    rf"(?:(?:is|are) there|(?:do|can) you see|does {_SHOWN} (?:contain|show|have)) (?:an?|any) ([\w -]{{1,60}}?){_SCENE} ?\?"
)
_ASKS_HOW_MANY = re.compile(rf"how many ([\w -]{{1,60}}?) (?:are|is|can you see)(?: there)?{_SCENE} ?\?")
_THERE_IS = rf"(?:there(?: is|'s| are)|{_SHOWN} (?:contains|shows)|i (?:can |do )?see)"
_THERE_IS_NOT = (
    rf"(?:there (?:is|are)(?: not|n't)|{_SHOWN} does(?: not|n't) (?:contain|show)|i (?:do not|don't|cannot|can't) see)"
)
# What may follow a thing without making it another, as "bowl" would make a dog.
_SOMEWHERE = r"(?:$| (?:is |are )?(?:in|on|at|by|near|next to|under|behind|visible|present|(?:ly|sitt|stand|sleep|runn|walk|play)ing)\b)"
_RESTATED_CLAUSE = re.compile(r"[,;] |\bbut ")
_OTHER_WORDS = (
    YES_OR_NO
    | dict.fromkeys(
        ("absolutely", "certainly", "definitely", "of course", "indeed", "correct", "there is", "it is"), "yes"
    )
    | dict.fromkeys(
        ("absolutely not", "certainly not", "definitely not", "of course not", "not at all", "incorrect"), "no"
    )
    | dict.fromkeys(("there is not", "there isn't", "there is none", "it is not", "it isn't"), "no")
)
_FOREIGN_OPENING = re.compile(r"(?:[^:\n]{1,12}: ?|答案是)?[ *]*([^,.!。、*]{1,8})(?:[,.!。、*]|$)")


def restated(passage: Passage, options: tuple[str, ...]) -> Mention | None:
    question = folded(passage.question)
    if options == YES_NO:
        asked = _ASKS_FOR_ONE.match(question)
        answer = _in_other_words(passage.lower)
        if not answer and asked:
            answer = _whether_it_is_there(passage, asked[1])
    elif (not options or "0" in options) and (asked := _ASKS_HOW_MANY.match(question)):
        answer = "0" if _whether_it_is_there(passage, asked[1]) == "no" else None
    else:
        return None
    return Mention(0, 0, answer) if answer else None


def _in_other_words(lower: str) -> str | None:
    """An English one must be all of the reply, since "Certainly!" also opens any other."""
    if answer := _OTHER_WORDS.get(bare(lower[:LONGEST_ANSWER])):
        return answer
    opening = _FOREIGN_OPENING.match(lower)
    return YES_OR_NO.get(opening[1]) if opening and "?" not in lower else None


def _whether_it_is_there(passage: Passage, thing: str) -> str | None:
    """The first clause with the question's own words for the thing decides, and no other may contradict it."""
    if "?" in passage.text or len(passage.text) > 10 * LONGEST_ANSWER:
        return None
    thing = re.escape(thing)
    is_absent = re.compile(rf"(?:(?:{_THERE_IS} )?no|{_THERE_IS_NOT} (?:an?|any)) {thing}s?{_SCENE}")
    is_present = re.compile(rf"(?:{_THERE_IS} an? {thing}|an? {thing}(?= is )){_SOMEWHERE}")
    said: list[str | None] = []
    for sentence in SENTENCE_END.split(passage.lower):
        for clause in map(folded, _RESTATED_CLAUSE.split(sentence)):
            if not re.search(rf"\b{thing}", clause):
                continue
            found = is_present.match(clause)
            is_there = found and not is_denied(clause, 0, found.end()) and not sentence.lstrip().startswith("if ")
            if is_absent.fullmatch(clause):
                said.append("no")
            else:
                said.append("yes" if is_there else None)
    return said[0] if said and len(set(said) - {None}) == 1 else None
