"""Searching a run's samples, filtering them by metadata and grading rule, and what the list and the cards say."""

import html
import re
from collections import Counter

import pytest
from selenium.webdriver import Keys

from seerdb.reports.explorer.app import create_app
from tests.support.browser import chromium, explorer
from tests.support.clips import write_clip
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


class Estimator:
    def predict(self, image_path, question, image_bytes=None):
        return "10"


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
    assert ids(client, search="NUMBER 1") == ["q1", "q10", "q11"] and not ids(client, search="d.pth")
    assert not ids(client, search="[(\\")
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


def test_under_a_policy_a_search_reads_that_policys_reply_alone(site):
    _, client = site
    assert ids(client, search="no image") == ids(client, search="no image", policy="blind") == list(RULES)
    assert not ids(client, search="no image", policy="direct") and not ids(client, search="depth", policy="blind")
    assert ids(client, search="number 11", policy="blind") == ["q11"]


@pytest.mark.parametrize("query", [{}, {"meta.category": "b", "policy": "blind"}, {"against": "r", "outcome": "fixed"}])
def test_an_outcome_is_offered_with_what_it_leaves(site, query):
    _, client = site
    offered = counts(page(client, run="r", **query), "outcome")
    assert offered == {outcome: len(ids(client, **(query | {"outcome": outcome}))) for outcome in offered}
    assert offered["unparsed"] == 4 and not offered.keys() & {"invalid", "pending"}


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
        browser.find_element("name", "search").send_keys("number")
        browser.execute_script("return refresh()")  # as when a live run stores an answer
        browser.switch_to.active_element.send_keys(" 1", Keys.ENTER)
        wait_until(lambda: read("#total", "innerText") == "3", 10)

        browser.get(f"{address}sample?run=r&id=q1")
        height, bottom = browser.execute_script("return innerHeight"), "getBoundingClientRect().bottom"
        assert read(".reply pre", "offsetHeight") > height
        assert all(0 < read(part, bottom) <= height for part in ("h1", ".evidence img", "p.verdict", ".reply pre"))


def test_an_estimate_gives_its_mean_relative_accuracy(project):
    """Each reply is 10. Against 12 that is a sixth too little, within 7 of the 10 bounds from 0.5 down to 0.05."""
    golds = zip(question_rows(project.folder, 3), ("10", "12", "100"), strict=True)
    project.add(rows=[row | {"question": f"How far is {row['id']}?", "answer": gold} for row, gold in golds])
    project.run(method="qa", model=f"{__name__}:Estimator")
    with project.db.open_to_write() as connection:
        entry = '{"benchmark": {"title": "Bench", "official": {"metric": "mra"}}}'
        connection.execute("UPDATE _datasets SET summary = json_merge_patch(summary, ?)", [entry])
    client = create_app(project.db).test_client()
    assert re.findall("[✓◐✗][^<]*", page(client, run="r")) == ["✓ 10", "◐ scores 0.70: 10, gold 12", "✗ 10, not 100"]
    assert "0.70, by mean relative accuracy" in page(client, "/sample", run="r", id="q1")


@pytest.mark.soak
def test_a_video_is_not_called_an_image(project):
    write_clip(project.folder / "a.mp4", 8)
    project.add(rows=[{"id": f"v{n}", "video": "a.mp4", "question": f"Frames {n}?", "answer": "0"} for n in range(2)])
    for name, model, setting in (
        ("plain", "clips:Watcher", "controls=single_frame"),
        ("talk", "chatter:Chatter", "system=Be brief."),
    ):
        project.run("--set", "frames=4", "--set", setting, method="qa", model=f"tests.support.{model}", name=name)
        client = create_app(project.db).test_client()
        for url in (f"/samples?run={name}&view=list", f"/sample?run={name}&id=v0"):
            said = re.sub(
                r"<header.*?</header>|<select.*?</select>|<[^>]*>", " ", page(client, url), flags=re.S
            ).lower()
            assert "video" in said and "image" not in said, url
