"""Models that change behind their names: who shares answers, rechecking, versions and recomputing."""

import random
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

import seerdb
from seerdb.engine.rechecking import RECHECKED
from seerdb.runners.custom import CustomModel, CustomSettings
from tests.support.chat_server import KEY, ChatServer, completion
from tests.support.project import TALKER, wait_until
from tests.support.servers import serving

CHANGED = "has changed since"


def yes_rates(project):
    return dict(project.tuples("SELECT run, yes_rate FROM qa_main"))


def test_two_checkpoints_served_in_turn_under_one_name(asked):
    server = ChatServer()
    with serving(server) as address:

        def ask(name, *more, code=0):
            settings = ("--set", f"base_url={address}/v1", *more)
            return asked.run(*settings, method="qa", model="openai:policy", name=name, code=code).stderr

        ask("first")
        server.script = lambda *_: completion("No.")
        refusal = ask("first", code=2)
        assert CHANGED in refusal and "--recompute" in refusal and "--set version=TEXT" in refusal
        assert "computed 4" in ask("next") and "computed 4" in ask("second", "--set", "version=2")
        assert "computed 0" in ask("shared", "--set", "version=2") + ask("next")
        assert yes_rates(asked) == {"first": 100, "next": 0, "second": 0, "shared": 0}

        server.script = lambda *_: completion()
        asked.cli("rename", "run", "first", "renamed")
        asked.cli("delete", "run", "next")
        assert "computed 0" in asked.cli("resume", "renamed").stderr and "computed 4" in ask("next")
        assert CHANGED in asked.refused("resume", "second")
        ask("second", "--set", "version=2", "--recompute")
        assert "computed 0" in ask("later", "--set", "version=2")
    assert yes_rates(asked) == {"renamed": 100, "next": 100, "second": 100, "shared": 0, "later": 100}
    assert "Reports need no model" in asked.cli("resume", "next", "--set", "retries=0", code=1).stderr
    asked.cli("resume", "second", "--set", "retries=0")
    asked.cli("check")


def with_logprobs(text, *values):
    pairs = zip(text.split(), values, strict=False)
    tokens = [{"token": word, "logprob": value, "top_logprobs": []} for word, value in pairs]
    return completion(text, logprobs={"content": tokens})


ESSAY = "I looked at the picture for a good while, {}, and the answer is {}."
DRAW = random.Random(0)


@pytest.mark.parametrize(
    ("before", "after", "has_changed"),
    [
        (lambda: with_logprobs("Yes.", -0.1), lambda: with_logprobs("Yes.", -0.35), True),
        (lambda: with_logprobs("Yes.", -0.1), lambda: with_logprobs("Yes.", -0.14), False),
        (lambda: with_logprobs("Yes, so", -0.1, -0.7), lambda: with_logprobs("Yes, as", -0.1, -0.68), False),
        (lambda: with_logprobs("Yes, so", -0.1, -0.1), lambda: with_logprobs("Yes, as", -0.1, -0.1), True),
        (lambda: completion(ESSAY.format("twice", "yes")), lambda: completion(ESSAY.format("once", "yes")), False),
        (lambda: completion(ESSAY.format("twice", "yes")), lambda: completion(ESSAY.format("twice", "no")), True),
        (lambda: completion(ESSAY.format("so", "yes")), lambda: completion("Now " + ESSAY.format("so", "yes")), True),
        (lambda: completion(), lambda: completion(DRAW.choice(["Yes.", "No."])), False),
    ],
    ids=["logprobs", "rounding", "a tie", "no tie", "an essay drifts", "an essay's answer", "its opening", "samples"],
)
def test_a_run_goes_on_only_with_the_model_that_it_began_with(asked, before, after, has_changed):
    db = seerdb.connect(asked.db.path)
    with serving(server := ChatServer(lambda *_: before())) as address:
        run = db.run("qa", "d", "openai:policy", base_url=address, limit=3)
        server.script = lambda *_: after()
        with pytest.raises(seerdb.InputError, match=CHANGED) if has_changed else nullcontext():
            db.resume(run, limit=4)
    assert asked.value("SELECT done FROM run_progress") == (3 if has_changed else 4)
    assert all(request["body"]["logprobs"] for request in server.requests[:3])


