"""The standard grader. Its rules go from the surest to the least, and where they find no one answer, none is guessed."""

import re
from dataclasses import replace
from functools import lru_cache

from seerdb.core.plans import Reading
from seerdb.core.relations import canonical
from seerdb.core.samples import YES_NO
from seerdb.grading.amounts import Amounts
from seerdb.grading.commitments import chosen, declarations, declared, inferred, revised
from seerdb.grading.language import GOES_ON_ABOUT_IT, SENTENCE_END, bare, lower_in_place, plain
from seerdb.grading.options import Options
from seerdb.grading.passages import LONGEST_ANSWER, Passage, compared, restated, says_the_opposite
from seerdb.grading.replies import SEVERAL, Answers, Mention, Reply, first_turn, run_on, spoken

_SURE = ("tagged", "whole", "declared", "opening")
_ASKS_WHETHER = re.compile(
    r"(?:is|are|was|were|does|do|did|has|have|can|will|would)\b(?! you (?:count|tell|give|estimate)|[^?]*how m)", re.I
)
_CONCLUDES = re.compile(r"\W*(?:therefore|thus|hence|so|consequently|overall|in (?:conclusion|summary))\b", re.I)
_DECLINES = re.compile(
    r"(?:cannot|can't|unable to|impossible to|not possible to|no way to|hard to|difficult to|too \w+ to)(?: \w+ly| be)?"
    r" (?:tell|determine|judge|say|answer|know|decide|help)|\b(?:don't|do not) know|\bnot sure\b|\bnone of the|\btoo (?:dark|blurry)"
)
# What opens so may be a list's number, or "Right, let me see".
_FALSE_START = re.compile(r"1[.)] |[Rr]ight, (?!because|since|as\b)")
_HEADING = re.compile(r"(?!\(?[A-Z][.)]).*:")
_COUNTS_ON = re.compile(r"\**(?:, (?!because|since|as\b)|[;:]| \(|[^?]*?\b(?:another|more|plus)\b)")
_IN_EACH_PLACE = re.compile(r"\**(?: \w+){0,2} (?:per|(?:on|at|in) (?:each|either))\b")
_IN_A_PLACE = re.compile(r"\**(?: \w+){0,2} (?:on|at|in|to|by|near|next|behind|beside|under|above|below)\b")
_AND_THEN = re.compile(r"[^.\n]{0,120}\band (?:another |there (?:is|are) )?\**")
_LIST_ITEM = re.compile(r"\n[ \t*-]{0,12}(?=(?:Option )?(?:\([A-Z]\)|[A-Z][.):]))")
_ENDS_IN_A_LETTER = re.compile(r"\b[A-Z]$")
_LANDMARK = re.compile(
    r"\b(?:(?:left|right|front) of|(?:relative|respect|relation) to|above|below|behind) (the [a-z ]{1,40})\?"
)
_NEITHER = re.compile(r"\bneither\b[^.,;:\n]*$")
_LONGEST_LIST = 100

_options = lru_cache(maxsize=1024)(Options)
_amounts = lru_cache(maxsize=1024)(Amounts)


def read_reply(reply: Reply) -> Reading:
    """The answer that a reply gives, by the standard grader. It never sees the right answer.

    Args:
        reply: The reply, with the options that were shown. Only its first turn is read.

    Returns:
        One of the options, a number or a text, with the rule that found it. Its `prediction` is None if no one answer is given.

    Example:
        seerdb.read_reply(seerdb.Reply("The answer is (B).", ("cup", "lamp"), lettered=True))  # ("lamp", "declared")
    """
    if ">" in reply.text and (turn := first_turn(reply.text)):
        reply = replace(reply, text=turn, cut_off=False)
    if ran := run_on(reply.text, reply.question):
        reading = _read_turn(replace(reply, text=ran.own, cut_off=False))
        is_open = not reply.options and not reply.numeric  # where any text is a whole answer
        if ran.is_surely_over or (reading.rule in _SURE and not (is_open and reading.rule == "whole")):
            return reading
    return _read_turn(reply)


def whole_word_yes_no(reply: Reply) -> str | None:
    """What `force_binary` falls back on: the one of the two words that a finished reply has."""
    said = None if reply.cut_off else spoken(reply.text)
    words = set(re.findall(r"\b(?:yes|no)\b", said.text.lower())) if said else set()
    return words.pop() if len(words) == 1 else None


def _read_turn(reply: Reply) -> Reading:
    if reply.options:
        return _read_for(_options(reply.options, reply.lettered), reply)
    if not reply.numeric:
        return _read_for(None, reply)
    # A right answer of 1 or 0 may stand for yes or no.
    reading = _read_for(_amounts(reply.question), reply)
    is_beside_the_point = reading.rule not in ("tagged", "whole", "declared") and _ASKS_WHETHER.match(reply.question)
    if reading.rule in ("none", "cut off") or is_beside_the_point:
        word = _read_for(_options(YES_NO, False), replace(reply, options=YES_NO, lettered=False))
        if word.prediction and (is_beside_the_point or word.rule in _SURE):
            return word
    return reading


