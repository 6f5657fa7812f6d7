"""A reply that answers "Is there a dog?" or "How many dogs?" in a sentence, with no yes, no or number."""

import re

from seerdb.core.samples import YES_NO
from seerdb.grading.language import SENTENCE_END, folded
from seerdb.grading.replies import Reply

_SHOWN = r"(?:the|this) (?:image|picture|photo|scene)"
_SCENE = rf"(?: (?:visible|present))?(?: in {_SHOWN})?"
_ASKS_FOR_ONE = re.compile(rf"(?:is|are) there (?:an?|any) ([\w -]+?){_SCENE} ?\?")
_ASKS_HOW_MANY = re.compile(rf"how many ([\w -]+?) (?:are|is|can you see)(?: there)?{_SCENE} ?\?")
_THERE_IS = rf"(?:there (?:is|are)|{_SHOWN} (?:contains|shows))"
_THERE_IS_NOT = rf"(?:there (?:is|are)(?: not|n't)|{_SHOWN} does(?: not|n't) (?:contain|show))"


def restated(text: str, reply: Reply) -> str | None:
    """Only a first sentence that has the question's own words for the thing, and adds nothing to them."""
    question, sentence = folded(reply.question), folded(SENTENCE_END.split(text, maxsplit=1)[0])
    if reply.options == YES_NO and (asked := _ASKS_FOR_ONE.match(question)):
        present, absent = YES_NO
    elif (reply.numeric or "0" in reply.options) and (asked := _ASKS_HOW_MANY.match(question)):
        present, absent = "", "0"
    else:
        return None
    thing = re.escape(asked[1]) + _SCENE
    if re.fullmatch(rf"(?:{_THERE_IS} no|{_THERE_IS_NOT} (?:an?|any)) {thing}", sentence):
        return absent
    return present if re.fullmatch(rf"{_THERE_IS} an? {thing}", sentence) and "?" not in text else None
