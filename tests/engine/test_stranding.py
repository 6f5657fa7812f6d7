"""Refusals that change nothing, runs beside each other, and exit codes that tell the truth."""

import subprocess
import sys

import pytest

from seerdb.store import database
from tests.support.chat_server import ChatServer
from tests.support.project import SCORER, TALKER, wait_until
from tests.support.servers import serving
from tests.support.tables import question_rows

TOLD = "tests.support.fakes:Told"


def stored(project):
    project.cli("status")
    return [project.rows(f"FROM {table} ORDER BY ALL") for table in ("_runs", "_plans", "_steps")]


def test_a_refused_control_leaves_a_run_as_it_was(project):
    project.add()
    project.run("--limit", 1)
    before = stored(project)
    assert "two different pairs" in project.refused("resume", "r", "--set", "controls=wrong_pair")
    assert stored(project) == before
    project.run("--limit", 1, "--set", "controls=wrong_pair", "--set", "params.seed=1", name="new", code=2)
    assert stored(project) == before
    project.cli("resume", "r", "--set", "controls=wrong_pair", "--limit", 4)
    assert project.value("SELECT complete FROM run_progress")


def test_one_pair_among_failed_groundings_is_no_refusal(project, monkeypatch):
    first, second = project.add(images=2, per_image=1)
    with monkeypatch.context() as failing:
        failing.setenv(
            "FAKE_FAIL", f"a {({second['subject'], second['object']} - {first['subject'], first['object']}).pop()} in"
        )
        project.run("--set", "controls=wrong_pair", code=1)
    project.cli("resume", "r")


@pytest.mark.parametrize("change", [("--limit", 4), ("--recompute",)])
def test_a_model_that_is_refused_leaves_a_run_as_it_was(project, change):
    project.add(rows=question_rows(project.folder, 4))
    with serving(server := ChatServer()) as address:
        ask = ("--set", f"base_url={address}/v1", "--limit", 2)
        project.run(*ask, method="qa", model="openai:m")
        before, server.script = stored(project), lambda *_: (404, {"error": {"message": "gone"}}, {})
        project.refused("resume", "r", *change)
        project.run(*ask, method="qa", model="openai:other", name="new", code=2)
    assert stored(project) == before


def test_nothing_is_deleted_from_under_a_live_run(project):
    project.add(images=6)
    project.run("--limit", 6, name="first")
    project.log.unlink()
    live = project.spawn(
        "run", "seer", "--dataset", "d", "--model", SCORER, "--name", "r", env={"FAKE_LATENCY": "0.02"}
    )
    wait_until(project.calls)
    assert "a live run is reusing (r)" in project.refused("delete", "run", "first", "--purge")
    project.cli("delete", "run", "first")
    live.communicate()
    assert live.returncode == 0 and project.value("SELECT complete FROM run_progress")


def test_a_model_that_calls_exit_fails_its_request(project, monkeypatch):
    project.add(rows=question_rows(project.folder, 3))
    monkeypatch.setenv("FAKE_EXIT", "number 1")
    output = project.folder / "out.json"
    errors = project.run("--set", "answer=likelihood", "--output", output, method="qa", model=TOLD, code=1).stderr
    assert "it called sys.exit(0)" in errors
    assert '"failed": 1' in output.read_text() and '"complete": false' in output.read_text()


@pytest.mark.parametrize(
    ("code", "command"),
    [
        ("sys.exit(0)", "run qa --dataset d --model quits:Thing"),
        ("class Thing:\n predict = print\n def __init__(self): sys.exit(0)", "run qa --dataset d --model quits:Thing"),
        ("def Thing(): sys.exit(0)", "import quits:Thing --name e"),
        ("def Thing(*_): sys.exit(0)", "report --metric quits:Thing"),
    ],
)
def test_no_exit_in_a_users_code_passes_for_success(project, monkeypatch, code, command):
    project.add(rows=question_rows(project.folder, 1))
    project.run(method="qa", model=TALKER)
    (project.folder / "quits.py").write_text(f"import sys\n{code}\n")
    monkeypatch.syspath_prepend(project.folder)
    monkeypatch.delitem(sys.modules, "quits", raising=False)
    assert "it called sys.exit(0)" in project.refused(*command.split())


@pytest.mark.parametrize(
    ("score", "reason"), [(0.7, "a positive score"), (-1e308, "too low"), (-1e30, None), (1e-7, None)]
)
def test_scores_are_checked_as_they_come_in(project, monkeypatch, score, reason):
    project.add(statements=1)
    monkeypatch.setenv("FAKE_SCORE", str(score))
    errors = project.run(method="recap", model=TOLD, code=1 if reason else 0).stderr
    assert (reason or "") in errors and bool(project.rows("FROM option_scores")) != bool(reason)
    project.cli("check")
    project.cli("report")


@pytest.mark.soak
def test_a_job_array_of_classes_with_one_name(project):
    project.add(rows=question_rows(project.folder, 3))
    waits = "import time, pathlib\ndef wait(name):\n (here := pathlib.Path(__file__).parent).joinpath(name).touch()\n"
    waits += " while len(list(here.glob('*.started'))) < 2: time.sleep(0.01)\n"
    for module, reply in (("a", "yes"), ("b", "no")):  # each is imported only once its command holds a name
        (project.folder / f"job_{module}.py").write_text(
            f"{waits}wait('{module}.started')\nclass Model:\n def predict(self, *_): return '{reply}'\n"
        )
    environment = {"PYTHONPATH": str(project.folder)}
    for computed in (3, 0):
        jobs = [
            project.spawn("run", "qa", "--dataset", "d", "--model", f"job_{m}:Model", env=environment) for m in "ab"
        ]
        try:
            assert all(f"computed {computed} requests" in job.communicate(timeout=60)[1] for job in jobs)
        finally:
            for job in jobs:
                job.kill()
    assert project.tuples("SELECT model, yes_rate FROM qa_main ORDER BY ALL") == [
        ("job_a:Model", 100),
        ("job_b:Model", 0),
    ]


def test_a_command_waits_for_another_of_seerdbs_and_names_it(project, monkeypatch):
    project.add()
    (project.folder / "seerdb").write_text(
        f"import duckdb, time\nheld = duckdb.connect({str(project.db.path)!r}); print(flush=True); time.sleep(2)"
    )
    sibling = subprocess.Popen([sys.executable, project.folder / "seerdb", "view"], stdout=subprocess.PIPE)
    sibling.stdout.readline()
    monkeypatch.setattr(database, "PATIENCE", 0.1)
    with (
        pytest.raises(database.DatabaseBusy, match=rf"in use by `seerdb view` \(PID {sibling.pid}\)"),
        project.db.open_to_read(0),
    ):
        pass
    with project.db.open_to_write(0.1):
        sibling.communicate()
