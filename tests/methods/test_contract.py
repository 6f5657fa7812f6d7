"""What holds for every method, whoever wrote it."""

import html
import re

import pytest

from seerdb.methods.registry import METHODS, find_method
from seerdb.reports.base import report_of
from seerdb.reports.explorer.app import create_app
from tests.support.plugins import MIRROR, sides
from tests.support.project import ROOT, TALKER
from tests.support.tables import relation_rows

REQUESTS = "SELECT sample_id, role, request FROM steps WHERE run = ? ORDER BY ALL"
OTHER = {"yes": "no", "no": "yes", "left_of": "right_of", "right_of": "left_of"}


@pytest.mark.parametrize("reference", [*METHODS, MIRROR])
def test_a_method_keeps_the_contract(project, user, monkeypatch, reference):
    entry = find_method(reference)
    rows = relation_rows(project.folder, statements=1) if reference in ("recap", "qa") else sides(project.folder)
    project.add(rows=rows)
    project.add("flipped", [row | {"answer": OTHER[row["answer"]]} for row in rows])

    def run(*args, **options):
        return project.run(*args, method=reference, model=TALKER, **options)

    # A failed request leaves its sample in every denominator, and resuming and extending are one operation.
    monkeypatch.setenv("FAKE_FAIL", rows[0]["subject"])
    run("--limit", 5, code=1, table=True)
    final = "SELECT status, prediction, correct FROM run_samples WHERE run = 'r' ORDER BY position"
    assert project.tuples(final)[0] == ("failed", None, None) and len(project.tuples(final)) == 5
    assert "incomplete" in project.report()[0]["marks"]
    monkeypatch.delenv("FAKE_FAIL")
    project.cli("resume", "r", "--limit", len(rows))

    # The gold answer reaches no request, and no request is computed twice.
    assert "computed 0 requests" in run(dataset="flipped", name="again").stderr
    assert project.tuples(REQUESTS, "again") == project.tuples(REQUESTS, "r")

    # Its own SQL is its decisions: one for each sample and policy, those that it declares among them.
    decided = "SELECT sample_id, policy, prediction FROM ({}\n) WHERE run = 'r' ORDER BY ALL"
    decisions = project.tuples(decided.format("FROM decisions"))
    assert decisions == project.tuples(decided.format(*entry.queries()))
    policies = {policy for _, policy, _ in decisions}
    assert [row[:2] for row in decisions] == sorted((row["id"], policy) for row in rows for policy in policies)
    assert entry.is_plugin or policies <= set(report_of(reference).policies)
    predictions = {row[:2]: row[2] for row in decisions}
    wide = project.rows("FROM run_samples WHERE run = 'r' ORDER BY position")
    for row, found in zip(rows, wide, strict=True):
        own = predictions[row["id"], entry.kind.policy]
        assert (found["method"], found["policy"], found["prediction"]) == (entry.kind.name, entry.kind.policy, own)
        assert found["baseline_prediction"] == predictions[row["id"], entry.kind.baseline or entry.kind.policy]
        assert found["correct"] == (own == row["answer"])

    right = sum(found["correct"] for found in wide)
    [shown] = [row for row in project.report("policies", "--run", "r") if row["policy"] == entry.kind.policy]
    assert shown["accuracy_low"] < shown["accuracy"] == pytest.approx(100 * right / len(rows))
    reason = project.cli("show", "r", "s4").stdout.splitlines()[-1]
    client = create_app(project.db).test_client()
    assert reason in html.unescape(client.get("/sample?run=r&id=s4").text)
    assert f'id="total">{right}<' in client.get("/samples?run=r&outcome=right").text
    assert client.get("/run?run=r").status_code == 200


def test_an_experiment_finds_a_method_beside_its_file(project, user, monkeypatch):
    project.add(rows=sides(project.folder))
    grid = user.write("grid.yaml", f"datasets: [d]\nmodels: ['{TALKER}']\nruns: ['{MIRROR}']\n")
    monkeypatch.chdir(project.folder)
    assert "Run 'mirror-d-Talker': computed" in project.cli("run", grid).stderr


def test_shared_code_names_no_method():
    """import-linter sees imports, and this sees names in strings and templates."""
    shared = ("seerdb/core", "seerdb/engine", "seerdb/runs", "reports/explorer")
    files = [file for folder in shared for file in (ROOT / folder).rglob("*") if file.suffix in (".py", ".html", ".js")]
    named = re.compile(r"(?<![a-z])(seer|recap|qa|tau|grounder|grounding|reciprocal)(?![a-z])", re.IGNORECASE)
    assert len(files) > 30 and {file.name for file in files if named.search(file.read_text())} == set()


def test_the_example_method_is_short():
    assert sum(len(file.read_text().splitlines()) for file in (ROOT / "examples/mirror").glob("mirror.*")) < 80
