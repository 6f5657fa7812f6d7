"""Tables say what was run, and unfinished ones say only what is so."""

import json
import re

import pytest

import seerdb
from seerdb.reports.explorer.app import create_app
from seerdb.reports.seer.plots import PLOTS
from tests.support.project import TALKER
from tests.support.reports import forget
from tests.support.tables import question_rows, relation_rows, write_jsonl

PARROT = "tests.support.fakes:Parrot"
MARKS = {
    "borrowed": f"borrowed grounder {TALKER}",
    "short": "limited to 4 of 12",
    "blind": "no valid pair",
    "plain": "",
}


@pytest.fixture(scope="module")
def marked(new_project):
    project = new_project()
    project.add(images=4)
    project.run("--grounder", TALKER, name="borrowed")
    project.run("--limit", 4, name="short")
    assert "has no valid pair" in project.run("--set", "box_format=fractions", model=TALKER, name="blind").stderr
    project.run("--grounder", TALKER, model=TALKER, name="plain")
    with project.db.open_to_read():
        yield project


def test_each_mark_is_in_the_table_and_in_every_plot(marked):
    assert {row["run"]: row["marks"] for row in marked.report()} == MARKS
    for table, plot in PLOTS.values():
        figure = plot(marked.report(table))
        texts = "".join(each.get_text() for each in figure.findobj(lambda artist: hasattr(artist, "get_text")))
        assert all("".join(mark.split()) in "".join(texts.split()) for mark in MARKS.values()), table


def test_each_of_a_runs_pages_has_its_marks(marked):
    client = create_app(marked.db).test_client()
    for run, expected in (("short", [MARKS["short"]]), ("plain", [])):
        for address in (f"/run?run={run}", f"/samples?run={run}", f"/sample?run={run}&id=s0"):
            assert re.findall(r'id="marks"[^>]*>([^<]*)', client.get(address).text) == expected, address
        assert re.findall(r"\nmarks +(.*)", marked.cli("show", run, "s0").stdout) == expected
    assert MARKS["short"] in client.get("/samples?run=plain&against=short").text
    assert MARKS["short"] in marked.cli("show", "plain", "s0", "--beside", "short").stdout


def test_a_baselines_marks_do_not_pass_for_the_other_runs(marked):
    rows = marked.report("compare", "--run", "borrowed", "--run", "short")
    assert {row["marks"] for row in rows} == {f"{MARKS['short']}; baseline: {MARKS['borrowed']}"}
    against = ("--rows", "run", "--columns", "dataset", "--baseline", "run=borrowed", "--cells")
    cells = marked.report("pivot", *against, "--run", "borrowed", "--run", "plain")
    assert [cell["marks"] for cell in cells] == [MARKS["borrowed"], f"baseline: {MARKS['borrowed']}"]


def test_a_dataset_that_was_cut_short_at_import_is_marked(project):
    table = write_jsonl(project.folder / "d.jsonl", question_rows(project.folder, 5))
    project.cli("import", "table", table, "--name", "d", "--limit", 2)
    project.run("--output", project.folder / "r.json", method="qa", model=TALKER)
    result = json.loads((project.folder / "r.json").read_text())
    assert project.report()[0]["marks"] == result["marks"] == "limited to 2 of 5"


@pytest.mark.parametrize(
    ("query", "marks"),
    [
        ("SELECT count(*) FROM samples", [None]),
        ("SELECT random(), count(*) FROM decisions WHERE run = 'plain'", [None]),
        ("SELECT a.run, b.n FROM runs a, runs b WHERE a.run = 'plain' AND b.run = 'short'", [MARKS["short"]]),
        ("SELECT count(*) FROM decisions WHERE run = 'plain'", [None]),
        ("SELECT count(*) FROM decisions WHERE run <> 'short' AND run <> 'borrowed'", [MARKS["blind"]]),
        ("SELECT run AS name, count(*) FROM decisions GROUP BY ALL ORDER BY ALL", [*map(MARKS.get, sorted(MARKS))]),
    ],
)
def test_a_users_table_has_the_marks_of_the_runs_that_it_uses(marked, tmp_path, query, marks):
    (file := tmp_path / "mine.sql").write_text(query)
    assert [row.get("marks") for row in marked.report(file)] == marks


def test_nothing_is_fixed_before_full_is_asked(project):
    project.add(images=5)
    project.run("--grounder", "annotated", "--set", "reciprocal=true", name="whole")
    project.run("--grounder", "annotated", "--set", "reciprocal=true", "--set", "params.seed=1")
    forget(project, "r", "position >= 6")
    assert project.value("SELECT count(*) FROM decisions WHERE run = 'r' AND prediction NOTNULL AND correct IS NULL")
    rows = [row for table in ("main", "relation", "ablation") for row in project.report(table, "--run", "r")]
    for row in rows:
        assert row["fixed"] + row["broken"] <= row["answered"] == row["n"] - row["pending"] - row["failed"] <= 6
    for row in project.report("compare", "--run", "r", "--run", "whole"):
        assert row["fixed"] + row["broken"] <= row["n"] - row["unanswered"] == 6
    assert project.report("sweep", "--run", "r")[50]["accuracy"] == rows[0]["seer"]
    assert sum(row["n"] for row in project.report("source", "--run", "r")) == 6


def test_transfer_needs_one_checkpoint(project):
    project.add(statements=1)
    other = relation_rows(project.folder / "other", statements=1, seed=1)
    project.add("target", [row | {"image": f"other/{row['image']}"} for row in other])
    for name, more in {"same": (), "params": ("--set", "params.seed=1"), "version": ("--set", "version=2")}.items():
        project.run(*more, method="recap", name=name)
    project.run(method="recap", dataset="target")
    rows = project.report("transfer", *(part for run in ("same", "params", "version", "r") for part in ("--run", run)))
    assert {row["source_run"] for row in rows} == {"same"}


def test_scores_that_the_first_release_let_in_are_marked_and_break_nothing(project):
    project.add(statements=1)
    for seed, (name, nll) in enumerate({"flipped": "[-0.1, -2]", "huge": "[1e308, 1e308]", "good": "nll"}.items()):
        project.run("--set", f"params.seed={seed}", method="recap", name=name)
        with project.db.open_to_write() as connection:
            own = "WHERE paid_by IN (SELECT run_id FROM _runs WHERE run = ?)"
            connection.execute(
                f"UPDATE _results SET logprobs = list_transform({nll}, lambda x: [-x]), nll = {nll} {own}", [name]
            )
            connection.execute("UPDATE _results SET best = best_option(nll), margin = nll_margin(nll)")
    marks = {row["run"]: row["marks"] for row in project.report()}
    assert marks == {"flipped": "bad scores", "huge": "bad scores, low option mass", "good": ""}
    assert project.cli("check").stdout.count("is marked 'bad scores'") == 2


def test_a_users_metric_gets_both_sides_in_one_form(project):
    rows = zip(question_rows(project.folder, 2), ("Paris", "Rome."), strict=True)
    project.add(rows=[row | {"question": f"Say:{reply}", "answer": "Paris"} for row, reply in rows])
    project.run(method="qa", model=PARROT)
    exact = {"exact": lambda predictions, answers: sum(map(str.__eq__, predictions, answers)) / len(answers)}
    assert seerdb.connect(project.db.path).report(metrics=exact).exact[0] == 0.5
