"""Real Dask clusters on 127.0.0.1."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support import faults
from tests.support.project import ROOT, SCORER, wait_until
from tests.support.tables import question_rows

RUN = (*faults.RUN, "--set", "reciprocal=true")


class Cluster:
    def __init__(self, project):
        self.project, self.processes = project, []
        file = project.folder / "scheduler.json"
        self._start("scheduler", "--port", "0", "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def _start(self, kind, *arguments, prelude="", **env):
        script = f"{prelude}\nfrom distributed.cli.dask_{kind} import main; main()"
        local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        command = [sys.executable, "-c", script, *arguments, *local]
        self.processes.append(subprocess.Popen(command, cwd=ROOT, env=os.environ | env, stderr=subprocess.DEVNULL))
        return self.processes[-1]

    def worker(self, name, prelude="", latency=0.02):
        """Returns the process, and the file that logs its model's calls."""
        log = self.project.folder / f"{name}.log"
        arguments = (self.address, "--nthreads", "1", "--no-nanny")
        return self._start("worker", *arguments, prelude=prelude, FAKE_LOG=str(log), FAKE_LATENCY=str(latency)), log


@contextmanager
def cluster_of(project):
    cluster = Cluster(project)
    try:
        yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()


def lines(log):
    return log.read_text().splitlines() if log.exists() else []


def test_workers_join_die_or_are_refused_and_the_result_is_one_process(project, new_project):
    alone = new_project()
    alone.add(images=10)
    alone.run("--set", "reciprocal=true")
    project.add(images=10)
    with cluster_of(project) as cluster:
        # It cannot read images, as on a machine with no shared disk.
        first, first_log = cluster.worker("first", "import seerdb.evidence.images as images; images.Path = None")
        _, old_log = cluster.worker("old", "import seerdb; seerdb.__version__ = '0.0.1'")
        run = project.spawn(*RUN, "--scheduler", cluster.address)
        wait_until(lambda: len(lines(first_log)) > 30 or run.poll() is not None)
        _, late_log = cluster.worker("late", latency=0.002)
        wait_until(lambda: lines(late_log) or run.poll() is not None)
        first.kill()
        errors = run.communicate(timeout=120)[1]
    assert run.returncode == 0, errors
    assert "is refused: its seerdb is 0.0.1" in errors and not lines(old_log)
    assert lines(first_log).count("load") == lines(late_log).count("load") == 1
    assert project.content() == alone.content()
    project.cli("check")


def test_a_cluster_with_only_other_weights_is_refused(project):
    project.add(images=1)
    with cluster_of(project) as cluster:
        cluster.worker("other", "from tests.support.fakes import Scorer; Scorer.version = 2")
        refusal = project.refused(*RUN, "--scheduler", cluster.address)
    assert "its model has version 2, and the coordinator's 1" in refusal


@pytest.mark.soak
def test_a_request_that_keeps_killing_workers_fails_alone(project):
    project.add(rows=question_rows(project.folder, 8))
    env = {"FAKE_CRASH": "number 5?", "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}
    run = project.spawn(
        "run", "qa", "--dataset", "d", "--model", SCORER, "--set", "answer=likelihood", "--workers", 2, env=env
    )
    errors = run.communicate(timeout=90)[1]
    assert run.returncode == 1 and "killed its worker" in errors and "Traceback" not in errors
    assert project.tuples("SELECT sample_id, status FROM decisions WHERE status <> 'done'") == [("q5", "failed")]


# As on a card that has bfloat16, or one that has not.
CARD = """
from seerdb.runners.local import checkpoint
checkpoint.default_dtype, checkpoint.resolve_device = lambda device: "{}", lambda device: "cpu"
"""
# Logs how many requests the worker's runner holds at each step.
HOLDING = """
import os
from seerdb.runners.local.runner import LocalRunner as Runner
held, submit, collect = set(), Runner.submit, Runner.collect
def submitted(self, job):
    held.update(request.key for request in job.requests)
    submit(self, job)
def collected(self):
    print(len(held), file=open(os.environ["FAKE_LOG"], "a"), flush=True)
    results = collect(self)
    held.difference_update(result.key for result in results)
    return results
Runner.submit, Runner.collect = submitted, collected
"""


def test_a_worker_sets_the_default_dtype_and_holds_many_replies_at_once(project, tiny):
    project.add(rows=question_rows(project.folder, 24))
    options, run = ("--set", "max_tokens=20", "--set", "device=cuda"), {"method": "qa", "model": tiny("smolvlm")}
    with cluster_of(project) as cluster:
        _, log = cluster.worker("card", CARD.format("bfloat16") + HOLDING)
        assert "computed 24 " in project.run(*options, "--scheduler", cluster.address, **run).stderr
    assert project.value("SELECT settings ->> 'dtype' FROM runs") == "bfloat16"
    assert max(map(int, lines(log))) > 12
    assert "computed 0 " in project.run(*options, "--scheduler", cluster.address, **run).stderr  # which is gone


@pytest.mark.soak
def test_workers_that_disagree_on_the_dtype_or_lack_the_device(project, tiny):
    from distributed import Client

    project.add(images=1)
    with cluster_of(project) as cluster, Client(cluster.address) as client:
        command = ("run", "seer", "--dataset", "d", "--model", tiny("smolvlm"), "--scheduler", cluster.address)
        cluster.worker("plain")
        assert "needs a GPU" in project.refused(*command, "--set", "device=cuda:99")
        cluster.worker("older", CARD.format("float16"))
        client.wait_for_workers(2)
        assert "differs in its default dtype (" in project.refused(*command)
    assert not project.rows("FROM runs")


@pytest.mark.soak
def test_replies_are_those_of_one_process_though_a_worker_dies(project, new_project, tiny):
    alone, options = new_project(), ("--set", "max_tokens=60", "--set", "temperature=1")
    for each in (alone, project):
        each.add(rows=question_rows(each.folder, 40))
    alone.run(*options, method="qa", model=tiny("qwen3-vl"))
    with cluster_of(project) as cluster:
        first, log = cluster.worker("first", HOLDING)
        run = project.spawn(
            "run", "qa", "--dataset", "d", "--model", tiny("qwen3-vl"), *options, "--scheduler", cluster.address
        )
        wait_until(lambda: len(lines(log)) > 20 or run.poll() is not None)
        first.kill()
        cluster.worker("second")
        errors = run.communicate(timeout=120)[1]
    assert run.returncode == 0, errors
    query = "SELECT sample_id, reply FROM steps ORDER BY ALL"
    assert project.tuples(query) == alone.tuples(query)


@pytest.mark.soak
def test_a_model_that_a_worker_cannot_load_gets_one_message(project, tiny, tmp_path):
    project.add(rows=question_rows(project.folder, 8))
    folder = shutil.copytree(tiny("smolvlm"), tmp_path / "cut")
    (folder / "model.safetensors").write_bytes(b"cut")
    assert "cannot be loaded" in project.refused("run", "qa", "--dataset", "d", "--model", folder, "--workers", 1)


@pytest.mark.soak
def test_local_workers_give_a_real_architectures_own_scores(project, new_project, tiny):
    alone = new_project()
    for each, options in ((alone, ()), (project, ("--workers", 2))):
        each.add(images=2)
        each.run("--grounder", "annotated", *options, model=tiny("qwen3-vl"))
    query = "SELECT nll FROM option_scores ORDER BY sample_id, role, option"
    assert [nll for (nll,) in project.tuples(query)] == pytest.approx([nll for (nll,) in alone.tuples(query)], abs=1e-4)
    assert project.content()["decisions"] == alone.content()["decisions"]
