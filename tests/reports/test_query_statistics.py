"""`seerdb stats`, and the views that need no join."""

import json
import math
import random

import numpy as np
import pytest
from scipy import stats

import seerdb
from seerdb.reports.statistics import mean_estimate
from tests.queries.test_recap import load
from tests.support.project import TALKER
from tests.support.recap_reference import seeded_samples
from tests.support.tables import relation_rows

DECISIONS = "SELECT run, sample_id, policy, correct FROM decisions"


@pytest.fixture(scope="module")
def study(new_project):
    """Two datasets whose ids clash. In `single`, each sample has an image of its own."""
    project = new_project()
    project.add(images=10)
    rows = relation_rows(project.folder / "single", 40, 1, 1)
    project.add("single", [row | {"image": f"single/{row['image']}"} for row in rows])
    project.run(model=TALKER)
    project.run("--set", "params.seed=1", model=TALKER, name="other")
    project.run(dataset="single", name="s")
    with project.db.open_to_read():
        yield project


def table(study, *args):
    return json.loads(study.cli("stats", *args, "--format", "json").stdout)


def picked(rows, *columns):
    return pytest.approx(np.array([[row[column] for column in columns] for row in rows], float), nan_ok=True)


def test_one_sample_an_image_gives_wilsons_interval_and_mcnemars_test(study):
    [row] = table(study, "SELECT run, sample_id, correct, baseline_correct FROM run_samples", "--run", "s")
    outcomes = study.tuples("SELECT prediction = answer, full_prediction = answer FROM seer_evidence WHERE run = 's'")
    fixed, broken = outcomes.count((True, False)), outcomes.count((False, True))
    wilson = stats.binomtest(sum(right for right, _ in outcomes), 40).proportion_ci(method="wilson")
    assert (row["mean_low"], row["mean_high"]) == pytest.approx((100 * wilson.low, 100 * wilson.high))
    assert (row["fixed"], row["broken"]) == (fixed, broken) and fixed != broken
    assert row["p"] == pytest.approx(stats.chi2.sf((fixed - broken) ** 2 / (fixed + broken), 1))


def test_it_gives_the_numbers_of_the_usual_tables(study):
    gain = ("gain", "gain_low", "gain_high", "p", "fixed", "broken")

    def same(ours, theirs):
        ours = sorted((row for row in ours if row["paired"]), key=lambda row: (row["run"], row["policy"]))
        theirs = sorted(theirs, key=lambda row: (row["run"], row["policy"]))
        assert np.array([[row[c] for c in ("mean", *gain)] for row in ours]) == picked(theirs, "accuracy", *gain)

    ablation = [row for row in study.report("ablation") if row["policy"] != "full"]
    same(table(study, DECISIONS, "--against", "policy=full"), ablation)
    across = table(study, f"{DECISIONS} WHERE policy IN ('full', 'marker', 'seer')", "--against", "run=r")
    same(across, study.report("compare", "--run", "r", "--run", "other"))  # so `s` is not paired by its ids


def test_numbers_get_students_interval_and_paired_test(study):
    query = "SELECT run, sample_id, position / 7 AS place, full_margin FROM seer_evidence JOIN run_samples USING (run, sample_id)"
    db = seerdb.connect(study.db.path)
    [row] = db.stats(query, "s", value="full_margin", against="place").to_dict("records")
    values = db.sql(f"{query} WHERE run = 's'")
    own, paired = stats.ttest_1samp(values.full_margin, 0), stats.ttest_rel(values.full_margin, values.place)
    assert (row["mean_low"], row["mean_high"]) == pytest.approx(tuple(own.confidence_interval()))
    assert (row["gain_low"], row["gain_high"], row["p"]) == pytest.approx(
        (*paired.confidence_interval(), paired.pvalue)
    )


@pytest.mark.parametrize("images", [8, 40])
def test_a_means_interval_covers_it_when_images_differ_in_size_and_level(images):
    chance, covered = random.Random(images), 0
    for _ in range(2000):
        sizes = [math.ceil(chance.expovariate(0.2)) for _ in range(images)]
        estimate = mean_estimate(sizes, [size * chance.gauss(0, 1) + chance.gauss(0, size**0.5) for size in sizes])
        covered += estimate.low <= 0 <= estimate.high
    assert 0.93 <= covered / 2000 <= 0.985


def test_rows_that_would_give_a_wrong_table_are_refused(study):
    faults = {
        "SELECT run, sample_id, correct FROM decisions": "repeat a sample within a group",
        "SELECT run, correct FROM decisions": "no `sample_id`",
        "SELECT run, sample_id, nullif(correct, false) AS correct FROM run_samples": "is NULL or not finite",
        "SELECT run, 'x' || sample_id AS sample_id, correct FROM run_samples": "of no sample of their run",
        "SELECT run, sample_id, subject FROM run_samples": "neither true/false nor a number",
        "FROM run_samples": "--by",
        f"{DECISIONS} WHERE false": "no rows",
    }
    for query, expected in faults.items():
        assert expected in study.refused("stats", query), query
    assert "Did you mean 'full'?" in study.refused("stats", DECISIONS, "--against", "policy=ful")
    assert "Unknown column 'famly'" in study.refused("stats", "FROM run_samples", "--by", "famly")


def test_the_wide_view_needs_no_join_and_the_loose_one_is_warned_of(study):
    sizes = dict(study.tuples("SELECT run, count(*) FROM run_samples GROUP BY ALL"))
    assert sizes == {"other": 30, "r": 30, "s": 40}
    loose = "SELECT count(*) FROM decisions JOIN samples USING (sample_id)"
    right = "SELECT count(dataset) FROM decisions JOIN runs USING (run) JOIN samples USING (dataset, sample_id)"
    assert "repeats rows" in study.cli("sql", loose).stderr and not study.cli("sql", right).stderr
    assert "`full_accuracy`" in study.refused("sql", "SELECT run, full FROM seer_main")
    having = "SELECT table_name FROM duckdb_columns() WHERE column_name = 'full' AND table_name[1] <> '_'"
    for (view,) in study.tuples(having):
        assert study.rows(f'FROM {view} WHERE full_accuracy IS DISTINCT FROM "full"') == []


def test_runs_are_listed_with_their_numbers_by_size(project):
    for name in ("step-10", "step-9"):
        load(project, seeded_samples(12), name)
    intervals = project.report("recap_intervals", "--draws", 10)
    for rows in (table(project, "SELECT run, sample_id, correct FROM run_samples"), intervals):
        assert list(dict.fromkeys(row["run"] for row in rows)) == ["step-9", "step-10"]
