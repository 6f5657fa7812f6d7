"""One sample's page and text, beside another run's, and figures of samples."""

import html
import re
import threading
from itertools import combinations

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.ui import Select

import seerdb
from seerdb.core.boxes import Box
from seerdb.reports.explorer.app import create_app, create_server
from seerdb.reports.plots.samples import sample_figure
from seerdb.reports.sample import runs_asking
from seerdb.reports.tables.request import SamplesRequest
from tests.support.browser import chromium
from tests.support.project import TALKER, wait_until
from tests.support.reports import further
from tests.support.tables import relation_rows, write_image

LONG = "Think of the room, " * 300 + "and is it tidy?"
MARKUP = "Is it $5, or $\\frac{1}{$ <b>?"
SCRIPTS = "杯子在左边吗？" * 9 + " هل الكوب هنا؟ क्या कप है?"
FIVE = [f"{number % 3}.png" for number in range(5)]
ODD = [
    {"id": "long", "image": "0.png", "question": LONG, "answer": "yes"},
    {"id": "007", "image": "tall.png", "question": MARKUP, "options": ["$5", "W" * 300], "answer": "$5"},
    {"id": "scripts", "image": "gone.png", "question": SCRIPTS, "answer": "no"},
    {"id": "five", "images": FIVE, "question": "Which?", "A": "x", "B": "y", "answer": "B"},
]


@pytest.fixture(scope="module")
def study(new_project):
    """`twin` has the ids of `d`, but only s0 and s4 ask the same."""
    project = new_project()
    rows = project.add(rows=relation_rows(project.folder, per_image=9))
    other = next(option for option in rows[3]["options"] if option != rows[3]["answer"])
    changes = [{}, {"image": "2.png"}, {"subject": "sofa"}, {"answer": other}, {"options": rows[4]["options"][::-1]}]
    project.add("twin", [row | change for row, change in zip(rows, changes, strict=False)])
    write_image(project.folder / "tall.png", (9, 400))
    write_image(project.folder / "gone.png", seed="gone")
    project.add("odd", ODD)
    project.run(model=TALKER)
    project.run("--grounder", "annotated", dataset="twin", name="oracle")
    project.run(method="qa", dataset="odd", model="tests.support.fakes:Comparer", name="qa")
    (project.folder / "gone.png").unlink()
    return project, rows


def predictions(project, run, view="decisions WHERE policy = 'seer' AND"):
    return dict(project.tuples(f"SELECT sample_id, prediction FROM {view} run = ?", run))


def test_runs_stand_side_by_side_only_where_they_ask_the_same(study):
    project, rows = study
    paired = {sample for (sample,) in project.tuples("SELECT sample_id FROM paired_decisions('r', 'oracle')")}
    assert {f"s{n}" for n in range(6) if "oracle" in runs_asking(project.db, "r", f"s{n}")} == paired == {"s0", "s4"}
    client = create_app(project.db).test_client()

    def answers(query):
        page = client.get(f"/sample?run=r&{query}").text
        return re.findall(r'<article data-run="(\w+)">.*?<b>(. \w+)</b>', page, re.DOTALL), html.unescape(page)

    given = {run: predictions(project, run)["s4"] for run in ("r", "oracle")}
    expected = [(run, f"{'✓' if answer == rows[4]['answer'] else '✗'} {answer}") for run, answer in given.items()]
    found, page = answers("id=s4&differs=oracle")
    assert found == expected
    full = [predictions(project, run, "decisions WHERE policy = 'full' AND")["s4"] for run in given]
    assert [answer[2:] for _, answer in answers("id=s4&beside=oracle&policy=full")[0]] == full != list(given.values())
    assert answers("id=s4&differs=oracle&beside=")[0] == expected[:1]
    found, unpaired = answers("id=s1&beside=oracle")
    assert len(found) == 1 and "'oracle' has no sample 's1' that asks the same" in unpaired
    assert "id=s2&beside=oracle" in unpaired and client.get("/sample?run=r&id=s0&beside=no").status_code == 404

    shown = project.cli("show", "r", "s4", "--beside", "oracle").stdout
    assert all(f"{run:6}  {answer}" in shown for run, answer in expected)
    [(reply,)] = project.tuples("SELECT reply FROM steps WHERE run = 'r' AND sample_id = 's4' AND reply IS NOT NULL")
    for entity, *edges in project.tuples(
        "SELECT entity, x1, y1, x2, y2 FROM boxes WHERE run = 'r' AND sample_id = 's4'"
    ):
        iou = f"{Box(*edges).iou(Box(*rows[4][f'{entity}_bbox'])):.3f}"
        assert f"{entity.capitalize()}'s IoU: {iou}" in page and re.search(rf"\n{entity} .* {iou} +[\d.]+\n", shown)
    assert reply in page and "No other run has" in project.refused("show", "r", "s1", "--beside", "oracle")