def _read_for(answers: Answers | None, reply: Reply) -> Reading:
    if (said := spoken(reply.text)) is None:
        return Reading(None, "cut off")
    if said.enclosed is not None:
        inner = _read(said.enclosed, answers, reply)
        return Reading(inner.prediction, "tagged") if inner.prediction else inner
    if not reply.cut_off:
        return _read(said.text, answers, reply)
    if answers is None:
        return _unfinished_open_answer(said.text, said.has_thought)
    return _read_unfinished(Passage(plain(said.text), answers, reply.question), said.has_thought)


def _read(text: str, answers: Answers | None, reply: Reply) -> Reading:
    if not text:
        return Reading(None, "empty")
    if answers is None:
        return _open_answer(text)
    passage = Passage(plain(text), answers, reply.question)
    for name, rule in _RULES:
        if found := rule(passage):
            if name == "only one named" and found.answer == SEVERAL and (one := compared(passage)):
                name, found = "compared", one
            reading = _settled(found, name, passage)
            is_taken_back = reading == Reading("yes", "opening") and _says_it_is_absent(passage, reply)
            return Reading(None, "several") if is_taken_back else reading
    found = restated(passage, reply.options)
    return _settled(found, "restated", passage) if found else Reading(None, "none")


def _says_it_is_absent(passage: Passage, reply: Reply) -> bool:
    """As in "Yes, I can see the image. There is no dog in it"."""
    stated = restated(passage, reply.options) if " no" in passage.lower or "n't" in passage.lower else None
    return bool(stated and stated.answer == "no")


def _settled(found: Mention, rule: str, passage: Passage) -> Reading:
    """What a rule found, unless the rest of the reply corrects it or shows that it was no answer."""
    answer = revised(found, passage)
    if answer == SEVERAL:
        return Reading(None, "several")
    if answer != found.answer:
        return Reading(answer, "declared")
    if rule in ("opening", "concluded", "only one named") and says_the_opposite(passage, answer):
        return Reading(None, "none")
    return Reading(answer, rule)


def _read_unfinished(passage: Passage, has_thought: bool) -> Reading:
    """What was cut off may be reasoning with no tag, so an answer counts only if it comes first or after a thought."""
    text = passage.text
    may_go_on = not text or passage.answers.may_go_on(text)
    if not may_go_on and (found := passage.whole()) and found.answer != SEVERAL:
        return Reading(found.answer, "whole")
    ends = [end.end() for end in SENTENCE_END.finditer(text) if not (may_go_on and end.end() == len(text))] or [0]
    finished = passage.of(text[: ends[-1 if has_thought else 0]])
    rule, found = "declared", declared(finished) or chosen(finished)
    if not found and (ends[0] or not may_go_on):
        opening = _opening(passage)
        if opening and not _may_be_no_answer(opening, passage):
            rule, found = "opening", opening
    if not found or revised(found, passage) != found.answer:
        return Reading(None, "cut off")
    return Reading(None, "several") if found.answer == SEVERAL else Reading(found.answer, rule)


def _unfinished_open_answer(text: str, has_thought: bool) -> Reading:
    ends = [end.end() for end in SENTENCE_END.finditer(text)]
    reading = _open_answer(text[: ends[-1]] if ends else "")
    return reading if reading.rule != "whole" and (has_thought or len(ends) == 1) else Reading(None, "cut off")


def _open_answer(text: str) -> Reading:
    for line, _, _ in declarations(text, lower_in_place(text)):
        if line:
            return Reading(bare(SENTENCE_END.split(line, maxsplit=1)[0] or line), "declared")
    return Reading(text, "whole")


def _listed(passage: Passage) -> list[Mention]:
    """The lines that open with a letter."""
    listed = []
    for item in list(_LIST_ITEM.finditer(f"\n{passage.text}"))[-_LONGEST_LIST:]:
        start = item.end() - 1
        if found := passage.line_at(start).leading():
            listed.append(Mention(item.start(), start + found.end, found.answer))
    return listed


def _opening(passage: Passage) -> Mention | None:
    """Unless the reply goes through the options one by one, or only opens with one to discuss it."""
    line = passage.line_at(0)
    if not (found := line.leading()) or not found.decides:
        return None
    others = [each for each in _listed(passage) if each.answer != found.answer] if "\n" in passage.text else []
    if others and not _stands_above_the_rest(found, others, passage):
        return None
    return None if _may_be_no_answer(found, passage) and passage.asserts_other_than(found.answer) else found


