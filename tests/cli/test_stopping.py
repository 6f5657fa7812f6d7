"""Ctrl-C at any moment of a command that is not a run."""

import signal
import subprocess
import sys

import pytest

from tests.support.project import ROOT

# Sends the signal a moment into a DuckDB statement, which then raises an error of its own, or while a module loads.
_SCRIPT = """
import os, signal, sys, threading
place = sys.argv.pop(1)
if place == "start-up":
    sys.addaudithook(lambda event, what: event == "import" and what[0] == "duckdb" and os.kill(os.getpid(), signal.SIGINT))
else:
    import contextlib
    from seerdb.store.database import Database
    writing = Database.open_to_write
    @contextlib.contextmanager
    def slowly(self, *args, **options):
        with writing(self, *args, **options) as connection:
            yield connection
            threading.Timer(0.2, os.kill, (os.getpid(), int(place))).start()
            connection.execute("SELECT count(*) FROM range(100000000000) WHERE hash(range) = 1").fetchall()
    Database.open_to_write = slowly
from seerdb.__main__ import main
main()
"""


@pytest.mark.parametrize(
    ("place", "command"),
    [
        ("start-up", "status"),
        (signal.SIGINT, "import table {table} --name e"),
        pytest.param(signal.SIGTERM, "import table {table} --name e", marks=pytest.mark.soak),
        (signal.SIGINT, "delete run r --purge"),
    ],
)
def test_a_signal_gives_one_line_and_changes_nothing(project, place, command):
    project.add(images=1)
    project.run()
    before = project.content(), project.rows("FROM datasets")
    arguments = [*command.format(table=project.folder / "d.jsonl").split(), "--db", project.db.path]
    moment = place if place == "start-up" else str(int(place))
    done = subprocess.run(
        [sys.executable, "-c", _SCRIPT, moment, *arguments], cwd=ROOT, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (143 if place == signal.SIGTERM else 130, "Stopped.\n")
    assert (project.content(), project.rows("FROM datasets")) == before