def laid_out(project, **request):
    """The figure's axes and lines of text, once none of those leaves the figure or meets another or an image."""
    figure = sample_figure(project.db, SamplesRequest(**request))
    [axes] = figure.axes
    figure.set_dpi(300)
    renderer = FigureCanvasAgg(figure).get_renderer()
    places = [(each, each.get_window_extent(renderer)) for each in (*axes.texts, *axes.images)]
    for (first, one), (second, other) in combinations(places, 2):
        assert not one.padded(-1).overlaps(other.padded(-1)), (first, second)
    assert all(figure.bbox.contains(*place.min) and figure.bbox.contains(*place.max) for _, place in places)
    assert {text.get_size() for text in axes.texts} == {7}
    return axes, [text.get_text() for text in axes.texts]


def test_a_figure_has_each_runs_answer_and_boxes(study):
    project, rows = study
    own, at_tau = predictions(project, "r"), predictions(project, "r", "seer_at(1) WHERE")
    moved = next(sample for sample in own if own[sample] != at_tau[sample])
    lines = laid_out(project, run="r", samples=moved, at={"tau": 1}, policies="seer")[1]
    assert [line[2:] for line in lines if line[0] in "✓✗"] == [f"seer: {at_tau[moved].replace('_', ' ')}"]
    assert lines[-1].endswith("at tau 1")

    axes, lines = laid_out(project, run="r", samples="s4", beside="oracle", names={"r": "Ours", "oracle": "Best"})
    for run, name in (("r", "Ours"), ("oracle", "Best")):
        answer = predictions(project, run)["s4"]
        assert f"{'✓' if answer == rows[4]['answer'] else '✗'} {name}: {answer.replace('_', ' ')}" in lines
    assert "Best (oracle)" in lines and f"Answer: {rows[4]['answer'].replace('_', ' ')}" in lines
    for image, run in zip(axes.images, ("r", "oracle"), strict=True):
        left, right, _, top = image.get_extent()
        scale = 64 / (right - left)
        solid = [box for box in axes.patches if box.get_linestyle() in ("-", "solid")]
        drawn = [[*((box.get_bbox().get_points() - (left, top)) * scale).flat] for box in solid]
        for edges in project.tuples("SELECT x1, y1, x2, y2 FROM boxes WHERE run = ? AND sample_id = 's4'", run):
            assert pytest.approx(list(edges)) in drawn


@pytest.mark.parametrize(("width", "across"), [("column", 3), further("page", None)])
def test_any_text_keeps_to_its_panel(study, width, across):
    axes, lines = laid_out(study[0], run="qa", samples=[row["id"] for row in ODD], width=width, across=across)
    text = " ".join(lines)
    assert all(part in text for part in ("… ", "it tidy?", "$\\frac{1}{$", "杯子", "no image", "image 5", "B. y"))
    assert len(axes.images) == 7 and axes.figure.get_figwidth() == {"column": 3.25, "page": 6.875}[width]


def test_the_command_and_a_papers_file_give_one_figure(study, tmp_path):
    project, _ = study
    project.cli("export", "figure", "qa", "007", "--width", "page", "--out", tmp_path / "a.pdf")
    (tmp_path / "paper.yaml").write_text("width: page\nfigures:\n  b: {run: qa, samples: [007]}")
    [pdf] = seerdb.connect(project.db.path).paper(tmp_path / "paper.yaml")
    assert pdf.read_bytes() == (tmp_path / "a.pdf").read_bytes() and b"/MediaBox [ 0 0 495 " in pdf.read_bytes()


