"""Scores by category, against plain calculations. The catalogue's own entries are in tests/datasets/test_catalogue.py."""

import random
from statistics import fmean

import numpy as np
import pytest

import seerdb
from seerdb.core.datasets import Dataset
from seerdb.core.samples import YES_NO, Sample
from seerdb.reports.statistics import Ratio, ratios_estimate
from seerdb.store.datasets import save_dataset

ODD = "it's 5% & a/b~"
# Several lie exactly on a bound, where the doubles decide.
NUMBERS = [(gold, said) for gold in (10, 20, 2.5) for said in (1, 2, 2.75, 5, 9, 9.5, 10, 11, 13, 14, 15, 17, 21, 29)]


class Replier:
    def predict(self, image_path, question, image_bytes=None):
        if "|fail|" in question:
            raise RuntimeError("made to fail")
        return question.split("|")[1]


def sample(number, answer, reply, options=None, **metadata):
    asked = {"question": f"{number}|{reply}|", "options": options, "metadata": metadata or None}
    return Sample(str(number), "question", answer, f"i{number // 2}", **asked)


def entry(categories, **official):
    return {"benchmark": {"name": "mine", "title": "Mine", "categories": categories, "official": official}}


def vsi_bench_mra(said, gold):
    return np.mean(abs(said - gold) / gold <= 1 - np.linspace(0.5, 0.95, 10))


@pytest.fixture(scope="module")
def study(new_project):
    project, draw = new_project(), random.Random(0)
    measured = [sample(n, str(gold), said, task="size") for n, (gold, said) in enumerate(NUMBERS)]
    measured += [sample(100 + n, *case, task="zero") for n, case in enumerate([("0", 0), ("0", 0.1), ("4", "many")])]
    measured += [sample(200 + n, "4", reply, ("4", "5"), task="choice") for n, reply in enumerate("455")]
    groups = [ODD] * 30 + ["overall"] * 9 + ["apart"] * 5
    plain = [
        sample(n, "yes", draw.choice(["yes", "yes", "no", "hm"]), YES_NO, category=g) for n, g in enumerate(groups)
    ]
    short = [*plain[:3], sample(9, "no", "fail", YES_NO)]
    datasets = {
        "measured": (measured, entry(["task"], metric="mra", mean_over=["task"])),
        "plain": (plain, {}),
        "whole": (plain, entry(["category"], mean_over=["category"], leave_out={"category": ["apart"]}, samples=[44])),
        "short": (short, entry(["category"], samples=[1901], policy="circular")),
    }
    db = seerdb.connect(project.db.path)
    for name, (samples, summary) in datasets.items():
        save_dataset(project.db, Dataset(name, "table", samples, None, summary))
    for name in ("measured", "plain", "whole"):
        db.run("qa", name, Replier, name=name, quiet=True)
    db.run("qa", "whole", Replier, name="limited", limit=10, quiet=True)
    with pytest.raises(seerdb.SeerdbError):
        db.run("qa", "short", Replier, name="short", controls=[], quiet=True)
    project.scores = {(row["run"], row["field"], row["category"]): row for row in project.report("benchmark_scores")}
    project.accuracy = {
        group: 100 * fmean("|yes|" in s.question for s in plain if s.metadata["category"] == group) for group in groups
    }
    with project.db.open_to_read():
        yield project


def test_numbers_get_mean_relative_accuracy_and_choices_accuracy(study):
    size = 100 * fmean(vsi_bench_mra(said, gold) for gold, said in NUMBERS)
    scores = {key[2]: row["score"] for key, row in study.scores.items() if key[0] == "measured"}
    third = 100 / 3
    assert scores == pytest.approx({"size": size, "zero": third, "choice": third, "overall": (size + 2 * third) / 3})


def test_a_category_column_gives_the_rows_and_intervals_of_the_table_by_field(study):
    for by_field in study.report("--run", "plain", "--by", "category"):
        row = study.scores["plain", "category", by_field["category"]]
        assert row["score"] == pytest.approx(study.accuracy[row["category"]]) and not row["official"]
        assert [row[name] for name in ("n", "unparsed", "score_low", "score_high")] == [
            by_field[name] for name in ("n", "unparsed", "accuracy_low", "accuracy_high")
        ]
    assert study.scores["plain", None, "overall"]["n"] == 44


def test_a_group_that_is_left_out_has_its_row_and_no_part_in_the_overall_score(study):
    overall = study.scores["whole", None, "overall"]
    assert overall["score"] == pytest.approx((study.accuracy[ODD] + study.accuracy["overall"]) / 2)
    assert overall["score_low"] < overall["score"] < overall["score_high"]
    assert (overall["n"], overall["official"], study.scores["whole", "category", "apart"]["n"]) == (39, True, 5)


def test_the_plain_report_says_why_a_score_is_not_official(study):
    assert {key[0] for key, row in study.scores.items() if row["official"]} == {"measured", "whole"}
    assert study.scores["short", None, "overall"]["failed"] == 1
    text = study.cli("report").stdout
    assert "limited does not give Mine's official score: it has 10 samples, and the benchmark 44." in text
    assert "Mine's official score is not this accuracy: see benchmark_scores." in text
    assert "1,901; some samples have no answer; it lacks the circular control, which `--set controls=circular`" in text


def test_the_plain_report_of_a_dataset_without_entry_or_letters_is_one_table(study):
    assert len(study.report("--run", "plain")) == 1


def test_the_bootstrap_is_near_the_normal_interval_and_takes_an_image_as_one_unit():
    draw = random.Random(1)
    large, small = (
        {start + n: (draw.random() < 0.6, 1) for n in range(size)} for start, size in ((0, 900), (900, 200))
    )
    shares = [fmean(right for right, _ in group.values()) for group in (large, small)]
    margin = 1.96 * np.sqrt(sum(p * (1 - p) / n for p, n in zip(shares, (900, 200), strict=True))) / 2
    found = ratios_estimate([Ratio(0.5, large), Ratio(0.5, small)])
    assert found[:2] == pytest.approx((fmean(shares) - margin, fmean(shares) + margin), abs=0.004)
    assert ratios_estimate([Ratio(0.5, small), Ratio(0.5, small)]) == pytest.approx(ratios_estimate([Ratio(1, small)]))
    assert ratios_estimate([Ratio(1, {0: (2, 2), 1: (1, 1)})]) is None
