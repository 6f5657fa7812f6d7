"""The explorer's search and filters on a run of 100,000 replies of about 1,000 characters, over HTTP."""

import re
import urllib.request

from seerdb.store.database import id_of
from tests.benchmarks.common import scratch_project, timed
from tests.support.browser import explorer
from tests.support.project import TALKER
from tests.support.tables import question_rows

REPLIES = 100_000
# By name: the filters, and how many samples they keep. No search is made twice.
PAGES = {
    "opening the run": ("", REPLIES),
    "search, one match": ("search=Mark+77777.", 1),
    "search, none": ("search=giraffe", 0),
    "search, a tenth": ("search=OCCLUDED&view=list", REPLIES // 10),
    "search, all": ("search=shelf&view=list", REPLIES),
    "search in a category": ("search=occlu&meta.category=c0", REPLIES // 20),
}


def fill(project):
    """The first sample is real, and the others are copies of it with texts of their own."""
    project.add(rows=[row | {"category": "c1"} for row in question_rows(project.folder, 1)])
    project.run("--set", "grader=standard", method="qa", model=TALKER)
    copies = f"range(1, {REPLIES}) t(n)"
    with project.db.open_to_write() as connection:
        connection.execute(f"""
            INSERT INTO _samples SELECT s.* REPLACE (
                n AS position, 'q' || n AS sample_id, 'Is it number ' || n || '?' AS question,
                json_object('category', 'c' || (n + 1) % 4) AS metadata
            ) FROM _samples s, {copies};
            INSERT INTO _plans SELECT p.* REPLACE (n AS position) FROM _plans p, {copies};
            INSERT INTO _steps SELECT s.* REPLACE (n AS position, md5(n::VARCHAR)::UUID AS request, 'yes' AS reading, 'declared' AS rule)
            FROM _steps s, {copies};
            INSERT INTO _results SELECT r.* REPLACE (
                md5(n::VARCHAR)::UUID AS request,
                repeat('The cup’s rim is beside shelf ' || md5(n::VARCHAR)[:8] || '. ', 24) || if(n % 10 = 9, 'It is occluded. ', '')
                    || 'Mark ' || n || '. The answer is yes.' AS reply
            ) FROM _results r, {copies};
            UPDATE _results SET reply = 'The shelf.' WHERE length(reply) < 100;
            UPDATE _runs SET n_samples = {REPLIES} WHERE run_id = {id_of("r")};
        """)


if __name__ == "__main__":
    with scratch_project() as scratch:
        fill(scratch)
        print(f"{REPLIES:,} replies (target for a search: 1 s)")
        with explorer(scratch) as address:
            for name, (filters, expected) in PAGES.items():
                seconds, reply = timed(urllib.request.urlopen, f"{address}samples?run=r&{filters}")
                assert int(re.search(rb'id="total">(\d+)', reply.read())[1]) == expected, name
                print(f"  {name:22}{seconds:5.2f} s")
