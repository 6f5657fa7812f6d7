"""From a published layout through replayed replies to the report, against each benchmark's own formula."""

import json
import random
import re
from statistics import fmean

import pytest
from sklearn.metrics import f1_score

import seerdb
from seerdb.datasets.catalogue.entries import BUILT_IN
from tests.support import published


class Replay:
    """Finds its reply by the #name in the question."""

    def __init__(self, replies):
        self.replies = replies

    def predict(self, image_path, question, image_bytes=None):
        return self.replies[re.search(r"#(\S+)", question)[1]]


class Sayer:
    """Gives the letter of its favourite option, or else always A."""

    def __init__(self, favourite):
        self.favourite = favourite

    def predict(self, image_path, question, image_bytes=None):
        found = re.findall(rf"([A-D])\. {self.favourite}", question)
        return f"<answer>{found[-1]}</answer>" if found else "A"

    def predict_several(self, image_paths, question, image_bytes):
        return self.predict(None, question)


def scores(study, entry, folder, model, name=None, **settings):
    """The report's rows, by category."""
    study.cli("import", entry, folder, *(["--name", name] if name else []))
    name = name or entry
    seerdb.connect(study.db.path).run("qa", name, model, name=name, quiet=True, **settings)
    return {row["category"]: row for row in study.report("benchmark_scores", "--run", name)}


def by_category(found):
    return {name: row["score"] for name, row in found.items()}


def test_cvbench_is_the_mean_of_3d_and_of_the_two_2d_sources(study, tmp_path):
    draw, rows, replies, right = random.Random(0), [], {}, {}
    for source, size, skill in (("ADE20K", 7, 0.9), ("COCO", 23, 0.3), ("Omni3D", 12, 0.6)):
        for number in range(len(rows), len(rows) + size):
            task = draw.choice(["Depth", "Distance"] if source == "Omni3D" else ["Count", "Relation"])
            answer = draw.choice("AB")
            said = answer if draw.random() < skill else draw.choice("ABC")
            rows.append(published.cvbench_row(number, source, task, f"Which at #{number} ?", ["2", "1"], answer))
            replies[str(number)] = draw.choice(["({})", "{}", "The answer is {}."]).format(said)
            right.setdefault(source, []).append(said == answer)
    ade, coco, omni = (100 * fmean(own) for own in right.values())
    found = scores(study, "cvbench", published.cvbench(tmp_path, rows), Replay(replies))
    expected = {"overall": ((ade + coco) / 2 + omni) / 2, "2D": (ade + coco) / 2, "3D": omni, "COCO": coco}
    assert {name: found[name]["score"] for name in expected} == pytest.approx(expected)
    assert abs(found["overall"]["score"] - found["overall"]["plain_accuracy"]) > 1
    assert found["overall"]["unparsed"] == sum("C" in reply for reply in replies.values()) > 0
    assert not found["overall"]["official"]  # the copy is not whole


def test_blink_is_the_mean_over_its_tasks_on_published_predictions(study, data, tmp_path):
    real = [json.loads(line) for line in (data / "replies/blink.jsonl").read_text().splitlines()]
    real = [row for row in real if row["model"] == "GPT4V"][::5]
    points = [f"Point {letter}" for letter in "ABCD"]
    rows = [published.blink_row(r["id"], r["task"], f"Which at #{r['id']} ?", points, f"({r['answer']})") for r in real]
    replies = {row["id"]: f"({row['extracted']})" if row["extracted"] else "I cannot tell." for row in real}
    tasks = {
        task: 100 * fmean(row["extracted"] == row["answer"] for row in real if row["task"] == task)
        for task in {row["task"] for row in real}
    }
    found = scores(study, "blink", published.blink(tmp_path, rows), Replay(replies))
    assert by_category(found) == pytest.approx(tasks | {"overall": fmean(tasks.values())})
    assert len(tasks) == 14 and len({found[task]["n"] for task in tasks}) > 2
    assert abs(found["overall"]["score"] - found["overall"]["plain_accuracy"]) > 0.1


def test_pope_is_the_mean_f1_of_categories_that_repeat_their_ids(study, tmp_path):
    draw, questions, replies, f1 = random.Random(1), [], {}, {}
    for category, size in (("adversarial", 30), ("popular", 18), ("random", 8)):
        answers = ["yes", "no"] * (size // 2)
        said = [draw.choice([answer, answer, "yes", "no", "unread"]) for answer in answers]
        for number, (answer, word) in enumerate(zip(answers, said, strict=True), 1):
            questions.append((category, number, f"#{category}{number}", answer))
            replies[f"{category}{number}"] = {"yes": "Yes, there is.", "no": "No.", "unread": "Hard to say."}[word]
        f1[category] = 100 * f1_score([answer == "yes" for answer in answers], [word == "yes" for word in said])
    found = scores(study, "pope", published.pope(tmp_path, questions), Replay(replies))
    assert by_category(found) == pytest.approx(f1 | {"overall": fmean(f1.values())})
    assert found["overall"]["unparsed"] == list(replies.values()).count("Hard to say.") > 0


def test_3dsrbench_counts_a_question_only_if_every_rotation_is_right(study, tmp_path):
    """Always A is right on one yes/no question as it is published, and wrong once its options are rotated."""
    found = scores(study, "3dsrbench", published.threedsr_circular(tmp_path), Sayer("back"), controls="circular")
    overall = found["overall"]
    assert (overall["score"], overall["plain_accuracy"]) == pytest.approx((100 / 3, 200 / 3))
    assert (found["orientation"]["score"], found["multi_object"]["score"]) == (0, 100)


def test_a_whole_mindcube_is_official_and_leaves_translation_out(study, tmp_path):
    entry = tmp_path / "small.yaml"
    entry.write_text(BUILT_IN["mindcube"].read_text().replace("1050", "3"))
    found = scores(study, entry, published.mindcube(tmp_path), Sayer("Directly left"), name="small")
    assert by_category(found) == {"among": 0, "around": 100, "translation": 0, "overall": 50}
    assert found["overall"]["official"] and found["overall"]["n"] == 2
