"""Figures for print: their size, fonts, colours and labels, and their data against independent calculations."""

import logging
import re
from collections import Counter
from itertools import pairwise
from xml.etree import ElementTree

import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.markers import MarkerStyle
from matplotlib.text import Text

from seerdb.core.errors import InputError
from seerdb.core.relations import INVERSE
from seerdb.reports.context import RunFacts
from seerdb.reports.names import variants
from seerdb.reports.plots import figures
from seerdb.reports.plots.figures import Sheet, drawn, saved
from seerdb.reports.render.table import Table
from seerdb.reports.seer.report import SeerReport
from seerdb.reports.statistics import Images, accuracy_estimate
from seerdb.reports.tables.catalog import reporting
from tests.support import seer_reference
from tests.support.project import SCORER, TALKER
from tests.support.reports import figure, further


@pytest.fixture(scope="module")
def study(new_project):
    """The talker runs first, though its name sorts last."""
    project = new_project()
    project.add(images=6)
    project.run("--set", "tau=0.333", model=TALKER, name="talk")
    project.run("--grounder", "annotated", model=SCORER, name="score")
    with project.db.open_to_read():
        yield project


def legend(made):
    [only] = made.legends
    assert not any(axes.get_legend() for axes in made.axes)
    return {" ".join(t.get_text().split()): key for t, key in zip(only.texts, only.legend_handles, strict=True)}


def test_the_sweep_shows_the_reference_accuracy_its_band_full_and_the_chosen_tau(study):
    samples = {sample.sample_id: sample for sample in seer_reference.load(study, "talk")}
    images = dict(study.tuples("SELECT sample_id, image_id FROM run_samples WHERE run = 'talk'"))

    def accuracy(policy, tau):
        return 100 * sum(seer_reference.correct(sample, policy, tau) for sample in samples.values()) / len(samples)

    [axes] = figure(study, "sweep", ["talk"]).axes
    curve, full, _, chosen = axes.lines
    assert list(curve.get_ydata()) == pytest.approx([accuracy("seer", step / 100) for step in range(101)])
    assert full.get_ydata()[0] == pytest.approx(accuracy("full", 0))
    assert list(chosen.get_xydata()[0]) == pytest.approx([0.333, accuracy("seer", 0.333)])
    corners = axes.collections[0].get_paths()[0].vertices
    for tau in (0, 0.4, 1):
        right = Counter(images[id] for id, sample in samples.items() if seer_reference.correct(sample, "seer", tau))
        expected = accuracy_estimate([Images(3, right[image], 0, 1) for image in set(images.values())])
        band = [y for x, y in corners if x == tau]
        assert (min(band), max(band)) == pytest.approx((100 * expected.low, 100 * expected.high))


@pytest.mark.parametrize(("name", "column"), [further("relation", "relation"), ("ablation", "policy")])
def test_dots_and_bars_are_the_tables_gains_and_intervals(study, name, column):
    rows = {row[column]: row for row in study.report(name, "--run", "talk")}
    [axes] = figure(study, name, ["talk"]).axes
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert {labels[round(y)]: x for x, y in axes.lines[0].get_xydata()} == {
        label: row["gain"] for label, row in rows.items() if label != "full"
    }
    bars = {labels[round(bar[0][1])]: list(bar[:, 0]) for bar in axes.collections[0].get_segments() if len(bar)}
    bounds = {label: [rows[label]["gain_low"], rows[label]["gain_high"]] for label in labels}
    assert bars == {label: ends for label, ends in bounds.items() if None not in ends}


def test_the_confusion_matrix_keeps_inverses_together_and_has_the_counts(study):
    [axes] = figure(study, "confusion", ["talk"]).axes
    labels = [label.get_text() for label in axes.get_yticklabels()]
    pairs = [(label, INVERSE[label]) for label in labels if INVERSE.get(label) in labels]
    assert pairs and all(abs(labels.index(one) - labels.index(other)) == 1 for one, other in pairs)
    shown = {tuple(labels[place] for place in text.get_position()): int(text.get_text()) for text in axes.texts}
    assert shown == Counter(study.tuples("SELECT prediction, answer FROM run_samples WHERE run = 'talk'"))


