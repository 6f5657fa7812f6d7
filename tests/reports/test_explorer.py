"""The explorer's pages: what they serve, what they escape, and what they keep in memory."""

import html
import io
import re

import duckdb
import pytest
from PIL import Image

from seerdb.evidence.images import load
from seerdb.reports.explorer.app import create_app
from seerdb.reports.sample import trace_sample
from tests.support import reports
from tests.support.project import TALKER
from tests.support.reports import number
from tests.support.tables import relation_rows

EVIL = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def site(new_project):
    project = new_project()
    rows = relation_rows(project.folder, images=6)
    project.add(rows=[rows[0] | {"id": f"a/b?&{EVIL}", "subject": EVIL}, *(row | {"hard": True} for row in rows[1:])])
    project.add("statements", images=6, statements=1)
    project.run(model=TALKER)
    project.run(name=EVIL)
    project.run(method="recap", dataset="statements", name="recap")
    return project, create_app(project.db).test_client()


def page(client, url, **query):
    text = reports.page(client, url, **query)
    assert EVIL not in text, url
    return text


def total(client, **filters):
    return number("total", page(client, "/samples", **filters))


@pytest.mark.parametrize(("run", "table"), [("r", "sweep"), ("recap", "recap_curves")])
def test_plots_and_samples_open(site, run, table):
    _, client = site
    plot, *_ = re.findall(r'src="(/plot[^"]+)"', page(client, "/run", run=run, table=table))
    assert client.get(html.unescape(plot)).data.startswith(b"\x89PNG")
    assert 'id="reason"' in page(client, re.search(r'href="(/sample\?[^"]+)"', page(client, "/samples", run=run))[1])


def test_filters(site):
    project, client = site
    invalid = project.value("SELECT count(*) / 2 FROM boxes WHERE run = 'r' AND NOT valid")
    assert total(client, run="r", outcome="invalid") == invalid > 0
    right = project.value("SELECT sum(correct::INT) FROM seer_at(0.9) WHERE run = 'r'")
    assert total(client, run="r", tau=0.9, outcome="right") == right
    risks = list(
        map(float, re.findall(r"risk (-?\d\.\d\d)", page(client, "/samples", run="recap", risk="recap_selector")))
    )
    assert len(risks) == 18 and risks == sorted(risks, reverse=True)
    assert "Unknown relation" in client.get("/samples", query_string={"run": "r", "relation": "' OR 1=1 --"}).text


def test_text_is_escaped_and_only_known_things_are_served(site):
    project, client = site
    assert html.escape(EVIL) in page(client, "/")
    assert html.escape(EVIL) in page(client, "/sample", run=EVIL, id=f"a/b?&{EVIL}")
    (query := project.folder / "mine.sql").write_text("SELECT 1")
    images = ("/image?run=r&position=999", "/image?run=r&position=0&role=../x")
    for url in ("/run?run=nope", f"/run?run=r&table={query}", *images, "/tau?run=r&tau=x"):
        assert client.get(url).status_code == 404, url
    assert "Unknown metric" in client.get("/main-table?run=r&metric=statistics:fmean").text  # it loads no code
    assert client.get("/", headers={"Host": "evil.example"}).status_code == 400
    assert client.post("/").status_code == 405
    duckdb.connect(project.db.path).close()  # no lock is held between requests


def test_a_refusal_is_shown_with_its_reason(project):
    project.add(images=1)
    project.run(method="qa", model=TALKER)
    with project.db.open_to_write() as connection:
        connection.execute("UPDATE _results SET reply = '', refusal = 'content_filter'")
    text = page(create_app(project.db).test_client(), "/sample", run="r", id="s0")
    assert "answer was refused" in text and ">content_filter</pre>" in text
    assert 'answer was refused: "content_filter"' in project.cli("show", "r", "s0").stdout


def test_what_is_cached_follows_every_change_to_its_run(project):
    project.add(images=4)
    project.run("--grounder", "annotated", "--limit", 6)
    client = create_app(project.db).test_client()

    def check(run):
        right = project.value("SELECT count(*) FROM run_samples WHERE correct AND run = ?", run)
        assert total(client, run=run, outcome="right") == right
        return right

    before = check("r")
    project.run("--grounder", "annotated", name="borrower")  # half of whose results are r's
    assert check("borrower") > check("r") == before
    with project.db.open_to_write() as connection:  # as when another run answers its requests
        connection.execute("CREATE TABLE aside AS FROM _results; DELETE FROM _results")
    assert check("r") == 0
    with project.db.open_to_write() as connection:
        connection.execute("INSERT INTO _results SELECT * REPLACE (NULL AS paid_by) FROM aside")
    assert check("r") == before
    with project.db.open_to_write() as connection:
        connection.execute("UPDATE _samples SET answer = options[1]")
    assert check("r") != before


@pytest.mark.soak
def test_a_samples_page_gives_the_reason_that_its_whole_run_does(project):
    project.add(images=2)
    project.run("--limit", 3, model=TALKER)
    project.run(model=TALKER, name="borrower")
    client, reasons = create_app(project.db).test_client(), []
    for row in project.db.rows("SELECT run, sample_id FROM run_samples"):
        reasons.append(trace_sample(project.db, row["run"], row["sample_id"]).reason)
        assert reasons[-1] in html.unescape(page(client, "/sample", run=row["run"], id=row["sample_id"]))
    assert len(set(reasons)) > 3 and any("put down to" in reason for reason in reasons)


def test_views_are_the_models_own_and_a_missing_image_is_a_placeholder(project):
    project.add(images=2)
    project.run("--grounder", "annotated")
    client = create_app(project.db).test_client()
    served = Image.open(io.BytesIO(client.get("/image?run=r&position=0&role=marker").data))
    seen = {(row["sample_id"], row["role"]): image for row, image in project.scores_with_images()}
    assert served.tobytes() == seen["s0", "marker"].tobytes()
    (project.folder / "0.png").unlink()
    load.cache_clear()
    assert b"image not available" in client.get("/image?run=r&position=0&small=1").data