@pytest.mark.soak
def test_a_download_heeds_the_gallerys_filters_and_bad_requests_are_refused(study, tmp_path):
    project, _ = study
    options = ["--beside", "oracle", "--width", "column", "--at", "tau=0.25", "--policy", "marker"]
    project.cli("export", "figure", "r", "s4", "s0", *options, "--out", tmp_path / "a.svg")
    url = "/figure?run=r&id=s4&id=s0&beside=oracle&width=column&tau=0.25&policy=marker&format=svg"
    assert create_app(project.db).test_client().get(url).data == (tmp_path / "a.svg").read_bytes()
    for arguments, message in (
        (["r", "s0", "s1", "--beside", "oracle"], "no sample 's1' that asks the same"),
        (["r", "s99"], "Unknown sample"),
        (["r", "s0", "--policy", "ser"], "Unknown policy"),
        (["qa", "007", "--at", "tau=1"], "another 'tau'"),
        (["r", "s0", "--across", 4], "At most 3"),
    ):
        assert message in project.refused("export", "figure", *arguments, "--out", tmp_path / "no.png")
    assert not (tmp_path / "no.png").exists()


@pytest.fixture
def address(study):
    server = create_server(study[0].db, 0)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.port}"
    server.shutdown()


def test_ticking_enlarging_and_comparing_in_a_browser(study, address, tmp_path):
    project, rows = study
    with chromium() as browser:

        def find(selector):
            return browser.find_element("css selector", selector)

        def press(*keys):
            ActionChains(browser).send_keys(*keys).perform()

        browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
        browser.get(f"{address}/samples?run=r")
        image, box = find(".gallery img").rect, find(".gallery .subject.annotated")
        scale, edges = image["height"] / 48, browser.execute_script("return arguments[0].getBoundingClientRect()", box)
        x1, y1, x2, y2 = rows[0]["subject_bbox"]
        centre = (image["x"] + image["width"] / 2 + ((x1 + x2) / 2 - 32) * scale, image["y"] + (y1 + y2) / 2 * scale)
        assert (edges["x"] + edges["width"] / 2, edges["y"] + edges["height"] / 2) == pytest.approx(centre, abs=1)

        find(".gallery .enlarge").send_keys(Keys.ENTER)
        assert find("#enlarged img").size["height"] > 3 * image["height"] and find("#enlarged rect").is_displayed()
        press(Keys.ARROW_RIGHT, Keys.ESCAPE)
        assert not find("#enlarged").is_displayed() and "page" not in browser.current_url

        find(".tick[value=s4]").click()
        find("a[rel=next]").send_keys(Keys.ENTER)
        find(".tick[value=s25]").click()
        browser.back()
        find(".tick[value=s0]").click()
        assert find(".tick[value=s4]").is_selected() and find("#figure b").text == "A figure of 3 samples"
        find("#figure button[value=s25]").click()
        Select(find("#figure [name=width]")).select_by_visible_text("column")
        find("#figure [value=png]").click()
        wait_until((tmp_path / "r-samples.png").exists)
        wanted = seerdb.connect(project.db.path).export_figure("r", ["s4", "s0"], tmp_path / "a.png", width="column")
        assert (tmp_path / "r-samples.png").read_bytes() == wanted.read_bytes()
        assert Image.open(wanted).width == 3.25 * 400

        find(".gallery a").click()
        Select(find("#beside select")).select_by_value("oracle")
        find("#beside button").click()
        theirs, ours = find("#reason-beside").rect, find("#reason").rect
        assert theirs["y"] == ours["y"] and theirs["x"] > ours["x"] + ours["width"]
        press("j")
        assert "'s1'" in find("#unpaired").text

        browser.get(f"{address}/sample?run=qa&id=long")
        clipped = find("h1").size["height"]
        find("h1 + .more").send_keys(Keys.ENTER)
        assert clipped < 120 < find("h1").size["height"]
        assert not [entry for entry in browser.get_log("browser") if "favicon" not in entry["message"]]
