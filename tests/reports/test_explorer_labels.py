"""Labels in the explorer: who may write them, how they filter and count, and the keys that give them."""

import shutil
from collections import Counter

import pytest
from bs4 import BeautifulSoup
from selenium.webdriver import ActionChains, Keys

from seerdb.reports.explorer.app import create_app
from tests.support.browser import chromium, explorer
from tests.support.project import TALKER, Project, wait_until
from tests.support.reports import number, page

EVIL = "<script>alert(1)</script>"
STORED = "SELECT sample_id, label, label_value FROM sample_labels ORDER BY ALL"


@pytest.fixture(scope="module")
def original(new_project):
    project = new_project()
    project.add(images=4, per_image=3)
    for name in ("r", "second", "third"):
        project.run(model=TALKER, name=name)
    return project


@pytest.fixture
def study(original, tmp_path):
    shutil.copy(original.db.path, tmp_path)
    return Project(tmp_path)


def test_a_write_is_taken_from_the_explorers_own_pages_alone(study):
    client, change = create_app(study.db).test_client(), {"dataset": "d", "id": "s0", "label": "failure=depth"}
    for origin in (
        None,
        "null",
        "http://other.test",
        "http://localhost:9",
        "https://localhost",
        "http://localhost.test",
    ):
        assert client.post("/label", data=change, headers={"Origin": origin} if origin else {}).status_code == 403
    assert (
        client.post("/label", data=change, headers={"Origin": "http://other.test", "Host": "other.test"}).status_code
        == 400
    )
    assert client.get("/label", query_string=change).status_code == 405
    own = {"Origin": "http://localhost"}
    assert "no sample 'x'" in client.post("/label", data=change | {"id": "x"}, headers=own).json["problem"]
    assert not study.tuples(STORED)
    assert client.post("/label", data=change, headers=own).status_code == 204
    assert study.tuples(STORED) == [("s0", "failure", "depth")]


def test_the_table_counts_each_value_and_its_links_open_those_samples(study):
    values = {"s0": "depth", "s1": "depth", "s2": "depth", "s5": f"a={EVIL}&", "s7": f"a={EVIL}&"}
    for value in set(values.values()):
        study.cli("label", "d", *(each for each in values if values[each] == value), f"failure={value}", "--note", EVIL)
    client = create_app(study.db).test_client()
    verdicts = study.tuples("SELECT sample_id, correct FROM run_samples WHERE run = 'r'")
    counts = Counter((values.get(sample, "not labelled"), correct) for sample, correct in verdicts)
    wrong = [sample for sample, correct in verdicts if not correct]
    text = page(client, "/labels", run="r")
    rows = BeautifulSoup(text, "html.parser").select("[data-label=failure] tbody tr")
    assert len(rows) == 3 and EVIL not in text
    for row in rows:
        value, *cells = (cell.text for cell in row("td"))
        right, missed = counts[value, True], counts[value, False]
        assert cells == [str(right + missed), str(right), str(missed), f"{100 * missed / len(wrong):.1f}"]
        for link in row("a"):
            assert number("total", client.get(link["href"]).text) == int(link.text)
    gallery = page(client, "/samples", run="r", outcome="wrong", label="failure=depth")
    options = BeautifulSoup(gallery, "html.parser").select("[name=label] option")
    assert f"no failure ({counts['not labelled', False]})" in [option.text for option in options]
    assert EVIL not in gallery + page(client, "/sample", run="r", id="s5")
    assert "Did you mean" in client.get("/samples?run=r&label=failur").text

    # The three runs are alike, so all that they answer wrongly is disputed.
    links = BeautifulSoup(page(client, "/disputed", run="r"), "html.parser").select("tbody a")
    assert sorted(link.text for link in links) == sorted(wrong)


def test_a_label_keeps_its_digit_whatever_becomes_of_the_others(study):
    client = create_app(study.db).test_client()

    def digits_after(*changes):
        for sample, change in changes:
            client.post("/label", data={"dataset": "d", "id": sample, **change}, headers={"Origin": "http://localhost"})
        bar = BeautifulSoup(page(client, "/sample", run="r", id="s0"), "html.parser")
        return "".join(button["value"] for button in bar.select(".label[data-key]"))

    assert digits_after(("s0", {"label": "f=a"}), ("s1", {"label": "f=b"}), ("s2", {"label": "f=a"})) == "ab"
    assert digits_after(("s0", {"label": "f=c"})) == "abc"  # b is now the oldest in use
    assert digits_after(("s1", {"remove": "f"})) == "abc"
    assert digits_after(("s3", {"label": [f"{key}={key}" for key in "defghi"]})) == "abcdefghi"
    assert digits_after(("s4", {"label": ["j=j", "k=k"]})) == "ajcdefghi"


@pytest.mark.soak
def test_keys_label_the_samples_while_stepping_through_and_the_labels_outlast_the_explorer(study):
    study.cli("label", "d", "s0", "failure=depth")

    def press(*keys):
        ActionChains(browser).send_keys(*keys).perform()

    def shows(selector, text):
        script = "return document.readyState == 'complete' && document.querySelector(arguments[0])?.innerText"
        wait_until(lambda: browser.execute_script(script, selector) == text, 30)

    with chromium() as browser:
        with explorer(study) as address:
            browser.get(f"{address.rstrip('/')}/sample?run=r&id=s1&label=failure=")
            press("l", "failure=", Keys.ENTER)
            wait_until(
                lambda: "needs one value" in browser.find_element("css selector", "#label-form .warning").text, 30
            )
            press("junk", Keys.ENTER)
            shows("#labels [aria-pressed=true]", "2 failure: junk")
            press("j")
            shows("#sample-id", "s2")
            # All at once, so that the last key comes before the next sample does.
            keys = "for (const key of '221j2') document.body.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}))"
            browser.execute_script(keys)
            shows("#sample-id", "s3")
            press("n", "look 1 j", Keys.ENTER)
            shows("#sample-note", "N Note: look 1 j")
        press("1")
        shows("#label-trouble", "Not saved. The explorer does not answer.")
        with explorer(study) as address:
            browser.get(f"{address.rstrip('/')}/sample?run=second&id=s2")
            shows("#labels [aria-pressed=true]", "1 failure: depth")
    failures = [("s0", "failure", "depth"), ("s1", "failure", "junk"), ("s2", "failure", "depth")]
    assert study.tuples(STORED) == [*failures, ("s3", "note", "look 1 j")]


@pytest.mark.soak
def test_x_excludes_disputed_samples_while_stepping_through_them(study):
    [(first,), (second,), *_] = study.tuples(
        "SELECT sample_id FROM disputed_samples JOIN samples USING (sample_id) ORDER BY position"
    )

    def press(key, selector, text):
        ActionChains(browser).send_keys(key).perform()
        script = "return document.readyState == 'complete' && document.querySelector(arguments[0])?.innerText"
        wait_until(lambda: browser.execute_script(script, selector) == text, 30)

    with chromium() as browser, explorer(study) as address:
        browser.get(f"{address.rstrip('/')}/disputed?run=r")
        browser.get(browser.find_element("link text", first).get_attribute("href"))
        press("x", "#exclude", "X Excluded from tables")
        press("j", "#sample-id", second)
        press("x", "#exclude", "X Excluded from tables")
        press("k", "#sample-id", first)
        press("x", "#exclude", "X Exclude")
    assert study.tuples(STORED) == [(second, "excluded", "true")]
