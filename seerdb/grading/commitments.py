"""An answer that a reply commits to and does not merely name, and what becomes of it when the reply thinks again."""

import re

from seerdb.core.samples import YES_NO
from seerdb.grading.answers import SEVERAL, Mention
from seerdb.grading.comparisons import compared
from seerdb.grading.foreign import is_put_forward
from seerdb.grading.passages import Passage
from seerdb.grading.restatements import restated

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
    if not (last := offered[-1] if offered else compared(rest) or _restated(answer, rest)):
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
    if passage.text[mention.start : mention.end].isupper() and is_put_forward(
        passage.lower, mention.start, mention.end
    ):
        return True
    is_quoted = (
        passage.text[mention.start - 1 : mention.start] + passage.text[mention.start + 1 : mention.start + 2] == "``"
    )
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
