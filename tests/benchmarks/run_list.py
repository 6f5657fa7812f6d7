"""The explorer's list of 1,000 runs with their scores, over HTTP."""

import statistics
import time

import pyarrow as pa

from seerdb.store.database import id_of
from tests.benchmarks.common import fill, scratch_project
from tests.benchmarks.explorer import TARGET, page_timer

RUNS, SAMPLES = 1_000, 100
CLICK = 2  # seconds
# The second address of each differs from the first, so that no page is merely repeated.
PAGES = {
    "newest first": ("", "?sort=run"),
    "all 1,000 by score": ("?sort=-score", "?sort=score&page=7"),
    "a search, by score": ("?q=r1&sort=-score", "?q=r2&sort=-score"),
}


def copy_run(project, names):
    """Each copy has requests and seeded scores of its own."""
    with project.db.open_to_write() as connection:
        connection.register("copies", pa.table({"id": list(map(id_of, names)), "name": names}))
        connection.execute("""
            SELECT setseed(0.5);
            CREATE TEMP MACRO own(request, name) AS md5(request || name)::UUID;
            INSERT INTO _runs SELECT r.* REPLACE (
                id AS run_id, name AS run, json_merge_patch(settings, {'params': {'seed': name}}) AS settings
            ) FROM _runs r, copies;
            INSERT INTO _plans SELECT p.* REPLACE (id AS run_id) FROM _plans p, copies ORDER BY id;
            INSERT INTO _steps SELECT t.* REPLACE (id AS run_id, own(request, name) AS request) FROM _steps t, copies ORDER BY id;
            INSERT INTO _results
            SELECT * REPLACE (best_option(nll) AS best, nll_margin(nll) AS margin) FROM (
                SELECT r.* REPLACE (id AS paid_by, own(request, name) AS request, [3 * random(), 3 * random()] AS nll)
                FROM _results r, copies ORDER BY id
            );
        """)


def bench(project):
    """Each first request is to a new explorer: as soon as it prints its address, and a click later."""
    headings = ("first, at once", f"first, after {CLICK} s", "another such", "after a change to a run")
    print(f"{'':20}{''.join(f'{each:>25}' for each in headings)}  {TARGET}")
    for name, (first, second) in PAGES.items():
        with page_timer(project) as wait:
            cold = wait(first)
        with page_timer(project) as wait:
            time.sleep(CLICK)
            waits = cold, wait(first), wait(second), statistics.median_low(wait(first, "r1") for _ in range(3))
        print(f"{name:20}{''.join(f'{each!s:>25}' for each in waits)}")


if __name__ == "__main__":
    with scratch_project() as scratch:
        fill(scratch, ["r0"], SAMPLES)
        copy_run(scratch, [f"r{number}" for number in range(1, RUNS)])
        print(f"{RUNS:,} SEER runs of {SAMPLES} samples")
        bench(scratch)
