"""Several replies to each question: their mean, their vote, and sampling through the command line."""

import json
import os
import shutil
import statistics
from collections import Counter

import pytest

from tests.support.project import SMOLVLM, wait_until
from tests.support.tables import relation_rows

# By question: its options, its answer, and the replies in turn.
SCRIPT = {
    "outvoted": ("left|right", "left", ["left", "right", "right", "right"]),
    "rescued": ("left|right", "left", ["right", "left", "left", "hmm"]),
    "tied": ("left|right", "right", ["hmm", "right", "left", "hmm"]),
    "mute": ("left|right", "left", ["hmm", "hmm", "hmm", "hmm"]),
    "spelt": ("", "3", ["3", "two", "2", "7"]),
}
MODEL = f"{__name__}:InTurn"


class InTurn:
    turns = Counter()  # noqa: RUF012

    def predict(self, image_path, question, image_bytes=None):
        name = question.partition("?")[0]
        if (name, self.turns[name]) == ("rescued", 2) and os.environ.get("FAKE_FAIL"):
            raise RuntimeError("made to fail")
        self.turns[name] += 1
        return SCRIPT[name][2][self.turns[name] - 1]


@pytest.fixture
def asked(project):
    InTurn.turns.clear()
    images = [row["image"] for row in relation_rows(project.folder, images=len(SCRIPT), per_image=1)]
    project.add(
        rows=[
            {"id": name, "image": image, "question": f"{name}?", "answer": answer, **({"options": options} if options else {})}
            for image, (name, (options, answer, _)) in zip(images, SCRIPT.items(), strict=True)
        ]
    )  # fmt: skip
    return project


def votes(project):
    return project.tuples("SELECT sample_id, prediction, correct, status FROM decisions WHERE policy = 'majority' ORDER BY 1")  # fmt: skip


def test_a_finished_run_takes_more_repeats_and_reports_their_mean_and_vote(asked):
    asked.run(method="qa", model=MODEL)
    assert not votes(asked)
    InTurn.turns.clear()  # resuming asks the stored requests again, to see that the model is the same
    done = asked.cli("resume", "r", "--set", "repeats=4")
    assert "computed 15 requests" in done.stderr and "first of r's 4 repeats" in " ".join(done.stdout.split())

    assert votes(asked) == [
        ("mute", None, False, "unparsed"),
        ("outvoted", "right", False, "done"),
        ("rescued", "left", True, "done"),
        ("spelt", "2", False, "done"),
        ("tied", "right", True, "done"),
    ]
    by_repeat = [20 * sum(said[turn] == answer for _, answer, said in SCRIPT.values()) for turn in range(4)]
    [row] = asked.report("qa_repeats")
    assert (row["n"], row["repeats"], row["majority_accuracy"], row["unparsed_replies"]) == (5, 4, 40, 7)
    assert row["mean_accuracy_low"] < row["mean_accuracy"] == statistics.mean(by_repeat) < row["mean_accuracy_high"]
    assert row["repeat_sd"] == pytest.approx(statistics.stdev(by_repeat))
    assert 'repeat_3 replied: "left" (read as left)' in asked.cli("show", "r", "tied").stdout
    assert asked.value("SELECT accuracy FROM qa_main") == by_repeat[0]


def test_yes_and_1_are_one_vote_where_the_answer_is_1_or_0(project, monkeypatch):
    InTurn.turns.clear()
    monkeypatch.setitem(SCRIPT, "label", ("", "1", ["0", "yes", "1"]))
    [row] = relation_rows(project.folder, images=1, per_image=1)
    project.add(rows=[{"id": "label", "image": row["image"], "question": "label?", "answer": "1"}])
    project.run("--set", "repeats=3", method="qa", model=MODEL)
    assert votes(project) == [("label", "yes", True, "done")]


def test_a_missing_reply_leaves_its_sample_without_a_vote(asked, monkeypatch):
    monkeypatch.setenv("FAKE_FAIL", "yes")
    asked.run("--set", "repeats=3", "--set", "controls=blind", "--limit", 2, method="qa", model=MODEL, code=1)
    assert votes(asked)[1] == ("rescued", None, None, "failed")
    assert asked.tuples("SELECT n, answered, failed_replies FROM qa_repeats") == [(2, 1, 1)]
    assert asked.tuples("SELECT policy FROM qa_controls ORDER BY 1") == [("blind",), ("direct",)]


