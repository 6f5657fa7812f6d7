"""Circular, blind and mirrored askings, on models whose habits are known."""

import io
import re

import pytest
from PIL import Image

import seerdb
from seerdb.methods.asking import Asking, Wording
from seerdb.methods.qa.mirroring import exchanged
from seerdb.reports.statistics import Images, gain_estimate

SIDES = ["left", "right", "top"]


def options_in(question):
    return dict(re.findall(r"^([A-C])\. (\w+)$", question, re.MULTILINE))


class Looks:
    """Finds the bright spot. Without an image it says A."""

    def predict(self, image_path, question, image_bytes=None):
        if image_bytes is None:
            return "A"
        image = Image.open(io.BytesIO(image_bytes)).convert("L")
        side = "left" if image.getpixel((2, 20)) > 99 else "right" if image.getpixel((37, 20)) > 99 else "top"
        return next(letter for letter, text in options_in(question).items() if text == side)

    def score(self, image_path, question, image_bytes, options):
        return [[-1.0 if option == self.predict(image_path, question, image_bytes) else -2.0] for option in options]


class SaysA:
    def predict(self, image_path, question, image_bytes=None):
        return "A"


class SaysLeft:
    def predict(self, image_path, question, image_bytes=None):
        return "It is on the left." if image_bytes else "I see no image."


@pytest.fixture
def spots(project):
    """Six to the left, three to the right, and one at the top."""
    rows = []
    for n, side in enumerate([0] * 6 + [1] * 3 + [2]):
        image = Image.new("RGB", (40, 40), (n, n, n))
        image.paste("white", [(0, 15, 5, 25), (35, 15, 40, 25), (15, 0, 25, 5)][side])
        image.save(project.folder / f"{n}.png")
        rows.append(
            {"id": n, "image": f"{n}.png", "question": f"Where is spot {n}?", "options": SIDES, "answer": "ABC"[side]}
        )
    project.add(rows=rows)
    return project


@pytest.mark.parametrize(
    ("model", "answer", "accuracies"),
    [
        ("Looks", "generate", [100, 100, 60, 100]),
        ("Looks", "likelihood", [100, 100, 60, 100]),
        ("SaysA", "generate", [60, 0, 60, 30]),
        ("SaysLeft", "generate", [60, 60, 0, 30]),
    ],
)
def test_each_control_shows_its_habit(spots, model, answer, accuracies):
    settings, prints = ("--set", "controls=all", "--set", f"answer={answer}"), model == "SaysLeft"
    ran = spots.run(*settings, method="qa", model=f"{__name__}:{model}", table=prints)
    assert not prints or "Does the model look?" in ran.stdout
    table = {row["policy"]: row for row in spots.report("qa_controls")}
    assert [(policy, row["accuracy"]) for policy, row in table.items()] == list(
        zip(["direct", "circular", "blind", "mirror"], accuracies, strict=True)
    )
    assert [row["changed"] for row in table.values()] == [0, 10, 10, 10]
    assert table["blind"]["unparsed"] == (10 if model == "SaysLeft" else 0)
    if model == "SaysA":
        expected = gain_estimate([Images(1, 1, 0, 3), Images(1, 0, 1, 6), Images(1, 0, 0, 1)])
        mirror = table["mirror"]
        assert (mirror["fixed"], mirror["broken"], mirror["gain"]) == (3, 6, -30)
        assert (mirror["gain_low"], mirror["p"]) == pytest.approx((100 * expected.low, expected.p))


def test_a_table_says_which_runs_wrote_no_reply_and_a_sample_how_to_read_its_mirror(spots):
    spots.run("--set", "controls=mirror", method="qa", model=f"{__name__}:Looks")
    spots.run("--set", "answer=likelihood", method="qa", model=f"{__name__}:Looks", name="scored")
    assert "likeliest option is the answer in scored;" in " ".join(spots.cli("report", "leaderboard").stdout.split())
    assert "exchanged back" in " ".join(spots.cli("show", "r", "0").stdout.split())


