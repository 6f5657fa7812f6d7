"""Graders, the judge and regrading."""

import json
import os
import shutil
from pathlib import Path

import pytest

import seerdb
from seerdb.api import regrading
from tests.support.tables import write_image

REPLAY = "tests.grading.test_runs:Replay"
JUDGE = "tests.grading.test_runs:Judge"
CASES = [
    json.loads(line) for line in Path(__file__).with_name("replies.jsonl").read_text(encoding="utf-8").splitlines()
]
CHOICES = ["B", "The answer is (B).", "A. cup", "the thing that gives light", "no idea", "", "<think>lamp"]


class Replay:
    """Gives the reply that stands in the question's first line, in hexadecimal."""

    version = "1"

    def predict(self, image_path, question, image_bytes=None):
        return bytes.fromhex(question.split("#")[1]).decode()


class Judge:
    version = "1"
    prompts = []  # noqa: RUF012
    is_down = False

    def predict(self, image_path, question, image_bytes=None):
        assert image_bytes is None and not Judge.is_down
        Judge.prompts.append(question)
        return "B" if "gives light" in question else "UNCLEAR"


def by_length(reply):
    return reply.options[len(reply.text) % 2]


def no_option(reply):
    return "sofa"


def add(project, rows, name="d"):
    write_image(project.folder / "a.png")
    rows = [
        {key: value for key, value in row.items() if key in ("id", "answer", "options")}
        | {"question": f"{n}#{row['reply'].encode().hex()}#", "image": "a.png"}
        for n, row in enumerate(rows)
    ]
    project.add(name, rows)


def choice_rows(answer):
    return [{"id": n, "reply": reply, "answer": answer, "options": ["cup", "lamp"]} for n, reply in enumerate(CHOICES)]


@pytest.fixture
def choices(project):
    add(project, choice_rows("B"))
    return project


def regrade(project, *grader, **options):
    seerdb.connect(project.db.path).regrade("r", *grader, **options)


def graded(project, run="r"):
    return project.tuples("SELECT prediction, status, rule FROM answers WHERE run = ? ORDER BY sample_id", run)


def test_the_written_cases_give_their_right_values(project):
    more = [
        {"id": "accepted", "reply": "**Couch**.", "answer": ["sofa", "couch"], "correct": True},
        {
            "id": "accepted-option",
            "reply": "cup",
            "answer": ["lamp", "cup"],
            "options": ["cup", "lamp", "x"],
            "correct": True,
        },
        {"id": "thousands", "reply": "1200 metres", "answer": "1,200", "correct": True},
        {"id": "wide-figures", "reply": "3", "answer": "３", "correct": True},
        {"id": "long-number", "reply": "12345678901234567891", "answer": "12345678901234567890", "correct": False},
        {"id": "open-factorial", "reply": "n", "answer": "n!", "correct": False},
        {"id": "open-declared", "reply": "Hm. The answer is A  Café.", "answer": "a cafe\u0301", "correct": True},
        {"id": "code", "reply": "7", "answer": "007", "correct": False},
    ]
    add(project, CASES + more)
    project.run(method="qa", model=REPLAY)
    assert dict(project.tuples("SELECT sample_id, correct FROM answers")) == {
        c["id"]: c["correct"] for c in CASES + more
    }
    assert project.value("SELECT bool_and(correct = (prediction IS NOT DISTINCT FROM graded_answer)) FROM _qa_answers")


def test_a_stored_run_keeps_its_grader_until_it_is_regraded_with_no_model_or_image(choices):
    choices.run("--set", "grader=exact", method="qa", model=REPLAY)
    with choices.db.open_to_write() as connection:  # as the releases with no such setting stored it
        connection.execute(
            """UPDATE _runs SET settings = json_merge_patch(settings, '{"grader": null, "controls": null}')"""
        )
    exact = [("lamp", "done", "exact")] + [(None, "unparsed", "none")] * 6
    choices.run(method="qa", model=REPLAY)
    assert graded(choices) == exact
    assert "--set grader=standard" in choices.refused("resume", "r", "--set", "controls=blind")

    assert "computed 0 requests" in choices.run(method="qa", model=REPLAY, name="new").stderr
    standard = [("lamp", "done", "whole"), ("lamp", "done", "declared"), ("cup", "done", "opening")]
    standard += [(None, "unparsed", rule) for rule in ("none", "none", "empty", "cut off")]
    assert graded(choices, "new") == standard
    assert "different graders: 'exact' for r; 'standard' for new" in " ".join(choices.cli("report").stdout.split())
    [pair] = choices.report("compare", "--run", "r", "--run", "new")
    assert (pair["baseline_unparsed"], pair["unparsed"]) == (6, 4)
    assert {row["rule"]: row["n"] for row in choices.report("qa_rules", "--run", "new")}["none"] == 2
    assert "rule: declared" in choices.cli("show", "new", "1").stdout

    shutil.move(choices.folder / "a.png", choices.folder / "b.png")
    assert "graded 7 replies with 'standard'" in choices.cli("regrade", "r").stderr
    assert graded(choices) == standard and choices.value("SELECT bool_and(complete) FROM run_progress")
    regrade(choices, "exact")
    assert graded(choices) == exact


