"""RECAP's risks, metrics and tables against the authors' figures and against independent calculations."""

import json
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import norm, percentileofscore, spearmanr, t

from seerdb.reports.recap import selective
from seerdb.reports.recap.resampling import calibration_images
from seerdb.reports.recap.tables import RISKS
from tests.support import recap_reference as reference
from tests.support.reports import forget
from tests.support.tables import write_jsonl

PREFIXES = {"canonical": "", "image": "image.", "careful": "careful.", "visible_only": "visible_only."}


def load(project, samples, name="r", model="m", **options):
    file = write_jsonl(project.folder / f"{name}.jsonl", reference.as_lines(samples, **options))
    project.cli("load-scores", file, "--name", name, "--model", model)
    return samples


def stored_risks(project, run="r"):
    risks = {}
    for row in project.rows("FROM risks WHERE run = ?", run):
        risks.setdefault(row["risk"], {})[row["sample_id"]] = row["value"]
    return risks


def assert_metrics(row, expected):
    shown = {name: value for name, value in expected.items() if name in row}
    assert {name: row[name] for name in shown} == pytest.approx(shown, abs=1e-9)


def test_the_authors_own_figures(project, data):
    folder = data.parent / "expected/recap"
    expected = json.loads((folder / "expected.json").read_text())
    project.cli("load-scores", folder / "probe_scores.jsonl", "--name", "r", "--model", "smol")
    risks = stored_risks(project)
    for sample_id, own in expected["risks"].items():
        assert {name: risks[name][sample_id] for name in own} == pytest.approx(own, abs=1e-9)
    metrics = {row["risk"]: row for row in project.rows("FROM risk_metrics")}
    for name, own in expected["metrics"].items():
        assert {metric: metrics[name][metric] for metric in own} == pytest.approx(own, abs=1e-9)
    direct = (expected["samples"], expected["direct_accuracy"], expected["direct_hallucination_fpr"])
    [stored] = project.tuples("SELECT n, direct_accuracy, direct_fpr FROM recap_direct")
    assert stored == pytest.approx(direct, abs=1e-9)
    assert "prompt_sc" not in risks and "vcd_selector" not in metrics
    assert project.report("recap_low_cost")[0]["verified"]

    project.cli("export", "scores", "r", "--out", project.folder / "out.jsonl")
    theirs, ours = (
        {(row["sample_id"], row["probe"]): row for row in map(json.loads, file.read_text().splitlines())}
        for file in (folder / "probe_scores.jsonl", project.folder / "out.jsonl")
    )
    assert ours.keys() == theirs.keys() and all(ours[key].items() <= theirs[key].items() for key in ours)
    assert "51 samples" in project.cli("import", "table", folder / "samples.jsonl", "--name", "canonical").stdout


@pytest.fixture(scope="module")
def gappy(new_project):
    project = new_project()
    samples = load(project, reference.seeded_samples(missing=0.04), beta=0.25)
    with project.db.open_to_read():
        yield project, samples


def test_every_risk_with_ties_and_missing_probes(gappy):
    project, samples = gappy
    expected, stored = reference.run_risks(samples, beta=0.25), stored_risks(project)
    assert set(stored) == set(RISKS) and len(stored["recap_evidence"]) < len(stored["confidence"]) == 120
    for name in RISKS:
        assert stored[name] == pytest.approx(expected[name], abs=1e-12), name


def test_metrics_at_any_coverage_and_in_every_slice(gappy):
    project, samples = gappy
    risks = reference.run_risks(samples, beta=0.25)
    for coverage in ("0.55", "0.8", "1"):
        for row in project.rows(f"FROM risk_metrics_at({coverage})"):
            assert row["n"] == len(risks[row["risk"]])
            assert_metrics(row, reference.metrics(samples, risks[row["risk"]], coverage))
    for row in project.report("recap_relation") + project.report("recap_main") + project.report("recap_curves"):
        members = [s for s in samples if row.get("relation", s["relation"]) == s["relation"]]
        assert_metrics(row, reference.metrics(members, risks[row["risk"]], str(row["coverage"])))
    ablation = project.report("recap_ablation")
    for row in ablation:
        members = [s for s in samples if row["direct_answer"] in ("all", "yes" if s["m"]["orig"] >= 0 else "no")]
        assert_metrics(row, reference.metrics(members, risks[row["risk"]]))
    assert len(ablation) == 3 * len(RISKS)
    assert {row["hallucination_auroc"] for row in ablation if row["direct_answer"] == "no"} == {None}
    assert {row["risk"] for row in project.report("recap_main", "--risk", "rice_recap_selector")} == {"recap_selector"}


def test_a_constant_risk_ranks_zero_and_one_class_has_no_auroc(project):
    samples = reference.seeded_samples(10)
    for sample in samples:
        sample["m"]["orig"], sample["truth"] = 1.0, "yes"
    load(project, samples)
    assert stored_risks(project)["recap_selector"] == pytest.approx(reference.run_risks(samples)["recap_selector"])
    assert project.tuples(
        "SELECT DISTINCT error_auroc, hallucination_auroc, hallucination_fpr, aurc FROM risk_metrics"
    ) == [(None, None, None, 0)]


