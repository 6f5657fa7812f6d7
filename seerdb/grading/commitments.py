"""Where a reply declares its answer or commits to one, and what becomes of that when it thinks again."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from seerdb.core.samples import YES_NO
from seerdb.grading.language import ANSWER_WORDS, IS, is_denied, is_put_forward
from seerdb.grading.passages import LONGEST_ANSWER, Passage, compared, restated
from seerdb.grading.replies import SEVERAL, Mention

# Where a reply says outright what its answer is.

_BOXED = "\\boxed{"
_IS = (
    r"(?: (?:to|for|from|here|among)\b[^.:\n]{0,60}?)? (?:is|are|(?:would|will|should|must|seems to|appears to) be)"
    r"(?: (?:most likely|likely|probably|therefore|clearly|indeed|actually))?\b[*:]*"
)
# Each is looked for by its first word, which is far quicker than one pattern for all.
_DECLARING = {
    "answer": re.compile(rf"""answer[*"']*(?: ?(?:[-=]>|[:：=←-⇿➔-➿👉]|[-–—] )|{_IS}|[ \t\r]*\n)"""),
    "choice": re.compile(rf"choice\**(?::|{_IS})"),
    "option": re.compile(rf"option\**(?::|{_IS})"),
    "guess": re.compile(rf"guess\**(?::|{_IS})"),
    _BOXED: re.compile(re.escape(_BOXED)),
}
_DECLARING_ABROAD = {word: re.compile(rf"{word}(?: \w{{4,20}})??\** ?(?:(?:{IS}):?|:|[-–—] )") for word in ANSWER_WORDS}
# The word before tells whose answer it is: the reply's own, or another, as in "a tempting answer" and "my first guess".
_OWN = frozenset(
    "the my our so correct corrected revised updated final right best true actual real appropriate accurate likely".split()
)
_OF_ANOTHER = re.compile(
    r"\b(?:(?:an?|one) (?!(?:good|reasonable|better|final|short|best) )(?:\w+ ){1,2}"
    r"|(?:another|other|second|third|last|(?:next|second)[ -]best|possible|alternative|worst|least \w+|each|first|your"
    r"|initial|previous|earlier|original|obvious|naive|intuitive) )$"
)
_NOTE = re.compile(r"\bnote\**:")
_MOST_DECLARATIONS = 50  # a reply with more that give no answer is going round in circles


class Declaration(NamedTuple):
    line: str
    place: int
    is_firm: bool = True


def declarations(text: str, lower: str) -> Iterator[Declaration]:
    """What follows each "the answer is", or stands in each box, and where. The last comes first."""
    places = []
    patterns = _DECLARING if lower.isascii() and " the " in lower else _DECLARING | _DECLARING_ABROAD
    for word, pattern in patterns.items():
        if (start := lower.find(word)) >= 0:
            places += [(*found.span(), word) for found in pattern.finditer(lower, start)]
    for start, end, word in sorted(places, reverse=True)[:_MOST_DECLARATIONS]:
        rest = text[end : end + LONGEST_ANSWER]
        if word == _BOXED:
            yield Declaration(_to_closing_brace(rest), end)
            continue
        before, words = lower[max(0, start - LONGEST_ANSWER) : start].rpartition("\n")[2], lower[start:end]
        if before and (is_denied(before + words, len(before), len(before + words)) or _OF_ANOTHER.search(before[-30:])):
            continue
        if _NOTE.search(before):  # an aside, as on another point of view
            continue
        line = rest.lstrip()
        line = line[2:].lstrip() if line.startswith("**") and (before + words).count("**") % 2 else line
        qualifier = before.rstrip().rpartition(" ")[2].lstrip("*")
        is_firm = word not in _DECLARING or (
            (qualifier in _OWN or not qualifier[-1:].isalpha()) and " would " not in words
        )
        yield Declaration(line.partition("\n")[0], end + len(rest) - len(line), is_firm)


def declared(passage: Passage) -> Mention | None:
    """The last declaration that gives an answer, a firm one first. After "the answer is not", earlier ones no longer hold."""
    loose = None
    for text, place, is_firm in declarations(passage.text, passage.lower):
        line = passage.of(text)
        if found := line.whole() or line.leading() or compared(line):
            if _begins_a_list(passage, place, text, found):
                continue
            found = Mention(place + found.start, place + found.end, found.answer)
            if is_firm:
                return found
            loose = loose or found
        elif line.lower.startswith(("not ", "none ", "neither ", "either ")):
            break
    return None if loose and passage.line_at(0).whole() else loose


def _begins_a_list(passage: Passage, place: int, line: str, found: Mention) -> bool:
    """Below "Answer:", a reply may only repeat the options."""
    end = place + len(line)
    if not passage.text.endswith("\n", 0, place) or not passage.text.startswith("\n", end):
        return False
    following = passage.line_at(end + 1).leading()
    return bool(following and following.answer != found.answer)


