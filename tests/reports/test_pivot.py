"""The main table, against a calculation in plain Python. Each image has one sample, so a test is McNemar's."""

import csv
import html
import io
import math
import re
from statistics import NormalDist

import pytest

from seerdb.core.errors import InputError
from seerdb.reports.context import RunFacts
from seerdb.reports.explorer.app import create_app
from seerdb.reports.names import folder_names, model_labels, natural_key
from seerdb.reports.render.formats import render
from seerdb.reports.statistics import holm_adjusted
from tests.support.project import TALKER
from tests.support.reports import built, further
from tests.support.tables import question_rows

N = 20
MODEL = f"{__name__}:Knower"
# By run: its dataset, its tag `step`, and the questions that it answers rightly.
KNOWN = {
    "a-500": ("a", "500", range(10)),
    "a-1000": ("a", "1000", range(20)),
    "a-2000": ("a", "2000", range(15)),  # better by itself, but not among six comparisons
    "b-500": ("b", "500", range(12)),
    "b-1000": ("b", "1000", range(1)),
    "b-2000": ("b", "2000", range(8, 20)),
}


class Knower:
    def __init__(self, step, **known):
        self.known = {dataset: range(*map(int, str(span).split("to"))) for dataset, span in known.items()}

    def predict(self, image_path, question, image_bytes=None):
        dataset, number = re.search(r"(\w) (\d+)", question).groups()
        return ["yes", "no"][(int(number) + (int(number) not in self.known[dataset])) % 2]


@pytest.fixture(scope="module")
def study(new_project):
    project = new_project()
    rows = question_rows(project.folder, N)
    for dataset in "ab":
        project.add(dataset, [row | {"question": f"Is {dataset} {n} even?"} for n, row in enumerate(rows)])

    def ask(name, dataset, step, *more, code=0):
        spans = [(own, known) for own, at, known in KNOWN.values() if at == step]
        params = [f"step={step}", *(f"{own}={known.start}to{known.stop}" for own, known in spans)]
        settings = [word for param in params for word in ("--set", f"params.{param}")]
        project.run(*settings, *more, method="qa", dataset=dataset, model=MODEL, name=name, code=code)

    for name, (dataset, step, _) in KNOWN.items():
        ask(name, dataset, step, "--tag", f"step={step}", "--tag", "part=grid")
    ask("short", "a", "1000", "--limit", 6, "--tag", "step=short")
    project.add("c", images=12, per_image=1)
    project.run(dataset="c", model=TALKER, name="c-seer")
    project.run("--set", "answer=likelihood", method="qa", dataset="c", model=TALKER, name="c-qa")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FAKE_FAIL", "b 3 even")
        project.run("--tag", "step=short", method="qa", dataset="b", model=TALKER, name="broken", code=1)
    with project.db.open_to_read():
        yield project


def pivot(study, runs=(), **options):
    return built(study, "pivot", runs=list(runs), **options)


def mcnemar(before, after):
    fixed, broken = len(after - before), len(before - after)
    return 2 * NormalDist().cdf(-abs(fixed - broken) / math.sqrt(fixed + broken)) if fixed + broken else 1.0


def holm(ps):
    ranked = sorted(ps.values())
    return {
        name: min(1, max((len(ranked) - rank) * q for rank, q in enumerate(ranked) if q <= p)) for name, p in ps.items()
    }


def test_figures_and_tests_equal_a_plain_calculation(study):
    cells = study.report("pivot", "--tag", "part=grid", "--rows", "step", "--baseline", "500", "--cells")
    right = {run: set(known) for run, (_, _, known) in KNOWN.items()}
    ps = {run: mcnemar(right[f"{run[0]}-500"], right[run]) for run in KNOWN if not run.endswith("-500")}
    of_means = {cell["step"]: cell["p"] for cell in cells if cell["dataset"] == "mean" and cell["p"]}
    by_run, adjusted = {cell["run"]: cell for cell in cells}, holm(ps | of_means)
    assert ps["a-2000"] < 0.05 < adjusted["a-2000"]
    for run in KNOWN:
        cell = by_run[run]
        assert (cell["n"], cell["accuracy"], cell["status"]) == (N, 100 * len(right[run]) / N, "done")
        assert cell["accuracy_low"] < cell["accuracy"] <= cell["accuracy_high"]
        assert (cell["p"], cell["p_holm"]) == pytest.approx((ps.get(run), adjusted.get(run)))
        assert cell["significant"] == (adjusted[run] < 0.05 if run in ps else None)
        assert cell["gain"] == (100 * (len(right[run]) - len(right[f"{run[0]}-500"])) / N if run in ps else None)
    means = [(cell["step"], cell["accuracy"], cell["gain"]) for cell in cells if cell["dataset"] == "mean"]
    assert means == [("500", 55, None), ("1000", 52.5, pytest.approx(-2.5)), ("2000", 67.5, pytest.approx(12.5))]


