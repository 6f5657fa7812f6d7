"""A benchmark's own metric, for any method's run and in the main table, against plain calculations."""

import random
import re
from statistics import fmean

import numpy as np
import pytest
from sklearn.metrics import f1_score

import seerdb
from seerdb.datasets.catalogue.entries import BUILT_IN
from seerdb.reports.context import Choices
from seerdb.reports.statistics import Images, gain_estimate
from seerdb.reports.tables.measures import Measure
from tests.datasets.test_rotations import rotations
from tests.support import published
from tests.support.reports import figure, further
from tests.support.tables import write_image

SIZES = {"ADE20K": 6, "COCO": 30, "Omni3D": 14}
CATEGORIES = {"adversarial": 24, "popular": 12, "random": 12}


def reply_to(name, skill):
    """A question's name ends in its right answer."""
    right, wrong = {"A": "AB", "B": "BA", "y": ("yes", "no"), "n": ("no", "yes")}[name[-1]]
    draw = random.Random(name).random()
    return right if draw < skill - 0.4 * name.startswith(("COCO", "pop")) else wrong if draw < 0.95 else "Hard to say."


class Replay:
    def __init__(self, skill):
        self.skill = skill

    def predict(self, image_path, question, image_bytes=None):
        """To a question with no name, it gives the letter of "back", and else A."""
        if named := re.search(r"#(\S+)", question):
            return reply_to(named[1], self.skill)
        return next(iter(re.findall(r"([A-D])\. back", question)), "A")


class Plain(seerdb.Method):
    def plan(self, item, results):
        return [self.generate("direct", seerdb.views.full(item.picture), self.prompt_of(item))]


class ByLetter(seerdb.Method):
    """It words its own prompt, and its SQL finds the option by its place."""

    sql = """
        SELECT run, sample_id, 'direct' AS policy, options[ascii(reply) - 64] AS prediction
        FROM step_answers JOIN runs USING (run) JOIN samples USING (dataset, sample_id) WHERE role = 'asked'
    """

    def plan(self, item, results):
        listed = " ".join(f"{letter}. {option}" for letter, option in zip("ABCD", item.options, strict=False))
        return [self.generate("asked", seerdb.views.full(item.picture), f"{item.question} {listed}")]


def said_yes(predictions, answers):
    return fmean(prediction == "yes" for prediction in predictions)


CV = {source: [f"{source}{n}{'AB'[n % 2]}" for n in range(size)] for source, size in SIZES.items()}
POPE = {category: [f"{category}{n}{'yn'[n % 2]}" for n in range(size)] for category, size in CATEGORIES.items()}


def cvbench_score(skill):
    ade, coco, omni = (100 * fmean(reply_to(name, skill) == name[-1] for name in own) for own in CV.values())
    return ((ade + coco) / 2 + omni) / 2


def f1_of(names, skill):
    return 100 * f1_score([name[-1] == "y" for name in names], [reply_to(name, skill) == "yes" for name in names])


def pope_score(skill):
    return fmean(f1_of(names, skill) for names in POPE.values())


@pytest.fixture(scope="module")
def study(new_project):
    project = new_project()
    rows = [
        published.cvbench_row(name, source, "Count", f"Which at #{name} ?", ["2", "1"], name[-1])
        for source, names in CV.items()
        for name in names
    ]
    asked = [(c, n, f"#{name}", ["yes", "no"][n % 2]) for c, names in POPE.items() for n, name in enumerate(names)]
    folders = {
        "cvbench": (published.cvbench(project.folder / "cv", rows), "2638", len(rows)),
        "pope": (published.pope(project.folder / "pope", asked), "9000", len(asked)),
        "3dsrbench": (published.threedsr(project.folder / "3d"), "5157", 3),
    }
    db = seerdb.connect(project.db.path)
    for name, (folder, whole, size) in folders.items():
        (entry := project.folder / f"{name}.yaml").write_text(BUILT_IN[name].read_text().replace(whole, str(size)))
        project.cli("import", entry, folder)
        db.run("qa", name, Replay(0.9), name=f"qa-{name}", quiet=True)
        db.run(Plain, name, Replay(0.9), name=f"plain-{name}", quiet=True)
    for name in ("cvbench", "pope"):
        db.run("qa", name, Replay(0.5), name=f"weak-{name}", quiet=True)
    db.run(ByLetter, "3dsrbench", Replay(0.9), name="own-3dsrbench", quiet=True)
    db.run("qa", "3dsrbench", Replay(0.9), name="once-3dsrbench", controls=[], quiet=True)
    for step, run in enumerate(("weak-pope", "qa-pope")):
        db.tag(run, {"step": step})
    with project.db.open_to_read():
        yield project


def cells(study, *options):
    found = study.report("pivot", "--rows", "run", "--cells", *options)
    return {cell["run"]: cell for cell in found if cell["run"] and cell["n"]}


