"""Each service's errors, and when a run stops."""

import threading

import pytest
from PIL import Image

from seerdb.core.errors import InputError
from seerdb.core.requests import Generate, Score
from tests.support.chat_server import KEY, ChatServer, completion
from tests.support.hosted_services import (
    anthropic_error,
    exchange,
    gemini_error,
    hosted,
    number_in,
    openai_error,
    openrouter_error,
    questions,
    quick_retries_and_a_key,  # noqa: F401
    said,
    through_openrouter,
    view_of,
)

ROUTED = "openrouter:lab/model"


def inside_200(error):
    return 200, error[1], {}


@pytest.mark.parametrize(
    "error",
    [
        openai_error(429, "You exceeded your current quota", code="insufficient_quota", type="insufficient_quota"),
        openrouter_error(403, "Spent", limit_source="openrouter_workspace_budget"),
        openrouter_error(403, "Key limit exceeded (total limit)."),
        openrouter_error(402, "Insufficient credits", limit_source="openrouter_credits"),
        inside_200(openrouter_error(403, "Budget limit exceeded (weekly limit).")),
        anthropic_error("Your credit balance is too low to access the Anthropic API."),
    ],
)
def test_spent_credit_stops_at_the_first_request(error):
    done = exchange(lambda *_: error, questions(30))
    assert "has no credit" in str(done.stop) and len(done.bodies) == 1 and not done.results


def test_a_full_budget_of_requests_in_flight_is_waited_for():
    full = openrouter_error(402, "Retry later", {"Retry-After": "0.3"}, limit_source="openrouter_in_flight_budget")
    done = exchange(lambda _, attempt, body: completion() if attempt else full, model=ROUTED)
    first, second = (request["time"] for request in done.server.requests)
    assert done.results[0].reply == "Yes." and second - first >= 0.3


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (through_openrouter(anthropic_error(f"Could not process image for {KEY}")), "process image for HIDDEN"),
        (openrouter_error(400, "Provider returned error", raw="plain words"), "Provider returned error: plain words"),
        (gemini_error("Unable to process input image."), "HTTP 400: Unable to process input image."),
        (through_openrouter(anthropic_error("image exceeds 5 MB maximum: 7340032 bytes")), "set max_pixels"),
        ((413, b"<html>Request Entity Too Large</html>", {}), "set max_pixels"),
        (said(None, "length", reasoning="So yes, or"), "a higher max_tokens"),
        (openai_error(400, "Stopped: max_tokens or model output limit was reached."), "higher max_tokens"),
    ],
)
def test_a_rejected_request_fails_with_its_cause_and_is_not_sent_again(answer, cause):
    done = exchange(lambda *_: answer, model=ROUTED)
    assert cause in done.errors[0] and done.results[0].reply is None and len(done.bodies) == 1


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (openrouter_error(403, "Input was flagged", reasons=["violence"]), "violence"),
        (inside_200(openrouter_error(400, "Flagged", error_type="content_policy_violation")), "Flagged"),
        ((400, {"error": {"message": "The response was filtered", "code": "content_filter"}}, {}), "was filtered"),
        (said(None, refusal="I cannot identify people."), "refused: I cannot identify people."),
        (said("Yes, the", "content_filter"), "content filter"),
        ({"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT", "index": 0}]}, "PROHIBITED_CONTENT"),
    ],
)
def test_a_refusal_is_an_empty_reply_and_no_score(answer, cause):
    done = exchange(lambda *_: answer, [*questions(1), Score("m", None, "Is it?", ("yes", "no"))], model=ROUTED)
    reply, score = done.results
    assert (reply.error, reply.reply) == (None, "") and cause in reply.refusal
    assert cause in score.error and len(done.bodies) == 2


@pytest.mark.parametrize(
    ("usage", "prices", "cost"),
    [
        ({"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}, {}, 0.021),
        ({"cost": 0.001, "cost_details": {"upstream_inference_cost": 0.02}}, {}, 0.021),
        ({"cost": 0.02, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.0202}}, {}, 0.02),
        ({"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": None}}, {}, None),
        ({"cost": 0.001, "is_byok": True}, {"input_price": 10}, 0.002),
        ({"cost": None, "total_tokens": 600}, {"output_price": 10}, 0.005),  # Gemini's reasoning is only in the total
    ],
)
def test_the_cost_is_all_that_is_paid_and_counted_once(usage, prices, cost):
    assert exchange(lambda *_: said("Yes.", usage=usage), **prices).results[0].cost == pytest.approx(cost)