def test_bold_and_signs(study):
    table = pivot(study, tags=["part=grid"], rows=["tag.step"], baseline="step=500")
    assert table.columns == ["step", "a", "b", "mean", "marks"]
    assert table.rows == [["500", 50, 60, 55, ""], ["1000", 100, 5, 52.5, ""], ["2000", 75, 60, 67.5, ""]]
    bold = {place for place, accent in table.accents.items() if accent.is_bold}
    assert bold == {(1, "a"), (0, "b"), (2, "b"), (2, "mean")}
    signs = {place: accent.signs for place, accent in table.accents.items() if accent.signs}
    assert signs == {(1, "a"): "↑", (1, "b"): "↓"}
    assert "6 comparisons" in " ".join(table.notes) and table.runs == sorted(KNOWN)
    assert all(study.rows(query) is not None for query in table.sql.split(";\n")[:-1])


@pytest.mark.soak
def test_where_orders_and_names_print(study):
    spec = {"rows": ["dataset"], "columns": ["params.step"], "where": ["params.step=2000,500.0", "dataset=b,a"]}
    table = pivot(study, tags=["part=grid"], names={"a": "A", "params.step": "at", "mean": "Avg."}, **spec)
    assert table.columns == ["dataset", "at 2000", "at 500", "marks"]
    assert table.rows == [["b", 60, 60, ""], ["A", 75, 50, ""], ["Avg.", 67.5, 55, ""]]


def test_unfinished_missing_and_limited_cells(study):
    table = pivot(study, ["?-500", "a-2000", "short", "broken"], rows=["step"], baseline="500")
    _, partial, short = csv.DictReader(io.StringIO(render([table], "csv")))
    assert (partial["b"], partial["mean"]) == ("", "") and "b: missing (no run)" in partial["marks"]
    answered = "SELECT prediction IS NOT DISTINCT FROM answer FROM answers WHERE run = 'broken' AND reply NOTNULL"
    right = [right for (right,) in study.tuples(answered)]
    share, count = 100 * sum(right) / len(right), f"{len(right)} of {N}"
    assert [float(short[name]) for name in ("a", "b", "mean")] == [100, share, (100 + share) / 2] and len(right) < N
    assert f"b: {count} answered, incomplete" in short["marks"]
    assert "limited to 6 of 20, other samples (n = 6), tested on 6 common samples" in short["marks"]
    assert table.accents[1, "a"].is_bold and not table.accents[2, "a"].is_bold
    notes = " ".join(table.notes)
    assert table.accents[2, "a"].signs == "a,b" and "(a) Limited to 6 of 20. On other" in notes
    assert "Tested on the 6 samples that it and its baseline both answered: 100.0 against 100.0." in notes
    for format in ("table", "md", "latex", "html"):
        assert f"{share:.1f} ({count})" in (text := render([table], format)) and "Limited to 6 of 20" in text


def test_any_two_policies_are_tested(study):
    query = (
        "SELECT policy, list(sample_id) FILTER (prediction = answer) FROM decisions WHERE run = 'c-seer' GROUP BY ALL"
    )
    right = {policy: set(samples or ()) for policy, samples in study.tuples(query)}
    cells = pivot(study, ["c-*"], rows=["method", "policy"], baseline="margin", cells=True).records()
    assert [cell["policy"] for cell in cells] == ["direct", "full", "marker", "margin", "geometry_full", "seer"]
    assert (cells[0]["p"], cells[0]["marks"]) == (None, "not tested")
    ps = {policy: mcnemar(right["margin"], own) for policy, own in right.items() if policy != "margin"}
    assert min(ps.values()) < 1
    assert {cell["policy"]: cell["p"] for cell in cells if cell["p"]} == pytest.approx(ps)
    [final] = pivot(study, ["c-seer"], baseline="policy=margin", cells=True).records()
    assert (final["policy"], final["p_holm"]) == ("seer", pytest.approx(ps["seer"]))
    assert final["gain"] == pytest.approx(100 * (len(right["seer"]) - len(right["margin"])) / 12)


