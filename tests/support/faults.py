"""Disturbing a run or its file, without the cost of a process for the run."""

import itertools
import json
import subprocess
import sys
from contextlib import contextmanager
from unittest import mock

import duckdb

from tests.support.fakes import Scorer
from tests.support.project import SCORER

RUN = ("run", "seer", "--dataset", "d", "--model", SCORER, "--name", "r")
_NOTEBOOK = """
import duckdb, sys, time
while True:
    try: held = duckdb.connect(sys.argv[1], sys.argv[2] == "True"); break
    except duckdb.Error: time.sleep(0.01)
print(flush=True); input()
"""


def edit(project, sql, *parameters):
    with project.db.open_to_write() as connection:
        connection.execute(sql, parameters)


def patch_runs(project, column, patch):
    """Make every run's settings or provenance as another release would have stored them. None removes a key."""
    edit(project, f"UPDATE _runs SET {column} = json_merge_patch({column}, ?)", json.dumps(patch))


@contextmanager
def during_call(number, action):
    """The fake models of this process do `action` in their call of that number, from 1."""
    called, calls = Scorer._called, itertools.count(1)

    def disturbed(*arguments):
        if next(calls) == number:
            action()
        called(*arguments)

    with mock.patch.object(Scorer, "_called", disturbed):
        yield
    assert next(calls) > number


@contextmanager
def impatient():
    """This process gives up at once on a file that is held."""
    with mock.patch("seerdb.store.database.time") as clock:
        clock.monotonic.side_effect = itertools.count(step=60)
        yield


@contextmanager
def notebook(project, read_only):
    """Another process, which holds the file."""
    command = [sys.executable, "-c", _NOTEBOOK, project.db.path, str(read_only)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdout.readline()
    try:
        yield process
    finally:
        process.communicate(b"\n")


def run_into_the_spool(project):
    with duckdb.connect(project.db.path, read_only=True), impatient():
        project.run(code=1)