def test_a_model_keeps_its_colour_whichever_runs_are_chosen_and_marks_follow_its_name(study):
    both = legend(figure(study, "gains", names={SCORER: "Scorer"}))
    assert {label: key.get_color() for label, key in both.items()} == {TALKER: "#0072B2", "Scorer (oracle)": "#D55E00"}
    alone = figure(study, "geometry", ["score"])
    assert legend(alone)[SCORER].get_color() == "#D55E00" and "oracle" in alone.axes[0].get_title()


def test_runs_are_named_by_a_setting_that_changes_their_answers_before_one_that_adds_to_them(project):
    project.add(images=1)
    project.run("--grounder", "annotated", "--set", "controls=auto_crop", name="a")
    project.run(name="b")
    project.run("--set", "reciprocal=true", name="c")
    with reporting(project.db, ["a", "b", "c"]) as context:
        assert variants(context.runs[:2]) == {"a": "grounder=annotated", "b": "grounder=self"}
        assert variants(context.runs[1:]) == {"b": "reciprocal=false", "c": "reciprocal=true"}


@pytest.mark.soak
def test_later_runs_move_no_colour_and_are_named_by_display_name_or_settings(project):
    project.add(images=2)
    project.run(model=TALKER, name="talk")
    project.run("--set", "tau=0.9", model=TALKER, name="strict")
    project.run("--grounder", TALKER, "--display-name", "Ours", model=SCORER, name="a")
    keys = legend(figure(project, "sweep"))
    assert {label: key.get_color() for label, key in list(keys.items())[:3]} == {
        f"{TALKER}, tau=0.5": "#0072B2",
        f"{TALKER}, tau=0.9": "#0072B2",
        f"Ours (borrowed grounder {TALKER})": "#D55E00",
    }
    assert keys[f"{TALKER}, tau=0.5"].get_linestyle() != keys[f"{TALKER}, tau=0.9"].get_linestyle()


@pytest.mark.soak
def test_recaps_curves_and_bars_are_its_tables(project):
    project.add(images=12, statements=1)
    project.run(method="recap")
    [axes] = figure(project, "risk_coverage").axes
    curve = [row["selective_error"] for row in project.report("recap_curves") if row["risk"] == "recap_selector"]
    assert list(axes.lines[0].get_ydata()) == curve
    bounds = {(row["risk"], row["metric"]): row for row in project.report("recap_intervals")}
    selector = bounds["recap_selector", "selective_accuracy"]
    bar = min((each.get_segments()[0] for each in axes.collections), key=lambda bar: bar[0][0])
    assert list(bar[:, 1]) == [1 - selector["high"], 1 - selector["low"]]


def test_in_a_curve_each_run_looks_as_it_does_in_other_plots(project):
    project.add(images=2)
    for step, model in enumerate((TALKER, TALKER, SCORER)):
        tags = ("--tag", f"step={step}", "--tag", "training=mine")
        project.run(*tags, "--grounder", "annotated", "--set", f"params.seed={step}", model=model, name=f"s{step}")
    dots = [line for line in figure(project, "ablation").axes[0].lines if line.get_marker() != "None"]
    elsewhere = {(line.get_color(), outline(MarkerStyle(line.get_marker(), line.get_fillstyle()))) for line in dots}
    [axes] = figure(project, "curve").axes
    points = {
        (to_hex(each.get_edgecolor()[0]).upper(), each.get_paths()[0].vertices.tobytes())
        for each in axes.collections[1:]
    }
    assert points == elsewhere and len(dots) == 3
    assert {colour for colour, _ in points} == {axes.lines[0].get_color()}


def test_a_list_in_a_runs_name_is_given_in_words():
    controls = {"all": ["circular", "blind", "mirror"], "plain": []}
    facts = {run: RunFacts(run, "qa", "m", "d", "qa", {"controls": own}, None, None) for run, own in controls.items()}
    series = Sheet(facts=facts).series([{"run": run, "dataset": "d", "marks": ""} for run in facts])
    assert {each.name for each in series} == {"m, controls=circular+blind+mirror", "m, controls=(none)"}


def outline(marker):
    return marker.get_path().transformed(marker.get_transform()).vertices.tobytes()


def test_a_mark_says_where_it_holds():
    marks = {("a", "x"): "incomplete", ("a", "z"): "oracle", ("b", "z"): "oracle"}
    rows = [{"run": m + d, "model": m, "dataset": d, "marks": marks.get((m, d), "")} for m in "ab" for d in "xyz"]
    assert [each.label for each in Sheet().series(rows)] == ["a (x: incomplete)", "b"]
    assert list(Sheet().panels(rows)) == ["x", "y", "z (oracle)"]


