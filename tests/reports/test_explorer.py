import html
import io
import os
import re

import duckdb
import pytest
from PIL import Image
from selenium.webdriver import Keys

from seerdb.evidence.images import load
from seerdb.reports.explorer.app import create_app
from tests.support.browser import chromium, chromium_paths, explorer
from tests.support.project import TALKER, wait_until
from tests.support.tables import relation_rows

EVIL = "<script>alert(1)</script>"


def test_in_a_browser_while_the_run_is_going(project):
    if not all(chromium_paths()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium and its driver are not installed")
    project.add(images=400, per_image=2)
    run = project.spawn("run", "seer", "--dataset", "d", "--model", TALKER, "--name", "r", env={"FAKE_LATENCY": "0.1"})
    try:
        with explorer(project) as address, chromium() as browser:

            def find(selector):
                return browser.find_element("css selector", selector)

            wait_until(lambda: project.rows("FROM seer_main WHERE family = 'all' AND fixed > 1"))
            browser.get(address)
            before = find(".progress span").text
            wait_until(lambda: find(".progress span").text != before)
            find("td a").click()
            assert find("td[data-column=marks]").text == "incomplete"

            wait_until(lambda: find("[data-sweep=tau]").text == "0.5")
            lowest = float(project.value("SELECT geometry_coverage FROM seer_sweep WHERE tau = 0"))
            find("#tau").send_keys(Keys.HOME)
            wait_until(lambda: find("[data-sweep=tau]").text == "0")
            shown = float(find("[data-sweep=geometry_coverage]").text)
            assert (
                lowest - 0.05 <= shown <= project.value("SELECT geometry_coverage FROM seer_sweep WHERE tau = 0") + 0.05
            )
            assert "tau=0" in browser.current_url

            find("td[data-column=fixed] a").click()
            find(".gallery a").click()
            first = find("#sample-id").text
            assert "outcome=fixed" in browser.current_url and find("#reason").text
            wait_until(
                lambda: browser.execute_script("return [...document.images].every(image => image.naturalWidth > 0)")
            )
            find("body").send_keys(Keys.ARROW_RIGHT)
            wait_until(lambda: f"id={first}&" not in browser.current_url)
            fixed = project.tuples(
                "SELECT sample_id FROM seer_evidence WHERE prediction = answer AND full_prediction IS DISTINCT FROM answer"
            )
            assert {(first,), (find("#sample-id").text,)} <= set(fixed)

            find("#gallery").click()
            find("select[name=source] option[value=geometry]").click()
            wait_until(lambda: "source=geometry" in browser.current_url)
            assert "outcome=fixed" in browser.current_url
            assert [entry for entry in browser.get_log("browser") if "favicon" not in entry["message"]] == []
        assert run.poll() is None
    finally:
        run.kill()
        run.communicate()


@pytest.fixture(scope="module")
def site(new_project):
    project = new_project()
    rows = relation_rows(project.folder, images=10)
    project.add(rows=[rows[0] | {"id": f"a/b?&{EVIL}", "subject": EVIL}, *(row | {"hard": True} for row in rows[1:])])
    project.add("statements", images=6, statements=1)
    project.run("--set", "reciprocal=true", "--set", "controls=auto_crop", model=TALKER)
    project.run(name=EVIL)
    project.run("--set", "probes=all", method="recap", dataset="statements", name="recap")
    project.run(method="qa", dataset="statements", model=TALKER, name="qa")
    return project, create_app(project.db).test_client()


def page(client, url, **query):
    reply = client.get(html.unescape(url), query_string=query or None)
    assert reply.status_code == 200 and EVIL not in reply.text, url
    return reply.text


def total(text):
    return int(re.search(r'id="total">(\d+)', text)[1])


@pytest.mark.parametrize("run", ["r", "recap", "qa"])
def test_every_table_opens_and_each_count_opens_that_many_samples(site, run):
    _, client = site
    checked = 0
    for tab in re.findall(r'href="(/run\?run=\w+&amp;table=\w+)"', page(client, "/run", run=run)):
        text = page(client, tab)
        cells = re.findall(
            r'data-column="(n|fixed|broken|accepted|unparsed|triggered)"[^>]*><a href="([^"]+)">(\d+)<', text
        )
        for _, link, count in cells[:: 1 + len(cells) // 8]:
            assert total(page(client, link)) == int(count), link
            checked += 1
        for plot in re.findall(r'src="(/plot[^"]+)"', text):
            assert client.get(html.unescape(plot)).data.startswith(b"\x89PNG")
    assert checked > 1
    assert 'id="reason"' in page(client, re.search(r'href="(/sample\?[^"]+)"', page(client, "/samples", run=run))[1])


def test_filters(site):
    project, client = site
    assert (
        total(page(client, "/samples", run="r", outcome="invalid"))
        == project.value("SELECT count(*) / 2 FROM boxes WHERE run = 'r' AND NOT valid")
        > 0
    )
    differing = "SELECT count(*) FROM (SELECT 1 FROM decisions WHERE policy = 'seer' "
    differing += "GROUP BY sample_id HAVING count(DISTINCT prediction) = 2)"
    assert total(page(client, "/samples", run="r", differs=EVIL)) == project.value(differing) > 0
    assert total(page(client, "/samples", run="r", tau=0.9, outcome="right")) == project.value(
        "SELECT sum(correct::INT) FROM seer_at(0.9) WHERE run = 'r'"
    )
    risks = [
        float(value)
        for value in re.findall(r"risk (-?\d\.\d\d)", page(client, "/samples", run="recap", risk="recap_selector"))
    ]
    assert len(risks) == 18 and risks == sorted(risks, reverse=True)
    assert total(page(client, "/samples", run="r", relation="' OR 1=1 --")) == 0


def test_text_is_escaped_and_only_known_things_are_served(site):
    project, client = site
    assert html.escape(EVIL) in page(client, "/") and html.escape(EVIL) in page(
        client, "/sample", run=EVIL, id=f"a/b?&{EVIL}"
    )
    (query := project.folder / "mine.sql").write_text("SELECT 1")
    for url in (
        "/run?run=nope",
        f"/run?run=r&table={query}",
        "/image?run=r&position=999",
        "/image?run=r&position=0&role=../x",
        "/tau?run=r&tau=x",
    ):
        assert client.get(url).status_code == 404, url
    assert client.get("/", headers={"Host": "evil.example"}).status_code == 400
    assert client.post("/").status_code == 405
    duckdb.connect(project.db.path).close()  # no lock is held between requests


def test_views_are_the_models_own_and_a_missing_image_is_a_placeholder(project):
    project.add(images=2)
    project.run("--grounder", "annotated")
    client = create_app(project.db).test_client()
    served = Image.open(io.BytesIO(client.get("/image?run=r&position=0&role=marker").data))
    assert (
        served.tobytes()
        == next(
            image for row, image in project.scores_with_images() if (row["sample_id"], row["role"]) == ("s0", "marker")
        ).tobytes()
    )
    (project.folder / "0.png").unlink()
    load.cache_clear()
    assert b"image not available" in client.get("/image?run=r&position=0&small=1").data
