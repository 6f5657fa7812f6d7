"""Refusals that change nothing, runs beside each other, and exit codes that tell the truth."""

import subprocess
import sys
from subprocess import PIPE

import pytest

from seerdb.store import database
from tests.support.chat_server import ChatServer
from tests.support.faults import during_call
from tests.support.project import TALKER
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
    only_seconds = min({second["subject"], second["object"]} - {first["subject"], first["object"]})
    with monkeypatch.context() as failing:
        failing.setenv("FAKE_FAIL", f"a {only_seconds} in")
        project.run("--set", "controls=wrong_pair", code=1)
    project.cli("resume", "r")


@pytest.mark.parametrize("change", [("--limit", 4), ("--recompute",)])
def test_a_model_that_is_refused_leaves_a_run_as_it_was(asked, change):
    with serving(server := ChatServer()) as address:
        ask = ("--set", f"base_url={address}/v1", "--limit", 2)
        asked.run(*ask, method="qa", model="openai:m")
        before, server.script = stored(asked), lambda *_: (404, {"error": {"message": "gone"}}, {})
        asked.refused("resume", "r", *change)
        asked.run(*ask, method="qa", model="openai:other", name="new", code=2)
    assert stored(asked) == before


def test_nothing_is_deleted_from_under_a_live_run(project):
    def delete():
        assert "a live run is reusing (r)" in project.refused("delete", "run", "first", "--purge")
        project.cli("delete", "run", "first")

    project.add(images=2)
    project.run("--limit", 3, name="first")
    with during_call(1, delete):
        project.run()
    assert project.value("SELECT complete FROM run_progress")


def test_a_model_that_calls_exit_fails_its_request(project, monkeypatch):
    project.add(rows=question_rows(project.folder, 3))
    monkeypatch.setenv("FAKE_EXIT", "number 1")
    output = project.folder / "out.json"
    errors = project.run("--set", "answer=likelihood", "--output", output, method="qa", model=TOLD, code=1).stderr
    assert "it called sys.exit(0)" in errors
    assert '"failed": 1' in output.read_text() and '"complete": false' in output.read_text()


def test_no_exit_in_a_users_code_passes_for_success(asked, monkeypatch):
    asked.run(method="qa", model=TALKER)
    cases = {
        "sys.exit(0)": "run qa --dataset d --model {}",
        "class Thing:\n predict = print\n def __init__(self): sys.exit(0)": "run qa --dataset d --model {}",
        "def Thing(): sys.exit(0)": "import {} --name e",
        "def Thing(*_): sys.exit(0)": "report --metric {}",
    }
    for number, (code, command) in enumerate(cases.items()):
        (asked.folder / f"quits{number}.py").write_text(f"import sys\n{code}\n")
        monkeypatch.syspath_prepend(asked.folder)
        assert "it called sys.exit(0)" in asked.refused(*command.format(f"quits{number}:Thing").split())


@pytest.mark.parametrize(
    ("score", "reason"), [(0.7, "a positive score"), (-1e308, "too low"), (-1e30, None), (1e-7, None)]
)
def test_scores_are_checked_as_they_come_in(project, monkeypatch, score, reason):
    project.add(images=1, statements=1)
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
    assert dict(project.tuples("SELECT model, yes_rate FROM qa_main")) == {"job_a:Model": 100, "job_b:Model": 0}


def test_a_command_waits_for_another_of_seerdbs_and_names_it(project, monkeypatch):
    holder = f"import duckdb, time\nheld = duckdb.connect({str(project.db.path)!r}); input('\\n'); time.sleep(0.4)"
    (script := project.folder / "seerdb").write_text(holder)
    with subprocess.Popen([sys.executable, script, "view"], stdin=PIPE, stdout=PIPE, bufsize=0) as sibling:
        sibling.stdout.readline()
        monkeypatch.setattr(database, "PATIENCE", 0.1)
        named = rf"in use by `seerdb view` \(PID {sibling.pid}\)"
        with pytest.raises(database.DatabaseBusy, match=named), project.db.open_to_read(0):
            pass
        sibling.stdin.write(b"\n")
        with project.db.open_to_write(0.1):
            pass
