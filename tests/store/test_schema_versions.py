"""Files that an earlier or a later seerdb wrote."""

import gzip
import json
from pathlib import Path

import duckdb
import pytest

import seerdb
from seerdb.store import schema
from seerdb.store.sql import defined_in, queries
from tests.support import soak
from tests.support.faults import RUN, notebook

RELEASED = sorted(
    Path(__file__).with_name("released").glob("*.duckdb.gz"), key=lambda path: (len(path.name), path.name)
)
FURTHER = [pytest.param(each, marks=pytest.mark.soak) for each in RELEASED[1:]]


def test_a_database_or_spool_from_a_newer_seerdb(project):
    project.add(images=1)
    (newer := project.db.beside("spool") / "1.results.v9.parquet").parent.mkdir(exist_ok=True)
    newer.touch()
    assert "newer seerdb" in project.refused(*RUN) and newer.exists()
    newer.unlink()
    with duckdb.connect(project.db.path) as connection:
        connection.execute("UPDATE _seerdb SET schema_version = 999")
    before = project.db.path.read_bytes()
    for command in (RUN, ("status",), ("import", "table", project.folder / "d.jsonl", "--name", "e")):
        assert "newer seerdb (schema 999" in project.refused(*command)
    assert project.db.path.read_bytes() == before


def restore(project, archive):
    project.db.path.write_bytes(gzip.decompress(archive.read_bytes()))
    return json.loads(archive.with_suffix("").with_suffix(".json").read_text())


@pytest.mark.parametrize("archive", RELEASED, ids=lambda path: path.name)
def test_each_schema_versions_database_opens_whole(project, archive):
    expected = restore(project, archive)
    assert {query: json.loads(project.cli("sql", query, "--format", "json").stdout) for query in expected} == expected
    project.cli("check")
    views = {name for (name,) in project.tuples("SELECT view_name FROM duckdb_views() WHERE NOT internal")}
    assert views <= defined_in(queries().values())  # none is left under a former name


def test_the_current_schema_has_a_kept_database():
    assert RELEASED[-1].name == f"v{len(schema.migrations())}.duckdb.gz", "run `python -m tests.store.released.keep`"


def test_a_kill_during_a_migration_leaves_the_old_version_and_its_backup(project):
    expected = restore(project, RELEASED[0])
    assert soak.killed_at(project, "seerdb.store.schema:_comment_columns", 1, True, "status")
    for path in (project.db.path, project.db.beside("v1.backup")):
        with duckdb.connect(path, read_only=True) as connection:
            assert connection.sql("SELECT schema_version FROM _seerdb").fetchall() == [(1,)]
    assert "the old file is kept" in project.cli("status").stderr
    assert {query: project.rows(query) for query in expected} == expected


@pytest.mark.parametrize("archive", [RELEASED[0], *FURTHER], ids=lambda path: path.name)
def test_an_older_file_is_read_while_a_notebook_holds_it(project, archive, tmp_path):
    expected = restore(project, archive)
    with duckdb.connect(project.db.path) as connection:
        connection.execute(
            "DROP VIEW seer_main; CREATE TABLE mine AS SELECT 7 AS x; UPDATE _seerdb SET queries_digest = ''"
        )
    before = project.db.path.read_bytes()
    with notebook(project, read_only=True):
        assert {query: project.rows(query) for query in expected} == expected
        assert project.value("FROM mine") == 7 and project.report("main")
        db = seerdb.connect(project.db.path)
        with db.engine().connect() as connection:
            assert connection.execute(db.views()["seer_main"].select()).all()
        for command in (("status",), ("check",), ("snapshot", "--out", tmp_path / "copy.duckdb")):
            project.cli(*command)
    assert project.db.path.read_bytes() == before
    project.cli("status")
    with duckdb.connect(project.db.path) as connection:
        assert connection.sql("FROM seer_main").fetchall()
