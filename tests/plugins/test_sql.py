"""Users' policies, risks and tables."""

from pathlib import Path

import duckdb
import pytest
from sklearn.metrics import roc_auc_score

import seerdb
from seerdb.reports.explorer.app import create_app
from tests.support.project import TALKER


def test_a_policy_gets_a_row_in_the_ablation_and_travels_in_a_bundle(project, user, new_project, monkeypatch):
    project.add(images=12)
    project.run(model=TALKER)
    calls = project.calls()
    assert "Policy 'cautious': added; it applies to r." in project.cli("add", "policy", "cautious.sql").stdout
    outcomes = [
        (e["answer"] == e["full_prediction"], e["answer"] == e["marker_prediction" if agree else "full_prediction"])
        for e in project.rows("FROM seer_evidence")
        for agree in [e["marker_prediction"] and e["geometry_prediction"] == e["marker_prediction"]]
    ]
    *_, row = ablation = project.report("ablation")
    assert (row["policy"], row["n"]) == ("cautious", 36) and row["gain_low"] < row["gain"] < row["gain_high"]
    assert (row["fixed"], row["broken"]) == (outcomes.count((False, True)), outcomes.count((True, False))) != (0, 0)
    page = create_app(project.db).test_client().get("/samples?run=r&policy=cautious&outcome=fixed").text
    assert f'id="total">{row["fixed"]}<' in page and project.calls() == calls

    project.cli("add", "table", "by_shape.sql")
    project.cli("export", "bundle", "r", "--out", "bundle")
    (elsewhere := new_project()).cli("load-bundle", "bundle")
    assert elsewhere.report("ablation") == ablation
    [table], [main, *_] = elsewhere.report("by_shape"), project.report()
    assert table["shape"] == "wide" and (table["mean"], table["p"]) == pytest.approx((main["seer"], main["p"]))
    assert r"Accuracy on wide and tall images" in elsewhere.cli("report", "by_shape", "--format", "latex").stdout
    with duckdb.connect() as connection:
        connection.execute(f"ATTACH '{elsewhere.db.path}' AS other (READ_ONLY); USE other")
        assert len(connection.sql("FROM decisions WHERE policy = 'cautious'").fetchall()) == 36

    # It holds for later runs too, and its fallback is never taken for the answer of a sample that lacks one.
    monkeypatch.setenv("FAKE_FAIL", "labelled S")
    project.run("--set", "padding=0.1", model=TALKER, name="later", code=1)
    states = "SELECT DISTINCT status, prediction IS NULL FROM decisions WHERE run = 'later' AND policy = 'cautious' ORDER BY ALL"
    assert project.tuples(states) == [("done", False), ("failed", True)]
    project.cli("delete", "policy", "cautious")
    assert project.report("ablation", "--run", "r") == ablation[:-1]


def test_a_policy_may_read_the_decisions_and_keeps_the_samples_that_it_leaves_out(project):
    project.add()
    project.run()
    project.run(method="qa", model=TALKER, name="qa")
    db = seerdb.connect(project.db.path)
    db.add("policy", "FROM decisions WHERE policy = 'marker' AND sample_id < 's4'; -- é;\n", name="some")
    db.add("policy", "SELECT run, sample_id, answer AS prediction FROM run_samples", name="cheat")
    rows = {(row["run"], row["policy"]): row for row in project.report("ablation")}
    right = project.value("SELECT count(*) FROM decisions WHERE policy = 'marker' AND sample_id < 's4' AND correct")
    assert (rows["r", "some"]["n"], rows["r", "some"]["accuracy"]) == (9, pytest.approx(100 * right / 9))
    assert rows["r", "some"]["gain"] == pytest.approx(rows["r", "some"]["accuracy"] - rows["r", "full"]["accuracy"])
    assert ("qa", "some") not in rows and rows["qa", "cheat"]["gain"] == 100 - rows["qa", "direct"]["accuracy"]
    printed = project.cli("report", "ablation").stdout
    assert "some gives no prediction for 5 samples" in printed and "'cheat' reads `answer`" in printed