def test_a_change_is_found_from_the_first_samples_of_a_run_with_a_whole_run_stage(project, monkeypatch):
    project.add(images=1)
    project.run("--grounder", "annotated", "--set", "controls=wrong_pair")
    monkeypatch.setattr("seerdb.engine.rechecking._FIRST_SAMPLES", 1)  # whose one pair has no other to borrow from
    project.log.unlink()
    project.cli("resume", "r")
    assert len(project.calls()) == 2  # its Full and its Marker
    monkeypatch.setattr("tests.support.fakes.chance", lambda *parts: random.Random(repr(parts)))
    assert CHANGED in project.refused("resume", "r")


def test_essays_of_which_half_turn(asked):
    db = seerdb.connect(asked.db.path)
    with serving(server := ChatServer(lambda *_: completion(ESSAY.format("so", "yes")))) as address:
        run = db.run("qa", "d", "openai:policy", base_url=address)
        turns = ("number 0", "number 1")
        server.script = lambda prompt, *_: completion(
            ESSAY.format("so", "no" if any(t in prompt for t in turns) else "yes")
        )
        with pytest.raises(seerdb.InputError, match=CHANGED):
            db.resume(run)


def test_a_public_service_is_not_asked_again_and_says_who_answered(asked, monkeypatch):
    def routed(prompt, attempt, body):
        return completion() | {"model": "a/b-0806", "provider": "One" if len(server.requests) == 1 else "Two"}

    with serving(server := ChatServer(routed)) as address:
        monkeypatch.setenv("OPENROUTER_BASE_URL", address)
        monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
        for name in ("first", "first", "second"):
            asked.run(method="qa", model="openrouter:a/b", name=name)
    assert len(server.requests) == 4 and not any("logprobs" in request["body"] for request in server.requests)
    who = "SELECT answered_by, count(*) FROM _results GROUP BY ALL ORDER BY ALL"
    assert asked.tuples(who) == [("a/b: a/b-0806 at One", 1), ("a/b: a/b-0806 at Two", 3)]


class BenchBase:
    def __init__(self, **kwargs):
        self.config, self.calls = kwargs, 0


class FromFile(BenchBase):
    def predict(self, image_path, question, image_bytes=None):
        self.calls += 1
        return Path(self.config["weights"]).read_text()

    def score(self, image_path, question, image_bytes, options):
        return [[-20 - place * len(self.predict(None, "", None)) / 2] for place in range(len(options))]


@pytest.mark.parametrize("answer", ["generate", "likelihood"])
def test_a_class_with_no_version_whose_weights_are_rewritten(asked, answer):
    db, (first, second) = seerdb.connect(asked.db.path), (asked.folder / name for name in "ab")
    for file in (first, second):
        file.write_text("yes")
    model = FromFile(weights=str(first))
    run = db.run("qa", "d", model, answer=answer)
    assert db.run("qa", "d", model, answer=answer) == run
    assert db.run("qa", "d", FromFile(weights=str(second)), answer=answer) != run
    assert "model=OBJECT" in asked.refused("resume", run)
    first.write_text("no")
    with pytest.raises(seerdb.InputError, match=CHANGED):
        db.run("qa", "d", model, answer=answer)
    db.run("qa", "d", model, answer=answer, name="next")
    assert asked.value("SELECT computed FROM run_progress WHERE run = 'next'") == 4
    assert (yes_rates(asked)[run], yes_rates(asked)["next"]) == (100, 0 if answer == "generate" else 100)


def test_a_stopped_recompute_starts_again_if_the_model_has_changed_since(asked):
    with serving(server := ChatServer()) as address:
        asked.run("--set", f"base_url={address}", "--set", "concurrency=1", method="qa", model="openai:policy")
        server.script = lambda *_: completion() if len(server.requests) < 7 else (402, b"no credit", {})
        asked.cli("resume", "r", "--recompute", code=1)
        server.script = lambda *_: completion("No.")
        asked.cli("resume", "r", "--recompute")
    assert yes_rates(asked) == {"r": 0}


