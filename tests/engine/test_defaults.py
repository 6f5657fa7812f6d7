"""The scoring rule, sampling and limits of a run: what they key, and what becomes of a run under other defaults."""

import json
import math
from functools import partial
from statistics import median

import pytest

from seerdb.core.requests import Generate, Sampling
from seerdb.runners.local.checkpoint import Checkpoint, LocalSettings
from tests.support.chat_server import ChatServer
from tests.support.hosted_services import ask, openai_error, quick_retries_and_a_key, said  # noqa: F401
from tests.support.servers import serving
from tests.support.tables import question_rows, relation_rows

LIKELIHOOD, LITERAL = ("--set", "answer=likelihood"), ("--set", "answer_tokens=option")


def test_the_scoring_rule_and_the_head_key_scores_and_no_reply(tiny):
    def info(kept=None, **settings):
        return Checkpoint(str(tiny("smolvlm")), LocalSettings(dtype="bfloat16", **settings), kept).info

    models = [info(), info(answer_tokens="option"), info(answer_tokens="authors"), info({"dtype": "bfloat16"})]
    assert len({model.key for model in models}) == 1 and len({model.score_key for model in models}) == 4


def test_a_sampled_reply_has_the_key_that_it_was_stored_under():
    sampling, stored = Sampling(0.7, 0.9, 20, 1.1, 3), "19b5a82187c497deb57c243fd41dcc5f"
    assert Generate("m", None, "Why?", 9, sampling).key == stored
    assert Generate("m", None, "Why?", 9, sampling._replace(presence_penalty=1.5)).key != stored


def test_a_run_keeps_its_rule_and_its_command_names_both_ways_on(project, tiny):
    project.add(rows=question_rows(project.folder, 2))
    run = {"method": "qa", "model": tiny("smolvlm")}
    project.run(*LIKELIHOOD, *LITERAL, "--limit", 1, **run)
    refusal = project.run(*LIKELIHOOD, **run, code=2).stderr
    assert "was 'option', now 'spellings'" in refusal and "new --name" in refusal and "seerdb resume r" in refusal
    project.cli("resume", "r", "--limit", 2)
    project.run(*LIKELIHOOD, **run, name="new")
    assert project.tuples("SELECT DISTINCT run FROM option_spellings") == [("new",)]
    assert project.tuples("SELECT run, count(*) FROM option_scores GROUP BY run ORDER BY run") == [("new", 4), ("r", 4)]

    sums = "SELECT run, sample_id, role, option, sum(probability) AS p FROM option_spellings GROUP BY ALL"
    for row in project.rows(f"FROM option_scores JOIN ({sums}) USING (run, sample_id, role, option)"):
        assert row["sum_nll"] == pytest.approx(-math.log(row["p"])) == row["nll"] * row["n_tokens"]
    masses = "SELECT run, sample_id, sum(exp(-sum_nll)) AS mass FROM option_scores GROUP BY ALL"
    for row in project.rows(f"FROM step_answers JOIN ({masses}) USING (run, sample_id)"):
        assert row["option_mass"] == pytest.approx(row["mass"])
    project.cli("check")

    project.run("--set", "max_tokens=2", *LITERAL, **run, name="replies")  # which no rule bears on
    assert "computed 0" in project.run("--set", "max_tokens=2", **run, name="replies").stderr


@pytest.mark.parametrize(("score", "is_marked"), [(-2.8, False), (-2.9, True)])
def test_a_run_whose_options_hold_little_probability_is_marked(project, monkeypatch, score, is_marked):
    project.add(rows=question_rows(project.folder, 3))
    monkeypatch.setenv("FAKE_SCORE", str(score))
    for name in ("computes", "reuses"):
        project.run(*LIKELIHOOD, method="qa", model="tests.support.fakes:Told", name=name)
    assert (median(mass for (mass,) in project.tuples("SELECT option_mass FROM step_answers")) < 0.1) == is_marked
    assert [row["marks"] for row in project.report("qa_main")] == ["low option mass" if is_marked else ""] * 2
    assert ("ow option mass" in project.cli("report", "pivot", "--rows", "run").stdout) == is_marked
    project.cli("check")


class Unsure:
    def __init__(self, of):
        self.of = of

    def score(self, image_path, question, image_bytes, options):
        return [[(-5 if self.of in options else -1) - place / 10] for place in range(len(options))]


@pytest.mark.parametrize(
    ("option", "marks"), [("yes", 1), ("left", 1), pytest.param("nothing", 0, marks=pytest.mark.soak)]
)
def test_a_scans_many_scores_and_the_few_that_answer_do_not_hide_each_others_low_mass(project, option, marks):
    [row] = relation_rows(project.folder, images=1, per_image=1)
    project.add(rows=[row | {"options": ["left", "right"], "answer": "left"}])
    for name in ("computes", "reuses"):
        project.run("--set", f"params.of={option}", model=f"{__name__}:Unsure", name=name)
    assert project.value("SELECT count(*) FROM run_marks WHERE mark = 'low option mass'") == 2 * marks
    project.cli("check")


