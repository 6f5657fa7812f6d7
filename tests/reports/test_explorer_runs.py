"""The list of runs, a comparison of ticked ones, and what a run's page opens with."""

from dataclasses import replace

import pytest
from bs4 import BeautifulSoup

from seerdb.api.samples import Explorer
from seerdb.core.requests import Result
from seerdb.methods.registry import METHODS
from seerdb.reports.explorer import run_list
from seerdb.reports.explorer.app import create_app, create_server
from seerdb.store.querying import MethodsOnly
from seerdb.store.runs import get_run
from seerdb.store.spool import Spool
from tests.support import reports
from tests.support.browser import chromium, explorer
from tests.support.project import TALKER, wait_until
from tests.support.tables import question_rows

LONG = "a_very_long_name_" * 6
SCORED = ("--set", "answer=likelihood")


@pytest.fixture(scope="module")
def site(new_project):
    project = new_project()
    project.add(images=4)
    project.run(*SCORED, "--tag", "size=small", method="qa", model=TALKER, name="qa-10")
    project.run(
        *SCORED, "--tag", "size=large", "--set", "params.seed=3", "--limit", 7, method="qa", model=TALKER, name=LONG
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FAKE_FAIL", "S is the cat")
        project.run("--grounder", "annotated", name="failing", code=1)
    project.run("--set", "params.seed=5", method="qa", model=TALKER, name="qa-9")
    reports.forget(project, "qa-9", "true")
    return project, create_app(project.db).test_client()


def page(client, url="/", **query):
    return BeautifulSoup(reports.page(client, url, **query), "html.parser")


def column(soup, selector):
    return {
        row.select_one(".name a").text: getattr(row.select_one(selector), "text", "")
        for row in soup.select(".runs tbody tr")
    }


def names(client, **query):
    return [link.text for link in page(client, **query).select(".name a")]


def accuracies(project):
    return dict(project.tuples("SELECT run, 100 * avg(correct::INT) FROM run_samples GROUP BY run"))


def as_shown(values):
    return {run: "-" if value is None else f"{value:.1f}" for run, value in values.items()}


def test_scores_and_marks_are_the_main_tables_and_a_failed_run_is_not_a_stopped_one(site):
    project, client = site
    home, table = page(client), reports.built(project, "pivot", rows="run", cells=True)
    cells = {row["run"]: row["accuracy"] for row in table.records()}
    assert column(home, ".score") == as_shown(accuracies(project)) == as_shown(cells)
    marks = {"qa-10": "", LONG: "limited to 7 of 12", "failing": "incomplete, oracle", "qa-9": "incomplete"}
    assert column(home, ".mark") == marks
    assert column(home, ".state") == {"qa-10": "complete", LONG: "complete", "failing": "failed", "qa-9": "stopped"}


def test_search_filters_order_and_pages(site, monkeypatch):
    project, client = site
    assert names(client) == ["qa-9", "failing", LONG, "qa-10"]
    assert names(client, q="QA- talker", sort="run") == ["qa-9", "qa-10"]
    assert names(client, tag="size=large") == names(client, q="large") == [LONG]
    assert names(client, method="qa", state="stopped") == ["qa-9"] and names(client, state="running") == []
    for name in ("state", "dataset", "model", "method", "tag"):
        assert f"Unknown {name} &#39;zz&#39;" in client.get(f"/?{name}=zz").text
    offered = [option.text for option in page(client, method="qa", state="stopped").select("[name=state] option")]
    assert offered == ["Any state", "complete (2)", "stopped (1)"]
    values = accuracies(project)
    known = sorted(value for value in values.values() if value is not None)
    for order, expected in (("score", known), ("-score", known[::-1])):
        assert [values[run] for run in names(client, sort=order)] == [*expected, None]
    monkeypatch.setattr(run_list, "_PAGE", 3)
    following = page(client, sort="date", tick="failing").select_one("[rel=next]")["href"]
    assert list(column(page(client, following), ".score")) == ["qa-9"] and "tick=failing" in following
    assert "Unknown filter" in client.get("/?colour=red").text and "Unknown order" in client.get("/?sort=x").text


def test_ticked_runs_are_compared_with_the_first(site):
    project, client = site
    compared = page(client, page(client, tick=["qa-10", LONG]).select_one("#compare")["href"])
    [(fixed, broken)] = project.tuples(
        "SELECT count_if(b.correct > a.correct)::INT, count_if(b.correct < a.correct)::INT "
        "FROM run_samples a JOIN run_samples b USING (sample_id) WHERE a.run = 'qa-10' AND b.run = ?",
        LONG,
    )
    shown = [compared.select_one(f"#paired [data-column={name}]").text for name in ("n", "fixed", "broken")]
    assert shown == ["7", str(fixed), str(broken)]
    assert ["Tag", "size", "small", "large"] in [
        [cell.text for cell in row("td")] for row in compared.select("#differences tr")
    ]
    for link in compared.select(".links a, .title a"):
        assert client.get(link["href"]).status_code == 200, link
    assert "two runs or more" in client.get("/compare?tick=qa-10").text


def test_a_runs_page_opens_with_its_score_settings_and_tags_in_words(site):
    project, client = site
    own = page(client, "/run", run=LONG)
    assert own.select_one("#headline .score").text == as_shown(accuracies(project))[LONG]
    assert [tag.text for tag in own.select(".headline .tag")] == ["size=large"]
    settings = [each.text for each in own.select("#settings > dl > *")]
    assert settings[settings.index("params.seed") :][:3] == ["params.seed", "3", "An argument of the model's class."]
    assert not any(text.startswith("prompts") for text in settings) and "prompts.choice" in own.details.text
    assert not [each.text for each in own.select("th, .run-tables a") if "_" in each.text]
    assert "Samples, whether answered or not." in own.select_one(".meanings").text
    assert (
        "likelihood: the likeliest option"
        in page(client, "/run", run=LONG, table="qa_rules").select_one(".meanings").text
    )
    wrong = project.value("SELECT count_if(NOT correct) FROM run_samples WHERE run = ?", LONG)
    assert reports.number("total", reports.page(client, own.select_one(".action")["href"])) == wrong


def test_the_spool_is_counted_and_only_a_changed_run_is_scored_again(site, monkeypatch):
    project, client = site
    asked, headlines = [], run_list.headlines
    before = column(page(client), ".score")
    monkeypatch.setattr(run_list, "headlines", lambda context: asked.extend(context.runs) or headlines(context))
    results = [Result("1" * 32, reply="A"), Result("2" * 32, reply="B"), Result("3" * 32, error="no answer")]
    Spool(project.db).add_results(get_run(project.db, "qa-9"), results)
    assert page(client, "/run", run="qa-9").select_one("#spooled").text.startswith("2 more answers are in the spool")
    assert not page(client, "/run", run=LONG).select("#spooled")
    Spool(project.db).add_run(replace(get_run(project.db, "qa-9"), name="just begun"))
    assert "just begun" in page(client).select_one("#spooled").text
    Spool(project.db).discard()
    reports.forget(project, "qa-10", "position > 4")
    assert column(page(client), ".score") == as_shown(accuracies(project)) != before
    assert {run.run for run in asked} == {"qa-10"}


def test_a_page_opens_without_scores_that_would_keep_it_waiting_and_never_with_old_ones(project, monkeypatch):
    project.add(images=4)
    for seed, name in enumerate("ab"):
        project.run(*SCORED, "--set", f"params.seed={seed}", method="qa", model=TALKER, name=name)
    app = create_app(project.db)
    monkeypatch.setattr(run_list, "_SAMPLES_TO_WAIT_FOR", 11)

    def opened(url):
        return BeautifulSoup(app.test_client().get(url, headers={"Sec-Fetch-Mode": "navigate"}).text, "html.parser")

    assert len(opened("/").select(".scoring")) == 2
    run_list.score_ahead(app)
    assert column(opened("/"), ".score") == as_shown(accuracies(project)) and opened("/").body["data-version"]
    reports.forget(project, "a", "position > 4")
    for url in ("/", "/?sort=score", "/run?run=a", "/compare?tick=a&tick=b"):
        assert len(opened(url).select(".scoring")) == 1 and not opened(url).body["data-version"], url
    assert column(opened("/"), ".score") == as_shown(accuracies(project)) | {"a": ""}
    assert "scoring 1 run" in opened("/?sort=score").select_one("#unordered").text
    assert column(page(app.test_client()), ".score") == column(opened("/"), ".score") == as_shown(accuracies(project))


@pytest.mark.parametrize("method", METHODS)
def test_one_methods_decisions_have_every_column_and_all_of_its_rows(site, method):
    whole = site[0].db.query(
        "FROM _decisions SEMI JOIN (FROM _runs WHERE method = ?) USING (run_id) ORDER BY run, position, policy",
        [method],
    )
    alone = MethodsOnly(site[0].db, [method]).query("FROM _decisions ORDER BY run, position, policy")
    assert sorted(alone.column_names) == sorted(whole.column_names) and alone.select(whole.column_names).equals(whole)


def test_a_benchmarks_own_score_is_listed_with_why_it_is_not_official(project):
    project.add(rows=question_rows(project.folder, 8))
    project.run(*SCORED, "--limit", 7, method="qa", model=TALKER)
    client = create_app(project.db).test_client()
    assert column(page(client), ".number small") == {"r": "accuracy"}
    with project.db.open_to_write() as connection:
        entry = '{"benchmark": {"title": "Bench", "official": {"metric": "caa"}}}'
        connection.execute("UPDATE _datasets SET summary = json_merge_patch(summary, ?)", [entry])
    [cell], home = reports.built(project, "pivot", cells=True).records(), page(client)
    assert column(home, ".score") == as_shown({"r": cell["accuracy"]}) != as_shown(accuracies(project))
    assert column(home, ".mark") == {"r": cell["marks"]} == {"r": "limited to 7 of 8, not official"}
    assert column(home, ".number small") == {"r": "chance-adjusted accuracy"}


def test_a_benchmarks_control_is_its_listed_score(project):
    project.add(rows=[row | {"options": ["red", "blue"], "answer": "red"} for row in question_rows(project.folder, 8)])
    project.run(*SCORED, "--set", "controls=circular", method="qa", model=TALKER)
    with project.db.open_to_write() as connection:
        entry = '{"benchmark": {"title": "Bench", "official": {"policy": "circular"}}}'
        connection.execute("UPDATE _datasets SET summary = json_merge_patch(summary, ?)", [entry])
    circular = project.value("SELECT 100 * avg(correct::INT) FROM decisions WHERE policy = 'circular'")
    assert (
        column(page(create_app(project.db).test_client()), ".score")
        == as_shown({"r": circular})
        != as_shown(accuracies(project))
    )


@pytest.mark.soak
def test_in_a_browser_the_scores_follow_the_page(site, monkeypatch):
    project, _ = site
    monkeypatch.setattr(run_list, "_SAMPLES_TO_WAIT_FOR", 0)
    with chromium() as browser, Explorer(create_server(project.db, 0)) as served:
        browser.execute_cdp_cmd("Network.enable", {})
        browser.execute_cdp_cmd("Network.setBlockedURLs", {"urls": ["*.js"]})
        browser.get(f"{served.url}?sort=-score")
        assert len(browser.find_elements("css selector", ".scoring")) == 4
        browser.execute_cdp_cmd("Network.setBlockedURLs", {"urls": []})
        browser.refresh()
        browser.find_element("css selector", ".score")
        shown = BeautifulSoup(browser.page_source, "html.parser")
        assert column(shown, ".score") == as_shown(accuracies(project)) and not shown.select(".scoring, #unordered")


@pytest.mark.soak
def test_in_a_browser_the_address_has_the_search_filters_and_ticks_and_long_names_fit(site):
    project, _ = site
    with chromium() as browser, explorer(project) as address:

        def find(selector):
            return browser.find_element("css selector", selector)

        def shows(selector, text):
            script = "const found = document.querySelector(arguments[0]); return found?.value ?? found?.innerText"
            wait_until(lambda: browser.execute_script(script, selector) == text, 30)

        def fits():
            return browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")

        browser.get(address)
        assert fits()
        find("[name=tick][value=failing]").click()
        shows(".ticked .note", "Tick another run to compare them.")
        find("#search-runs").send_keys("talker qa-")
        shows("#total", "2")
        find("[name=tag] [value='size=small']").click()
        shows("#total", "1")
        browser.back()
        shows("#total", "2")
        shows("[name=tag]", "")
        browser.refresh()
        shows("#search-runs", "talker qa-")
        find("[name=tick][value=qa-10]").click()
        find("#compare").click()
        shows("h1", "2 runs compared")
        assert browser.current_url.endswith("tick=failing&tick=qa-10") and fits()
        browser.get(f"{address}run?run={LONG}")
        assert fits()
        assert [entry for entry in browser.get_log("browser") if "favicon" not in entry["message"]] == []