@pytest.mark.soak
def test_no_mean_mixes_methods(study):
    table = pivot(study, ["a-500", "c-seer"], rows=["setting.version"])
    [row] = table.records()
    assert row["a"] == 50 and row["c"] is not None and row["mean"] is None and "differ in method" in row["marks"]
    assert "The cells differ in method: qa, seer." in table.notes


def test_checkpoints_under_one_name_get_a_row_each(study):
    table = pivot(study, tags=["part=grid"], mean=False)
    found = {re.search(r"step=(\d+)", row[0])[1]: row[1:3] for row in table.rows}
    assert found == {"500": [50, 60], "1000": [100, 5], "2000": [75, 60]} and len(table.rows) == 3


@pytest.mark.parametrize(
    ("runs", "spec", "message"),
    [
        further(["c-*"], {}, "'c-qa', 'c-seer' fall into one cell .* differ in method"),
        (["a-1000", "short"], {}, "'a-1000', 'short' fall into one cell .*tag.step"),
        further(["c-seer"], {"where": ["policy=full,seer"]}, "full, seer of run 'c-seer' .* Add policy"),
        (["c-seer"], {"rows": ["modle"]}, "Did you mean 'model'"),
        further(["c-seer"], {"rows": ["model"], "columns": ["model"]}, "given twice"),
        (["c-seer"], {"where": ["policy=margn"]}, "Did you mean 'margin'"),
        further(["c-seer"], {"where": ["policy"]}, "FIELD=A,B"),
        further(["c-seer"], {"baseline": "ful"}, "Did you mean 'full'"),
        further(["c-seer"], {"baseline": "tau=0.5"}, "not in the table"),
        further(["c-*"], {"rows": ["method"], "baseline": "seer"}, "method=seer, policy=seer"),
        further(["?-500"], {"names": {"a": "b"}}, "both be printed as 'b'"),
    ],
)
def test_bad_input(study, runs, spec, message):
    with pytest.raises(InputError, match=message):
        pivot(study, runs, **spec)


def test_labels_and_their_order():
    models = ["/x/lr1/checkpoint-1000", "/x/lr2/checkpoint-1000", "/x/lr1/checkpoint-500", "org/checkpoint-500"]
    runs = [RunFacts(model, "m", model, "d", "m", {}, None, None) for model in models]
    labels = model_labels(runs, lambda _: ())
    assert [*map(labels.get, models)] == ["lr1/checkpoint-1000", "lr2/checkpoint-1000", "checkpoint-500", models[3]]
    assert [*folder_names(models).values()] == [model.removeprefix("/x/") for model in models]
    ordered = ["(none)", "-1", "1e-05", "0.25", "0.3", "10", "checkpoint-500", "checkpoint-1000", "Q-7B", "q-72B"]
    assert sorted(set(ordered), key=natural_key) == ordered


def test_holm_never_falls_and_stops_at_one():
    assert holm_adjusted([0.04, 0.01, 0.03, 0.005]) == pytest.approx([0.06, 0.03, 0.06, 0.02])
    assert holm_adjusted([0.9, 0.6]) == [1, 1]


def test_in_the_explorer_a_cell_opens_its_samples(study):
    client = create_app(study.db).test_client()
    home = client.get("/").text
    assert 'href="/main-table"' in home and "part=grid" in home
    page = client.get("/main-table?rows=method,policy&run=c-*&baseline=full").text
    links = re.findall(r'href="(/samples[^"]+)"[^>]*>([\d.]+)<', page)
    assert len(links) == 6 and len({shown for _, shown in links}) > 1
    for link, shown in links:
        gallery = client.get(html.unescape(link)).text
        right = gallery.count("✓")
        assert f'id="total">{right}<' in gallery and f"{100 * right / 12:.1f}" == shown
    refused = client.get("/main-table?rows=<b>")
    assert refused.status_code == 400 and "Unknown field &#39;&lt;b&gt;" in refused.text and "<form" in refused.text


@pytest.mark.soak
def test_repeats_and_an_official_score_are_noted(project):
    project.add(rows=question_rows(project.folder, 4))
    project.run(method="qa", model=TALKER)
    with project.db.open_to_write() as connection:
        entry = '{"benchmark": {"title": "Bench", "official": {"metric": "f1"}}}'
        connection.execute("UPDATE _datasets SET summary = json_merge_patch(summary, ?)", [entry])
        connection.execute("UPDATE _runs SET settings = json_merge_patch(settings, ?)", ['{"repeats": 3}'])
    table = pivot(project, columns=["policy"])
    assert table.notes[-2:] == ["The score of d: F1 of yes.", "All cells: the first of 3 repeats, not their mean."]
    assert table.records()[0]["majority"] is None  # its further replies are not there