def test_a_risk_gets_its_intervals_in_recaps_tables(project, user):
    rows = project.add(images=12, statements=1)
    project.run(method="recap")
    calls = project.calls()
    project.cli("add", "risk", "blind_agreement.sql")
    margins = {row[:2]: row[2] for row in project.tuples("SELECT sample_id, probe, margin FROM probes")}
    seeing, blind = ([margins[row["id"], probe] for row in rows] for probe in ("orig", "text_only"))
    risks = [(b - s) * (1 if s > 0 else -1) for s, b in zip(seeing, blind, strict=True)]
    wrong = [(s >= 0) != (row["answer"] == "yes") for s, row in zip(seeing, rows, strict=True)]
    own = {
        name: [row for row in project.report(name) if "blind_agreement" in row.values()]
        for name in ("main", "intervals", "paired")
    }
    [found] = [row for row in own["intervals"] if row["metric"] == "error_auroc"]
    assert (
        found["value"] == pytest.approx(roc_auc_score(wrong, risks)) and found["low"] < found["value"] < found["high"]
    )
    assert own["main"][0]["error_auroc"] == pytest.approx(found["value"]) and own["paired"] and project.calls() == calls

    twice = "SELECT run, sample_id, 2 * risks['confidence'] AS value FROM run_samples"
    seerdb.connect(project.db.path).add("risk", twice, name="order")
    [row] = project.report("aurc", "--risk", "order", "--risk", "confidence")
    assert row["order"] == row["confidence"]


def test_bad_sql_gets_one_message_and_changes_nothing(project, user):
    project.add()
    project.run()
    project.cli("add", "policy", "cautious.sql")
    before = project.rows("FROM plugins")
    faults = [
        ("policy", "SELECT run, sample_id FROM run_samples", "no column `prediction`"),
        ("policy", "FROM decisions", "rows of policy cautious for sample"),
        ("policy", "SELECT run, sample_id, 'left' AS prediction FROM run_samples", "none of the options"),
        ("policy", "FROM seer_ablation", "made from its own rows"),
        ("policy", "FROM main.decisions", "only seerdb's public views"),
        ("policy", "FROM _decisions", "only seerdb's public views"),
        ("policy", "", "one SELECT"),
        ("risk", "SELECT run, sample_id, 1 / 0 AS value FROM run_samples", "is inf"),
        ("risk", "SELECT run, sample_id, subject AS value FROM run_samples", "Could not convert"),
        ("table", "SELECT nothing FROM runs", "nothing"),
        ("table", "FROM read_text('cautious.sql')", "only seerdb's public views"),
    ]
    for kind, sql, expected in faults:
        message = project.refused("add", kind, user.write("cautious.sql", sql))
        assert expected in message and f"{kind.capitalize()} 'cautious'" in message
    assert "another --name" in project.refused("add", "policy", "cautious.sql", "--name", "marker")
    assert "missing.sql" in project.refused("add", "policy", "missing.sql")
    assert project.rows("FROM plugins") == before


@pytest.mark.soak
def test_a_policy_that_fails_on_a_later_run_is_named_and_set_aside(project, user):
    project.add()
    project.run("--limit", 1)
    first = project.value("SELECT answer FROM run_samples")
    Path("fixed.sql").write_text(f"SELECT run, sample_id, '{first}' AS prediction FROM run_samples", "utf-16")
    project.cli("add", "policy", "fixed.sql")
    assert "Policy 'fixed' is set aside" in project.cli("resume", "r", "--limit", 9).stderr
    assert len(project.report("ablation")) == 5

    with project.db.open_to_write() as connection:  # as if the run had been killed before it could try the policy
        connection.execute("UPDATE _plugins SET problem = NULL; UPDATE _seerdb SET queries_digest = ''")
    assert "Policy 'fixed': its SQL fails" in project.refused("sql", "FROM decisions")
    project.cli("check", code=1)
    assert len(project.rows("FROM decisions")) == 45


def test_sql_whose_rows_rest_on_other_runs_is_refused_or_set_aside(project):
    project.add(images=6, statements=1)
    project.run(method="recap")
    db = seerdb.connect(project.db.path)
    centred = "SELECT run, sample_id, value - avg(value) OVER ({}) AS value FROM risks WHERE risk = 'confidence'"
    db.add("risk", centred.format(""), name="loose")
    db.add("risk", centred.format("PARTITION BY run"), name="tight")
    warned = project.run("--set", "params.seed=1", method="recap", name="other").stderr
    assert "Risk 'loose' is set aside" in warned and "tight" not in warned
    surer_half = "SELECT run, sample_id, if(margin > median(margin) OVER (), 'yes', 'no') AS prediction "
    surer_half += "FROM step_answers WHERE role = 'orig'"
    with pytest.raises(seerdb.InputError, match="when other runs are left out"):
        db.add("policy", surer_half, name="loose")
    db.remove("risk", "loose")
    assert list(db.sql("FROM plugins").name) == ["tight"]
