"""Question answering: exact grading, tables by a field, and a local model's replies and scores."""

import json

import pytest
from sklearn.metrics import f1_score

from seerdb.evidence.draw import draw
from tests.support.plain_loop import PlainLoop
from tests.support.project import TALKER
from tests.support.running import view_of
from tests.support.tables import question_rows, write_image

PARROT = "tests.support.fakes:Parrot"
# The reply; its reading; and its reading with force_binary.
BINARY = [
    ("  YES. ", "yes", "yes"),
    ("**No**!", "no", "no"),
    ("<think>no, wait</think> True", "yes", "yes"),
    ("Yes, there is no gap.", None, "yes"),
    ("I would say no here", None, "no"),
    ("Nobody knows; my eyes are not good", None, None),
    ("yes and no", None, None),
    ("<think>yes", None, None),
    ("", None, None),
]


def test_exact_grading(project):
    write_image(project.folder / "a.png")
    rows = [{"question": f"{n}:{reply}", "answer": "yes"} for n, (reply, *_) in enumerate(BINARY)]
    rows += [{"question": f"?:{reply}", "answer": "A  Café"} for reply in ("a cafe\u0301.", "a bar", "...")]
    rows += [
        {"question": f"?:{reply}", "answer": "A b.", "options": ["B a.", "A b."]}
        for reply in ('"a B"', "b a", "neither")
    ]
    project.add(rows=[row | {"id": f"{n:02}", "image": "a.png"} for n, row in enumerate(rows)])
    rest = [("a café", True), ("a bar", False), (None, False), ("A b.", True), ("B a.", False), (None, False)]
    for column, forced in ((1, "false"), (2, "true")):
        project.run("--set", f"force_binary={forced}", "--set", "grader=exact", method="qa", model=PARROT, name=forced)
        graded = project.tuples(
            "SELECT prediction, correct, status FROM decisions WHERE run = ? AND policy = 'direct' ORDER BY sample_id",
            forced,
        )
        expected = [(case[column], case[column] == "yes") for case in BINARY] + rest
        assert graded == [(prediction, right, "done" if prediction else "unparsed") for prediction, right in expected]


def share_of_yes(predictions, answers):
    return predictions.count("yes") / len(answers)


def test_tables_by_field_with_a_users_metric(project, monkeypatch):
    levels = ["easy", "hard", "=odd"] * 10
    rows = project.add(rows=[row | {"level": levels[n]} for n, row in enumerate(question_rows(project.folder, 30))])
    monkeypatch.setenv("FAKE_FAIL", "number 7?")
    project.run("--set", "params.seed=1", method="qa", model=TALKER, name="r1", code=1)
    replies = dict(project.tuples("SELECT sample_id, reply FROM answers WHERE run = 'r1'"))
    for row in project.report("--run", "r1", "--by", "level", "--metric", "tests.methods.test_qa:share_of_yes"):
        members = [member for member in rows if member["level"] == row["level"]]
        members = [member for member in members if member["id"] != "q7"]
        said, truth = [replies[m["id"]].lower().strip(".!") for m in members], [m["answer"] for m in members]
        assert (row["n"], row["answered"]) == (10, len(said))
        right = sum(map(str.__eq__, said, truth))
        assert row["accuracy_low"] < row["accuracy"] == pytest.approx(100 * right / len(said))
        assert row["f1"] == pytest.approx(100 * f1_score([t == "yes" for t in truth], [s == "yes" for s in said]))
        assert row["yes_rate"] == pytest.approx(100 * row["share_of_yes"]) == 100 * said.count("yes") / len(said)
        assert (row["unparsed"], row["failed"]) == (said.count("it is hard to say"), 10 - len(said))
    assert "<td>r1</td>" in project.cli("report", "leaderboard", "--format", "html").stdout
    assert "Did you mean 'level'" in project.refused("report", "--by", "levle")


def test_a_local_model_generates_and_scores_captions_on_their_crop(project, tiny):
    view = view_of(project.folder, (90, 60))
    row = {"image_path": view.picture.path, "bbox_x": 10, "bbox_y": 5, "bbox_w": 40, "bbox_h": 30}
    row |= {"relation_name": "on", "true_caption": "the cat is on the dog", "false_caption": "a dog"}
    (file := project.folder / "aro.json").write_text(json.dumps([row]))
    project.cli("import", "aro", file, "--name", "d")
    plain, crop = PlainLoop(tiny("qwen3-vl")), draw(view).crop((10, 5, 50, 35))

    out = project.folder / "out.json"
    project.run("--set", "max_tokens=4", "--output", out, method="qa", model=tiny("qwen3-vl"), name="reply")
    [(prompt, reply)] = project.tuples("SELECT prompt, reply FROM answers")
    assert reply == plain.reply(crop, prompt, 4) == json.loads(out.read_text())["sample_results"][0]["raw_output"]

    project.run("--set", "answer=likelihood", method="qa", model=tiny("qwen3-vl"))
    captions = ("the cat is on the dog", "a dog")
    expected = min(zip(plain.nlls(crop, prompt, captions), captions, strict=True))[1]
    assert project.value("SELECT prediction FROM decisions WHERE run = 'r'") == expected


def test_what_cannot_be_scored_is_refused(project):
    project.add(rows=[row | {"answer": "a cat"} for row in question_rows(project.folder, 1)])
    assert "have none" in project.refused(
        "run", "qa", "--dataset", "d", "--model", TALKER, "--set", "answer=likelihood"
    )
    assert "use `seerdb run qa`" in project.refused("run", "seer", "--dataset", "d", "--model", TALKER)
    project.add("relations")
    assert "does not give" in project.refused("run", "seer", "--dataset", "relations", "--model", PARROT)
