"""Whatever a model writes, and wherever it is cut off, grading neither raises nor stalls."""

import random
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from seerdb import Reply, read_reply
from tests.grading.test_published_replies import rows_of

RULES = {"tagged", "whole", "declared", "opening", "set apart", "concluded", "only one named", "compared", "restated"}
REASONS = {"empty", "cut off", "several", "none"}
QUESTIONS = [
    Reply("", ("the sofa", "the lamp", "left", "3"), lettered=True, question="Which is closer?"),
    Reply("", ("yes", "no"), question="Is there a dog?"),
    Reply("", numeric=True, question="How many chairs are there?"),
    Reply("", numeric=True, question="How far is it, in meters?"),
    Reply("", question="What is it?"),
]
PIECES = [
    "1,", "9", "1/", "1 + ", "1 = ", "one ", "million ", "3 m ", "answer:", "Answer: A\n", "\\boxed{", "\\text{", "<answer>",
    "<|begin_of_box|>", "</think>", "<|im_end|>", "<b>", "A. ", "\nB. the lamp", "A or ", "(", ")", " ", "\n", "*", ".", "?", "~",
    "wait, ", "no ", "not ", "so ", "the lamp is closer. ", "\nQuestion:", "答案是B", "Ｂ",
]  # fmt: skip


def check(question, text):
    for cut_off in (False, True):
        prediction, rule = read_reply(replace(question, text=text, cut_off=cut_off))
        assert rule in (REASONS if prediction is None else RULES), text
        assert prediction is None or not question.options or prediction in question.options, text


def check_every_prefix(row):
    own = Reply("", tuple(row.get("options", "ABCD")), lettered=True, question=row.get("question", ""))
    for end in range(len(row["reply"]) + 1):
        for question in (own, QUESTIONS[end % len(QUESTIONS)]):
            check(question, row["reply"][:end])


@pytest.mark.parametrize("name", ["cvbench_3d", "blink", "mmmu_pro"])
def test_every_prefix_of_real_replies(data, name):
    rows = [row for row in rows_of(data / f"replies/{name}.jsonl") if len(row["reply"]) < 600]
    for row in random.Random(0).sample(rows, 6):
        check_every_prefix(row)


def test_every_prefix_of_the_hard_replies():
    for row in {row["reply"]: row for row in rows_of(Path(__file__).with_name("hard_replies.jsonl"))}.values():
        check_every_prefix(row)


def test_any_mixture_of_awkward_pieces():
    draw = random.Random(0)
    pieces = [*PIECES, *"0-½}%°İ\ud800\0'", "e99", "\\frac{", "yes", "half", "hundred "]
    for _ in range(1500):
        check(draw.choice(QUESTIONS), "".join(draw.choices(pieces, k=draw.randint(1, 8))))


def calls_to_read(reply):
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        read_reply(reply)
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize("piece", PIECES)
def test_a_reply_that_repeats_itself_takes_work_in_step_with_its_length(piece):
    question = QUESTIONS[2 if piece[0] in "139om" else 0]
    short, long = (calls_to_read(replace(question, text=f"Well {piece * times}")) for times in (500, 1500))
    assert long < 4 * short


@pytest.mark.parametrize(
    "piece", ["1,", "9", "answer:", "\\boxed{", "<answer>", "<|begin_of_box|>", "A. ", "(", " ", "*"]
)
def test_no_pattern_backtracks_over_a_long_reply(piece):
    """The count above sees nothing inside a pattern. At this length, one that backtracked would take minutes."""
    for question in QUESTIONS:
        read_reply(replace(question, text=f"B {piece * (150_000 // len(piece))}x"))