def test_a_cell_is_the_official_score_for_qa_and_for_a_plug_in(study):
    found = cells(study)
    overall = {row["run"]: row for row in study.report("benchmark_scores") if row["field"] is None}
    expected = {"cvbench": cvbench_score(0.9), "pope": pope_score(0.9), "3dsrbench": 100 / 3}
    for run in (f"{method}-{name}" for method in ("qa", "plain") for name in expected):
        cell, row = found[run], overall[run]
        assert cell["accuracy"] == pytest.approx(expected[run.partition("-")[2]]) == row["score"]
        assert (cell["accuracy_low"], cell["accuracy_high"]) == pytest.approx((row["score_low"], row["score_high"]))
        assert row["official"] and not cell["marks"] and abs(row["score"] - row["plain_accuracy"]) > 1
    assert overall["plain-pope"]["unparsed"] == overall["qa-pope"]["unparsed"] > 0
    text = study.cli("report", "pivot", "--rows", "method", "--run", "qa-*", "--run", "plain-*").stdout
    assert "pope: the mean over category of F1 of yes" in text and f"{fmean(expected.values()):.1f}" in text


def test_a_plug_in_is_rotated_for_and_a_run_without_the_control_is_not_ranked(study):
    found = cells(study, "--run", "*-3dsrbench", "--baseline", "run=qa-3dsrbench")
    own, once = found["own-3dsrbench"], found["once-3dsrbench"]
    assert own["accuracy"] == pytest.approx(100 / 3)
    assert (own["policy"], own["marks"], own["gain"]) == ("circular", "not official", 0)
    assert (once["accuracy"], once["best"], once["p"]) == (pytest.approx(200 / 3), False, None)
    decided = "SELECT sample_id, policy, correct FROM decisions WHERE run = ? ORDER BY ALL"
    assert study.tuples(decided, "own-3dsrbench") == study.tuples(decided, "qa-3dsrbench")


@pytest.mark.parametrize(("name", "score"), [further("cvbench", cvbench_score), ("pope", pope_score)])
def test_the_gain_and_its_test_are_on_the_cells_metric(study, name, score):
    found = cells(study, "--run", f"*-{name}", "--baseline", f"run=weak-{name}")
    cell = found[f"qa-{name}"]
    assert cell["gain"] == pytest.approx(score(0.9) - score(0.5)) == found[f"plain-{name}"]["gain"]
    assert cell["gain_low"] < cell["gain"] < cell["gain_high"] and (cell["p"] < 0.05) == (cell["gain_low"] > 0)


def test_compare_leads_with_the_benchmarks_metric(study):
    [row] = study.report("compare", "--run", "weak-cvbench", "--run", "plain-cvbench")
    theirs, ours = cvbench_score(0.5), cvbench_score(0.9)
    assert (row["baseline_score"], row["score"], row["score_gain"]) == pytest.approx((theirs, ours, ours - theirs))
    assert row["score_gain_low"] < row["score_gain"] < row["score_gain_high"] and row["score_gain"] != row["gain"]
    assert list(row).index("score_gain") < list(row).index("accuracy")
    once, own = study.report("compare", *(f"--run={name}-3dsrbench" for name in ("qa", "once", "own")))
    assert (own["score"], own["score_gain"], own["accuracy"]) == pytest.approx((100 / 3, 0, 200 / 3))
    assert once["score"] is None  # it lacks the control


def test_python_takes_a_metric_by_its_reference(study):
    table = seerdb.connect(study.db.path).report(
        "pivot", "qa-pope", rows="run", cells=True, metric=f"{__name__}:said_yes"
    )
    expected = fmean(reply_to(name, 0.9) == "yes" for names in POPE.values() for name in names)
    assert pytest.approx(expected) in table.iloc[0].tolist()


def test_the_leaderboard_and_the_curve_use_the_benchmarks_metric(study):
    board = {row["run"]: row for row in study.report("leaderboard")}
    assert [board[f"{name}-pope"]["rank"] for name in ("qa", "plain", "weak")] == [1, 1, 3]
    assert [board[f"{name}-3dsrbench"]["rank"] for name in ("qa", "own", "once")] == [1, 1, None]
    assert (board["qa-pope"]["score"], board["weak-cvbench"]["score"]) == pytest.approx(
        (pope_score(0.9), cvbench_score(0.5))
    )
    [axes] = figure(study, "curve").axes
    drawn = sorted(y for line in axes.lines for y in line.get_ydata())
    assert drawn == pytest.approx([pope_score(0.5), pope_score(0.9)])
    assert axes.figure.findobj(lambda each: "Score (%)" in str(each))


def test_a_circular_table_that_lacks_a_rotation_is_not_official(project):
    write_image(project.folder / "x.png")
    project.add(rows=[*rotations(1), *rotations(2)[:2]])
    project.run(method="qa", model="tests.datasets.test_rotations:AlwaysA")
    [(official, caveat)] = project.tuples("SELECT official, caveat FROM benchmark_scores WHERE field IS NULL")
    assert not official and caveat == "the table lacks rotations, or has other orders, for 1 of its questions"


