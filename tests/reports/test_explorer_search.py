"""Searching a run's samples, filtering them by metadata and grading rule, and what the list and the cards say."""

import html
import re
from collections import Counter

import pytest
from selenium.webdriver import Keys

from seerdb.reports.explorer.app import create_app
from tests.support.browser import chromium, explorer
from tests.support.pointing import POINTER, masked_rows, plain_score, reply_to, scene
from tests.support.project import wait_until
from tests.support.reports import page
from tests.support.tables import question_rows

FIELD = "it's_a/b"
REPLIES = {
    "whole": "Yes.",
    "declared": "The shelf hides the cup.\n" * 80 + "Its DEPTH is <b>50%</b> of the Étagère's. The answer is no.",
    "none": "Hard to say.",
}
RULES = {f"q{n}": list(REPLIES)[n % 3] for n in range(12)}


class Replier:
    def predict(self, image_path, question, image_bytes=None):
        return REPLIES[RULES[f"q{re.search(r'[0-9]+', question)[0]}"]] if image_bytes else "I see no image."


@pytest.fixture(scope="module")
def site(new_project):
    project = new_project()
    rows = [
        row | {"category": "ab"[n < 4]} | ({FIELD: n % 4} if n else {})
        for n, row in enumerate(question_rows(project.folder, 12))
    ]
    project.add(rows=rows)
    project.run("--set", "grader=standard", "--set", "controls=blind", method="qa", model=f"{__name__}:Replier")
    return project, create_app(project.db).test_client()


def ids(client, **query):
    return re.findall(r'class="tick" value="(\w+)"', page(client, run="r", **query))


def counts(text, name):
    options = re.search(rf'name="{re.escape(name)}".*?</select>', html.unescape(text), re.S)[0]
    return {value: int(n) for value, n in re.findall(r'value="([^"]+)"[^<]*\((\d+)\)<', options)}


def test_a_search_finds_plain_text_in_any_case(site):
    _, client = site
    declared = [each for each, rule in RULES.items() if rule == "declared"]
    for text in ("depth", "éTAGÈRE'S", "<b>50%"):
        assert ids(client, search=text) == ids(client, search=text, search_in="replies", view="list") == declared
        assert not ids(client, search=text, search_in="questions")
    assert ids(client, search="NUMBER 1") == ["q1", "q10", "q11"] and not ids(client, search="d_pth")
    assert ids(client, search="number 1", outcome="unparsed") == ["q11"]
    listed = page(client, run="r", search="depth", view="list")
    assert listed.count("<mark>DEPTH</mark> is &lt;b&gt;50%") == len(declared)
    opened = page(client, re.search(r'href="(/sample\?[^"]+)"', listed)[1])
    assert "1 of 4" in opened and "<mark>DEPTH</mark>" in opened and "view=list" in opened


def test_each_count_is_what_its_choice_leaves(site):
    _, client = site
    text = page(client, run="r", field=FIELD, **{"meta.category": "b"})
    assert counts(text, "meta.category") == {"a": 8, "b": 4}
    assert counts(text, "rule") == Counter(RULES[f"q{n}"] for n in range(4))
    assert counts(text, f"meta.{FIELD}") == {"(none)": 1, "0": 0, "1": 1, "2": 1, "3": 1}
    assert ids(client, rule="whole", **{"meta.category": "b"}) == ["q0", "q3"]
    assert ids(client, **{f"meta.{FIELD}": "0"}) == ["q4", "q8"]
    assert list(counts(page(client, run="r", policy="blind"), "rule").values()) == [12]
    for query in ("meta.category=c", "meta.nope=a", "field=nope", "rule=nope", "view=nope", "search_in=nope"):
        assert "Unknown" in client.get(f"/samples?run=r&{query}").text


def test_a_partly_right_card_gives_its_score(project):
    project.add(rows=masked_rows(project.folder, 10))
    project.run(method="qa", model=POINTER)
    client = create_app(project.db).test_client()
    scores = [plain_score(reply_to(n), scene(n)[1] / 255) for n in range(10)]
    partial = {n: f"{score:.2f}" for n, score in enumerate(scores) if 0 < score < 1}
    for view in ("gallery", "list"):
        assert re.findall(r"◐ scores ([\d.]+)", page(client, run="r", view=view)) == list(partial.values()) != []
    assert f"Partly right: it scores {partial[min(partial)]}" in page(client, "/sample", run="r", id=min(partial))


@pytest.mark.soak
def test_in_a_browser_a_search_is_in_the_address_and_a_sample_fits_the_first_screen(site):
    with chromium() as browser, explorer(site[0]) as address:

        def read(selector, field):
            return browser.execute_script(f"return document.querySelector(arguments[0]).{field}", selector)

        browser.set_window_size(1280, 800)
        browser.get(f"{address}samples?run=r&view=list")
        browser.find_element("name", "search").send_keys("depth", Keys.ENTER)
        wait_until(lambda: read("#total", "innerText") == "4", 10)
        assert browser.current_url.endswith("?run=r&view=list&search=depth")
        browser.back()
        wait_until(lambda: (read("#total", "innerText"), read("[name=search]", "value")) == ("12", ""), 10)

        browser.get(f"{address}sample?run=r&id=q1")
        height, bottom = browser.execute_script("return innerHeight"), "getBoundingClientRect().bottom"
        assert read(".reply pre", "offsetHeight") > height
        assert all(0 < read(part, bottom) <= height for part in ("h1", ".evidence img", "p.verdict", ".reply pre"))
