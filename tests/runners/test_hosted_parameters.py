"""What is sent for each setting, and what is learnt from a refusal."""

from dataclasses import replace

import pytest

from seerdb.core.errors import InputError
from seerdb.core.requests import Score
from seerdb.runners.hosted.model import service_at
from seerdb.runners.hosted.request_body import Parameters
from tests.support.chat_server import KEY, ChatServer, completion
from tests.support.hosted_services import (
    anthropic_error,
    exchange,
    gemini_error,
    hosted,
    openai_error,
    openai_reasoner,
    openrouter_error,
    openrouter_reasoner,
    questions,
    quick_retries_and_a_key,  # noqa: F401
    said,
    through_openrouter,
)

ROUTED = "openrouter:lab/model"
SCORE = Score("m", None, "Is it?", ("yes", "no"))


def parameters(body):
    return {name: value for name, value in body.items() if name not in ("model", "messages")}


def parameters_at(host, **settings):
    return Parameters("m", hosted(**settings).settings, service_at(f"https://{host}/v1"), False)


def refusing(name, error):
    return lambda prompt, attempt, body: error if name in body else completion()


MUST_REASON = refusing("reasoning", openrouter_error(400, "Reasoning is mandatory for this endpoint."))
TAKES_NO_SEED = refusing("seed", gemini_error('Invalid JSON payload received. Unknown name "seed": Cannot find field.'))


def test_a_reasoning_model_works_by_default_and_the_user_is_told_that_it_samples(service):
    server = service(9, openai_reasoner)
    assert server.ask("retries=0", model="openai:m").stderr.count("are not greedy") == 1
    assert [parameters(request["body"]) for request in server.requests] == [
        {"max_tokens": 4096, "temperature": 0, "logprobs": True},
        {"max_completion_tokens": 4096, "temperature": 0, "logprobs": True},
        {"max_completion_tokens": 4096, "temperature": 0},
        *[{"max_completion_tokens": 4096}] * 9,
    ]


@pytest.mark.parametrize(
    ("script", "settings"),
    [
        (refusing("temperature", anthropic_error("`temperature` is deprecated for this model.")), {}),
        (refusing("temperature", through_openrouter(openai_error(400, "No.", "temperature"))), {}),
        (openrouter_reasoner, {"reasoning_effort": "high", "decoding": "greedy"}),
    ],
)
def test_other_refusals_of_the_default_temperature(script, settings):
    done = exchange(script, questions(3), ROUTED, **settings)
    assert done.errors == [None] * 3 and ["temperature" in body for body in done.bodies] == [True, False, False, False]


@pytest.mark.parametrize(
    ("script", "model", "settings", "named"),
    [
        (openai_reasoner, "openai:m", {"temperature": 0.7}, "temperature"),
        (openai_reasoner, "openai:m", {"decoding": "model", "top_p": 0.9}, "top_p"),
        (openai_reasoner, "openai:m", {"thinking": "off"}, "thinking"),
        (openai_reasoner, "openai:m", {"extra_body": {"top_k": 3}}, "extra_body"),
        (openrouter_reasoner, ROUTED, {"temperature": 0.7}, "temperature"),
        (openrouter_reasoner, ROUTED, {"decoding": "model", "top_k": 20}, "top_k"),
        (MUST_REASON, ROUTED, {"thinking": "off"}, "thinking"),
        (TAKES_NO_SEED, "openai:m", {"temperature": 1, "sampling_seed": 3}, "sampling_seed"),
    ],
)
def test_a_refused_setting_stops_the_run_and_is_never_left_out(script, model, settings, named):
    done = exchange(script, questions(9), model, **settings)
    assert isinstance(done.stop, InputError) and f"refuses the setting {named} for" in str(done.stop)
    assert not done.results and len({request["prompt"] for request in done.server.requests}) == 1


@pytest.mark.parametrize("bad", [0, 1])
def test_a_samples_own_error_that_names_the_temperature_changes_no_other_request(bad):
    error = openai_error(400, "Invalid prompt: what temperature does it show")
    done = exchange(lambda prompt, *_: error if str(bad) in prompt else completion(), questions(3), concurrency=1)
    assert [bool(error) for error in done.errors] == [number == bad for number in range(3)]
    assert done.bodies[-1]["temperature"] == 0


def test_scores_are_asked_with_as_many_alternatives_as_the_model_gives_and_no_filter():
    def script(prompt, attempt, body):
        if body.get("top_logprobs", 0) > 5:
            return openai_error(400, "Invalid value for 'top_logprobs': must be at most 5.", "top_logprobs")
        return said("yes", top={"yes": -0.25, "no": -1.5})

    done = exchange(script, [SCORE], temperature=1, top_k=1, sampling_seed=4)
    assert done.results[0].logprobs == [[-0.25], [-1.5]]
    assert parameters(done.bodies[1]) == {"max_tokens": 8, "temperature": 1, "logprobs": True, "top_logprobs": 5}
    for script, model in ((openai_reasoner, "openai:m"), (openrouter_reasoner, ROUTED)):
        assert "refuses to give log-probabilities" in str(exchange(script, [SCORE], model).stop)