def test_a_chosen_metric_is_used_or_refused(study):
    names, pope = [name for own in POPE.values() for name in own], ("--run", "qa-pope", "--run", "weak-pope")
    own = ("--metric", f"{__name__}:said_yes")
    for metric, expected in (
        (("--metric", "f1"), lambda skill: f1_of(names, skill)),
        (("--metric", "accuracy"), lambda skill: 100 * fmean(reply_to(n, skill)[0] == n[-1] for n in names)),
        (own, lambda skill: said_yes([reply_to(name, skill) for name in names], None)),
    ):
        cell = cells(study, *pope, *metric, "--baseline", "run=weak-pope")["qa-pope"]
        assert (cell["accuracy"], cell["gain"]) == pytest.approx((expected(0.9), expected(0.9) - expected(0.5)))
        assert cell["accuracy_low"] < cell["accuracy"] < cell["accuracy_high"] and "not official" in cell["marks"]
        assert cell["gain_low"] < cell["gain"] < cell["gain_high"]
    assert "is for yes/no questions" in study.refused("report", "pivot", "--run", "qa-cvbench", "--metric", "f1")
    for run in ("qa-pope", "qa-cvbench"):
        assert "is for numbers" in study.refused("report", "pivot", "--run", run, "--metric", "mra")
    assert "Did you mean 'accuracy'" in study.refused("report", "pivot", "--metric", "acuracy")
    assert "one metric" in study.refused("report", "pivot", *own, "--metric", "f1")
    assert "is for the table pivot" in study.refused("report", "qa_main", *pope, "--metric", "f1")
    for table in ("benchmark_scores", "compare"):
        assert "Leave it out" in study.refused("report", table, *pope, *own)


def test_a_plug_in_is_split_by_a_field_and_given_a_metric_as_qa_is(study):
    options = ("--by", "category", "--metric", f"{__name__}:said_yes")
    columns = ("category", "n", "accuracy", "accuracy_low", "accuracy_high", "said_yes")
    of_qa, of_plug_in = (
        [[row[column] for column in columns] for row in study.report("--run", run, *options)]
        for run in ("qa-pope", "plain-pope")
    )
    assert of_qa == of_plug_in and len(of_qa) == len(POPE)
    assert "Scores by category" in study.cli("report", "--run", "plain-pope").stdout


def measure(metric, groups, images, points, out_of):
    rows = zip(groups, images, points, out_of, strict=True)
    names = ("major", "image", "points", "out_of")
    samples = [
        dict(zip(names, row, strict=True)) | {"position": n, "minor": "", "chance": 0} for n, row in enumerate(rows)
    ]
    return Measure(samples, metric, Choices())


def test_for_a_plain_accuracy_the_weighted_test_is_tangos():
    images, before, after = [0, 0, 1, 1, 1, 2, 3, 4], [0, 0, 1, 0, 1, 0, 1, 0], [1, 1, 0, 1, 1, 1, 1, 0]
    first, second = (measure("accuracy", [""] * 8, images, right, [1] * 8) for right in (before, after))
    kinds = [Images(2, 2, 0, 1), Images(3, 1, 1, 1), Images(1, 1, 0, 1), Images(1, 0, 0, 2)]
    assert second.against(first).test == pytest.approx(gain_estimate(kinds))
    assert first.against(first).test == pytest.approx(gain_estimate([kind._replace(ups=0, downs=0) for kind in kinds]))


@pytest.mark.parametrize("repeats", [100, further(2000)])
@pytest.mark.parametrize("metric", ["accuracy", "f1"])
@pytest.mark.parametrize(("fixes", "breaks"), [(0.1, 0.0), (0.5, 0.1)])
def test_the_weighted_interval_covers_the_true_gain(metric, fixes, breaks, repeats):
    """On groups of very unequal size, where the four samples of an image often change together."""
    chance, groups = np.random.default_rng(0), np.repeat(["small", "large"], [24, 120])
    images, is_yes, shares = np.arange(144) // 4, np.arange(144) % 2, (0.7, 0.7 * (1 - breaks) + 0.3 * fixes)

    def measured(right):
        if metric == "accuracy":
            return measure(metric, groups, images, right.astype(int), np.ones(144, int))
        return measure(metric, groups, images, 2 * (right & is_yes), is_yes + (right == is_yes))

    covered = []
    for _ in range(repeats):
        was_right = chance.random(144) < 0.7
        luck = np.where(chance.random(144) < 0.5, chance.random(36)[images], chance.random(144))
        low, high, p = measured(np.where(was_right, luck > breaks, luck < fixes)).against(measured(was_right)).test
        assert (p < 0.05) == (low > 0 or high < 0)
        covered.append(low <= shares[1] - shares[0] <= high)  # with balanced answers, F1 is the accuracy
    assert fmean(covered) >= 0.92