def _to_closing_brace(text: str) -> str:
    depth = 1
    for place, character in enumerate(text):
        depth += {"{": 1, "}": -1}.get(character, 0)
        if not depth:
            return text[:place]
    return ""


# An answer that a reply commits to and does not merely name, and what becomes of it when the reply thinks again.

_IT_IS = r"(?:it|that|this|there)(?:'s| is| are| (?:must|should|has to|would) be)|(?:i|we) (?:count|see|have|get)|make (?:that|it)"
# What may stand between a word that leads to an answer and the answer.
_UP_TO_IT = rf"""(?:[ ,:*"`($]|\b(?:{_IT_IS}|the|option|choice|letter|actually|clearly|really|only|about|roughly|approximately)\b)*$"""
_CHOOSES = re.compile(
    r"\b(?:(?:i|we)(?:'d|'ll|'m| am| would| will| must| have to)?(?: \w+ly)?"
    r" (?:choose|chose|pick|select|go(?:ing)? (?:with|for)|say|opt for|prefer|think|believe|switch to"
    rf"|meant?(?: to say)?)|my (?:pick|vote) is|change (?:that|it|my answer) to)\b{_UP_TO_IT}"
)
_FITTING = "most (?:likely|probable|plausible|reasonable|appropriate|accurate|suitable)"
_APPROVED = re.compile(
    r"""[*"`)]*(?: \([^()]{0,60}\)\**)? (?:(?:fits|matches|works) best|it is(?=[.!]|$)"""
    rf"""|is (?:\w+ly )?(?:correct|(?:the )?(?:right|better|best|{_FITTING})(?=[.,!]|$))"""
    rf"|(?:(?:is|seems|seems to be|must be|would be|as) )?(?:\w+ly )?(?:the|my) (?:(?:correct|right|best|better|final|{_FITTING}) )?"
    r"(?:answer|choice|fit|match|(?<!the )(?:option|one)))\b(?! (?:only )?(?:if|for)\b)"
)
_THEREFORE = re.compile(
    r"(?:\b(?:so|therefore|thus|hence|equals|makes|making|gives|giving|leaves|leaving|in total|in all|altogether|totall?ing)\b"
    rf"|\btotal(?: of|(?: [a-z ]{{1,30}}?)?(?: is|\**:))|[=≈→]|所以|因此){_UP_TO_IT}"
)
_THAT_IS = re.compile(r"\b(?:that's|that is|which is|i\.e\.),? \**$")
_IN_TOTAL = re.compile(r"\**(?: [a-z]+){0,4}? (?:in total|in all|altogether|total|overall)\b")
_OPENS_A_CLAUSE = re.compile(rf"(?:[.,;:!…\n–—]| -|\b(?:but|wait|actually|rather)\b){_UP_TO_IT}")
_ASKS_FOR_THE_WRONG_ONE = re.compile(r"\b(?:not|incorrect|false|wrong|except)\b[^.?]{0,200}\?", re.I)
_AND = re.compile(r"\b(?<![,.] )and (?:the |option )?\W*$")
_LETTER = re.compile(r"[A-Z]\b(?! [a-z])")

_THINKS_AGAIN = re.compile(
    r"\b(?:wait(?=\W\W|\W?$| (?:no|a|let|i|it|that|actually)\b)|sorry|apologies|oops|edit(?=:)"
    r"|take (?:that|it) back|(?:that|this)(?:'s| is| was) (?:wrong|not right)|hm+|hold on|correction|i meant?|scratch that"
    r"|my (?:mistake|bad|apologies)|i (?:was wrong|made a mistake|miscounted|missed)|or rather|make that|change (?:that|it|my answer) to"
    r"|(?:up)?on (?:second thought|(?:further )?reflection|(?:a )?(?:closer|second) \w+)s?|look(?:ing)? (?:again|closer|more \w+)"
    r"|(?:re-?|double-)(?:consider|check|count|examin|think)\w*|(?:but|it is|it's) actually"
    r"|no, (?=it's|it is|that's|[a-h]\b[^ ]))\b|(?:^|[.!…\n}*]) ?actually\b|不对|更正|抱歉"
)
_WAS_WRONG = re.compile(
    r"\b(?:(?:that|this|i)(?:'s| is| was) (?:wrong|incorrect|not (?:right|correct|it))|wait\W{1,3}no(?=[.,!])|no\W{1,3}wait"
    r"|scratch that|my mistake|i (?:made a mistake|miscounted|missed))\b"
)


def chosen(passage: Passage) -> Mention | None:
    """As in "I pick B" and "B fits best". A reply that says so of two options has chosen neither."""
    return _agreed([each for each in passage.mentions if _is_chosen(passage, each)], passage)


def inferred(passage: Passage) -> Mention | None:
    """As in "so B" and "3 in total". A number or a thing must come last, or it may be only a step on the way."""
    return _agreed([each for each in passage.mentions if _is_inferred(passage, each)], passage)