def test_each_bootstrap_draw_equals_the_metrics_of_its_resampled_rows(gappy):
    _, samples = gappy
    risk = reference.run_risks(samples)["confidence"]
    answers = selective.Answers(
        *map(np.array, zip(*((s["image"], s["m"]["orig"] >= 0, s["truth"] == "no") for s in samples), strict=True))
    )
    draws = selective.bootstrap(answers, {"risk": np.array(list(risk.values()))}, draws=8)["risk"]
    for draw, weights in enumerate(next(selective.image_weights(answers.images, 8, 0))):
        assert (weights.reshape(-1, 3) == weights[::3, None]).all() and weights.sum() == 120 and weights.max() > 1
        drawn = [sample for sample, weight in zip(samples, weights, strict=True) for _ in range(weight)]
        assert_metrics({name: values[draw] for name, values in draws.items()}, reference.metrics(drawn, risk))


def test_intervals_paired_differences_flips_and_cost(project):
    samples = load(project, reference.seeded_samples())
    risks = reference.run_risks(samples)
    for row in project.report("recap_intervals"):
        assert row["value"] == pytest.approx(reference.metrics(samples, risks[row["risk"]])[row["metric"]])
        assert row["low"] < row["value"] < row["high"]
    paired = project.report("recap_paired")
    for row in paired:
        ours, theirs = (
            reference.metrics(samples, risks[name])[row["metric"]] for name in ("recap_selector", row["against"])
        )
        assert row["difference"] == pytest.approx(ours - theirs) and row["low"] <= row["difference"] <= row["high"]
    calls = {"confidence": 2, "prompt_sc": 10, "vcd_selector": 10, "constraint_bidirectional": 4}
    assert {row["against"]: row["other_calls"] for row in paired} == calls | {"constraint_combined": 4}
    [row] = project.report("recap_paired", "--risk", "recap_selector", "--risk", "recap_pair_delta", "--draws", 10)[::5]
    other = reference.metrics(samples, risks["recap_pair_delta"])[row["metric"]]
    assert (row["against"], row["other"]) == ("recap_pair_delta", pytest.approx(other))
    assert "Name one" in project.cli("report", "recap_paired", "--risk", "recap_selector", code=2).stderr
    assert paired[0]["recap_calls"] == pytest.approx(np.mean([4 + 4 * len(s["parts"]) for s in samples]))
    for row in project.report("recap_flips"):
        assert row["yes_to_no"] == pytest.approx(
            np.mean([s["m"][row["variant"]] < 0 for s in samples if s["m"]["orig"] >= 0])
        )
    [low_cost] = project.report("recap_low_cost")
    assert not low_cost["verified"] and low_cost["low_cost_calls_per_sample"] is None  # `orig` and the claim differ


def test_an_interval_that_would_be_too_narrow_is_not_given():
    def interval(hallucinating, values):
        answers = selective.Answers(np.arange(40), np.ones(40, bool), np.arange(40) < hallucinating)
        return selective.interval(values, selective.fewest_images(answers, "hallucination_auroc"))

    spread = np.linspace(0, 1, 1001)
    assert interval(9, spread) == interval(20, np.ones(1000)) == (None, None)
    tail = norm.cdf(np.sqrt(10 / 9) * t.ppf(0.025, 9))
    assert interval(10, spread) == pytest.approx((tail, 1 - tail))


def test_an_unfinished_run_has_the_figures_of_its_answered_samples(project):
    samples = load(project, reference.seeded_samples(30))
    forget(project, "r", "position < 4 AND role = 'orig' OR position < 9 AND starts_with(role, 'recap_text')")
    risks = reference.run_risks(samples[9:])
    for row in project.report("recap_main"):
        assert (row["n"], row["missing"]) == (21, 9)
        assert_metrics(row, reference.metrics(samples[9:], risks[row["risk"]], str(row["coverage"])))
    right = np.mean([(s["m"]["orig"] >= 0) == (s["truth"] == "yes") for s in samples[4:]])
    assert project.tuples("SELECT n, answered, direct_accuracy FROM recap_direct") == [pytest.approx((30, 26, right))]


def test_a_separate_constraint_cache_is_paired_and_vcd_rows_need_every_run(project):
    samples = reference.seeded_samples(30)
    for name, kept in (("constraint", ("orig", "constraint")), ("r", ("orig", "text_only", "recap"))):
        margins = [{probe: m for probe, m in s["m"].items() if probe.startswith(kept)} for s in samples]
        load(project, [s | {"m": own} for s, own in zip(samples, margins, strict=True)], name)
    paired = {(row["baseline"], row["against"], row["n"]) for row in project.report("recap_paired", "--draws", 10)}
    assert ("constraint", "constraint_combined", 30) in paired
    assert "vcd_selector" in {row["risk"] for row in project.report("--run", "r")}
    assert "vcd_selector" not in {row["risk"] for row in project.report()}