def test_a_killed_recompute_goes_on_and_mixes_in_no_earlier_answer(project):
    project.add(images=4, per_image=2)
    project.run("--set", "controls=auto_crop", model=TALKER)
    project.run(model=TALKER, name="other")
    before, needed = (project.content(), project.content("other")), len(project.calls())
    command = ("resume", "r", "--recompute")
    process = project.spawn(*command, env={"FAKE_LATENCY": "0.05"})
    wait_until(lambda: len(project.calls()) > needed * 3 // 2)
    process.kill()
    process.communicate()
    assert "incomplete" in project.cli("status", "r").stdout
    shared = "SELECT count(*) FROM (FROM steps WHERE run = 'r') JOIN (FROM steps WHERE run = 'other') USING (request)"
    assert project.value(shared) == 0
    assert "was stopped while recomputing" in project.cli(*command).stderr
    assert 2 * needed <= len(project.calls()) <= 2 * needed + 4 + RECHECKED
    assert (project.content(), project.content("other")) == before


def test_an_experiment_recomputes_each_request_once(project):
    project.add()
    (grid := project.folder / "grid.yaml").write_text(
        f"{{datasets: [d], models: ['{TALKER}'], runs: [seer, {{method: seer, settings: {{tau: 0.9}}}}]}}"
    )
    assert "Warning" not in project.cli("run", grid).stderr
    needed = len(project.calls())
    assert "Warning" not in project.cli("run", grid, "--recompute").stderr
    assert len(project.calls()) == 2 * needed


def test_a_local_model_takes_a_version(asked, tiny):
    def ask(name, *more):
        return asked.run("--set", "answer=likelihood", *more, method="qa", model=tiny("smolvlm"), name=name).stderr

    ask("first")
    assert "computed 0" in ask("same") and "computed 4" in ask("declared", "--set", "version=b")


class Versioned(BenchBase):
    version = "1"

    def predict(self, image_path, question, image_bytes=None):
        self.calls += 1
        return self.config.get("reply", "maybe")


def test_objects_of_one_version_share_answers_only_if_their_configs_agree(asked):
    db = seerdb.connect(asked.db.path)
    yes, no = (db.run("qa", "d", Versioned(reply=reply, client=object())) for reply in ("yes", "no"))
    db.run("qa", "d", same := Versioned(reply="no"), name="same")
    assert yes_rates(asked) == {yes: 100, no: 0, "same": 0} and same.calls == 0
    assert "model=OBJECT" in asked.refused("resume", yes)
    with pytest.raises(seerdb.InputError, match="already made"):
        db.run("qa", "d", same, params={"reply": "yes"})


MODULE = """
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

def reply():
    return Path(__file__).with_suffix(".txt").read_text()

class Base:
    def predict(self, image_path, question, image_bytes):
        return reply()

class Assigned(Base):
    def __init__(self):
        self.version = reply()

class Inherited(Assigned):
    version = "overridden"

class Property(Base):
    version = property(lambda self: reply())

class Cached(Base):
    version = cached_property(lambda self: (1, reply()))

@dataclass(frozen=True)
class Frozen(Base):
    version: str = field(default_factory=reply)
"""


def test_a_version_that_only_the_object_has(asked, monkeypatch):
    (module := asked.folder / "versioned.py").write_text(MODULE)
    monkeypatch.syspath_prepend(asked.folder)
    monkeypatch.delitem(sys.modules, "versioned", raising=False)
    for reply in ("yes", "no"):
        module.with_suffix(".txt").write_text(reply)
        asked.run(method="qa", model="versioned:Assigned", name=reply)
        for name in ("Inherited", "Property", "Cached", "Frozen"):
            model = CustomModel(f"versioned:{name}", CustomSettings())
            assert reply in model.info.identity["version"] and model.info.shares_answers
            assert model.first_release_identity()["version"] == ("overridden" if name == "Inherited" else None)
    assert yes_rates(asked) == {"yes": 100, "no": 0}
    assert "model's version: was" in asked.refused("resume", "yes")


class Tok:
    def __init__(self, answer_token, hf_token=None, service_token=None, token=None):
        self.answer_token, self.hf_token, self.service_token, self.token = answer_token, hf_token, service_token, token

    def predict(self, image_path, question, image_bytes):
        return self.answer_token or self.token


def test_tokens_that_shape_answers_count_and_credentials_do_not(asked):
    db = seerdb.connect(asked.db.path)
    reserved = [Tok(f"reserved_special_token_{number}") for number in (250, 251)]
    models = [Tok("yes"), Tok("no"), Tok(None, token="yes"), Tok(None, token="no"), *reserved]
    keys = [CustomModel("m", CustomSettings(), instance=model).info.key for model in models]
    assert len(set(keys)) == len(keys)
    assert db.run("qa", "d", Tok("no")) == db.run("qa", "d", Tok("no", "hunter2", KEY, KEY))
    db.run("qa", "d", Tok("yes", "hunter2", KEY, "hunter3"), name="secrets")
    stored = str(asked.rows("FROM _runs"))
    assert KEY not in stored and "hunter" not in stored

    name = f"{__name__}:Tok"
    asked.run("--set", "params.answer_token=no", method="qa", model=name)
    assert yes_rates(asked)["r"] == 0
    for secret in ("hf_token=x", f"service_token={KEY}"):
        assert "environment" in asked.run("--set", f"params.{secret}", method="qa", model=name, code=2).stderr


class Configured:
    def __init__(self, reply, weights, stops=(), headers=None):
        self.reply, self.weights, self.stops, self.headers = reply, weights, stops, headers

    def predict(self, image_path, question, image_bytes):
        assert isinstance(self.weights, Path) and self.stops == ("a", "b")
        return self.reply


def test_a_run_of_an_object_with_arguments_resumes(asked):
    db = seerdb.connect(asked.db.path)
    run = db.run("qa", "d", Configured("no", Path("w.pt"), ("a", "b")), limit=1)
    seerdb.connect(asked.db.path).resume(run, limit=2)
    asked.cli("resume", run, "--limit", 3)
    assert asked.tuples("SELECT n, yes_rate, failed FROM qa_main") == [(3, 0, 0)]

    model = Configured("no", Path("w.pt"), ("a", "b"), {"Authorization": f"Bearer {KEY}"})
    db.resume(db.run("qa", "d", model, name="private", limit=1), limit=2)
    assert KEY not in str(asked.rows("FROM _runs")) and "model=OBJECT" in asked.refused("resume", "private")
    seerdb.connect(asked.db.path).resume("private", model=model, limit=3)
    with pytest.raises(seerdb.InputError, match="reply: was 'no', now 'yes'"):
        db.resume(run, model=Configured("yes", Path("w.pt"), ("a", "b")))


class Doubling:
    def __init__(self, scale=1, access_token=None, **more):
        self.scale, self.access_token, self.more = 2 * scale, access_token, more

    def predict(self, image_path, question, image_bytes):
        return f"{self.scale} {self.more}"


def test_an_object_is_never_made_again_as_another(asked):
    for name, model in {"changed": Doubling(5), "secret": Doubling(0, "abc"), "same": Doubling(0, a=1)}.items():
        seerdb.connect(asked.db.path).run("qa", "d", model, name=name)
    for name in ("changed", "secret"):
        assert "model=OBJECT" in asked.refused("resume", name, "--recompute")
    asked.cli("resume", "same", "--recompute")
    assert asked.value("SELECT DISTINCT reply FROM answers WHERE run = 'same'") == "0 {'a': 1}"


@pytest.mark.parametrize("fault", [(503, b"down", {}), (402, b"no credit", {})])
def test_a_recompute_that_gets_no_answer_leaves_the_run_as_it_was(asked, fault):
    with serving(server := ChatServer()) as address:
        asked.run("--set", f"base_url={address}/v1", "--set", "retries=0", method="qa", model="openai:policy")
        server.script = lambda *_: fault
        assert fault[1].decode() in asked.cli("resume", "r", "--recompute", code=1).stderr
    assert yes_rates(asked) == {"r": 100} and asked.value("SELECT complete FROM run_progress")


def test_a_grid_keeps_versions_as_written(asked):
    models = ", ".join(f"{{model: '{TALKER}', settings: {{version: {text}}}}}" for text in ("1.10", "1.1", "0100"))
    (grid := asked.folder / "grid.yaml").write_text(f"{{datasets: [d], models: [{models}], runs: [qa]}}")
    asked.cli("run", grid)
    assert asked.tuples("SELECT settings ->> 'version' FROM runs ORDER BY ALL") == [("0100",), ("1.1",), ("1.10",)]


def test_an_object_that_was_refused_is_not_the_one_that_resumes(asked):
    db, right, wrong = seerdb.connect(asked.db.path), Tok("no"), Tok("yes")
    db.run("qa", "d", right, name="r")
    with pytest.raises(seerdb.InputError):
        db.run("qa", "d", wrong, name="r")
    db.resume("r", recompute=True)
    assert yes_rates(asked) == {"r": 0}
