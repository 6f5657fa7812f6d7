"""VSI-Bench's 5,130 real rows, with made-up videos and replies, against a plain calculation of its score."""

import io
import json
import random
import re
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import seerdb
from seerdb.runners.custom import _CustomRunner
from tests.support.clips import number_of, numbered_frame, write_clip

TASKS = {
    "object_abs_distance": "absolute distance",
    "obj_appearance_order": "appearance order",
    "object_counting": "object count",
    "object_size_estimation": "object size",
    "object_rel_direction": "relative direction",
    "object_rel_distance": "relative distance",
    "room_size_estimation": "room size",
    "route_planning": "route plan",
}
# By task: ways to say a number that is in the question's unit.
WORDS = {
    "object_abs_distance": ["{:g} meters", "{:g}m", "They are about {:g} m apart.", lambda m: f"{100 * m:g} cm"],
    "object_size_estimation": ["{:g} cm", "It is roughly {:g} centimeters long.", lambda cm: f"{cm / 100:g} meters"],
    "room_size_estimation": ["{:g} square meters", "{:g} m²", "The room is approximately {:g} square meters."],
    "object_counting": ["There are {:g} in this room.", "The answer is {:g}."],
}


def made_up(row, skill, draw):
    """A reply, and the letter or number that it means."""
    if draw.random() < 0.05:
        return draw.choice(["I cannot tell from these frames.", ""]), None
    is_right = draw.random() < skill
    if row.options:
        option = row.options["ABCD".index(row.gold)] if is_right else draw.choice(row.options)
        return draw.choice([option[0], option[:2], option, f"The answer is {option[0]}."]), option[0]
    on_a_threshold = 1 + draw.choice([-1, 1]) * draw.randint(1, 10) / 20
    factor = 1 if is_right else draw.choice([on_a_threshold, draw.uniform(0.2, 2)])
    number = round(float(row.gold) * factor, 0 if row.kind == "object_counting" else 3)
    words = draw.choice(["{:g}", "{:g}.", *WORDS[row.kind]])
    return words(number) if callable(words) else words.format(number), number


def credit(row, meant):
    if meant is None or row.options:
        return float(meant == row.gold)
    error = abs(meant - float(row.gold)) / float(row.gold)
    return np.mean([error <= 1 - threshold for threshold in np.linspace(0.5, 0.95, 10)])


class Viewer:
    """Tells the video by the number in its frame."""

    def __init__(self, replies):
        self.replies = replies

    def predict_several(self, image_paths, question, image_bytes):
        asked = "\n".join(question.splitlines()[1:-1])
        return self.replies[number_of(Image.open(io.BytesIO(image_bytes[0])).convert("RGB")), asked]

    def predict(self, image_path, question, image_bytes=None):
        return self.predict_several(None, question, [image_bytes])


@pytest.fixture(scope="module")
def rows(study, data, tmp_path_factory):
    file, videos = data / "vsibench/eval_vsibench.json", tmp_path_factory.mktemp("videos")
    rows = pd.DataFrame(json.loads(file.read_text()), dtype=object).rename(columns={"original_question_type": "kind"})
    rows["gold"] = [re.search(">(.*)<", solution)[1] for solution in rows.solution]
    rows["video"], paths = pd.factorize(rows.path)
    for number, path in enumerate(paths):
        (videos / path).parent.mkdir(exist_ok=True)
        write_clip(videos / path, frames=[numbered_frame(number, (48, 16))])
    assert "5,130 samples on 288 videos\n" in study.cli("import", "vsibench", file.parent, "--images", videos).stdout
    return rows


def whole_job(runner, collect=_CustomRunner.collect):
    """A class's replies are each written to disk on their own, which would be most of this test's time."""
    results = []
    while runner._jobs:
        results += collect(runner)
    return results


def run(study, rows, name, skill):
    """Gives each row's credit. Whole videos are easy or hard, so samples are far from independent."""
    replies, credits = {}, []
    for row in rows.itertuples():
        asked = "\n".join([row.problem, *(["Options:", *row.options] if row.options else [])])
        own = skill * random.Random(f"{name}{row.video}").choice([0.1, 1.5])
        _, meant = replies.setdefault((row.video, asked), made_up(row, own, random.Random(f"{name}{row.Index}")))
        credits.append(credit(row, meant))
    model = Viewer({key: reply for key, (reply, _) in replies.items()})
    with mock.patch.object(_CustomRunner, "collect", whole_job):
        seerdb.connect(study.db.path).run("qa", "vsibench", model, name=name, quiet=True)
    return pd.Series(credits)


def by_task(rows, credits):
    kinds = 100 * credits.groupby(rows.kind).mean()
    return kinds, kinds.groupby(lambda kind: TASKS[re.sub("_(easy|medium|hard)$", "", kind)]).mean()


def resampled(rows, credits):
    """The overall score's 95% interval, by drawing videos."""
    table = credits.groupby([rows.video, rows.kind])
    sums, counts = table.sum().unstack(fill_value=0), table.count().unstack(fill_value=0)
    drawn = np.random.default_rng(0).multinomial(288, [1 / 288] * 288, 4000)
    weights = [1 / 24 if "direction" in kind else 1 / 8 for kind in sums.columns]
    return np.quantile(100 * (drawn @ sums.to_numpy()) / (drawn @ counts.to_numpy()) @ weights, [0.025, 0.975])


@pytest.fixture(scope="module")
def first(study, rows):
    return run(study, rows, "first", 0.5)


def test_the_official_score_and_each_tasks_equal_the_plain_calculation(study, rows, first):
    kinds, tasks = by_task(rows, first)
    found = {row["category"]: row for row in study.report("benchmark_scores", "--run", "first")}
    expected = {**kinds, **tasks, "overall": tasks.mean()}
    assert {name: row["score"] for name, row in found.items()} == pytest.approx(expected, abs=1e-9)
    overall = found["overall"]
    assert (overall["n"], overall["official"], len(tasks)) == (5130, True, 8) and overall["unparsed"] > 200
    assert abs(tasks.mean() - kinds.mean()) > 0.5 < abs(tasks.mean() - 100 * first.mean())
    low, high = resampled(rows, first)
    assert (overall["score_low"], overall["score_high"]) == pytest.approx((low, high), abs=0.4)
    assert high - low > 2 * 3.92 * 100 * first.sem()  # twice that of independent samples


def test_the_main_table_gives_the_score_and_no_share_of_exact_estimates(study, rows, first):
    tasks = by_task(rows, first)[1]
    [main] = study.report("qa_main", "--run", "first")
    assert main["score"] == pytest.approx(tasks.mean()) and "accuracy" not in main
    split = study.report("qa_main", "--run", "first", "--by", "task")
    assert {row["task"]: row["score"] for row in split} == pytest.approx(dict(tasks))


@pytest.mark.soak
def test_a_gain_is_of_the_official_score_and_clustered_by_video(study, rows, first):
    gains = run(study, rows, "second", 0.6) - first
    _, cell = study.report("pivot", "--rows", "run", "--baseline", "run=first", "--cells")
    assert cell["gain"] == pytest.approx(by_task(rows, gains)[1].mean())
    assert (cell["gain_low"], cell["gain_high"]) == pytest.approx(tuple(resampled(rows, gains)), abs=0.8)


def test_a_user_without_the_videos_is_told_where_they_are(project, data):
    refusal = project.refused("import", "vsibench", data / "vsibench", "--limit", 9)
    assert "arkitscenes/41069025.mp4 is missing" in refusal
    assert "*.zip at https://huggingface.co/datasets/nyu-visionx/VSI-Bench" in refusal
