"""Real Dask clusters on 127.0.0.1."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.project import ROOT, SCORER, wait_until
from tests.support.tables import question_rows

RUN = ("run", "seer", "--dataset", "d", "--model", SCORER, "--name", "r", "--set", "reciprocal=true")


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
        self.processes.append(
            subprocess.Popen(
                [sys.executable, "-c", script, *arguments, *local],
                cwd=ROOT,
                env=os.environ | env,
                stderr=subprocess.DEVNULL,
            )
        )
        return self.processes[-1]

    def worker(self, name, prelude=""):
        """Returns the process, and the file that logs its model's calls."""
        log = self.project.folder / f"{name}.log"
        arguments = (self.address, "--nthreads", "1", "--no-nanny")
        return self._start("worker", *arguments, prelude=prelude, FAKE_LOG=str(log), FAKE_LATENCY="0.02"), log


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
    alone.cli(*RUN)
    project.add(images=10)
    with cluster_of(project) as cluster:
        # It cannot read images, as on a machine with no shared disk.
        first, first_log = cluster.worker("first", "import seerdb.evidence.images as images; images.Path = None")
        _, old_log = cluster.worker("old", "import seerdb; seerdb.__version__ = '0.0.1'")
        run = project.spawn(*RUN, "--scheduler", cluster.address)
        wait_until(lambda: len(lines(first_log)) > 30 or run.poll() is not None)
        _, late_log = cluster.worker("late")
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
        assert "its model has version 2, and the coordinator's None" in project.refused(
            *RUN, "--scheduler", cluster.address
        )


def test_a_request_that_keeps_killing_workers_fails_alone(project):
    project.add(rows=question_rows(project.folder, 8))
    env = {"FAKE_CRASH": "number 5?", "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}
    run = project.spawn(
        "run", "qa", "--dataset", "d", "--model", SCORER, "--set", "answer=likelihood", "--workers", 2, env=env
    )
    errors = run.communicate(timeout=90)[1]
    assert run.returncode == 1 and "killed its worker" in errors and "Traceback" not in errors
    assert project.tuples("SELECT sample_id, status FROM decisions WHERE status <> 'done'") == [("q5", "failed")]


@pytest.mark.soak
def test_local_workers_give_a_real_architectures_own_scores(project, new_project, tiny):
    alone = new_project()
    for each, options in ((alone, ()), (project, ("--workers", 2))):
        each.add(images=2)
        each.run("--grounder", "annotated", *options, model=tiny("qwen3-vl"))
    query = "SELECT nll FROM option_scores ORDER BY sample_id, role, option"
    assert [nll for (nll,) in project.tuples(query)] == pytest.approx([nll for (nll,) in alone.tuples(query)], abs=1e-4)
    assert project.content()["decisions"] == alone.content()["decisions"]