def test_several_processes_regrade_as_one_does(choices, monkeypatch):
    choices.run(method="qa", model=REPLAY)
    standard = graded(choices)
    regrade(choices, "exact")
    monkeypatch.setattr(regrading, "_WORTH_A_PROCESS", 3)
    regrade(choices, processes=2)
    assert graded(choices) == standard


def test_a_users_grader_recomputes_nothing_and_a_faulty_one_changes_nothing(choices):
    choices.run(method="qa", model=REPLAY)
    before = graded(choices)
    assert "must give one of reply.options" in choices.refused("regrade", "r", "--grader", f"{__name__}:no_option")
    assert "Did you mean 'standard'" in choices.refused("regrade", "r", "--grader", "standart")
    assert graded(choices) == before

    expected = [(["cup", "lamp"][len(reply) % 2], "done", f"{__name__}:by_length") for reply in CHOICES]
    assert "computed 0 requests" in choices.cli("resume", "r", "--set", f"grader={__name__}:by_length").stderr
    assert graded(choices) == expected
    regrade(choices, "standard")
    assert graded(choices) == before
    regrade(choices, by_length)
    assert graded(choices) == expected


def fussy(reply):
    if reply.text == os.environ.get("FAKE_UNREADABLE"):
        raise TypeError("made to fail")
    return seerdb.read_reply(reply)


class Fussy(seerdb.Method):
    def plan(self, item, results):
        return [self.generate("direct", None, self.prompt_of(item))]

    def read(self, item, role, result):
        return fussy(seerdb.Reply(result.reply, item.options, item.lettered))


@pytest.mark.parametrize("options", [["qa", "--set", f"grader={__name__}:fussy"], [f"{__name__}:Fussy"]])
def test_a_graders_failure_fails_one_sample_until_it_is_mended(choices, monkeypatch, options):
    monkeypatch.setenv("FAKE_UNREADABLE", CHOICES[1])
    told = choices.run(*options[1:], method=options[0], model=REPLAY, code=1).stderr
    assert "The grader failed on some samples" in told and "TypeError: made to fail" in told
    states = "SELECT count(*) FILTER (status = 'failed'), count(*) FILTER (status = 'pending') FROM decisions"
    assert choices.tuples(states) == [(1, 0)] and not choices.value("SELECT complete FROM run_progress")
    monkeypatch.delenv("FAKE_UNREADABLE")
    assert "computed 0 requests" in choices.cli("resume", "r").stderr and choices.tuples(states) == [(0, 0)]


def test_the_judge_sees_only_unparsed_replies_and_is_cached(choices, monkeypatch):
    monkeypatch.setattr(Judge, "prompts", [])
    monkeypatch.setattr(Judge, "is_down", True)
    choices.run("--set", f"judge={JUDGE}", method="qa", model=REPLAY, code=1)
    assert [status for _, status, _ in graded(choices)] == ["done"] * 3 + ["failed"] * 2 + ["unparsed"] * 2
    Judge.is_down = False
    assert "judged by" in choices.cli("resume", "r").stdout
    judged = graded(choices)
    assert judged[3:5] == [("lamp", "done", "judge"), (None, "unparsed", "judge")] and len(Judge.prompts) == 2

    add(choices, choice_rows("A"), "other")
    again = choices.run("--set", f"judge={JUDGE}", method="qa", model=REPLAY, dataset="other", name="other")
    assert "computed 0 requests" in again.stderr  # so the right answer is no part of what the judge is asked

    regrade(choices)
    assert graded(choices) == judged
    regrade(choices, by_length)
    assert not choices.rows("FROM steps WHERE run = 'r' AND role = 'answer_judge'")
    assert "2 samples wait" in choices.cli("regrade", "r", "--grader", "standard").stderr
    assert choices.tuples("SELECT pending, unparsed FROM qa_main WHERE run = 'r'") == [(2, 2)]
    assert "computed 0 requests" in choices.cli("resume", "r").stderr and graded(choices) == judged


def test_the_judge_does_not_see_a_question_that_the_model_made_up(project, monkeypatch):
    monkeypatch.setattr(Judge, "prompts", [])
    reply = "no idea\n\nQuestion: What gives light?\nAnswer: B"
    add(project, [{"id": 0, "reply": reply, "answer": "B", "options": ["cup", "lamp"]}])
    project.run("--set", f"judge={JUDGE}", method="qa", model=REPLAY)
    assert graded(project) == [(None, "unparsed", "judge")] and "no idea" in Judge.prompts[0]


def test_readings_travel_in_a_bundle(choices, new_project):
    choices.run(method="qa", model=REPLAY)
    choices.cli("export", "bundle", "r", "--out", choices.folder / "bundle")
    other = new_project()
    other.cli("load-bundle", choices.folder / "bundle")
    assert graded(other) == graded(choices)


class Plain(seerdb.Method):
    def plan(self, item, results):
        return [self.generate("direct", None, item.question)]


def test_a_users_method_has_its_replies_read(choices):
    choices.run(method=f"{__name__}:Plain", model=REPLAY)
    assert (
        choices.tuples("SELECT prediction FROM decisions ORDER BY sample_id")
        == [("lamp",), ("lamp",), ("cup",)] + [(None,)] * 4
    )
    assert "has no grader to change" in choices.refused("regrade", "r")