def test_many_models_and_several_runs_of_one_all_look_different():
    rows = [{"run": f"r{n}", "model": f"m{min(n, 19):02}", "dataset": "d", "marks": ""} for n in range(25)]
    series = Sheet().series(rows)
    assert len({each.label for each in series}) == len({str(each.point) for each in series}) == 25
    assert len({each.colour for each in series[19:]}) == 1


def test_a_pdf_has_a_columns_width_embedded_truetype_and_the_same_bytes_each_time(study):
    def written(name, *options):
        study.cli("report", "gains", "--out", study.folder / name, *options)
        return (study.folder / name).read_bytes()

    pdf = written("a.pdf")
    assert re.search(rb"/MediaBox \[ 0 0 234 ", pdf) and b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert pdf == written("b.pdf")
    svg = written("a.svg", "--width", "page")
    assert ElementTree.fromstring(svg).get("width") == "495pt" and svg == written("b.svg", "--width", "page")


@pytest.mark.parametrize("name", ["gains", *map(further, ("sweep", "geometry", "relation", "confusion"))])
def test_four_models_on_three_datasets_fit_a_page_with_long_names(study, name):
    source, draw = SeerReport().plots()[name]
    models = ["a-very-long-model-name-" * 4, "b", "c", "d"]
    rows = [
        row | {"run": model + dataset, "model": model, "dataset": dataset}
        for row in study.report(source, "--run", "talk")
        for model in models
        for dataset in "xyz"
    ]
    made = drawn((source, draw), {source: Table.of_records(rows)})
    assert made.get_figwidth() == 6.875 and made.get_figheight() <= 8.26
    drawn_box = made.get_tightbbox()
    assert min(drawn_box.min) >= 0 and all(drawn_box.max <= made.get_size_inches())
    assert {text.get_fontsize() for text in made.findobj(Text) if text.get_text()} == {7, 8}
    boxes = [axes.get_tightbbox() for axes in made.axes] + [made.legends[0].get_window_extent()]
    assert not any(one.overlaps(other) for one, other in pairwise(boxes))


def test_a_script_that_the_default_font_lacks_takes_an_installed_one(study, monkeypatch, caplog):
    """matplotlib's own STIX stands for the installed font: it has this hiragana, and DejaVu Sans has not."""
    stix = str(figures.font_manager.findfont("STIXGeneral"))
    monkeypatch.setattr(figures.font_manager, "findSystemFonts", lambda: [stix])
    monkeypatch.setattr(figures, "_installed_fonts", figures._installed_fonts.__wrapped__)
    monkeypatch.setattr(figures, "_warned_of", set())
    monkeypatch.setattr(logging.getLogger("seerdb"), "propagate", True)
    pdf = saved(figure(study, "gains", ["talk"], names={"talk": "Модель の"}), "pdf")
    assert b"STIXGeneral" in pdf and b"LastResort" not in pdf and not caplog.messages
    for _ in range(2):
        saved(figure(study, "gains", ["talk"], names={"d": "模型"}), "png")
    [warning] = {id(record): record.message for record in caplog.records}.values()
    assert warning.startswith("No installed font has 型, 模")


@pytest.mark.soak
def test_a_users_plot_gets_rows_alone_and_the_width_that_is_asked_for(study, monkeypatch):
    def draw(rows):
        made = Figure(figsize=(8, 4))
        made.subplots().bar([row["run"] for row in rows], [row["n"] for row in rows])
        return made

    monkeypatch.setattr(SeerReport, "plots", lambda self: {"mine": ("grounding", draw)})
    made = figure(study, "mine", width="column")
    assert [bar.get_height() for bar in made.axes[0].patches] == [18, 18]
    assert list(made.get_size_inches()) == [3.25, 1.625]


def test_a_figure_that_cannot_be_drawn_gets_one_message(study):
    assert "Did you mean 'sweep'? Known: ablation, " in study.refused("report", "swep", "--out", study.folder / "x.pdf")
    for name, cause in (("risk-coverage", "about recap runs"), ("curve", "seerdb checkpoints")):
        with pytest.raises(InputError, match=cause):
            figure(study, name)
    assert not (study.folder / "x.pdf").exists()
