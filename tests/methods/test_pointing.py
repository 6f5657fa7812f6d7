"""Runs whose answers are points or boxes, from the import to the tables."""

import json

import numpy as np
import pytest
from PIL import Image

import seerdb
from seerdb.reports.explorer.app import create_app
from tests.support import pointing, published
from tests.support.chat_server import ChatServer
from tests.support.hosted_services import ask, image_in, quick_retries_and_a_key, said  # noqa: F401
from tests.support.pointing import POINTER, masked_rows, plain_score, reply_to, scene
from tests.support.servers import serving

N = 12
SCORES = "SELECT sample_score FROM point_scores WHERE run = ? AND policy = ? ORDER BY sample_id::INTEGER"


def expected(seed=0, count=N):
    return np.array([plain_score(reply_to(number, seed), scene(number)[1] / 255) for number in range(count)])


def scores(project, run, policy="direct"):
    return [score for (score,) in project.tuples(SCORES, run, policy)]


@pytest.fixture(scope="module")
def study(new_project):
    project = new_project()
    project.add(rows=masked_rows(project.folder, N))
    project.run("--tag", "step=1", method="qa", model=POINTER, name="a")
    settings = ["--set", 'params={"looks": true}', "--set", "controls=all"]
    project.run(*settings, "--tag", "step=2", method="qa", model=POINTER, name="b")
    return project


def test_a_sample_scores_the_share_of_its_points_that_are_inside(study):
    assert scores(study, "a") == pytest.approx(expected()) and len(set(expected())) > 2
    points = study.value("SELECT points FROM point_scores WHERE run = 'a' AND sample_id = '1'")
    [(x, y)] = json.loads(reply_to(1).replace("(", "[").replace(")", "]"))
    assert points == [{"x": int(x * 64), "y": int(y * 48), "credit": expected()[1]}]
    [row] = study.report("--run", "a")
    assert row["score_low"] < row["score"] == pytest.approx(100 * expected().mean()) and row["unparsed"] == 3
    assert not any("mask" in prompt for (prompt,) in study.tuples("SELECT prompt FROM steps"))


def test_the_mirrors_points_are_mapped_back_and_its_origin_stays(study):
    assert scores(study, "b", "mirror") == [1] * N and scores(study, "b", "blind") == pytest.approx(expected())
    prompt = study.value("SELECT prompt FROM steps WHERE role = 'mirror' AND sample_id = '0'")
    assert prompt == f"Point right of cup 0. {pointing.FORMAT}"


@pytest.mark.parametrize(
    ("table", "row", "column", "value"),
    [
        (["leaderboard"], 1, "score", expected().mean()),
        (["compare", "--run", "a", "--run", "b"], 0, "score_gain", 1 - expected().mean()),
        (["qa_controls"], 2, "score_gain", expected().mean() - 1),
        (["qa_by", "--by", "room"], 1, "score", expected()[1::2].mean()),
        pytest.param(["policies", "--by", "room"], 0, "score", expected()[::2].mean(), marks=pytest.mark.soak),
        pytest.param(["ablation"], 2, "score", expected().mean(), marks=pytest.mark.soak),
        pytest.param(["benchmark_scores"], 0, "score", expected().mean(), marks=pytest.mark.soak),
        pytest.param(["curve"], 0, "score", expected().mean(), marks=pytest.mark.soak),
    ],
)
def test_tables_give_the_score_and_no_accuracy(study, table, row, column, value):
    found = study.report(*table)[row]
    assert found[column] == pytest.approx(100 * value) and not any("accuracy" in name for name in found)
    assert found[f"{column}_low"] < found[column] < found[f"{column}_high"]
    assert column == "score" or found["p"] < 0.05


@pytest.mark.soak
def test_a_whole_report_has_its_plots(study, tmp_path):
    study.cli("report", "--out", tmp_path)
    assert {"ablation.png", "curve.png"} <= {file.name for file in tmp_path.rglob("*.png")}


def test_the_main_table_tests_scores_and_refuses_an_accuracy(study):
    text = study.cli("report", "pivot", "--rows", "run", "--baseline", "a").stdout
    assert f"{100 * expected().mean():.1f}" in text and "↑" in text and "share of points inside" in text
    assert "answers with points" in study.refused("report", "pivot", "--rows", "run", "--metric", "accuracy")


@pytest.mark.parametrize("setting", ["answer=likelihood", "grader=exact", "repeats=2", "shots=1", f"judge={POINTER}"])
def test_what_cannot_work_is_refused(study, setting):
    assert "a mask or a box" in study.run("--set", setting, method="qa", model=POINTER, code=2).stderr


def test_a_samples_points_are_listed_and_drawn_on_its_mask(study):
    points = study.value("SELECT points FROM point_scores WHERE run = 'a' AND sample_id = '4'")
    listed = study.cli("show", "a", "4").stdout.partition("Points\n")[2]
    page = create_app(study.db).test_client().get("/sample?run=a&id=4", base_url="http://127.0.0.1").text
    for point in points:
        assert [f"{point['x']:g}", f"{point['y']:g}"] in [line.split()[1:3] for line in listed.splitlines()]
        assert f'class="{"hit" if point["credit"] else "miss"}" cx="{point["x"] + 0.5}"' in page
    top, left = np.argwhere(scene(4)[1])[0]
    assert f'd="M{left} {top}h30v1h-30z' in page