def replies(project, run):
    return project.tuples("SELECT sample_id, repeat, reply FROM repeat_answers WHERE run = ? ORDER BY ALL", run)


def test_sampling_settings_reach_the_replies_and_leave_scores_shared(project, tiny, tmp_path):
    folder = shutil.copytree(tiny("qwen3-vl"), tmp_path / "model")
    config = json.loads((folder / "generation_config.json").read_text())
    own = {"do_sample": True, "temperature": 0.7, "top_p": 0.8, "top_k": 20, "_from_model_config": False}
    (folder / "generation_config.json").write_text(json.dumps(config | own))
    project.add(images=1, per_image=2)

    def run(name, *settings):
        limit = () if "answer=likelihood" in settings else ("max_tokens=5",)
        assignments = [part for setting in (*limit, *settings) for part in ("--set", setting)]
        return project.run(*assignments, method="qa", model=folder, name=name).stderr

    run("greedy")
    run("own", "decoding=model", "repeats=2")
    assert "computed 0" in run("spelt", "temperature=0.7", "top_p=0.8", "top_k=20", "repeats=2")
    run("seeded", "decoding=model", "sampling_seed=1")
    said = [reply for name in ("greedy", "own", "seeded") for *_, reply in replies(project, name)]
    assert len(set(said)) == len(said) == 8
    assert project.value("SELECT cut_off_replies FROM qa_repeats WHERE run = 'own'") == 4
    assert "the token limit cut off 2" in " ".join(project.cli("report", "--run", "greedy").stdout.split())
    assert "computed 0" in project.cli("resume", "own").stderr
    assert "temperature: was 0.7, now 0.9" in project.refused("resume", "own", "--set", "temperature=0.9")

    run("scores", "answer=likelihood")
    assert "computed 0" in run("warm scores", "answer=likelihood", "temperature=1")


def test_a_wrong_sampling_setting_gets_one_message(project, tiny):
    project.add(images=1, per_image=1)
    for setting, said in [
        ("temperature=-1", "temperature=-1 is not valid"),
        ("top_p=0", "top_p=0 is not valid"),
        ("top_k=2.5", "top_k=2.5 is not valid"),
        ("repetition_penalty=0", "repetition_penalty=0 is not valid"),
        ("thinking=maybe", "'on' or 'off'"),
        ("top_k=5", "top_k does nothing in greedy decoding"),
        ("decoding=model sampling_seed=1", "own decoding is greedy"),
        ("repeats=3", "the same reply 3 times"),
    ]:
        assignments = [part for each in setting.split() for part in ("--set", each)]
        assert said in project.refused("run", "qa", "--dataset", "d", "--model", tiny("qwen3-vl"), *assignments)
    assert not project.rows("FROM runs")


@pytest.mark.soak
@pytest.mark.parametrize("settings", [(), ("--set", "temperature=1", "--set", "repeats=2")], ids=["greedy", "sampled"])
def test_the_real_model_killed_and_resumed_gives_a_clean_runs_replies(new_project, data, settings):
    photographs = sorted((data / "coco/val2017").glob("*.jpg"))[:12]
    questions = ("Describe the image.", "What is on the left? Answer briefly.")
    rows = [{"image": str(path), "question": question, "answer": "cat"} for path in photographs for question in questions]  # fmt: skip
    command = ("run", "qa", "--dataset", "d", "--model", SMOLVLM, "--name", "r", "--set", "max_tokens=48", *settings)
    clean, killed = new_project(), new_project()
    for project in (clean, killed):
        project.add(rows=rows)
    clean.cli(*command)
    process = killed.spawn(*command)
    wait_until(lambda: killed.value("SELECT count(reply) FROM repeat_answers") >= 2, 300)
    process.kill()
    process.communicate()
    assert killed.value("SELECT pending_replies FROM qa_repeats")
    killed.cli(*command)
    assert replies(killed, "r") == replies(clean, "r")
