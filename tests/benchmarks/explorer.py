"""The explorer's pages on a file of 10 million option scores, over HTTP."""

import itertools
import statistics
import urllib.request
import uuid
from contextlib import contextmanager
from typing import NamedTuple

import duckdb

from seerdb.core.plans import Plan, Step
from seerdb.core.requests import Result, Score
from seerdb.store.flush import flush
from seerdb.store.runs import get_run
from seerdb.store.spool import Spool
from tests.benchmarks.common import SCORES_PER_SAMPLE, fill, scratch_project, timed
from tests.support.browser import explorer

SCORES = 10_000_000
TARGET = "(target 300 ms; in brackets, until the scores that a page opened without are there)"
POSITIONS = itertools.count(20)  # to answer one sample twice would change nothing
# The second address of each differs from the first where it can, so that no page is merely repeated.
PAGES = {
    "runs": ("", ""),
    "a run's main table": ("run?run=r0", "run?run=r0"),
    "tau slider": ("tau?run=r0&tau=0.3", "tau?run=r0&tau=0.7"),
    "gallery": ("samples?run=r0&outcome=fixed", "samples?run=r0&outcome=wrong&relation=above&page=20"),
    "a cell's gallery": ("samples?run=r0&cell=grounding:both_found", "samples?run=r0&cell=grounding:valid_rate&page=9"),
    "a sample": ("sample?run=r0&id=x500&outcome=fixed", "sample?run=r0&id=x777&outcome=broken"),
}


def store_an_answer(project, name, position):
    """As a flush of a live run does."""
    run, spool = get_run(project.db, name), Spool(project.db)
    request = Score("m", None, uuid.uuid4().hex, ("a", "b"))
    spool.add_results(run, [Result(request.key, continuations=["a", "b"], logprobs=[[-1.0], [-2.0]])])
    spool.add_plans(run, [Plan(position, [Step("full", request, ("a", "b"))], final=False)])
    flush(project.db)


class Wait(NamedTuple):
    """In milliseconds."""

    opened: float
    scored: float | None  # in all, if the page opened without some scores

    def __str__(self):
        return f"{self.opened:.0f}{f' [{self.scored:.0f}]' if self.scored else ''} ms"


@contextmanager
def page_timer(project):
    """Gives a function that opens a page as a browser does, after storing an answer in the run `changed` if one is named."""
    with explorer(project) as address:

        def get(url, mode):
            request = urllib.request.Request(address + url, headers={"Sec-Fetch-Mode": mode})
            seconds, page = timed(lambda: urllib.request.urlopen(request).read())
            return 1000 * seconds, b'data-version=""' not in page

        def wait(url, changed=None):
            if changed:
                store_an_answer(project, changed, next(POSITIONS))
            opened, is_whole = get(url, "navigate")
            return Wait(opened, None if is_whole else opened + get(url, "cors")[0])

        yield wait


def bench(project, runs):
    """The pages are of the first run."""
    with page_timer(project) as wait:
        print(f"{'':22}{'first after a change to it':>28}{'to another run':>17}{'then':>10}  {TARGET}")
        for name, (first, second) in PAGES.items():
            wait(first)
            own, other = (
                statistics.median_low(wait(first, run) for _ in range(3)) if run else "-" for run in (*runs, None)[:2]
            )
            print(f"{name:22}{own!s:>28}{other!s:>17}{wait(second)!s:>10}")


if __name__ == "__main__":
    for count in (28, 1):
        names, samples = [f"r{number}" for number in range(count)], SCORES // SCORES_PER_SAMPLE // count
        with scratch_project() as scratch:
            fill(scratch, names, samples)
            print(f"{SCORES:,} option scores, as {count} x {samples:,} samples")
            bench(scratch, names)
            # Only a file of this size makes DuckDB 1.5 stall on it, if the view has no order.
            query = "SELECT sample_id, policy, source, prediction, correct, status FROM decisions WHERE run = ?"
            with duckdb.connect(scratch.db.path, read_only=True) as plain:
                assert len(plain.execute(query, [names[count // 2]]).fetchall()) == 5 * samples
