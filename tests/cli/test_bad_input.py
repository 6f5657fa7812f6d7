"""Bad input gets one message, and stores nothing."""

import sqlite3

import duckdb
import pytest

from seerdb.store.database import Database
from tests.support.project import SCORER

RUN = ("run", "seer", "--dataset", "d", "--model", SCORER)


@pytest.fixture(scope="module")
def imported(new_project):
    (project := new_project()).add(images=1)
    return project


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (("run", "seer", "--dataset", "dd", "--model", SCORER), "Unknown dataset 'dd'. Did you mean 'd'?"),
        (("run", "sear", "--dataset", "d", "--model", SCORER), "Did you mean 'seer'?"),
        (("run", "seer", "--dataset", "d"), "needs --dataset and --model"),
        (("run", "seer", "--dataset", "d", "--model", "no/such/folder"), "Unknown model 'no/such/folder'"),
        (("run", "seer", "--dataset", "d", "--model", "nowhere:Model"), "cannot be loaded"),
        ((*RUN, "--set", "tua=0.3"), "Unknown setting 'tua'. Did you mean 'tau'?"),
        ((*RUN, "--set", "tau=high"), "tau=high is not valid"),
        ((*RUN, "--set", "tau=nan"), "tau=nan is not valid"),
        ((*RUN, "--set", "tau"), "KEY=VALUE"),
        ((*RUN, "--set", "controls=crops"), "Unknown control 'crops'"),
        ((*RUN, "--set", "prompt.scan=Is {name} {options}?"), "cannot use {options}"),
        ((*RUN, "--set", "prompt.full={subject.upper}"), "cannot use {subject.upper}"),
        ((*RUN, "--set", "prompt.full={"), "literal brace"),
        ((*RUN, "--set", "params.api_key=x"), "environment"),
        ((*RUN, "--grounder", "annotated", "--set", "grounding=scan"), "does not go with"),
        (("resume", "nope"), "Unknown run 'nope'"),
        (("status", "nope"), "Unknown run 'nope'"),
        (("show", "nope", "s0"), "Unknown run 'nope'"),
        (("report",), "no runs to report yet"),
        (("sql", "SELEC 1"), "syntax error"),
        (("sql", "DELETE FROM _samples"), "read-only"),
        (("sql", "SELECT 1", "--format", "xml"), "Unknown format 'xml'"),
        (("import", "tabel", "x", "--name", "n"), "Did you mean 'table'?"),
        (("import", "table", "nowhere.csv", "--name", "n"), "nowhere.csv is not a file"),
        (("import", "table", "x", "--name", "n", "--families", "up"), "Unknown family 'up'"),
    ],
)
def test_one_clear_message(imported, args, expected):
    assert expected in imported.refused(*args)
    assert not imported.rows("FROM runs")


@pytest.mark.parametrize("kind", ["csv", "sqlite", "duckdb"])
def test_a_file_that_is_not_a_seerdb_database_is_left_alone(project, kind):
    project.add(images=1)
    project.db = Database(project.folder / f"other.{kind}")
    if kind == "csv":
        project.db.path.write_text("a,b\n1,2\n")
    else:
        connection = (sqlite3 if kind == "sqlite" else duckdb).connect(str(project.db.path))
        connection.execute("CREATE TABLE mine (x INTEGER)")
        connection.close()
    before = project.db.path.read_bytes()
    for args in (("sql", "SELECT 1"), ("status",), RUN, ("import", "table", project.folder / "d.jsonl", "--name", "d")):
        assert "is not a seerdb database" in project.refused(*args)
    assert project.db.path.read_bytes() == before


def test_sql_imports_no_slow_library(project):
    process = project.spawn("sql", "SELECT 1 AS x", "--format", "json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    printed, times = process.communicate()
    imported = {line.rpartition("|")[2].strip() for line in times.splitlines()}
    assert printed == '[{"x": 1}]\n'
    slow = {"torch", "transformers", "matplotlib", "scipy", "pandas", "flask", "seerdb.methods.registry"}
    assert "duckdb" in imported and not imported & slow
