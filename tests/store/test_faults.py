"""Kills, full disks, damaged files, and other processes that hold the database."""

import ctypes
import json
import os
import resource
import shutil
from contextlib import ExitStack
from unittest import mock

import pytest

import seerdb
from seerdb.core.requests import Result
from seerdb.engine.signals import Interrupted
from seerdb.store.database import Database
from seerdb.store.flush import flush
from seerdb.store.runs import all_runs, get_run
from seerdb.store.spool import Spool
from tests.support import soak
from tests.support.faults import RUN, during_call, edit, impatient, notebook, run_into_the_spool
from tests.support.project import wait_until


@pytest.fixture(scope="module")
def clean(new_project):
    made = new_project()
    made.add(images=2)
    made.run()
    return made.content()


def finished(process):
    errors = process.communicate(timeout=120)[1]
    assert "Traceback" not in errors
    return process.returncode, errors


@pytest.mark.soak
def test_kills_at_seeded_moments_of_spooling_and_flushing(project, new_project):
    soak.soak(project, new_project(), 12)


@pytest.mark.parametrize("read_only", [True, pytest.param(False, marks=pytest.mark.soak)])
def test_a_run_computes_on_while_a_notebook_holds_the_file(project, clean, read_only, tmp_path):
    project.add(images=2)
    with ExitStack() as stack:
        holders = []
        with impatient(), during_call(1, lambda: holders.append(stack.enter_context(notebook(project, read_only)))):
            errors = project.run(code=1).stderr
        assert f"PID {holders[0].pid}" in errors and "safe in the spool" in errors
        if read_only:
            project.cli("snapshot", "--out", tmp_path / "copy.duckdb")
            assert Database(tmp_path / "copy.duckdb").rows("SELECT complete FROM run_progress") == [{"complete": True}]
    assert " complete " in project.cli("status").stdout
    assert project.content() == clean and len(project.calls()) == len(set(project.calls()))


def test_a_run_starts_and_resumes_from_the_spool_while_a_reader_holds_the_file(project, clean):
    project.add(images=2)
    with notebook(project, read_only=True), impatient():
        with during_call(30, mock.Mock(side_effect=Interrupted(15))):
            project.run(code=143)
        assert "tau: was" in project.refused(*RUN, "--set", "tau=0.9")
    project.cli("resume", "r")
    assert project.content() == clean


def test_runs_share_a_file_and_one_run_has_one_process(project, clean):
    project.add(images=2)
    commands = [
        ("r", (), "0.06"),
        ("same requests", ("--set", "tau=0.5"), "0.03"),
        ("other model", ("--set", "params.seed=1"), "0.03"),
    ]
    runs = [project.spawn(*RUN[:-1], name, *more, env={"FAKE_LATENCY": wait}) for name, more, wait in commands]
    wait_until(lambda: "r" in all_runs(project.db))
    assert f"in use by process {runs[0].pid}" in project.refused(*RUN)
    assert "in use by" in project.refused("delete", "run", "r")
    wait_until(lambda: project.calls() and project.rows("FROM runs"))
    while any(run.poll() is None for run in runs):
        for command in (("status",), ("report",), ("sql", "FROM decisions")):
            project.cli(*command)
    assert [finished(run)[0] for run in runs] == [0, 0, 0]
    assert project.content() == clean
    project.cli("check")


def test_a_run_that_loses_a_race_plans_again_from_the_stored_answer(project):
    project.add(images=1)
    project.run()
    before, key = project.content(), project.value("SELECT replace(min(request)::VARCHAR, '-', '') FROM steps")
    Spool(project.db).add_results(
        get_run(project.db, "r"), [Result(key, continuations=["a", "b"], logprobs=[[-9.0], [-1.0]])]
    )
    flush(project.db)
    assert not project.value("SELECT complete FROM run_progress")
    project.run()
    assert project.content() == before and project.value("SELECT complete FROM run_progress")


@pytest.mark.parametrize(
    "limit", [2_000, pytest.param(20_000, marks=pytest.mark.soak), 2_000_000], ids=["spool", "log", "checkpoint"]
)
def test_a_full_disk(project, clean, limit):
    project.add(images=2)
    limit = min(limit, project.db.path.stat().st_size // 2)
    run = project.spawn(
        *RUN, env={"FAKE_LOG": ""}, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    code, errors = finished(run)
    assert code == 1 and "Check the free space" in errors
    spool = Spool(project.db)
    spooled = spool.read(spool.files(), "results").num_rows
    project.run()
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

    project.add(images=2)
    run_into_the_spool(project)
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
        assert " 6/6 " in project.cli("status").stdout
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
    project.add(images=2)
    run_into_the_spool(project)
    file = next(file for file in Spool(project.db).files() if ".results." in file.name)
    file.write_bytes(damage(file.read_bytes()))
    assert "is damaged and was set aside" in project.run().stderr
    assert project.content() == clean


def test_deleting_spares_what_other_runs_use(project, clean):
    project.add(images=2)
    project.run("--set", "controls=auto_crop", name="first")
    project.run()
    assert "is used by" in project.refused("delete", "dataset", "d")
    project.cli("delete", "run", "first", "--purge")
    assert project.content() == clean
    assert project.value("SELECT count(*) FROM _results") == project.value("SELECT planned FROM run_progress")
    project.cli("check")
    project.cli("delete", "run", "r")
    project.cli("delete", "dataset", "d")
    assert not project.rows("FROM samples") and project.rows("FROM _results")


def test_check_finds_a_fault_and_snapshot_overwrites_only_its_own(project, tmp_path):
    project.add(images=1)
    project.run()
    for _ in range(2):
        project.cli("snapshot", "--out", tmp_path / "copy.duckdb")
    mine = shutil.copy(project.db.path, tmp_path / "mine.duckdb")
    assert "not an untouched snapshot" in project.refused("snapshot", "--out", mine)
    edit(project, "INSERT INTO _results FROM _results LIMIT 1")
    assert "results stored twice" in project.cli("check", code=1).stderr
    edit(project, "DELETE FROM _datasets")
    assert "samples of no dataset" in project.cli("check", code=1).stderr
