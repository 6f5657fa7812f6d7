"""A whole report: its files in every format, and users' text in them."""

import csv
import io
import json
from html.parser import HTMLParser

import pytest

import seerdb
from seerdb.reports.render.formats import SUFFIXES
from tests.support.project import TALKER
from tests.support.reports import latex_log
from tests.support.tables import relation_rows

NAME = r"=1+1_a%b&<i>|#$^~{x}\y--z"


@pytest.fixture(scope="module")
def reported(new_project):
    project = new_project()
    project.add(NAME, relation_rows(project.folder, images=6))
    project.add("elsewhere", [relation_rows(project.folder, images=6)[0] | {"object": "sofa"}])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FAKE_FAIL", "S is the cat")
        project.run("--grounder", "annotated", dataset=NAME, name=NAME, code=1)
    project.run("--set", "reciprocal=true", dataset=NAME, model=TALKER, name="it's clean")
    project.run(dataset="elsewhere", name="apart")
    project.cli("report", "--out", project.folder / "report")
    with project.db.open_to_read():
        yield project


@pytest.mark.parametrize("format", SUFFIXES)
def test_incomplete_and_oracle_runs_are_marked_in_every_table_and_format(reported, format):
    for file in (reported.folder / "report").glob(f"*{SUFFIXES[format]}"):
        text = file.read_text()
        is_in_notes = file.stem == "pivot" and "Incomplete: " in text and "Oracle: " in text
        assert (is_in_notes or "incomplete, oracle" in text) == (file.stem != "reciprocal"), file
    assert "ncomplete" not in reported.cli("report", "--run", "it's clean", "--format", format).stdout


def test_names_stay_text(reported):
    def report(format):
        return reported.cli("report", "--run", NAME, "--format", format).stdout

    texts = []
    parser = HTMLParser()
    parser.handle_data = texts.append
    parser.feed(report("html"))
    assert NAME in texts
    assert next(csv.DictReader(io.StringIO(report("csv"))))["run"] == f"'{NAME}"
    assert json.loads(report("json"))[0]["run"] == NAME
    assert r"&lt;i&gt;\|" in report("md")


def test_the_latex_compiles_and_shows_the_name(reported, tmp_path):
    tables = "\\clearpage\n".join(file.read_text() for file in (reported.folder / "report").glob("*.tex"))
    assert r"=1+1\_a\%b\&\textless{}i\textgreater{}\textbar{}\#\$" in tables
    latex_log(tmp_path, rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{tables}\end{{document}}")


def test_a_report_repeats_byte_for_byte(reported, tmp_path):
    reported.cli("report", "--out", tmp_path)
    first, again = (
        {file.name: file.read_bytes() for file in folder.iterdir()} for folder in (reported.folder / "report", tmp_path)
    )
    assert first == again
    assert {f"{plot}.{suffix}" for plot in ("sweep", "gains", "confusion") for suffix in ("pdf", "png")} <= set(first)


def test_an_empty_group_is_a_dash(reported):
    rows = reported.cli("report", "source", "--run", "apart", "--format", "md").stdout
    assert rows.count("| 0 | 0.0 | - | - |") == 2


def test_the_shown_sql_gives_the_table_and_a_users_file_renders_alike(reported, tmp_path):
    query = tmp_path / "mine.sql"
    query.write_text(reported.cli("report", "sweep", "--show-sql").stdout, encoding="utf-8-sig")
    assert reported.report(query) == reported.report("sweep")
    assert {row["run"] for row in reported.report(query, "--run", "apart")} == {"apart"}
    reported.cli("report", query, "--out", tmp_path / "mine.tex")
    assert r"\toprule" in (tmp_path / "mine.tex").read_text()


def test_refusals(reported):
    assert "Known: ablation" in reported.refused("report", "mian")
    assert "Known: =1+1" in reported.refused("report", "--run", "nope")
    assert "no samples in common" in reported.refused("report", "compare", "--run", "apart", "--run", NAME)
    assert "needs two runs" in reported.refused("report", "compare", "--run", "apart")


def test_a_report_takes_away_its_own_tables_of_deleted_runs(project, tmp_path):
    project.add(statements=1)
    project.run(method="recap", name="gone")
    project.run(method="qa", model=TALKER)
    project.cli("report", "--out", tmp_path, "--format", "md", "--draws", 10)
    for name in ("recap_cost.md", "main.tex", "notes.md"):
        (tmp_path / name).write_text("mine")
    project.cli("delete", "run", "gone")
    errors = project.cli("report", "--out", tmp_path, "--format", "md").stderr
    tables = {"qa_main.md", "qa_rules.md", "leaderboard.md", "integrity.md", "pivot.md"}
    assert {file.name for file in tmp_path.glob("[a-z]*")} == tables | {"recap_cost.md", "main.tex", "notes.md"}
    assert "may be outdated: main.tex, recap_cost.md" in errors


def test_every_method_reports_and_bundles_runs_that_sort_by_their_numbers(project, tmp_path):
    project.add(images=2, per_image=1)
    db = seerdb.connect(project.db.path)
    for method in ("seer", "recap", "qa"):
        for number in (10, 9):
            db.run(method, "d", TALKER, name=f"{method}-{number}", quiet=True)
    db.write_report(tmp_path / "report", format="csv")
    db.export_bundle("*", tmp_path / "bundle")
    for table in ("recap_mechanism", "recap_aurc"):
        with open(tmp_path / f"report/{table}.csv") as file:
            assert [row["run"] for row in csv.DictReader(file)] == ["recap-9", "recap-10"]