def test_the_cap_counts_what_the_users_own_provider_charges(service):
    usage = {"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}
    server = service(6, lambda *_: said("Yes.", usage=usage))
    assert "spent $1 of its cap" in server.ask("concurrency=1", "max_cost=1", code=1).stderr
    assert len(server.requests) == 2


def test_the_first_request_goes_alone_and_the_rest_together():
    events, together = [], threading.Barrier(4, timeout=60)

    def script(prompt, *_):
        events.append(len(server.requests))
        if number_in(prompt):
            together.wait()
        return completion()

    server = ChatServer(script, latency=0.1)
    assert exchange(server, questions(5)).errors == [None] * 5 and events[0] == 1


def test_a_run_stops_when_all_fail_alike_and_resumes_whole(project, service):
    server = service(28, lambda prompt, *_: openai_error(400, f"No vision here (request req_{number_in(prompt)}x)"))
    errors = server.ask("concurrency=2", code=1).stderr
    assert "20 samples failed the same way" in errors and "No vision here" in errors
    assert 20 <= len(server.requests) <= 24
    server.script = lambda *_: completion()
    project.cli("resume", "r")
    assert project.tuples("SELECT done, failed FROM run_progress") == [(28, 0)]


def test_bad_samples_at_the_start_block_neither_a_run_nor_its_resume(project, service):
    server = service(12, lambda prompt, *_: completion() if number_in(prompt) >= 5 else gemini_error("Bad image."))
    server.ask("concurrency=1", "max_cost=0.02", code=1)
    assert project.tuples("SELECT done, failed FROM run_progress") == [(2, 5)]
    resumed = project.cli("resume", "r", "--set", "max_cost=9", "--set", "stop_after=2", code=1)
    assert "5 x HTTP 400: Bad image. (in " in resumed.stderr
    assert project.tuples("SELECT done, failed FROM run_progress") == [(7, 5)]


def test_many_questions_on_one_bad_image_stop_nothing(tmp_path):
    view = view_of(tmp_path / "bad.png", Image.new("RGB", (8, 8)))
    requests = [*(Generate("m", view, f"Bad {n}?", 9) for n in range(8)), *questions(2)]
    done = exchange(lambda prompt, *_: gemini_error("Bad") if "Bad" in prompt else completion(), requests, stop_after=2)
    assert not done.stop and done.errors[8:] == [None, None]


@pytest.mark.parametrize(
    ("fault", "stop_after", "stops"),
    [
        ((503, b"down", {}), 3, True),
        (gemini_error("Bad"), 3, False),
        (gemini_error("Bad"), 1, True),
        ((503, b"", {}), 0, False),
    ],
)
def test_after_an_answer_a_failing_server_stops_a_run_sooner_than_bad_samples(fault, stop_after, stops):
    server = ChatServer(lambda prompt, *_: fault if 0 < number_in(prompt) < 12 else completion(), latency=0.01)
    done = exchange(server, questions(13), stop_after=stop_after, retries=0, concurrency=1)
    assert bool(done.stop) == stops and done.errors[0] is None


@pytest.mark.parametrize(
    ("owner", "answer"),
    [
        ("vllm", openai_error(404, "The model `lab/Wanted-8B` does not exist.", type="NotFoundError")),
        ("sglang", completion() | {"model": "lab/Wanted-8B"}),  # it repeats any name
        ("organization_owner", completion() | {"model": "lab/Other-2B"}),
    ],
)
def test_a_server_of_another_model_is_refused_by_name(owner, answer):
    server = ChatServer(lambda *_: answer, models=[("lab/Other-2B", owner)])
    done = exchange(server, questions(9), "openai:lab/Wanted-8B")
    assert isinstance(done.stop, InputError) and "serves lab/Other-2B" in str(done.stop)
    assert not done.results and len(done.bodies) == 1


@pytest.mark.parametrize(
    ("listed", "answered_as", "settings"),
    [
        (("/models/wanted_8b-Q4_K_M.gguf", "llamacpp"), "x", {}),
        (("model.gguf", "llamacpp"), "model.gguf", {"served_as": "model.gguf"}),
        (("some/*", "openai"), "lab/Wanted-8B", {}),
    ],
)
def test_a_server_may_have_another_name_for_the_model(listed, answered_as, settings):
    server = ChatServer(lambda *_: completion() | {"model": answered_as}, models=[listed])
    assert exchange(server, model="openai:lab/Wanted-8B", **settings).errors == [None]


def test_a_slug_that_openrouter_lacks_stops_at_once():
    done = exchange(lambda *_: openrouter_error(400, "lab/model is not a valid model ID"), questions(9), ROUTED)
    assert "has no model 'lab/model'" in str(done.stop) and len(done.bodies) == 1


@pytest.mark.parametrize("base_url", ["127.0.0.1:80", "http://127.0.0.1:port/v1", "http://[::1/v1"])
def test_an_address_that_cannot_be_read_is_refused(base_url):
    with pytest.raises(InputError, match="write it as http://HOST:PORT/v1"):
        hosted(base_url=base_url)