def test_a_finished_run_takes_controls_and_a_failed_rotation_is_no_answer(spots, monkeypatch):
    spots.run(method="qa", model="tests.support.fakes:Talker")
    assert "--set controls=all" in spots.refused("report", "qa_controls")
    monkeypatch.setenv("FAKE_FAIL", "spot 3?\nA. top")
    spots.cli("resume", "r", "--set", "controls=circular", code=1)
    assert len(set(spots.calls())) == 30
    assert spots.tuples("SELECT policy, sample_id FROM decisions WHERE status = 'failed'") == [("circular", "3")]


@pytest.mark.parametrize(
    ("text", "mirrored"),
    [
        ("Is the Left cup to the right of the leftmost plate?", "Is the Right cup to the left of the rightmost plate?"),
        ("front-left, northeast, turn clockwise", "front-right, northwest, turn counterclockwise"),
        ("Pick the right answer: is it bright, upright or right above?",) * 2,
        ("How many cups are left?",) * 2,
        ("Which is right?",) * 2,
        (
            "It is on the right behind the sofa. Turn right after it.",
            "It is on the left behind the sofa. Turn left after it.",
        ),
        ("left or right above the bed, on the left over there", "right or left above the bed, on the right over there"),
        ("at 2 o'clock, 6 o'clock or 12 o'clock, NE of it", "at 10 o'clock, 6 o'clock or 12 o'clock, NW of it"),
    ],
)
def test_sides_are_exchanged_and_idioms_are_not(text, mirrored):
    assert exchanged(text) == mirrored and exchanged(mirrored) == text


def test_a_list_inside_a_benchmarks_own_prompt_is_rotated_with_its_options():
    options = ("cup", "cup holder", "B. A. Baracus")

    def rotated(own_prompt):
        item = seerdb.Item(
            0, "0", "question", None, question="Which?", options=options, lettered=True, own_prompt=own_prompt
        )
        return [asking.own_prompt for _, asking in Asking.of(item, Wording()).rotations()]

    first, _ = rotated("Which, (A) or (B)?\n(A) cup\n(B) cup holder\n(C) B. A. Baracus\nPick.")
    assert first == "Which, (A) or (B)?\n(A) cup holder\n(B) B. A. Baracus\n(C) cup\nPick."
    assert rotated("哪个？\nＡ．cup\nＢ．cup holder\nＣ．B. A. Baracus")[0].endswith("Ｃ．cup")
    assert rotated("A prompt with no list") == []


def test_options_that_refer_to_others_keep_their_places(project):
    class Reads:
        def predict(self, image_path, question, image_bytes=None):
            listed = dict(re.findall(r"^([A-C])\. (.+)$", question, re.MULTILINE))
            if "Both A and B" in listed.values():
                return "C" if {listed["A"], listed["B"]} == {"cup", "mug"} else "none"
            return next(letter for letter, text in listed.items() if text == "cup")

    thirds = {"both": "Both A and B", "none": "None of the above", "plain": "bed"}
    rows = [
        {
            "id": id,
            "question": "What is there?",
            "A": "cup",
            "B": "mug",
            "C": third,
            "answer": "C" if id == "both" else "A",
        }
        for id, third in thirds.items()
    ]
    db = seerdb.connect(project.db.path)
    db.import_dataset(rows, name="d")
    db.run("qa", "d", Reads(), controls="circular", quiet=True)
    assert dict(project.tuples("SELECT sample_id, count(*) FROM steps GROUP BY ALL")) == {
        "both": 1,
        "none": 1,
        "plain": 3,
    }
    assert project.value("SELECT count(*) FILTER (correct) FROM decisions WHERE policy = 'circular'") == 3
    item = seerdb.Item(0, "0", "question", None, question="?", options=("cup", "mug", "Both A and B"), lettered=True)
    assert len(list(Asking.of(item, Wording()).rotations(as_authors_do=True))) == 2
