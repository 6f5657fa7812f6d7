"""Killing a run at seeded moments, also in the middle of the store's own steps."""

import random
import signal
import subprocess
import sys

from tests.support import faults
from tests.support.project import ROOT

RUN = (*faults.RUN, "--set", "reciprocal=true", "--set", "controls=auto_crop")
# Each is called in the process, which kills itself just before or after one of those calls.
PLACES = [
    "tests.support.fakes:Scorer.score",
    "seerdb.store.spool:os.fsync",
    "seerdb.store.spool:Spool._write",
    "seerdb.store.flush:_store_plans",
    "seerdb.store.flush:_store_results",
    "pathlib:Path.unlink",
]
_SCRIPT = """
import importlib, os, signal, sys
import seerdb.engine.journal
from seerdb.cli.main import main
seerdb.engine.journal._FLUSH_EVERY = 0.02
place, count, after = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "True"
del sys.argv[1:4]
module, path = place.split(":")
owner = importlib.import_module(module)
*parents, name = path.split(".")
for parent in parents:
    owner = getattr(owner, parent)
original = getattr(owner, name)
def fatal(*args, **options):
    global count
    count -= 1
    result = original(*args, **options) if count or after else None
    if not count:
        os.kill(os.getpid(), signal.SIGKILL)
    return result
setattr(owner, name, fatal)
main()
"""


def killed_at(project, place, count, after, *arguments):
    """Whether the command died there, rather than finishing first."""
    command = [sys.executable, "-c", _SCRIPT, place, str(count), str(after), *arguments, "--db", project.db.path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode in (0, -signal.SIGKILL), done.stderr
    return done.returncode != 0


def soak(project, clean, kills):
    """Asserts that a run killed this many times ends with a clean run's content."""
    for each in (clean, project):
        each.add(images=max(4, kills // 2))
    clean.cli(*RUN)
    chance = random.Random(0)
    for kill in range(kills):
        assert killed_at(project, PLACES[kill % len(PLACES)], chance.randint(1, 4), chance.random() < 0.5, *RUN)
    project.cli(*RUN)
    assert project.content() == clean.content()
    assert project.rows("FROM run_progress") == clean.rows("FROM run_progress")
    assert project.value("SELECT count(*) FROM _results") == clean.value("SELECT count(*) FROM _results")
    project.cli("check")


if __name__ == "__main__":
    from tests.benchmarks.common import scratch_project

    with scratch_project() as killed, scratch_project() as untouched:
        soak(killed, untouched, 100)
        scores = killed.value("SELECT count(*) FROM option_scores")
        print(f"100 kills: the same {scores:,} scores and decisions as a clean run")
