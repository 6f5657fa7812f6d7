"""Real runs' summaries, their report page, the leaderboard's blocks, and RECAP at a user's choices."""

import math
import re

import numpy as np
import pytest
from bs4 import BeautifulSoup
from scipy import stats

from seerdb.core.errors import InputError
from seerdb.reports.folder import write_folder
from seerdb.reports.plots.catalog import report_plots
from seerdb.reports.render.formats import render
from seerdb.reports.tables import catalog
from seerdb.reports.tables.request import table_request
from tests.support.project import TALKER
from tests.support.reports import built
from tests.support.tables import relation_rows


@pytest.fixture(scope="module")
def study(new_project):
    project = new_project()
    project.add("d", relation_rows(project.folder, images=10, statements=1.0, seed=2))
    project.run(model=TALKER, name="s")
    project.run(method="recap", model=TALKER, name="c")
    for name, more in (("whole", ()), ("few", ("--limit", "5"))):
        project.run("--set", "answer=likelihood", *more, method="qa", model=TALKER, name=name)
    with project.db.open_to_read():
        yield project


def answers(study):
    """With the risk `confidence`, in the dataset's order."""
    return study.rows(
        "SELECT image_id, value, said_yes <> negative AS is_right FROM _risks "
        "WHERE risk = 'confidence' AND template = 'canonical' ORDER BY position"
    )


def selective_accuracy(rows, coverage):
    kept = sorted(rows, key=lambda row: row["value"])[: math.ceil(round(len(rows) * coverage, 9))]
    return sum(row["is_right"] for row in kept) / len(kept)


def test_recap_takes_a_coverage(study):
    expected = selective_accuracy(answers(study), 0.3)
    assert expected != selective_accuracy(answers(study), 0.8)
    main = built(study, "recap_main", coverage=0.3)
    [row] = [row for row in main.records() if row["risk"] == "confidence"]
    assert row["selective_accuracy"] == pytest.approx(expected) and main.title.endswith("at 30% coverage")
    [row] = built(study, "recap_scale", coverage=0.3).records()
    assert row["confidence_selective_accuracy"] == pytest.approx(expected)
    for name in ("recap_family", "recap_relation", "recap_ablation"):
        table = built(study, name, coverage=0.3)
        assert {row["coverage"] for row in table.records()} == {0.3} and "At 30% coverage." in table.notes


def test_recap_takes_draws_and_a_seed(study):
    rows = answers(study)
    images = sorted({row["image_id"] for row in rows})
    values = [
        selective_accuracy([row for row in rows for place in drawn if images[place] == row["image_id"]], 0.5)
        for drawn in np.random.RandomState(7).randint(len(images), size=(30, len(images)))
    ]
    intervals, paired = (
        built(study, name, draws=30, seed=7, coverage=0.5) for name in ("recap_intervals", "recap_paired")
    )
    first = intervals.records()[0]
    assert (first["risk"], first["metric"]) == ("confidence", "selective_accuracy")
    tail = stats.norm.cdf(np.sqrt(10 / 9) * stats.t.ppf(0.025, 9))
    assert [first["low"], first["high"]] == pytest.approx(np.quantile(values, [tail, 1 - tail]))
    assert first["value"] == paired.records()[0]["other"] == pytest.approx(selective_accuracy(rows, 0.5))
    assert re.match(r"At 50% coverage.*30 draws, seed 7", intervals.notes[0])


def test_long_diagnostics_print_as_a_row_a_run(study):
    sweep, veto = built(study, "sweep"), built(study, "recap_veto", draws=20)
    [short] = sweep.summary.records()
    by_tau = {row["tau"]: row["accuracy"] for row in sweep.records()}
    assert (short["accuracy_at_25"], short["accuracy_best"]) == (by_tau[0.25], max(by_tau.values()))
    [short] = veto.summary.records()
    accuracies = [row["selective_accuracy"] for row in veto.records()]
    assert short["selective_accuracy_mean"] == pytest.approx(np.mean(accuracies))
    assert short["selective_accuracy_sd"] == pytest.approx(np.std(accuracies))
    for table, rows in ((sweep, 101), (veto, 20)):
        assert render([table], "latex").count(r"\caption") == 1
        assert f"has all {rows} rows" in render([table], "latex")
        assert len(render([table], "csv").splitlines()) == rows + 1


def test_the_leaderboard_sets_apart_runs_of_different_n(study):
    table = built(study, "leaderboard")
    right = dict(study.tuples("SELECT run, count_if(correct)::INT FROM run_samples WHERE run <> 'few' GROUP BY run"))
    ranks = {run: 1 + sum(other > own for other in right.values()) for run, own in right.items()}
    assert {row["run"]: row["rank"] for row in table.records()} == ranks | {"few": 1} and len(ranks) == 3
    for format in ("md", "latex", "html"):
        unfolded = render([table], format).partition("<details>")[0]
        assert re.findall(r"d, n = (\d+)", unfolded) == [str(table.records()[0]["n"]), "5"]
    assert re.search(r"\n\n.*few", render([table], "table"))


def test_the_page_has_contents_plots_files_and_folds(study, tmp_path):
    tables = [built(study, name) for name in ("sweep", "integrity", "leaderboard")]
    with catalog.reporting(study.db) as context:
        plots = {"sweep": report_plots(context)["sweep"]}
    with pytest.raises(InputError, match="prints the name 'dd'"):
        request = table_request({"names": {"dd": "D"}})
        request.share(request.given())
        write_folder(tables, tmp_path, ["csv"], {}, once_drawn=request.refuse_unused_by_all)
    assert not list(tmp_path.iterdir())
    write_folder(tables, tmp_path, ["csv", "html"], plots, {"sweep": "seer", "leaderboard": "qa"})
    page = BeautifulSoup((tmp_path / "index.html").read_text(), "html.parser")
    assert [heading.text for heading in page.select("section > h2")] == ["seer", "qa", "All methods"]
    for link in (link["href"] for link in page.select("a")):
        assert page.find(id=link[1:]) if link.startswith("#") else (tmp_path / link).is_file()
    assert [image["src"] for image in page.select("#sweep .beside img")] == ["sweep.png"]
    assert len(page.select("#sweep details details:not([open]) tbody tr:has(td)")) == 101
    assert page.select_one("#leaderboard td:first-child mark").text.startswith("limited to 5")
    assert not page.script
