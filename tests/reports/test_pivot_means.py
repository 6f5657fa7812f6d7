"""The main table's means over seeds and datasets, against plain calculations and simulated studies."""

import math
import random
import re
from statistics import NormalDist, fmean, stdev

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

from seerdb.core.errors import InputError
from seerdb.reports.averages import Spread, seed_spread, with_seeds
from seerdb.reports.explorer.app import create_app
from seerdb.reports.render.formats import render
from seerdb.reports.statistics import Estimate
from seerdb.reports.tables.request import table_request
from tests.support.mean_coverage import Study, simulate, whole_grid
from tests.support.reports import built, further, page
from tests.support.tables import question_rows

N = 60
# By run: its dataset, arm, seed and skill. `b` has the images of `a` under other names, and the same ones are hard.
RUNS = {f"{d}-ours-{seed}": (d, "ours", seed, 0.7 + 0.06 * seed) for d in "ab" for seed in (1, 2, 3)}
RUNS |= {f"{d}-base": (d, "base", 1, 0.5) for d in "ab"}


def says_yes(number, arm, skill):
    return (number % 2 == 0) == (random.Random(f"{arm}{number}").random() < skill)


class Guesser:
    def __init__(self, arm, skill):
        self.arm, self.skill = arm, skill

    def predict(self, image_path, question, image_bytes=None):
        return "yes" if says_yes(int(re.search(r"\d+", question)[0]), self.arm, self.skill) else "no"


def share_right(predictions, answers):
    return fmean(a == b for a, b in zip(predictions, answers, strict=True))


@pytest.fixture(scope="module")
def study(new_project):
    project = new_project()
    rows = question_rows(project.folder, N)
    project.add("a", rows)
    for row in rows:
        (project.folder / f"copy{row['image']}").write_bytes((project.folder / row["image"]).read_bytes())
    project.add("b", [row | {"image": f"copy{row['image']}", "question": f"{row['question']} Sure?"} for row in rows])
    for name, (dataset, arm, seed, skill) in RUNS.items():
        tags = ["--tag", f"arm={arm}", "--tag", f"trial={seed}"]
        settings = ["--set", f"params.arm={arm}", "--set", f"params.skill={skill}"]
        project.run(*tags, *settings, method="qa", dataset=dataset, model=f"{__name__}:Guesser", name=name)
    with project.db.open_to_read():
        yield project


def rights(run):
    _, arm, _, skill = RUNS[run]
    return np.array([says_yes(n, arm, skill) == (n % 2 == 0) for n in range(N)], float)


def f1(run):
    _, arm, _, skill = RUNS[run]
    return 100 * f1_score([n % 2 == 0 for n in range(N)], [says_yes(n, arm, skill) for n in range(N)])


def cells(study, runs=(), **options):
    options = {"rows": ["tag.arm"], "baseline": "base", "cells": True} | options
    return {(c["arm"], c["dataset"]): c for c in built(study, "pivot", runs=list(runs), **options).records()}


def test_a_mean_over_datasets_with_the_same_images_is_no_surer_than_one_of_them(study):
    found = cells(study, ["?-ours-3", "?-base"])
    one, mean, change = found["ours", "a"], found["ours", "mean"], rights("a-ours-3") - rights("a-base")
    mcnemar = 2 * NormalDist().cdf(-abs(change.sum()) / math.sqrt(abs(change).sum()))
    assert (mean["gain"], mean["p"], mean["p_holm"]) == pytest.approx((100 * change.mean(), mcnemar, 3 * mcnemar))
    assert (mean["n"], mean["paired"], mean["significant"]) == (2 * N, 2 * N, True)
    assert (mean["gain_low"], mean["gain_high"]) == pytest.approx((one["gain_low"], one["gain_high"]))
    wilson = stats.binomtest(int(rights("a-ours-3").sum()), N).proportion_ci(method="wilson")
    assert (mean["accuracy_low"], mean["accuracy_high"]) == pytest.approx(100 * np.array(wilson), abs=0.1)


@pytest.mark.parametrize(("metric", "score"), [("accuracy", lambda run: 100 * rights(run).mean()), ("f1", f1)])
def test_seeds_give_a_mean_and_the_sample_sd(study, metric, score):
    found, scores = cells(study, over="trial", metric=metric), [score(f"a-ours-{seed}") for seed in (1, 2, 3)]
    for dataset in ("a", "mean"):
        cell = found["ours", dataset]
        assert (cell["accuracy"], cell["sd"], cell["runs"]) == pytest.approx((fmean(scores), stdev(scores), 3))
        assert cell["gain"] == pytest.approx(fmean(scores) - score("a-base"))
        of_seeds = stats.t.ppf(0.975, 2) * stats.sem(scores)
        assert cell["gain"] - cell["gain_low"] > of_seeds < cell["accuracy"] - cell["accuracy_low"]
    assert (found["base", "a"]["sd"], found["base", "a"]["runs"], found["ours", "a"]["n"]) == (None, 1, N)
    assert "params.skill" in found["ours", "a"]["marks"]