def test_settings_are_sent_as_given():
    sampling = {"temperature": 0.6, "top_p": 0.95, "top_k": 20, "repetition_penalty": 1.1, "presence_penalty": 1.5}
    [body] = exchange(
        ChatServer(),
        model=ROUTED,
        thinking="on",
        reasoning_effort="low",
        chat_template_kwargs='{"style": "terse"}',
        extra_body='{"provider": {"order": ["lab"]}, "min_p": 0.1}',
        **sampling,
    ).bodies
    assert parameters(body) == sampling | {
        "max_tokens": 50,
        "reasoning": {"enabled": True, "effort": "low"},
        "chat_template_kwargs": {"style": "terse"},
        "provider": {"require_parameters": True, "order": ["lab"]},
        "min_p": 0.1,
    }
    assert parameters(exchange(ChatServer(), decoding="model").bodies[0]) == {"max_tokens": 50}


def test_each_repeat_has_its_own_seed_which_is_the_same_every_time():
    def seeds(sampling_seed):
        repeats = [replace(question, repeat=repeat) for question in questions(2) for repeat in range(3)]
        done = exchange(ChatServer(), repeats, temperature=1, sampling_seed=sampling_seed, concurrency=1)
        return [body["seed"] for body in done.bodies]

    first = seeds(0)
    assert first == seeds(0) and len({*first, *seeds(1)}) == 12 and all(0 <= seed < 2**31 for seed in first)


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("openrouter.ai", {"max_tokens": 9, "reasoning": {"enabled": False}}),
        ("eu.api.openai.com", {"max_completion_tokens": 9, "reasoning_effort": "none"}),
        ("lab.openai.azure.com", {"max_tokens": 9, "reasoning_effort": "none"}),
        ("generativelanguage.googleapis.com", {"max_tokens": 9, "reasoning_effort": "none"}),
        ("api.anthropic.com", {"max_tokens": 9, "thinking": {"type": "disabled"}}),
        ("127.0.0.1:8000", {"max_tokens": 9, "chat_template_kwargs": {"enable_thinking": False}}),
    ],
)
def test_thinking_is_turned_off_in_each_services_own_form(host, expected):
    chosen = parameters_at(host, thinking="off", decoding="model")
    assert chosen.negotiate(questions(1)[0], 9, send=dict) == expected  # nothing is sent


def test_a_setting_enters_the_identity_only_when_given():
    base = {"base_url": "http://127.0.0.1:1/v1"}
    plain = hosted(**base, stop_after=3, served_as="other", decoding="greedy").info
    assert plain.identity == base | {"name": "m", "temperature": 0.0, "max_output_tokens": None, "spellings": 1}
    assert plain.sampling is None and plain.reply_tokens == 4096
    given = {
        "thinking": "on",
        "decoding": "model",
        "top_p": 0.9,
        "top_k": 0,
        "repetition_penalty": 1.1,
        "presence_penalty": 1.5,
        "sampling_seed": 0,
        "reasoning_effort": "low",
        "chat_template_kwargs": {"a": 1},
        "extra_body": {"b": [2]},
        "max_pixels": 9000,
    }
    for name, value in given.items():
        assert hosted(**base, temperature=0, **{name: value}).info.identity == plain.identity | {name: value}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"top_p": 0.9}, "does nothing in greedy decoding"),
        ({"temperature": 1, "top_p": 1.5}, "top_p=1.5 is not valid"),
        ({"reasoning_effort": "lots"}, "reasoning_effort=lots is not valid"),
        ({"thinking": "off", "reasoning_effort": "high"}, "thinking and reasoning_effort disagree"),
        ({"extra_body": "[1]"}, "is not valid"),
        ({"extra_body": '{"min_p": NaN}'}, "extra_body"),
        ({"extra_body": {"seed": 1}}, "Use the setting sampling_seed"),
        ({"extra_body": {"models": ["other"]}}, "cannot hold 'models'"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        hosted(ROUTED, **settings)


def test_a_setting_that_the_service_would_ignore_is_refused():
    with pytest.raises(InputError, match="ignores sampling_seed"):
        parameters_at("api.anthropic.com", temperature=1, sampling_seed=1)


def test_a_run_with_the_further_settings_resumes_computing_nothing(project, service):
    settings = ("thinking=off", "decoding=model", "top_k=5", 'extra_body={"a": {"b": [1.5, null]}}', "max_pixels=900")
    server = service(2)
    server.ask(*settings)
    project.cli("resume", "r")
    server.ask(*settings)
    refused = server.ask(f'extra_body={{"user": "{KEY}"}}', name="secret", code=2)
    assert len(server.requests) == 2 and KEY not in refused.output + str(project.rows("FROM _runs"))