@pytest.mark.parametrize(
    ("family", "config", "given", "expected"),
    [
        ("qwen3-vl-thinking", {"do_sample": True, "temperature": 0.8, "top_k": 20}, {}, Sampling(0.8, 1, 20)),
        ("qwen3.5", None, {}, Sampling(1, 0.95, 20, presence_penalty=1.5)),
        ("gemma4", {}, {"thinking": "on", "sampling_seed": 4}, Sampling(1, 0.95, 64, seed=4)),
        ("qwen3.5", None, {"temperature": 0.5}, Sampling(0.5)),
        ("qwen3.5", None, {"decoding": "greedy"}, Sampling()),
        ("qwen3.5", None, {"thinking": "off"}, Sampling()),
        ("qwen3-vl", {"do_sample": True}, {}, Sampling()),
    ],
)
def test_a_model_that_thinks_samples_as_its_makers_do(tiny, tmp_path, family, config, given, expected):
    for file in tiny(family).iterdir():
        if file.name != "generation_config.json":
            (tmp_path / file.name).symlink_to(file)
    if config is not None:
        (tmp_path / "generation_config.json").write_text(json.dumps(config))
    model = Checkpoint(str(tmp_path), LocalSettings(**given))
    assert model.info.sampling == expected and model.info.reply_tokens == (40_960 if model.info.thinks else 4096)
    assert Checkpoint(str(tmp_path), LocalSettings(**model.settings.model_dump())).info.sampling == expected


def wordy(prompt, attempt, body, ending):
    """Question N takes 100 N + 50 tokens."""
    needed, limit = 100 * int(prompt[13]) + 50 if "number" in prompt else 1, body.get("max_tokens", math.inf)
    usage = {"completion_tokens": min(needed, limit)}
    return said("Yes.", usage=usage) if needed < limit else said("Let me see", ending, usage=usage)


@pytest.mark.parametrize("ending", ["length", pytest.param(None, marks=pytest.mark.soak)])
def test_another_limit_reuses_every_reply_that_ended_by_itself(project, ending):
    project.add(rows=question_rows(project.folder, 4))
    with serving(server := ChatServer(partial(wordy, ending=ending))) as address:

        def asked(*settings, **options):
            server.requests.clear()
            ask(project, address, *settings, **options)
            return sorted(int(request["prompt"][13]) for request in server.requests if "number" in request["prompt"])

        assert asked("max_tokens=100") == [0, 1, 2, 3]
        assert asked("max_tokens=200", name="higher") == [1, 2, 3]
        assert asked("max_output_tokens=300", name="capped") == [2, 3]
        assert "overrides max_tokens" in project.refused("resume", "capped", "--set", "max_tokens=5000")
        assert asked("max_tokens=160", name="lower") == [2, 3]
        assert "seerdb resume r" in ask(project, address, code=2).stderr  # the default would change its answers
        assert "to compute       1" in project.cli(
            "run", "qa", "--dataset", "d", "--model", project.value("SELECT min(model) FROM runs"),
            "--set", f"base_url={address}/v1", "--dry-run",
        ).stdout  # fmt: skip
        assert "computed 1 requests" in project.cli("resume", "r", "--set", "max_tokens=1000").stderr
        assert asked() == []
        assert "max_tokens: was 4096, now 100" in ask(project, address, "max_tokens=100", code=2).stderr
    cut_off = "SELECT run, count(*) FILTER (cut_off) FROM answers GROUP BY run ORDER BY run"
    assert project.tuples(cut_off) == [("capped", 1), ("higher", 2), ("lower", 2), ("r", 0)]
    project.cli("check")


def test_a_run_keeps_its_own_reply_where_another_limit_has_a_different_one(project):
    project.add(rows=question_rows(project.folder, 1))
    replies = iter(["Yes.", "No."])
    with serving(ChatServer(lambda *_: said(next(replies), usage={"completion_tokens": 0}))) as address:
        ask(project, address, "max_tokens=200", name="first")
        ask(project, address, "max_tokens=300")
        ask(project, address, "max_tokens=100", name="uncounted")  # nothing shows that the first reply fits
        project.cli("resume", "r", "--set", "controls=circular")
    assert dict(project.tuples("SELECT run, reply FROM answers")) == {"first": "Yes.", "r": "Yes.", "uncounted": "No."}


def test_a_default_limit_gives_way_to_unannounced_reasoning_and_to_a_services_own(project):
    def reasoner(prompt, attempt, body):
        counted = {"completion_tokens": 5001, "completion_tokens_details": {"reasoning_tokens": 5000}}
        if body.get("max_tokens", 0) > 32_768:
            return openai_error(400, "max_tokens is too large: 40960. This model supports at most 32768.", "max_tokens")
        return said("", "length", usage=counted) if "max_tokens" in body else said("Yes.", usage=counted)

    project.add(rows=question_rows(project.folder, 3))
    with serving(server := ChatServer(reasoner)) as address:
        ask(project, address, "concurrency=1")
        assert [request["body"].get("max_tokens") for request in server.requests] == [4096, 40_960, None, None, None]
        server.requests.clear()
        assert "used all of its tokens" in ask(project, address, "max_tokens=4096", name="own", code=1).stderr
        assert "used all of its tokens" in project.cli("resume", "own", code=1).stderr
        assert {request["body"]["max_tokens"] for request in server.requests} == {4096}
    assert project.tuples("SELECT DISTINCT prediction FROM answers WHERE run = 'r'") == [("yes",)]


def test_a_hosted_model_that_thinks_is_left_to_its_own_sampling_and_seeded_where_it_can_be(project):
    def unseeded(prompt, attempt, body):
        return openai_error(400, "Unknown parameter: 'seed'.", "seed") if "seed" in body else said("Yes.")

    project.add(rows=question_rows(project.folder, 2))
    for name, server in (("seeded", ChatServer()), ("unseeded", ChatServer(unseeded))):
        with serving(server) as address:
            ask(project, address, "thinking=on", name=name)
        last = server.requests[-1]["body"]
        assert "temperature" not in last and last["max_tokens"] == 40_960 and ("seed" in last) == (name == "seeded")
