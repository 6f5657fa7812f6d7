"""Asking a second model which option an unparsed reply gives. It sees neither the image nor the right answer."""

from seerdb.core.plans import Reading
from seerdb.core.requests import Result
from seerdb.core.samples import LETTERS
from seerdb.grading.replies import Reply, run_on, spoken
from seerdb.grading.standard import read_reply
from seerdb.methods.asking import (
    Asking,
    lettered_lines,
)
from seerdb.methods.qa.settings import JUDGE


def judge_role(role: str) -> str:
    return f"{role}_{JUDGE}"


def words_to_judge(asking: Asking, result: Result) -> str | None:
    """None for a reply that is empty or unfinished, about which a judge could only guess."""
    ran = run_on(result.reply or "", asking.question)
    said = spoken(ran.own if ran and ran.is_surely_over else result.reply or "")
    if not said or result.cut_off or not 0 < len(asking.words) <= len(LETTERS):
        return None
    return said.text or None


def judge_prompt(template: str, asking: Asking, words: str) -> str:
    return template.format(question=asking.question, options=lettered_lines(asking.words).rstrip(), reply=words)


def verdict(asking: Asking, result: Result) -> Reading:
    letters = tuple(LETTERS[: len(asking.words)])
    letter = read_reply(Reply(result.reply or "", letters, lettered=True, cut_off=bool(result.cut_off))).prediction
    return Reading(asking.options[letters.index(letter)] if letter else None, JUDGE)
