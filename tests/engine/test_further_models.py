"""Which of a run's settings reach its grounder or judge."""

import json

import pytest

from seerdb.core.errors import InputError
from seerdb.runs.spec import RunSpec, sort_settings
from tests.support.chat_server import ChatServer
from tests.support.faults import edit
from tests.support.servers import serving

SAMPLED = {"thinking": "on", "decoding": "model", "temperature": 0.7, "top_p": 0.9, "top_k": 5, "sampling_seed": 1}
ADDRESS = "http://127.0.0.1:1/v1"


def given_to(role, other, model, **settings):
    method = "seer" if role == "grounder" else "qa"
    given = sort_settings(RunSpec(method, "d", model, settings={role: other, **settings}))
    return tuple(each.model_dump(exclude_unset=True) for each in (given.model, given.others[role]))


@pytest.mark.parametrize("model", ["lab/one", "vllm:one", "openai:one"])
@pytest.mark.parametrize(
    ("role", "other"),
    [("grounder", "lab/two"), ("grounder", "vllm:two"), ("judge", "lab/two"), ("judge", "openai:two")],
)
def test_thinking_and_sampling_are_the_evaluated_models_alone(model, role, other):
    assert given_to(role, other, model, **SAMPLED) == (SAMPLED, {})


def test_a_hosted_grounder_takes_the_temperature_and_no_later_setting():
    later = {"thinking": "on", "top_p": 0.9, "reasoning_effort": "high", "extra_body": {"a": 1}, "served_as": "x"}
    warm = {"temperature": 0.7}
    assert given_to("grounder", "openai:two", "openai:one", **later, **warm) == (later | warm, warm)
    assert given_to("grounder", "openai:two", "lab/one", **warm) == ({}, warm)


def test_a_dtype_reaches_only_the_models_that_seerdb_loads():
    half, there = {"dtype": "float16"}, {"base_url": "http://127.0.0.1:1"}
    assert given_to("judge", "lab/two", "vllm:one", **half, **there) == (there, half)
    assert given_to("judge", "vllm:two", "lab/one", **half, **there) == (half, there)
    assert given_to("judge", "vllm:two", "vllm:one", server_args="-q fp8", **half)[1] == half


def test_a_base_and_processor_reach_only_the_same_fine_tune():
    places = {"base_model": "lab/base", "processor": "lab/processor"}
    assert given_to("judge", "lab/two", "lab/one", device="cpu", **places)[1] == {"device": "cpu"}
    assert given_to("judge", "lab/one", "lab/one", **places)[1] == places
    assert given_to("judge", "vllm:two", "vllm:one", checkpoint="lab/one", **places)[1] == {}


@pytest.mark.parametrize(
    ("model", "other", "is_shared"),
    [
        ("vllm:one", "openai:two", False),
        ("vllm:one", "sglang:two", False),
        ("openrouter:one", "vllm:two", False),
        ("vllm:one", "vllm:two", True),
        ("lab/one", "sglang:two", True),
    ],
)
def test_an_address_stays_with_its_service(model, other, is_shared):
    assert given_to("grounder", other, model, base_url=ADDRESS)[1] == ({"base_url": ADDRESS} if is_shared else {})


def test_a_judge_at_another_address_does_not_take_the_models_version():
    shared, apart = {"base_url": ADDRESS, "version": "1"}, {"judge.base_url": "http://127.0.0.1:2"}
    assert given_to("judge", "openai:one", "openai:one", **shared)[1] == shared
    assert "version" not in given_to("judge", "openai:one", "openai:one", **shared, **apart)[1]


def test_a_grid_gives_no_address_to_two_services(project):
    runs = [{"method": "qa", "settings": {"base_url": ADDRESS}}]
    grid = {"datasets": ["d"], "models": ["vllm:one", "openai:two"], "runs": runs}
    (file := project.folder / "grid.yaml").write_text(json.dumps(grid))
    assert "keys of both services" in project.refused("run", file)


def test_a_setting_that_only_the_further_model_has_must_name_it():
    with pytest.raises(InputError, match="Unknown setting 'reasoning_effort'"):
        given_to("judge", "openai:two", "lab/one", reasoning_effort="high")


def test_a_checkpoints_run_with_a_warm_hosted_grounder_keeps_its_name_and_resumes(project, tiny):
    project.add(images=1, per_image=1)
    with serving(server := ChatServer()) as address:
        options = ("--grounder", "openai:g", "--set", f"base_url={address}/v1", "--set", "temperature=0.7")
        project.run(*options, model=tiny("smolvlm"), name=None)
        assert {request["body"]["temperature"] for request in server.requests} == {0.7}
        [(name, settings)] = project.tuples("SELECT run, settings FROM runs")
        released = {key: value for key, value in json.loads(settings).items() if key != "temperature"}
        edit(project, "UPDATE _runs SET settings = ?", json.dumps(released))
        explicit = [option.replace("temperature", "grounder.temperature") for option in options]
        for again in (options, explicit):
            assert f"Run '{name}': computed 0 " in project.run(*again, model=tiny("smolvlm"), name=None).stderr
        assert "computed 0 " in project.cli("resume", name).stderr
