"""The explorer in a real browser: Back, reload, and pages that stay open while runs start, die and finish."""

import pytest
from selenium.webdriver import Keys

from tests.support.browser import chromium, explorer
from tests.support.project import TALKER, wait_until
from tests.support.reports import further
from tests.support.tables import relation_rows, write_image

RUN = ("run", "seer", "--dataset", "d", "--model", TALKER, "--set", "tau=0.625")


class Tab:
    def __init__(self, browser, address):
        self.browser, self.address = browser, address

    def open(self, path):
        self.browser.get(self.address.rstrip("/") + path)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def read(self, selector, field="innerText"):
        """In one step, since the page may replace an element at any time."""
        script = "return document.querySelector(arguments[0])?.[arguments[1]] ?? ''"
        return self.browser.execute_script(script, selector, field)

    def shows(self, selector, text):
        wait_until(lambda: self.read(selector) == str(text), 60)

    def flag(self):
        self.browser.execute_script("document.body.title = 'never reloaded'")

    def is_flagged(self):
        return bool(self.read("body", "title"))


@pytest.fixture(scope="module")
def site(new_project):
    project = new_project()
    project.add(images=20, per_image=3)
    project.run("--set", "tau=0.625", model=TALKER)
    with chromium() as browser, explorer(project) as address:
        yield project, Tab(browser, address)


def test_back_reload_and_arrow_keys_keep_the_controls_and_the_gallery_together(site):
    project, tab = site

    def agrees(condition, **controls):
        tab.shows("#total", project.value(f"SELECT count(*) FROM run_samples WHERE run = 'r' AND {condition}"))
        for name in ("outcome", "source"):
            wait_until(lambda name=name: tab.read(f"[name={name}]", "value") == controls.get(name, ""), 10)
            assert (f"{name}=" in tab.browser.current_url) == (name in controls)

    tab.open("/samples?run=r")
    tab.flag()
    tab.find("[name=outcome]").send_keys(Keys.ARROW_DOWN)
    agrees("correct", outcome="right")
    tab.browser.switch_to.active_element.send_keys(Keys.ARROW_DOWN)
    agrees("NOT correct", outcome="wrong")
    assert tab.is_flagged()
    tab.find("[name=source] [value=geometry]").click()
    agrees("NOT correct AND source = 'geometry'", outcome="wrong", source="geometry")
    tab.browser.back()
    agrees("NOT correct", outcome="wrong")
    tab.browser.back()  # both arrow keys are one step
    agrees("true")
    tab.browser.forward()
    agrees("NOT correct", outcome="wrong")

    tab.find(".gallery a").click()
    first = tab.find("#sample-id").text
    wait_until(lambda: tab.browser.execute_script("return [...document.images].some(image => image.naturalWidth)"))
    tab.find("body").send_keys(Keys.ARROW_RIGHT)
    wait_until(lambda: tab.read("#sample-id") not in ("", first))
    wrong = project.tuples("SELECT sample_id FROM run_samples WHERE run = 'r' AND NOT correct ORDER BY position")
    assert [(first,), (tab.read("#sample-id"),)] == wrong[:2]
    tab.browser.back()
    tab.browser.back()
    agrees("NOT correct", outcome="wrong")
    tab.find("[name=source] [value=full]").click()
    agrees("NOT correct AND source = 'full'", outcome="wrong", source="full")
    tab.browser.refresh()
    agrees("NOT correct AND source = 'full'", outcome="wrong", source="full")

    tab.open("/run?run=r")
    tab.find("td[data-column=fixed] a").click()
    agrees("correct AND NOT baseline_correct")
    tab.find("[name=source] [value=geometry]").click()
    agrees("correct AND NOT baseline_correct AND source = 'geometry'", source="geometry")
    tab.find("[name=cell]").click()
    agrees("source = 'geometry'", source="geometry")
    assert [entry for entry in tab.browser.get_log("browser") if "favicon" not in entry["message"]] == []


