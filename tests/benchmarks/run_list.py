"""The explorer's list of 1,000 runs with their scores, over HTTP."""

import statistics

import pyarrow as pa

from seerdb.store.database import id_of
from tests.benchmarks.common import fill, scratch_project
from tests.benchmarks.explorer import page_timer

RUNS, SAMPLES = 1_000, 100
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
    with page_timer(project) as milliseconds:
        print(f"{'':20}{'first':>10}{'another such':>15}{'again':>10}{'after a change to a run':>26}  (target 300 ms)")
        for name, (first, second) in PAGES.items():
            cold, other, again = map(milliseconds, (first, second, first))
            changed = statistics.median(milliseconds(first, "r1") for _ in range(3))
            print(f"{name:20}{cold:7.0f} ms{other:12.0f} ms{again:7.0f} ms{changed:23.0f} ms")


if __name__ == "__main__":
    with scratch_project() as scratch:
        fill(scratch, ["r0"], SAMPLES)
        copy_run(scratch, [f"r{number}" for number in range(1, RUNS)])
        print(f"{RUNS:,} SEER runs of {SAMPLES} samples")
        bench(scratch)