@pytest.mark.soak
def test_a_figure_shows_the_mask_and_the_points(study, tmp_path):
    study.cli("export", "figure", "b", "4", "--beside", "a", "--out", tmp_path / "figure.png")
    pixels = np.asarray(Image.open(tmp_path / "figure.png").convert("RGB"), int)
    tinted_white = [140, 230, 255]
    assert (np.abs(pixels - tinted_white).max(axis=-1) < 3).mean() > 0.02


def test_scores_survive_a_bundle_without_images_and_a_regrade(project, new_project):
    """The model's pixels are those of a smaller image than the file."""
    rows = masked_rows(project.folder, 1)
    for name in ("image", "mask"):
        Image.open(file := project.folder / rows[0][name]).resize((1280, 960), Image.NEAREST).save(file)
    project.add(rows=[rows[0] | {"question": "Point at the patch."}])

    def script(prompt, attempt, body):
        y, x = np.argwhere(np.asarray(image_in(body).convert("L")) > 250).mean(axis=0)
        return said(json.dumps([{"point_2d": [round(x), round(y)]}, {"point_2d": [9000, 1]}]))

    with serving(ChatServer(script)) as address:
        ask(project, address, "max_pixels=20000", "box_format=pixels")
    project.cli("export", "bundle", "r", "--out", project.folder / "bundle")
    (other := new_project()).cli("load-bundle", project.folder / "bundle")
    for name in ("image", "mask"):
        (project.folder / rows[0][name]).unlink()
    other.cli("regrade", "r")
    assert scores(project, "r") == scores(other, "r") == [0.5]


class Boxer:
    def predict(self, image_path, question, image_bytes=None):
        return question.partition(": ")[2]


class RightHalf(seerdb.Method):
    def plan(self, item, results):
        return [self.generate("direct", seerdb.views.crop(item.picture, seerdb.Box(32, 0, 64, 48)), item.question)]


def test_a_box_must_reach_its_iou_also_from_a_users_method(project):
    [row] = masked_rows(project.folder, 1)
    replies = ["[500, 0, 1000, 500]", "[500, 0, 1000, 490]", "[0, 0, 1200, 1000]", "Nowhere."]
    boxed = {"image": row["image"], "answer_bbox": [32, 0, 64, 48]}
    project.add(rows=[boxed | {"question": f"Say: {reply}"} for reply in replies])
    project.run(method="qa", model=f"{__name__}:Boxer", name="whole")
    project.run(method=f"{__name__}:RightHalf", model=f"{__name__}:Boxer", name="half")
    query = "SELECT iou, sample_score FROM point_scores WHERE run = ? ORDER BY sample_id"
    assert project.tuples(query, "whole") == [(0.5, 1), (pytest.approx(0.49), 0), (0.5, 1), (None, 0)]
    assert project.tuples(query, "half") == [(0.25, 0), (pytest.approx(0.245), 0), (1, 1), (None, 0)]
    assert project.value("SELECT accuracy FROM qa_main") == 50


def test_a_system_prompt_may_ask_for_the_format_and_reasoning_is_no_answer(project):
    [row] = masked_rows(project.folder, 1)
    project.add(rows=[row | {"question": question, "id": question} for question in ("whole", "short")])

    def script(prompt, attempt, body):
        steps = "The cup is at (1, 2)."
        return said(steps, "length") if "short" in json.dumps(body) else said(f"{steps}\nAnswer: (25, 50)")

    with serving(ChatServer(script)) as address:
        ask(project, address, "system=Write [y, x], from 0 to 100.", "reasoning=true")
    assert project.tuples("SELECT prediction, rule FROM answers ORDER BY sample_id") == [
        (None, "the reply was cut off"),
        ("[[32, 12]]", "percent, y first, as asked"),
    ]


def test_where2places_score_is_the_mean_grey_value(project):
    project.cli("import", "where2place", folder := published.where2place(project.folder / "w", 100), "--name", "d")
    project.run(method="qa", model=POINTER)
    greys = [np.asarray(Image.open(folder / f"masks/{number:02}.jpg")) / 255 for number in range(100)]
    each = [plain_score(reply_to(number), grey) for number, grey in enumerate(greys)]
    assert scores(project, "r") == pytest.approx(each) != expected(count=100)
    overall = project.tuples("SELECT score, official FROM benchmark_scores WHERE field IS NULL")
    assert overall == [(pytest.approx(100 * np.mean(each)), True)]


@pytest.mark.soak
def test_refspatial_is_scored_by_split_and_its_overall_score_leaves_out_the_unseen(project):
    project.cli("import", "refspatial", published.refspatial(project.folder / "r", 4), "--name", "d")
    project.run(method="qa", model=POINTER)
    found = dict(project.tuples("SELECT category, score FROM benchmark_scores WHERE field IS DISTINCT FROM 'step'"))
    location, placement, unseen = 100 * expected().reshape(3, 4).mean(axis=1)
    overall = (location + placement) / 2
    assert found == pytest.approx({"location": location, "placement": placement, "unseen": unseen, "overall": overall})
    assert project.report("qa_main")[0]["score"] == pytest.approx(overall)
