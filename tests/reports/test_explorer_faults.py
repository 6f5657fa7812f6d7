"""Addresses that the explorer must refuse or make sense of, and pages that must stay true in a browser."""

import re
import subprocess
import sys
import threading

import pytest
from selenium.webdriver.support.select import Select

from seerdb.reports.explorer.app import create_app, create_server
from tests.support.browser import chromium
from tests.support.project import TALKER, wait_until
from tests.support.reports import page
from tests.support.tables import question_rows

NOTEBOOK = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"


@pytest.fixture(scope="module")
def site(new_project):
    project = new_project()
    project.add(rows=question_rows(project.folder, 26))
    for name, seed in (("a", 0), ("b", 1), ("plain", 0)):
        controls = [] if name == "plain" else ["--set", "controls=blind"]
        project.run("--set", f"params.seed={seed}", *controls, method="qa", model=TALKER, name=name)
    return project, create_app(project.db).test_client()


def test_runs_that_share_a_cell_get_rows_of_their_own_or_a_choice_of_field(site):
    _, client = site
    assert set(re.findall(r'href="/samples\?run=(\w+)', page(client, "/main-table"))) == {"a", "b", "plain"}
    problem, _, remedies = client.get("/main-table?rows=model").text.partition('id="remedies"')
    assert "fall into one cell" in problem and "--" not in problem.partition('id="problem"')[2]
    [link] = re.findall(r'href="([^"]+)">setting.controls<', remedies)
    assert page(client, link).count('href="/samples?') == 3


def test_a_control_differs_only_from_its_namesake(site):
    project, client = site
    query = "SELECT sample_id, prediction FROM decisions WHERE policy = 'blind' AND run = ?"
    ours, theirs = (dict(project.tuples(query, run)) for run in "ab")
    found = re.findall(r'class="tick" value="(\w+)"', page(client, run="a", policy="blind", differs="b"))
    assert set(found) == {each for each in ours if ours[each] != theirs[each]} != set()
    lacking = page(client, run="a", policy="blind", differs="plain")
    assert 'id="total">0<' in lacking and "lacks the control blind" in lacking


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("outcom=wrong", "Did you mean &#39;outcome&#39;?"),
        ("tau=0.5", "Unknown filter"),
        ("policy=blnd", "Did you mean &#39;blind&#39;?"),
        ("answer=maybe", "Known: no, yes."),
        ("prediction=maybe", "Known: no, yes."),
        ("risk=confidence", "This run has none."),
        ("coverage=0.5", "choose a risk too"),
    ],
)
def test_an_unknown_filter_gets_a_message(site, query, message):
    for address in ("/samples?run=a", "/sample?run=a&id=q0"):
        reply = site[1].get(f"{address}&{query}")
        assert reply.status_code == 404 and message in reply.text and 'href="/samples?run=a"' in reply.text


@pytest.mark.soak
def test_forms_and_pages_stay_true_in_a_browser(site):
    project, _ = site
    server = create_server(project.db, 0)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.port}"
    with chromium() as browser:

        def find(selector):
            return browser.find_element("css selector", selector)

        browser.get(f"{address}/main-table?rows=run")
        find("[name=rows]").send_keys(", policy\n")
        wait_until(lambda: "policy" in browser.current_url)
        browser.back()
        wait_until(lambda: find("[name=rows]").get_property("value") == "run", 10)

        browser.get(f"{address}/samples?run=a")
        find(".tick").click()
        Select(find("#figure [name=beside]")).select_by_value("b")
        Select(find("#figure [name=width]")).select_by_visible_text("column")
        browser.get(find("a[rel=next]").get_property("href"))
        assert [find(f"#figure [name={name}]").get_property("value") for name in ("beside", "width")] == ["b", "column"]

        command = [sys.executable, "-c", NOTEBOOK, project.db.path]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as notebook:
            notebook.stdout.readline()
            browser.get(f"{address}/sample?run=a&id=q3")
            assert "is held open" in find("main").text
        assert find("#sample-id").text == "q3"
        wait_until(lambda: browser.title.startswith("q3"), 10)
    server.shutdown()


@pytest.mark.soak
def test_an_audits_card_fits_the_window(project):
    project.add(images=2)
    project.run()
    with chromium() as browser:
        for kind in ("grounding", "semantic"):
            project.cli("audit", "build", kind, "--run", "r", "--out", project.folder / kind, "--n", 2)
            for size in ((1280, 800), (1920, 1080)):
                browser.set_window_size(*size)
                browser.get(next((project.folder / kind).rglob("cards.html")).as_uri())
                parts = [browser.find_element("css selector", name).size["height"] for name in ("nav", "section")]
                assert sum(parts) <= browser.execute_script("return innerHeight"), (kind, size)
