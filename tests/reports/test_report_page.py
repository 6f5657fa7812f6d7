"""The report's index page: what it opens with, and how it looks in a browser."""

import pytest
from bs4 import BeautifulSoup

from seerdb.reports.folder import write_folder
from seerdb.reports.names import variants
from seerdb.reports.plots.figures import SMALL, Sheet
from seerdb.reports.plots.panels import WIDTHS
from seerdb.reports.tables.catalog import reporting
from tests.support.browser import chromium
from tests.support.project import TALKER
from tests.support.reports import built

NAMES = [f"{'a_long_name_' * 6}{seed}" for seed in range(5)]


@pytest.fixture(scope="module")
def study(new_project):
    project = new_project()
    project.add(images=6)
    for seed, name in enumerate(NAMES):
        project.run(
            "--set",
            f"params.seed={seed}",
            "--set",
            "answer=likelihood",
            "--display-name",
            name,
            method="qa",
            model=TALKER,
            name=name,
        )
    return project


def test_it_opens_with_the_best_runs_and_the_main_table(study, tmp_path):
    tables = [built(study, "qa_main"), built(study, "leaderboard"), built(study, "pivot", rows="run")]
    write_folder(tables, tmp_path, ["html"], {})
    page = BeautifulSoup((tmp_path / "index.html").read_text(), "html.parser")
    assert [article["id"] for article in page("article")] == ["best-runs", "pivot", "qa_main", "leaderboard"]
    right = dict(study.tuples("SELECT run, count_if(correct)::INT FROM run_samples GROUP BY run"))
    best = [run for run in NAMES if sum(other > right[run] for other in right.values()) < 3]
    shown = [cell.text for cell in page.select("#best-runs td:first-child")]
    assert shown == sorted(best, key=lambda run: -right[run]) and len(best) < len(NAMES)


def test_a_run_looks_the_same_in_a_plot_that_lacks_others(study):
    with reporting(study.db) as context:
        sheet = Sheet(facts={run.run: run for run in context.runs})
        assert list(variants(context.runs).values()) == [f"seed={seed}" for seed in range(5)]

    def looks(runs):
        series = sheet.series([{"run": run, "dataset": "d", "marks": ""} for run in runs])
        return {min(each.runs): each.line for each in series}

    every = looks(NAMES)
    assert looks(NAMES[3:]) == {run: every[run] for run in NAMES[3:]}
    assert len({str(look) for look in every.values()}) == len(NAMES)


@pytest.mark.soak
def test_in_a_browser_nothing_is_boxed_in_plots_are_readable_and_tables_fit(study, tmp_path):
    study.run(model=TALKER, name="seer")
    study.cli("report", "--out", tmp_path, "--format", "html", "--width", "page")
    with chromium() as browser:
        for name in ("leaderboard", "qa_main", "main", "pivot", "index"):
            browser.get((tmp_path / f"{name}.html").as_uri())
            assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth"), name
        boxed = "return [...document.querySelectorAll('.rows')].filter(box => box.scrollHeight > box.clientHeight + 1)"
        assert browser.execute_script(boxed) == []
        widths = browser.execute_script("return [...document.images].map(image => image.width)")
        assert widths and min(widths) / WIDTHS["page"] * SMALL / 72 >= 12
