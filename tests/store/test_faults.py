"""Faults and sharing, with real processes."""

import ctypes
import gzip
import itertools
import json
import os
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import duckdb
import pytest

import seerdb
from seerdb.core.requests import Result
from seerdb.store import schema
from seerdb.store.database import Database
from seerdb.store.flush import flush
from seerdb.store.runs import get_run
from seerdb.store.spool import Spool
from tests.support import soak
from tests.support.project import SCORER, wait_until

RUN = ("run", "seer", "--dataset", "d", "--model", SCORER, "--name", "r")
RELEASED = sorted(Path(__file__).with_name("released").glob("*.duckdb.gz"))


@pytest.fixture(scope="module")
def clean(new_project):
    made = new_project()
    made.add(images=6)
    made.cli(*RUN)
    return made.content()


def finished(process):
    errors = process.communicate(timeout=120)[1]
    assert "Traceback" not in errors
    return process.returncode, errors


@contextmanager
def notebook(project, read_only):
    script = "import duckdb, time\nwhile True:\n"
    script += f" try: held = duckdb.connect({str(project.db.path)!r}, {read_only}); break\n except duckdb.Error: time.sleep(0.01)"
    process = subprocess.Popen(
        [sys.executable, "-c", script + "\nprint(flush=True); input()"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    process.stdout.readline()
    try:
        yield process
    finally:
        process.communicate(b"\n")


@pytest.mark.soak
def test_kills_at_seeded_moments_of_spooling_and_flushing(project, new_project):
    soak.soak(project, new_project(), 12)


@pytest.mark.parametrize("read_only", [True, pytest.param(False, marks=pytest.mark.soak)])
def test_a_run_computes_on_while_a_notebook_holds_the_file(project, clean, read_only, tmp_path):
    project.add(images=6)
    run = project.spawn(*RUN, env={"FAKE_LATENCY": "0.01"})
    wait_until(project.calls)
    with notebook(project, read_only) as holder:
        code, errors = finished(run)
        assert code == 1 and f"PID {holder.pid}" in errors and "safe in the spool" in errors
        if read_only:
            project.cli("snapshot", "--out", tmp_path / "copy.duckdb")
            assert Database(tmp_path / "copy.duckdb").rows("SELECT complete FROM run_progress") == [{"complete": True}]
    assert " complete " in project.cli("status").stdout
    assert project.content() == clean and len(project.calls()) == len(set(project.calls()))


def test_a_run_starts_and_resumes_from_the_spool_while_a_reader_holds_the_file(project, clean):
    project.add(images=6)
    with notebook(project, read_only=True):
        run = project.spawn(*RUN, env={"FAKE_LATENCY": "0.01"})
        wait_until(lambda: len(project.calls()) > 100)
        run.terminate()
        assert finished(run)[0] == 143
        assert "tau: was" in project.refused(*RUN, "--set", "tau=0.9")
    project.cli("resume", "r")
    assert project.content() == clean


def test_runs_share_a_file_and_one_run_has_one_process(project, clean):
    project.add(images=6)
    names = {"r": (), "same requests": ("--set", "tau=0.5"), "other model": ("--set", "params.seed=1")}
    runs = [project.spawn(*RUN[:-1], name, *more, env={"FAKE_LATENCY": "0.02"}) for name, more in names.items()]
    wait_until(lambda: project.log.exists() and project.log.read_text().count("load") == 3)
    assert f"in use by process {runs[0].pid}" in project.refused(*RUN)
    assert "in use by" in project.refused("delete", "run", "r")
    while any(run.poll() is None for run in runs):
        for command in (("status",), ("report",), ("sql", "FROM decisions")):
            project.cli(*command)
    assert [finished(run)[0] for run in runs] == [0, 0, 0]
    assert project.content() == clean
    project.cli("check")


def test_a_run_that_loses_a_race_plans_again_from_the_stored_answer(project):
    project.add(images=1)
    project.cli(*RUN)
    before, key = project.content(), project.value("SELECT replace(min(request)::VARCHAR, '-', '') FROM steps")
    Spool(project.db).add_results(
        get_run(project.db, "r"), [Result(key, continuations=["a", "b"], logprobs=[[-9.0], [-1.0]])]
    )
    flush(project.db)
    assert not project.value("SELECT complete FROM run_progress")
    project.cli(*RUN)
    assert project.content() == before and project.value("SELECT complete FROM run_progress")


@pytest.mark.parametrize(
    "limit", [2_000, pytest.param(20_000, marks=pytest.mark.soak), 2_000_000], ids=["spool", "log", "checkpoint"]
)
def test_a_full_disk(project, clean, limit):
    project.add(images=6)
    limit = min(limit, project.db.path.stat().st_size // 2)
    run = project.spawn(
        *RUN, env={"FAKE_LOG": ""}, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    code, errors = finished(run)
    assert code == 1 and "Check the free space" in errors
    spool = Spool(project.db)
    spooled = spool.read(spool.files(), "results").num_rows
    project.cli(*RUN)
    assert project.content() == clean
    assert len(project.calls()) <= project.value("SELECT planned FROM run_progress") - spooled
    project.cli("check")


def test_what_cannot_be_stored_is_read_from_the_spool(project, clean):
    def obey_permissions():
        if os.geteuid() == 0:
            assert ctypes.CDLL(None).prctl(24, 1) == 0  # PR_CAPBSET_DROP of CAP_DAC_OVERRIDE

    def printed(*command):
        output, errors = (process := project.spawn(*command, preexec_fn=obey_permissions)).communicate(timeout=120)
        assert process.returncode == 0, errors
        return output

    project.add(images=6)
    with duckdb.connect(project.db.path, read_only=True), mock.patch("seerdb.store.database.time") as clock:
        clock.monotonic.side_effect = itertools.count(step=60)
        project.cli(*RUN, code=1)
    assert not project.rows("FROM _results")
    (project.db.beside("spool") / "1.owner").touch()  # as a killed run leaves
    paths = [project.folder, *project.folder.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    try:
        code, errors = finished(project.spawn(*RUN, preexec_fn=obey_permissions))
        assert code == 1 and "Permission denied" in errors
        assert " complete " in printed("list")
        report = json.loads(printed("report", "--format", "json"))
    finally:
        for path in paths:
            path.chmod(0o755)
    with notebook(project, read_only=True):
        assert " 18/18 " in project.cli("status").stdout
        db = seerdb.connect(project.db.path)
        scores = db.sql("FROM option_scores")
        with db.engine().connect() as connection:
            assert len(connection.exec_driver_sql("FROM option_scores").all()) == len(scores)
    assert Spool(project.db).files() and len(scores) == len(clean["option_scores"])
    assert report == project.report() and project.content() == clean


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        pytest.param(lambda data: b"", marks=pytest.mark.soak),
        pytest.param(lambda data: data[:60] + bytes(40) + data[100:], marks=pytest.mark.soak),
    ],
)
def test_a_torn_spool_file(project, clean, damage):
    project.add(images=6)
    assert soak.killed_at(project, "seerdb.store.flush:_store_results", 1, False, *RUN)
    file = next(file for file in Spool(project.db).files() if ".results." in file.name)
    file.write_bytes(damage(file.read_bytes()))
    assert "is damaged and was set aside" in project.cli(*RUN).stderr
    assert project.content() == clean


def test_a_database_or_spool_from_a_newer_seerdb(project):
    project.add()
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


def test_deleting_spares_what_other_runs_use(project, clean):
    project.add(images=6)
    project.run("--set", "controls=auto_crop", name="first")
    project.cli(*RUN)
    assert "is used by" in project.refused("delete", "dataset", "d")
    project.cli("delete", "run", "first", "--purge")
    assert project.content() == clean and project.value("SELECT count(*) FROM _results") == project.value(
        "SELECT planned FROM run_progress"
    )
    project.cli("check")
    project.cli("delete", "run", "r")
    project.cli("delete", "dataset", "d")
    assert not project.rows("FROM samples") and project.rows("FROM _results")


def test_check_finds_a_fault_and_snapshot_overwrites_only_its_own(project, tmp_path):
    project.add()
    project.cli(*RUN)
    for _ in range(2):
        project.cli("snapshot", "--out", tmp_path / "copy.duckdb")
    assert "not an untouched snapshot" in project.refused(
        "snapshot", "--out", shutil.copy(project.db.path, tmp_path / "mine.duckdb")
    )
    with project.db.open_to_write() as connection:
        connection.execute("INSERT INTO _results FROM _results LIMIT 1")
    assert "results stored twice" in project.cli("check", code=1).stderr
    with project.db.open_to_write() as connection:
        connection.execute("DELETE FROM _datasets")
    assert "samples of no dataset" in project.cli("check", code=1).stderr


@pytest.mark.parametrize(
    "archive",
    [RELEASED[0], *(pytest.param(each, marks=pytest.mark.soak) for each in RELEASED[1:])],
    ids=lambda path: path.name,
)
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
