"""Reasoning is never scored or graded, however the server returns it."""

import pytest

from seerdb.core.errors import InputError
from seerdb.core.requests import Score
from tests.support.hosted_services import ask, exchange, questions, quick_retries_and_a_key, said  # noqa: F401

TOP = {"Yes": -0.1, "yes": -3.0, "no": -4.0}
SCORES = [Score("m", None, f"Is it number {number}?", ("yes", "no")) for number in range(3)]
THOUGHT = "Yes, the user wants a number. Let me see"


def thinker(parsed, hard="number", obeys=True):
    """Its template opens the thought, which runs past the limit on a hard prompt, as on vLLM."""

    def script(prompt, attempt, body):
        top = TOP if body.get("top_logprobs") else None
        if obeys and body.get("chat_template_kwargs") == {"enable_thinking": False}:
            return said("Yes", "length" if top else "stop", top)
        if top or hard in prompt or body["max_tokens"] < 100:
            unfinished = "Yes" if top else THOUGHT
            return said(None, "length", top, reasoning=unfinished) if parsed else said(unfinished, "length", top)
        return said("No.", reasoning=THOUGHT) if parsed else said(f"{THOUGHT}.\n</think>\n\nNo.")

    return script


@pytest.mark.parametrize(
    ("script", "settings"),
    [
        (thinker(parsed=True), {}),
        (thinker(parsed=False), {}),
        (thinker(parsed=False), {"max_output_tokens": 8}),
        (thinker(parsed=False, obeys=False), {"thinking": "off"}),
        (thinker(parsed=False, hard=""), {"model": "openai:Qwen3-VL-8B-Thinking"}),
        (lambda *_: said("<think>", "length", TOP), {}),
        (lambda *_: said("", "length", TOP, usage={"completion_tokens_details": {"reasoning_tokens": 1}}), {}),
        (lambda *_: said("Yes", "length", TOP), {"thinking": "on"}),
    ],
)
def test_a_thinking_models_first_token_is_not_scored(script, settings):
    done = exchange(script, SCORES, **settings)
    assert isinstance(done.stop, InputError) and "reasons before it answers" in str(done.stop) and not done.results


def test_with_thinking_off_it_scores_after_one_question_of_its_own():
    done = exchange(thinker(parsed=False), SCORES, thinking="off")
    assert [result.logprobs for result in done.results] == [[[-0.1], [-4.0]]] * 3
    assert len(done.bodies) == 4 and sum(result.cost for result in done.results) == pytest.approx(0.04)


def test_a_sampled_thought_that_is_cut_off_is_kept_and_not_drawn_again(project, service):
    server = service(2, thinker(parsed=True, hard="number 0"))
    done = server.ask("temperature=1", "max_tokens=500")
    project.cli("resume", "r")
    assert "stored as cut off" in done.stderr and len(server.requests) == 2
    assert project.tuples("SELECT prediction, cut_off FROM answers ORDER BY sample_id") == [(None, True), ("no", False)]


def test_cut_off_reasoning_with_no_tag_is_no_answer_even_in_the_first_reply(project, service):
    server = service(2, thinker(parsed=False, hard="number 0"))
    server.ask("max_output_tokens=200", model="openai:m")
    assert project.tuples("SELECT prediction, cut_off FROM answers ORDER BY sample_id") == [(None, True), ("no", False)]


@pytest.mark.parametrize(
    ("cut_off", "finished", "reply"),
    [
        (said("Yes, since", "length"), said("ready"), "Yes, since"),
        (said("Yes, since", "length", reasoning=THOUGHT), said("ready", reasoning=THOUGHT), "Yes, since"),
        (said(THOUGHT, "length"), said("ready", reasoning_content="Easy."), f"<think>\n{THOUGHT}"),
        (said(THOUGHT, "length", reasoning=THOUGHT), said("ready", reasoning="Easy."), f"<think>\n{THOUGHT}"),
    ],
)
def test_a_cut_off_answer_is_told_from_cut_off_reasoning(cut_off, finished, reply):
    assert exchange(lambda prompt, *_: cut_off if "number" in prompt else finished).results[0].reply == reply


@pytest.mark.parametrize(
    ("answer", "reasoned"),
    [
        (said(f"{THOUGHT}</think>No."), True),
        (said("No.", reasoning=THOUGHT), True),
        (said("No.", usage={"completion_tokens_details": {"reasoning_tokens": 64}}), True),
        (said("<think>\n\n</think>\n\nNo."), False),
        (said("No.", reasoning="\n\n", usage={"completion_tokens_details": {"reasoning_tokens": 0}}), False),
    ],
)
def test_a_reply_that_reasons_with_thinking_off_is_a_failure(answer, reasoned):
    [error] = exchange(lambda *_: answer, questions(1), thinking="off").errors
    assert "turn thinking off" in error if reasoned else error is None