def test_the_slider_starts_at_the_runs_own_tau_and_says_when_it_has_no_answer(site):
    project, tab = site
    tab.open("/run?run=r")
    tab.shows("[data-sweep=tau]", 0.625)
    assert tab.read("[data-sweep=accuracy]") == tab.read("td[data-column=seer]")
    tab.find("#tau").send_keys(Keys.HOME)
    tab.shows("[data-sweep=tau]", 0)
    tab.browser.refresh()
    lowest = project.value("SELECT geometry_coverage FROM seer_sweep WHERE run = 'r' AND tau = 0")
    tab.shows("[data-sweep=geometry_coverage]", f"{lowest:.1f}")
    assert "%, with precision " in tab.read("#at-slider")

    tab.browser.set_network_conditions(offline=True, latency=0, throughput=-1)
    try:
        tab.find("#tau").send_keys(Keys.END)
        tab.shows("#slider-trouble", "There are no numbers for tau 1. The explorer does not answer.")
        assert tab.read("#at-slider", "hidden")
        wait_until(lambda: "out of date" in tab.read("#trouble"))
    finally:
        tab.browser.delete_network_conditions()
    tab.shows("[data-sweep=tau]", 1)
    assert tab.read("#trouble", "hidden") and not tab.read("#at-slider", "hidden")


def test_on_an_unfinished_run_the_slider_shows_what_seer_at_gives(site, monkeypatch):
    project, tab = site
    monkeypatch.setenv("FAKE_FAIL", "Where is the (cup|cat|dog)")
    project.run("--grounder", "annotated", "--limit", 30, "--set", "params.seed=2", name="failing", code=1)
    [(accuracy, answered)] = project.tuples(
        "SELECT 100 * avg(correct::INT), count(correct) FROM seer_at(0.2) WHERE run = 'failing'"
    )
    tab.open("/run?run=failing&tau=0.2")
    tab.shows("[data-sweep=accuracy]", f"{accuracy:.1f}")
    assert f"of the {answered} answered samples" in tab.read("#at-slider") and 0 < answered < 30


@pytest.mark.parametrize("address", ["/samples?run=again", further("/sample?run=again&id=s0")])
def test_an_open_page_gets_the_images_of_a_run_that_is_made_again(site, address):
    project, tab = site

    def make(width):
        write_image(project.folder / "again.png", (width, 48))
        project.add(name := f"wide{width}{len(address)}", [relation_rows(project.folder)[0] | {"image": "again.png"}])
        project.run("--grounder", "annotated", dataset=name, name="again")

    make(64)
    tab.open(address)
    wait_until(lambda: tab.read("main img", "naturalWidth") == 64, 60)
    tab.browser.execute_script("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")
    project.cli("delete", "run", "again")  # unseen, as in a tab that is not in front
    make(80)
    tab.browser.execute_script("delete document.hidden")
    wait_until(lambda: tab.read("main img", "naturalWidth") == 80, 60)
    project.cli("delete", "run", "again")


def test_an_open_page_follows_a_run_that_starts_is_killed_and_finishes(site):
    project, tab = site
    tab.open("/")
    tab.flag()
    run = project.spawn(*RUN, "--set", "params.seed=1", "--name", "late", env={"FAKE_LATENCY": "1"})
    try:
        tab.shows("[data-run=late] .state", "running")
        assert tab.is_flagged() and tab.read("[data-run=r] .state") == "complete"
        tab.open("/run?run=late")
        tab.flag()
    finally:
        run.kill()
        run.communicate()
    tab.shows(".state", "stopped")
    assert tab.read("td[data-column=marks]") == "incomplete" and int(tab.read("td[data-column=pending]")) > 0

    project.cli("resume", "late")
    tab.shows(".progress span", "60/60 samples")
    [final] = project.rows("FROM seer_main WHERE run = 'late' AND family = 'all'")
    assert [tab.read(f"td[data-column={column}]") for column in ("seer", "pending")] == [f"{final['seer']:.1f}", "0"]
    tab.shows("[data-sweep=accuracy]", f"{final['seer']:.1f}")
    assert tab.is_flagged()
