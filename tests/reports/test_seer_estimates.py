"""The pooled gain and the audits' rates, against plain Python. Every label here is drawn by a seeded generator."""

import json
import random
from collections import Counter, defaultdict

import pytest
from PIL import Image
from scipy import stats

import seerdb
from seerdb.reports.statistics import Drawn, gain_estimate, tallied, weighted_share_estimate
from tests.reports.test_audits import build, read_sheet, save_sheet, small_cards  # noqa: F401
from tests.support import seer_reference as reference
from tests.support.coverage import Audit, simulate_audit, simulate_pool
from tests.support.project import TALKER
from tests.support.reports import forget, further, latex_log
from tests.support.tables import relation_rows


@pytest.fixture(scope="module")
def study(new_project):
    """Of 12 photographs, 4 and 5 are in both datasets under one id and other bytes, and 6 and 7 with the same bytes alone."""
    project = new_project()
    rows = relation_rows(project.folder, images=12, per_image=4)
    photo = {row["id"]: number // 4 for number, row in enumerate(rows)}
    for number in (4, 5):
        Image.open(project.folder / f"{number}.png").save(project.folder / f"{number}.jpg")

    def entry(row, is_second):
        number = photo[row["id"]]
        # Both call a photograph of their own `0`.
        own = {"image_id": f"vg:{number}" if number in (4, 5) else f"{(number + 4 * is_second) % 12}"}
        if is_second:
            own |= {"id": f"v{row['id']}", "options": row["options"][::-1]}
            own |= {"image": f"{number}.jpg"} if number in (4, 5) else {}
        return row | own

    # Of a shared photograph's four questions, each dataset lacks one.
    project.add("gqa", [entry(row, False) for n, row in enumerate(rows[:32]) if n < 16 or n % 4 != 0])
    project.add("vg", [entry(row, True) for n, row in enumerate(rows[16:]) if n >= 16 or n % 4 != 1])
    project.run("--set", "reciprocal=true", model=TALKER, dataset="gqa", name="a-gqa")
    project.run(model=TALKER, dataset="vg", name="a-vg")
    project.run("--set", "tau=0.9", model=TALKER, dataset="vg", name="strict-vg")
    project.run("--set", "params.seed=1", "--limit", 20, model=TALKER, dataset="gqa", name="b-gqa")
    return project, photo


def expected_pool(project, photo, runs):
    once = {}
    for sample in (sample for run in runs for sample in reference.load(project, run)):
        if reference.answered(sample, 0.5):
            once.setdefault(sample.sample_id.removeprefix("v"), sample)
    changes = defaultdict(list)
    for name, sample in once.items():
        changes[photo[name]].append(reference.correct(sample, "seer", 0.5) - reference.correct(sample, "full", 0.5))
    low, high, p = gain_estimate(tallied((len(own), own.count(1), own.count(-1)) for own in changes.values()))
    right = sum(reference.correct(sample, "seer", 0.5) for sample in once.values())
    figures = {"gain": sum(map(sum, changes.values())) / len(once), "seer": right / len(once)}
    figures |= {"gain_low": low, "gain_high": high}
    return {name: 100 * value for name, value in figures.items()} | {"p": p, "answered": len(once), "images": 12}


def test_the_pooled_gain_counts_each_question_and_image_once(study):
    project, photo = study
    [row] = project.report("pooled")
    expected = expected_pool(project, photo, ["a-gqa", "a-vg"])
    assert {name: row[name] for name in expected} == pytest.approx(expected) and row["fixed"] + row["broken"] > 4
    assert (row["runs"], row["datasets"], row["n"], row["repeated"]) == ("a-gqa + a-vg", "gqa + vg", 48, 8)
    assert "strict-vg, which differs from a-gqa in tau" in " ".join(project.cli("report", "pooled").stdout.split())
    assert "in tau" in project.refused("report", "pooled", "--run", "a-gqa", "--run", "strict-vg")
    assert "no run on another dataset" in project.refused("report", "pooled", "--run", "b-gqa", "--run", "a-vg")


@pytest.mark.soak
def test_pools_stay_apart_and_an_unfinished_one_says_so(project):
    rows = project.add("x", images=6)
    project.add("y", [row | {"subject": "other " + row["subject"]} for row in rows])
    for dataset in "xy":
        project.run("--grounder", "annotated", dataset=dataset, name=f"oracle-{dataset}")
        project.run("--grounder", TALKER, dataset=dataset, name=f"own-{dataset}")
    project.run("--grounder", "annotated", "--limit", 5, dataset="x", name="oracle-few")
    forget(project, "own-y", "position = 0 AND role = 'marker'")
    oracle, own = project.report("pooled")
    assert (oracle["n"], oracle["repeated"], oracle["images"], own["n"], own["answered"]) == (36, 5, 6, 36, 35)
    assert "oracle" in oracle["marks"] and "incomplete" in own["marks"] and oracle["settings"] != own["settings"]


LABELS = {
    "grounding": ["intended"] * 5 + ["duplicate", "role_swap", "cannot tell"],
    "pair_correct": ["yes"] * 5 + ["no", "cannot tell"],
    "another_valid": ["no"] * 5 + ["yes"],
}


def audit(project, kind, run, n):
    """Gives each card's sample and its two rows."""
    folder, cards = build(project, kind, f"{kind}-{run}", n, run)
    samples, sheets = {sample.sample_id: sample for sample in reference.load(project, run)}, []
    for annotator in "AB":
        chance, rows = random.Random(annotator), read_sheet(folder, annotator)
        for row in rows:
            offered = LABELS | {"supported_answer": [samples[cards[row["card"]]["sample_id"]].answer] * 4 + ["none"]}
            row |= {column: chance.choice(offered[column]) for column in offered if column in row}
        save_sheet(folder, annotator, rows)
        sheets.append(rows)
    project.cli("audit", "load", folder)
    return [(samples[cards[a["card"]]["sample_id"]], (a, b)) for a, b in zip(*sheets, strict=True)]


def stratified(cards, population, finds, rule):
    """The textbook estimate: each relation's share of the samples, times the rate on its cards."""
    found = defaultdict(list)
    for sample, rows in cards:
        found[sample.relation].append(rule(finds(sample, row) for row in rows))
    sizes = Counter(sample.relation for sample in population if sample.relation in found)
    return 100 * sum(size * sum(found[name]) / len(found[name]) for name, size in sizes.items()) / sizes.total()


FINDINGS = {
    "grounding": {
        label: lambda _, row, label=label: row["grounding"] == label for label in ("intended", "duplicate", "role_swap")
    },
    "semantic": {
        "pair_correct": lambda _, row: row["pair_correct"] == "yes",
        "answer_supported": lambda sample, row: row["supported_answer"] == sample.answer,
        "confirmed": lambda sample, row: (
            [row["pair_correct"], row["supported_answer"], row["another_valid"]] == ["yes", sample.answer, "no"]
        ),
    },
}


@pytest.fixture(scope="module")
def audited(study):
    project, _ = study
    return {"grounding": audit(project, "grounding", "a-vg", 14), "semantic": audit(project, "semantic", "b-gqa", 12)}


@pytest.mark.parametrize(
    ("kind", "source", "served"),
    [("grounding", "a-vg", {"a-vg", "strict-vg"}), ("semantic", "b-gqa", {"a-gqa", "b-gqa"})],
)
def test_an_audits_rates_undo_its_equal_draws(study, audited, kind, source, served):
    project, _ = study
    rows = [row for row in project.report("audit_rates") if row["audit"].startswith(kind)]
    population = [sample for sample in reference.load(project, source) if sample.valid or kind == "semantic"]
    assert {row["run"] for row in rows} == served and {row["samples"] for row in rows} == {len(population)}
    checked = [row for row in rows if row["finding"] in FINDINGS[kind]]
    for row in checked:
        for column, rule in (("rate", all), ("either", any)):
            expected = stratified(audited[kind], population, FINDINGS[kind][row["finding"]], rule)
            assert row[f"{column}_low"] <= row[column] == pytest.approx(expected) and row[f"{column}_high"] >= expected
    assert len(checked) == 6 and any(abs(row["rate"] - 100 * row["cards"] / row["n"]) > 1 for row in checked)
    assert kind == "semantic" or sum(row["rate"] for row in rows) == pytest.approx(200)


@pytest.mark.parametrize("kind", ["grounding", further("semantic")])
def test_extending_a_run_leaves_its_audits_rates(project, kind):
    def rates():
        return [row | {"marks": ""} for row in project.report("audit_rates")]

    project.add(images=4, per_image=4)
    project.run("--limit", 8, model=TALKER)
    audit(project, kind, "r", 4)
    before = rates()
    project.cli("resume", "r", "--limit", 16)
    assert rates() == before
    assert "first 8 of the 16 samples" in project.cli("report", "audit_rates").stdout
    with project.db.open_to_write() as connection:
        connection.execute("UPDATE _audit_labels SET drawn_from = NULL")  # as from an earlier key
        connection.execute("DELETE FROM _plans WHERE position = 15")
    assert "does not say which samples" in project.refused("report", "audit_rates")
    project.cli("audit", "load", project.folder / f"{kind}-r")
    assert rates() == before
    assert "boxes of 1 samples" in project.refused(
        "audit", "build", "grounding", "--run", "r", "--out", project.folder / "x"
    )


@pytest.mark.soak
def test_boxes_that_a_run_happens_to_share_give_it_no_rates(project):
    project.add(images=8)
    project.run(model=TALKER)
    project.run("--set", "params.seed=1", model=TALKER, name="other")
    assert "seerdb audit build" in project.refused("report", "audit_rates")
    audit(project, "grounding", "r", 100)
    with project.db.open_to_write() as connection:
        connection.execute("""
            UPDATE _plans SET subject_box = own.subject_box, object_box = own.object_box
            FROM (FROM _plans JOIN _runs USING (run_id) WHERE run = 'r' AND valid AND position < 6) own
            WHERE _plans.position = own.position
        """)
    assert {row["run"] for row in project.report("audit_grounding")} == {"r", "other"}
    assert {row["run"] for row in project.report("audit_rates")} == {"r"}
    project.cli("delete", "run", "r")
    assert "needs a loaded audit" in project.refused("report", "audit_rates")


def test_a_papers_file_prints_and_quotes_both(study, audited):
    project, _ = study
    numbers = {
        "Gain": {"table": "pooled", "where": {"model": "M"}, "column": "gain_low"},
        "Meant": {"table": "audit_rates", "where": {"run": "a-vg", "finding": "intended"}, "column": "rate"},
    }
    paper = {"runs": "a-*", "names": {TALKER: "M"}, "tables": ["pooled", "audit_rates"], "numbers": numbers}
    (path := project.folder / "paper.yaml").write_text(json.dumps(paper))
    db = seerdb.connect(project.db.path)
    files = {file.stem: file.read_text() for file in db.paper(path)}
    assert f"{abs(db.report('pooled').gain_low[0]):.1f}}}" in files["numbers"] and "M & gqa + vg" in files["pooled"]
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    assert "Overfull" not in latex_log(project.folder, start + "".join(files.values()) + r"\Meant\end{document}")


def test_equal_weights_on_images_of_their_own_give_wilsons_interval():
    share, found = weighted_share_estimate([Drawn(number, 7.5, number < 30) for number in range(50)])
    assert (share, *found[:2]) == pytest.approx((0.6, *stats.binomtest(30, 50).proportion_ci(method="wilson")))
    assert weighted_share_estimate([Drawn(0, 1, True), Drawn(0, 3, False)]) == (0.25, None)


@pytest.mark.parametrize("design", [Audit(100, 0.5, 0.1, 2, 900), further(Audit(30, 0.8, 0.5, -2, 40))], ids=str)
def test_coverage_of_an_audits_rate(design):
    weighted, unweighted = simulate_audit(design, 300)
    assert weighted >= 0.92 > unweighted


def test_coverage_of_a_pooled_gain():
    linked, apart = simulate_pool(60, 1.0, 0.2, 0.05, 300)
    assert linked >= 0.92 > apart