def _stands_above_the_rest(found: Mention, others: list[Mention], passage: Passage) -> bool:
    """Whether the first line is only an answer, and the options below it are introduced, or each has a remark."""

    def is_alone(mention: Mention) -> bool:
        return not passage.line_at(mention.end).text.strip(" *.\r")

    above = passage.text[found.end : others[0].start].rstrip(" *\r\n")
    is_introduced = above.endswith((":", "?")) and not above.rpartition("\n")[2].startswith((" ", "-"))
    return is_alone(found) and (is_introduced or not any(map(is_alone, others)))


def _may_be_no_answer(first: Mention, passage: Passage) -> bool:
    text = passage.text
    if isinstance(passage.answers, Amounts):
        is_bare = "=" not in text[: first.end] and not text.startswith("There")
        return not is_bare or bool(_COUNTS_ON.match(text, first.end, first.end + LONGEST_ANSWER))
    is_heading = _HEADING.match(text, first.start, first.end + 3)
    return bool(is_heading or _FALSE_START.match(text, first.start) or GOES_ON_ABOUT_IT.match(text, first.end))


def _set_apart(passage: Passage) -> Mention | None:
    """The only line that opens with a letter, or one after a colon that ends a list, or a last sentence that is no more."""
    text = passage.text
    listed = _listed(passage) if "\n" in text else []
    if len({each.answer for each in listed}) == 1 and not GOES_ON_ABOUT_IT.match(text, listed[0].end):
        return listed[0]
    if len(listed) > 1 and text[: listed[-1].start].rstrip(" *\n").endswith(":"):
        is_one_of_the_list = len(text[listed[-2].start : listed[-1].start].strip().splitlines()) == 1
        return None if is_one_of_the_list else listed[-1]
    *earlier, last = _last_sentences(passage)
    if not earlier or text.endswith("?") or (listed and listed[-1].start >= text.rfind("\n")):
        return None
    is_an_item = earlier[-1].whole() or (_ENDS_IN_A_LETTER.search(earlier[-1].text) and len(last.text) > 3)
    return None if is_an_item else _at_the_end(last.whole(), passage)


def _concluded(passage: Passage) -> Mention | None:
    if found := inferred(passage):
        return found
    *earlier, last = _last_sentences(passage)
    if not earlier or not _CONCLUDES.match(last.text) or passage.text.endswith("?"):
        return None
    found = last.only()
    if found and found.answer == SEVERAL:
        found = compared(last) or found
    return _at_the_end(found, passage)


def _last_sentences(passage: Passage) -> list[Passage]:
    sentences = [each for each in SENTENCE_END.split(passage.text[-2 * LONGEST_ANSWER :]) if each.strip()]
    return [passage.of(each) for each in sentences[-2:] or [""]]


def _at_the_end(found: Mention | None, passage: Passage) -> Mention | None:
    return found._replace(end=len(passage.text)) if found else None


def _only_one_named(passage: Passage) -> Mention | None:
    if not (found := passage.only()):
        return None
    if found.answer.isdigit() and _is_a_part(found, passage):
        return Mention(0, 0, SEVERAL)
    if any(each.answer == found.answer and passage.is_after(_NEITHER, each) for each in passage.mentions):
        return None
    if canonical(found.answer) and _is_about_the_landmark(found, passage):
        return None
    return None if len(passage.mentions) == 1 and _declines(found, passage) else found


def _declines(mention: Mention, passage: Passage) -> bool:
    """A reply that declines to answer may still name an option in passing."""
    words = _DECLINES.search(passage.lower, max(0, mention.start - 200), mention.end + 200)
    return bool(words and not re.search(r"\b(?:but|however)\b", passage.lower[words.end() : mention.start]))


def _is_about_the_landmark(relation: Mention, passage: Passage) -> bool:
    """To "Is the cup left or right of the plate?", "The plate is on the left" does not say `left`."""
    landmark = _LANDMARK.search(passage.question.lower())
    sentence = SENTENCE_END.split(passage.lower[: relation.start])[-1].lstrip()
    return bool(landmark and re.match(rf"{landmark[1]} (?:is|are)(?: \w+){{0,3}} $", sentence))


def _is_a_part(count: Mention, passage: Passage) -> bool:
    """As in "2 on each side" and "2 on the left and 2 on the right"."""
    if _IN_EACH_PLACE.match(passage.lower, count.end):
        return True
    earlier = [each for each in passage.mentions if each.answer == count.answer and each.end < count.start]
    is_added = earlier and _AND_THEN.fullmatch(passage.lower, earlier[-1].end, count.start)
    return bool(is_added and _IN_A_PLACE.match(passage.lower, count.end))


_RULES = (
    ("whole", Passage.whole),
    ("declared", declared),
    ("opening", _opening),
    ("declared", chosen),
    ("set apart", _set_apart),
    ("concluded", _concluded),
    ("only one named", _only_one_named),
)
