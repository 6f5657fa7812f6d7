"""RECAP's risks and metrics in the main table, against scikit-learn and plain resampling."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import seerdb
from seerdb.experiments.experiment_file import table_of
from seerdb.reports.recap import selective
from tests.queries.test_recap import load
from tests.support import recap_reference as reference
from tests.support.coverage import simulate_risks
from tests.support.project import ROOT
from tests.support.reports import built, forget, latex_log
from tests.support.tables import relation_rows

RISKS = ("confidence", "recap_evidence", "recap_selector")
METRICS = ("selective_accuracy", "hallucination_fpr", "error_auroc", "hallucination_auroc")
TABLE_1 = {"rows": "model,risk", "risks": list(RISKS), "baseline": "confidence", "draws": 200}


def answered_by(model, samples):
    """The same statements with other margins. Model b's evidence knows the truth."""
    draw = np.random.default_rng(ord(model))
    own = [s | {"m": {probe: m + draw.integers(-2, 3) / 4 for probe, m in s["m"].items()}} for s in samples]
    for s in own if model == "b" else []:
        s["m"][f"recap_img__claim__{s['parts']['claim']}"] += 5 if s["truth"] == "yes" else -2.5
    return own


@pytest.fixture(scope="module")
def study(new_project):
    """The datasets have half of their images in common."""
    project, runs = new_project(), {}
    for seed, dataset in enumerate(("vsr", "whatsup")):
        samples = reference.seeded_samples(150, seed, skill=0.5, first_image=25 * seed)
        for model in "ab":
            runs[model, dataset] = load(
                project, answered_by(model, samples), f"{model}-{dataset}", model, dataset=dataset
            )
    return project, runs


def plain_names(project):
    """A loaded cache's dataset has a digest in its name."""
    return {name: name.partition("-")[0] for (name,) in project.tuples("SELECT dataset FROM datasets ORDER BY ALL")}


@pytest.fixture(scope="module")
def cells(study):
    table = built(study[0], "pivot", cells=True, names=plain_names(study[0]), **TABLE_1)
    return {(row["model"], row["dataset"], row["risk"], row["metric"]): row for row in table.records()}


def test_cells_means_bold_and_gains(study, cells):
    _, runs = study
    expected = {
        (*run, risk, metric): 100 * value
        for run, samples in runs.items()
        for risk in RISKS
        for metric, value in reference.metrics(samples, reference.run_risks(samples)[risk]).items()
        if metric in METRICS
    }
    expected |= {
        (m, "mean", risk, metric): (v + expected[m, "whatsup", risk, metric]) / 2
        for (m, d, risk, metric), v in expected.items()
        if d == "vsr"
    }
    assert {key: row["accuracy"] for key, row in cells.items()} == pytest.approx(expected)
    for (model, dataset, risk, metric), row in cells.items():
        rivals = [expected[model, dataset, each, metric] for each in RISKS]
        assert row["best"] == (row["accuracy"] == pytest.approx((min if "fpr" in metric else max)(rivals)))
        assert row["gain"] == (None if risk == "confidence" else pytest.approx(row["accuracy"] - rivals[0]))
        if row["p"] is not None:
            assert (row["p"] < 0.05) == (row["gain_low"] > 0 or row["gain_high"] < 0)


def test_intervals_are_those_of_recaps_own_tables(study, cells):
    options = {"runs": ["a-vsr"], "draws": 200}
    found = [
        (row, cells["a", "vsr", row.get("risk", "recap_selector"), row["metric"]], column)
        for name, risks, column in (("intervals", RISKS, "accuracy"), ("paired", ["confidence"], "gain"))
        for row in built(study[0], f"recap_{name}", risks=list(risks), **options).records()
        if row["metric"] in METRICS
    ]
    assert len(found) == 16
    for row, cell, column in found:
        assert [cell[f"{column}_{end}"] / 100 for end in ("low", "high")] == pytest.approx([row["low"], row["high"]])


@pytest.mark.soak
def test_a_mean_and_two_models_are_resampled_by_image(study):
    project, runs = study
    options = {"metric": "aurc", "where": "risk=recap_evidence", "baseline": "model=a", "cells": True, "draws": 4000}
    mean = built(project, "pivot", **options).records()[-1]
    risks, chance = (
        {run: reference.run_risks(own)["recap_evidence"] for run, own in runs.items()},
        np.random.default_rng(0),
    )

    def gain(times):
        drawn = {run: [s for s in own for _ in range(times[int(s["image"][:-4])])] for run, own in runs.items()}
        return sum(
            (50 if run[0] == "b" else -50) * reference.metrics(own, risks[run])["aurc"] for run, own in drawn.items()
        )

    draws = [gain(times) for times in chance.multinomial(75, [1 / 75] * 75, 400)]
    assert (mean["model"], mean["dataset"], mean["gain"]) == ("b", "mean", pytest.approx(gain([1] * 75)))
    assert [mean["gain_low"], mean["gain_high"]] == pytest.approx(
        np.quantile(draws, [0.02, 0.98]), abs=np.std(draws) / 2
    )
    assert mean["best"] and mean["significant"] and mean["gain"] < 0