def frozen(known, risks, evidence="recap_evidence"):
    """The selector, with ranks from another sample's distribution."""
    return {
        key: max(
            percentileofscore(list(known[name].values()), risks[name][key], kind="mean")
            for name in ("confidence", evidence)
        )
        for key in risks["confidence"]
    }


@pytest.mark.parametrize(("skill", "chosen"), [(1.25, "recap_selector"), (-1, "recap_evidence")])
def test_the_confidence_veto(project, skill, chosen):
    samples = load(project, reference.seeded_samples(360, skill=skill))
    rows = project.report("recap_veto", "--draws", 200)
    assert [row["seed"] for row in rows] == list(range(20)) and {row["risk"] for row in rows} == {chosen}
    halves = [set(calibration_images(np.array([s["image"] for s in samples]), seed)) for seed in range(20)]
    assert len(set(map(frozenset, halves))) == 20 and {len(half) for half in halves} == {60}
    for row, half in list(zip(rows, halves, strict=True))[:3]:
        calibration, test = ([s for s in samples if (s["image"] in half) == side] for side in (True, False))
        risks = reference.run_risks(test)
        risk = frozen(reference.run_risks(calibration), risks) if chosen == "recap_selector" else risks[chosen]
        assert_metrics(row, reference.metrics(test, risk))
        direct_fpr = np.mean([s["m"]["orig"] >= 0 for s in calibration if s["truth"] == "no"])
        assert 0 < row["direct_fpr_high"] - direct_fpr < 0.15
    other = project.report("recap_veto", "--risk", "selector_pair_delta", "--draws", 50)[2]  # the last split above
    alone = frozen(reference.run_risks(calibration), risks, "recap_pair_delta") if skill > 0 else None
    assert other["risk"] == ("selector_pair_delta" if alone else "recap_pair_delta")
    assert_metrics(other, reference.metrics(test, alone or risks["recap_pair_delta"]))


def test_prompt_robustness(project):
    samples = load(project, reference.seeded_samples(60, templates=PREFIXES.values()))
    risks = {template: reference.run_risks(samples, prefix) for template, prefix in PREFIXES.items()}
    rows = project.report("recap_prompts")
    for row in rows:
        values = [
            reference.metrics(samples, risks[template][row["risk"]], prefix=prefix)[row["metric"]]
            for template, prefix in PREFIXES.items()
        ]
        assert (row["mean"], row["sd"]) == pytest.approx((np.mean(values), np.std(values)))
    assert len(rows) == 15 and "template" not in rows[0]
    agreement = project.report("recap_prompt_agreement", "--risk", "recap_selector")
    assert [(row["template"], row["other_template"]) for row in agreement] == list(combinations(sorted(PREFIXES), 2))
    for row in agreement:
        ours, theirs = (list(risks[row[side]]["recap_selector"].values()) for side in ("template", "other_template"))
        assert row["spearman"] == pytest.approx(spearmanr(ours, theirs)[0])


def test_image_disjoint_transfer_and_model_scale(project):
    source = load(project, reference.seeded_samples(90), "vsr", "Big-8B", dataset="VSR")
    target = load(
        project, reference.seeded_samples(90, seed=1, first_image=20, skill=0.5), "gsr", "Big-8B", dataset="GSR-Bench"
    )[30:]
    load(project, reference.seeded_samples(90), "z", "Small-500M", dataset="VSR")
    known, risks = reference.run_risks(source), reference.run_risks(target)
    rows = project.report("recap_transfer")
    assert len(rows) == 6 and {(row["source_run"], row["n"], row["removed"]) for row in rows} == {("vsr", 60, 30)}
    chosen = project.report("recap_transfer", "--risk", "prompt_sc", "--risk", "selector_pair_delta")
    assert [row["risk"] for row in chosen] == ["prompt_sc", "selector_pair_delta"] * 2
    for row in rows + chosen:
        risk, coverage = risks[row["risk"]], "0.8"
        if row["protocol"] == "frozen":
            part = {"recap_selector": "recap_evidence", "selector_pair_delta": "recap_pair_delta"}.get(row["risk"])
            risk, own = (frozen(known, each, part) if part else each[row["risk"]] for each in (risks, known))
            coverage = f"{sum(value <= sorted(own.values())[71] for value in risk.values())}/60"
        assert row["coverage"] == pytest.approx(float(reference.Fraction(coverage)))
        assert_metrics(row, reference.metrics(target, risk, coverage))
    assert [row["run"] for row in project.report("recap_scale")] == ["gsr", "z", "vsr"]
    [scale] = project.report("recap_scale", "--run", "vsr", "--risk", "prompt_sc")
    expected = reference.metrics(source, known["prompt_sc"])["selective_accuracy"]
    assert scale["prompt_sc_selective_accuracy"] == pytest.approx(expected)
