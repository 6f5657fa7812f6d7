"""What the tests of tables, figures and pages share."""

import html
import os
import re
import shutil
import subprocess

import pytest

from seerdb.reports.plots import catalog as plotting
from seerdb.reports.tables.request import table_request


def further(*case):
    return pytest.param(*case, marks=pytest.mark.soak)


def require(found, program):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def built(project, name, **options):
    """One table, as `seerdb report` has it before it is written."""
    request = table_request({"table": name, **options})
    with request.opened(project.db) as context:
        return request.tables(context)[0]


def figure(project, name, runs=(), **options):
    with table_request({"runs": list(runs)}).opened(project.db) as context:
        return plotting.figure(context, name, **options)


def page(client, url="/samples", **query):
    reply = client.get(html.unescape(url), query_string=query or None)
    assert reply.status_code == 200, (url, query, reply.text)
    return reply.text


def number(name, text):
    """That of a page's element, if it has one of this id."""
    found = re.search(f'id="{name}">(\\d+)', text)
    return int(found[1]) if found else None


def forget(project, runs, condition):
    """Leaves some requests pending, in the runs whose names are like this."""
    with project.db.open_to_write() as connection:
        steps = f"SELECT request FROM _steps JOIN _runs USING (run_id) WHERE run LIKE ? AND ({condition})"
        connection.execute(f"DELETE FROM _results WHERE request IN ({steps})", [runs])
        connection.execute(f"UPDATE _steps SET reading = NULL, rule = NULL WHERE request IN ({steps})", [runs])


def latex_log(folder, document, times=1):
    """Of a document that compiles."""
    require(shutil.which("pdflatex"), "pdflatex")
    (folder / "all.tex").write_text(document)
    for _ in range(times):
        done = subprocess.run(["pdflatex", "-interaction=batchmode", "all.tex"], cwd=folder, capture_output=True)
    log = (folder / "all.log").read_text(errors="replace")
    assert done.returncode == 0, log[-1500:]
    return log