def test_the_margin_of_a_gain_is_that_of_the_samples_and_that_of_the_seeds(study):
    ours = np.array([rights(f"a-ours-{seed}") for seed in (1, 2, 3)])
    of_samples = 1.96 * stats.sem(ours.mean(axis=0) - rights("a-base"))
    margin = 100 * math.hypot(of_samples, stats.t.ppf(0.975, 2) * stats.sem(ours.mean(axis=1)))
    cell = cells(study, over="trial")["ours", "mean"]
    assert (cell["gain_high"] - cell["gain_low"]) / 2 == pytest.approx(margin, rel=0.03)


@pytest.mark.soak
def test_a_users_metric_has_them_too(study):
    plain, own = (cells(study, over="trial", metric=each)["ours", "mean"] for each in (None, f"{__name__}:share_right"))
    for name in ("accuracy", "sd", "gain"):
        assert 100 * own[name] == pytest.approx(plain[name])
    assert (100 * own["gain_low"], 100 * own["gain_high"]) == pytest.approx(
        (plain["gain_low"], plain["gain_high"]), abs=2
    )


def test_every_format_shows_the_spread_and_unequal_numbers_of_runs(study):
    table = built(study, "pivot", runs=["a-*", "b-base", "b-ours-[12]"], rows=["tag.arm"], over="trial")
    scores = [100 * rights(f"a-ours-{seed}").mean() for seed in (1, 2, 3)]
    for format in ("table", "md", "html", "latex"):
        text = render([table], format)
        assert re.search(rf"{fmean(scores):.1f}.{{0,70}}(±|\\pm}}){stdev(scores):.1f}", text), format
        assert "sample standard deviation over 3 runs" in text and "Over 2 runs." in text
    marks = table.records()[1]["marks"]
    assert f"a: sd {stdev(scores):.4g}" in marks and "over 2 runs" in marks and "no sd" in marks
    explored = page(create_app(study.db).test_client(), "/main-table", rows="tag.arm", over="trial", chance="yes")
    assert f"±{stdev(scores):.1f}" in explored and "commonest answer" in explored


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "differ in .*tag.trial.* --over"),
        further({"over": "tag.trial", "rows": ["method"]}, "fall into one cell .* differ in .*tag.arm"),
        further({"over": "dataset"}, "runs that repeat one another"),
        further({"over": "tag.arm"}, "both in the table and in --over"),
        ({"over": "run", "columns": ["method"]}, "cannot be averaged: they differ in dataset"),
    ],
)
def test_what_is_no_repeat_is_not_averaged(study, options, message):
    with pytest.raises(InputError, match=message):
        built(study, "pivot", **{"rows": ["tag.arm"]} | options)


@pytest.mark.soak
def test_a_whole_report_gives_each_run_a_cell_or_takes_the_options(study):
    def main_table(**options):
        request = table_request(options)
        with request.opened(study.db) as context:
            return next(table for table in request.every_table(context, ["csv"]) if table.name == "pivot")

    assert len(main_table(runs=["a-ours-1", "a-base"]).rows) == 2
    assert [row[0] for row in main_table(rows="tag.arm", over="trial").rows] == ["base", "ours"]


def test_with_no_doubt_from_the_samples_the_test_is_welchs():
    draw = random.Random(0)
    for _ in range(20):
        ours, theirs = ([draw.gauss(mean, 0.02) for _ in range(draw.randint(2, 6))] for mean in (0.65, 0.6))
        gain, welch = fmean(ours) - fmean(theirs), stats.ttest_ind(ours, theirs, equal_var=False)
        spreads = [seed_spread([dict(enumerate(side))]) for side in (ours, theirs)]
        found = with_seeds(gain, Estimate(gain, gain, 0), spreads)
        assert found == pytest.approx((*welch.confidence_interval(), welch.pvalue))


def test_datasets_with_other_seeds_are_taken_to_move_together():
    assert seed_spread([{"1": 0, "2": 2}, {"1": 2, "2": 0}]) == Spread(0, 1)
    assert seed_spread([{"1": 0, "2": 2}, {"3": 2, "4": 0}]) == pytest.approx(Spread(1, 1))


def test_lucky_seeds_make_no_finding():
    found = simulate(Study((60, 60), True, "f1", 0.6, 0, (3, 3), 0.1), 100)
    assert found.significant <= 0.07 and found.significant_by_samples_alone > 0.15 and found.score_coverage > 0.9


@pytest.mark.soak
def test_intervals_cover_the_truth():
    for study in list(whole_grid())[::7]:
        found = simulate(study, 300)
        assert min(found.score_coverage, found.gain_coverage) > 0.91, study