def test_the_papers_file_gives_table_1_in_which_a_lower_rate_is_better(study, cells):
    project, _ = study
    table = table_of(ROOT / "docs/recap-paper.yaml") | {"risks": RISKS, "draws": 200, "names": plain_names(project)}
    table["where"] = {"dataset": list(table["names"])}
    where = {"model": "b", "dataset": "vsr", "risk": "recap_evidence", "metric": "hallucination_fpr"}
    paper = {"tables": {"one": table}, "numbers": {"Fpr": {"table": "one", "where": where, "column": "accuracy"}}}
    (path := project.folder / "paper.yaml").write_text(json.dumps(paper))
    text, numbers = (file.read_text() for file in seerdb.connect(project.db.path).paper(path))
    cell = cells[tuple(where.values())]
    assert cell["gain"] < 0 and f"{{{cell['accuracy']:.1f}}}" in numbers
    assert rf"\textbf{{{cell['accuracy']:.1f}}}" in text and "H-FPR@80" in text
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    assert "Overfull" not in latex_log(project.folder, start + text + r"\end{document}")


def test_an_arrow_points_up_for_a_better_score_that_is_lower(study):
    options = {"metric": "aurc", "runs": "b-vsr", "risks": list(RISKS[:2]), "cells": True, "draws": 200}
    for baseline, row, sign, direction in (("confidence", 1, "↑", -1), ("recap_evidence", 0, "↓", 1)):
        table = built(study[0], "pivot", baseline=baseline, **options)
        assert table.accents[row, "accuracy"].signs == sign and direction * table.records()[row]["gain"] > 0


def test_metrics_by_name_and_what_does_not_go_together(study):
    project, runs = study
    chosen = ("--run", "a-vsr", "--where", "risk=prompt_sc", "--coverage", 0.5)
    [row] = project.report("pivot", *chosen, "--metric", "aurc", "--metric", "selective_accuracy")
    figures = {column.rpartition(" ")[2]: value for column, value in row.items()}
    expected = reference.metrics(runs["a", "vsr"], reference.run_risks(runs["a", "vsr"])["prompt_sc"], "0.5")
    assert [figures["AURC"], figures["Acc@50"]] == pytest.approx([100 * expected[m] for m in ("aurc", METRICS[0])])
    for options, cause in (
        (("--metric", "aurc", "--metric", "f1"), "one metric"),
        (("--rows", "risk", "--metric", "f1"), "has no f1"),
        (("--metric", "hallucination_auc"), "hallucination_auroc"),
        (("--run", "a-vsr", "--rows", "risk", "--baseline", "metric=error_auroc"), "another metric"),
    ):
        assert cause in project.refused("report", "pivot", *options)


@pytest.mark.soak
def test_unfinished_runs_missing_probes_and_other_methods(project):
    project.add(rows=relation_rows(project.folder, images=8, statements=1))
    project.run(name="other")
    assert "recap runs" in project.refused("report", "pivot", "--metric", "aurc")
    project.run(method="recap")
    forget(project, "r", "position = 5 AND role LIKE 'recap_img%'")
    table = built(project, "pivot", metric="aurc", cells=True, baseline="confidence")
    assert {(row["status"], row["answered"], row["n"], row["best"], row["p"]) for row in table.records()} == {
        ("unfinished", 23, 24, False, None)
    }
    assert any("other" in note and "left out" in note for note in table.notes)
    samples = load(project, reference.seeded_samples(120, missing=0.03), "cache")
    confidence, *others = built(project, "pivot", runs="cache", metric="aurc", risks=list(RISKS), cells=True).records()
    assert confidence["n"] == 120 > others[0]["n"] == len(reference.run_risks(samples)["recap_evidence"])
    assert all("other samples" in row["marks"] and not row["best"] for row in others)


@settings(max_examples=40)
@given(st.floats(-6, 6), st.integers(10, 500), st.sampled_from([0, 1, 6]))
def test_p_agrees_with_the_interval_and_with_students(shift, images, decimals):
    draws = (shift + stats.norm.ppf((np.arange(1000) + 0.5) / 1000)).round(decimals)
    (low, high), p = selective.interval(draws, images), selective.p_value(draws, images)
    assert (p < 0.05) == (low > 0 or high < 0)
    students = 2 * stats.t.sf(abs(shift) * np.sqrt(1 - 1 / images), images - 1)
    assert decimals < 6 or 0.6 < p / students < 2  # the farthest is where one draw of 1,000 crosses zero


@pytest.mark.soak
def test_coverage_of_a_difference_between_risks():
    assert min(simulate_risks(60, 0.5, 200).values()) >= 0.91