def revised(first: Mention, passage: Passage) -> str:
    """The answer that stands when the rest of the reply has been read."""
    if len(passage.text) - first.end < len(" no"):
        return first.answer
    rest = passage.of(passage.text[first.end :])
    cue = _THINKS_AGAIN.search(rest.lower)
    if cue and (answer := _corrected(first.answer, rest.of(rest.text[cue.start() :]))):
        return answer
    # Only the whole reply shows that later numbers are parts of the first: "5 (2 red, 3 blue)".
    has_two = _is_contradicted(first.answer, rest) and passage.asserts_other_than(first.answer)
    return SEVERAL if has_two else first.answer


def _is_contradicted(answer: str, rest: Passage) -> bool:
    """No list has every way to change one's mind, so a reply that ends on another answer has given two."""
    ending = rest.ending(2)
    if not any(each.answer != answer for each in ending.mentions):
        return False
    offered = {each.answer for each in ending.asserted() if _is_offered(ending, each)}
    if not offered and (found := compared(ending)):
        return found.answer != answer
    return len(offered) == 1 and answer not in offered  # more of them are a list


def _corrected(answer: str, rest: Passage) -> str | None:
    """What second thoughts make of an answer, if anything. To name another option only casts doubt: they may be checking it."""
    offered = [each for each in rest.asserted() if _is_offered(rest, each)]
    last = offered[-1] if offered else (compared(rest) or _restated(answer, rest))
    if not last:
        return SEVERAL if _is_in_doubt(answer, rest) else None
    since = max((cue.end() for cue in _THINKS_AGAIN.finditer(rest.lower, 0, last.start)), default=0)
    has_rivals = any(each.start >= since and each.answer not in (last.answer, *YES_NO) for each in offered)
    is_an_outcry = last.answer == answer == "no" and _WAS_WRONG.search(rest.lower, 0, last.end + 8)  # "No. Wait, no."
    again = _THINKS_AGAIN.search(rest.lower, last.end) if last.end else None
    if has_rivals or is_an_outcry or (again and _is_in_doubt(last.answer, rest.of(rest.text[again.start() :]))):
        return SEVERAL
    return last.answer


def _restated(answer: str, rest: Passage) -> Mention | None:
    return restated(rest, YES_NO) if answer in YES_NO else None


def _is_in_doubt(answer: str, rest: Passage) -> bool:
    is_denied_now = any(each.answer == answer for each in rest.mentions) and not any(rest.asserted())
    # A yes or a no is undone by any words, and not only by naming the other.
    says_more = answer in YES_NO and not rest.lower.startswith(("sorry", "hm")) and not rest.mentions
    return is_denied_now or says_more or rest.asserts_other_than(answer) or bool(_WAS_WRONG.search(rest.lower))


def _is_offered(passage: Passage, mention: Mention) -> bool:
    """After second thoughts, an answer that is a clause by itself is enough, unless it answers a question in between."""
    if _is_chosen(passage, mention) or _is_inferred(passage, mention):
        return True
    follows_a_question = passage.text[max(0, mention.start - 4) : mention.start].rstrip().endswith("?")
    return (
        mention.start > 0
        and not follows_a_question
        and passage.is_after(_OPENS_A_CLAUSE, mention)
        and passage.ends_its_clause(mention)
    )


def _is_chosen(passage: Passage, mention: Mention) -> bool:
    if _APPROVED.match(passage.lower, mention.end):
        is_one_of_two = passage.is_beside_another(mention) or passage.is_after(_AND, mention)
        return not is_one_of_two and not _ASKS_FOR_THE_WRONG_ONE.search(passage.question)
    text, start, end = passage.text, mention.start, mention.end
    if text[start:end].isupper() and is_put_forward(passage.lower, start, end):
        return True
    is_quoted = text[start - 1 : start] + text[start + 1 : start + 2] == "``"
    return (is_quoted or passage.is_after(_CHOOSES, mention)) and passage.ends_its_clause(mention)


def _is_inferred(passage: Passage, mention: Mention) -> bool:
    is_letter = _LETTER.match(passage.text, mention.start)
    if not is_letter and not (mention.decides and mention is passage.mentions[-1]):
        return False
    is_number = mention.answer[-1:].isdigit()
    if is_number and ("=" in passage.text[mention.start : mention.end] or _IN_TOTAL.match(passage.lower, mention.end)):
        return True
    follows = passage.is_after(_THEREFORE, mention) or (is_number and passage.is_after(_THAT_IS, mention))
    return follows and passage.ends_its_clause(mention)


def _agreed(candidates: list[Mention], passage: Passage) -> Mention | None:
    found = [each for each in passage.asserted() if each in candidates] if candidates else []
    if any(each.answer != found[0].answer for each in found):
        return found[0]._replace(answer=SEVERAL)
    return found[-1] if found else None
