"""Labelling in the explorer, over HTTP, on a run of 100,000 replies of which a tenth have a label."""

import urllib.request

import seerdb
from tests.benchmarks.common import scratch_project, timed
from tests.benchmarks.searching import REPLIES, fill
from tests.support.browser import explorer

PAGES = {
    "opening a sample": "sample?run=r&id=q1",
    "saving a label": "label",
    "the next sample": "sample?run=r&id=q2",
    "filter by label": "samples?run=r&label=failure=size",
    "table of labels": "labels?run=r",
    "disputed samples": "disputed?run=r",
}

if __name__ == "__main__":
    with scratch_project() as scratch:
        fill(scratch)
        ids = [f"q{number}" for number in range(0, REPLIES, 10)]
        seconds, _ = timed(seerdb.connect(scratch.db.path).label, "d", ids, "failure=size")
        print(f"{REPLIES:,} replies\n  {f'{len(ids):,} labels at once':22}{seconds:5.2f} s")
        with explorer(scratch) as address:
            for name, path in PAGES.items():
                form = b"dataset=d&id=q1&label=failure=depth" if path == "label" else None
                request = urllib.request.Request(address + path, form, {"Origin": address.rstrip("/")})
                print(f"  {name:22}{timed(urllib.request.urlopen, request)[0]:5.2f} s")
