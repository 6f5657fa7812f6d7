"""SITE's and ViewSpatial's scores, benchmarks in zip archives, and the experiment of EASI's eight."""

import random
import re
from statistics import fmean

import pytest

import seerdb
from seerdb.datasets.catalogue.entries import BUILT_IN, read_entry
from tests.datasets.building import build
from tests.datasets.test_catalogue_scores import Replay, by_category, scores
from tests.support import published, published_zipped
from tests.support.published_zipped import site_row, viewspatial_row, write_zip


class ReplayAny(Replay):
    def predict_several(self, image_paths, question, image_bytes):
        return self.predict(None, question)


class First:
    def predict(self, image_path, question, image_bytes=None):
        return "A" if re.search(r"\bA[.:)]", question) else "3"

    def predict_several(self, image_paths, question, image_bytes):
        return self.predict(None, question)


def adjusted(hits):
    """From each sample's number of options, and whether it is right."""
    return 100 * sum(hit - 1 / options for options, hit in hits) / sum(1 - 1 / options for options, _ in hits)


def test_site_is_one_chance_adjusted_accuracy_over_images_and_videos(study, tmp_path):
    draw, rows, replies, hits = random.Random(0), [], {}, {}
    for number in range(90):
        letters, medium = "ABCDEF"[: draw.randint(2, 6)], "video" if number % 9 == 0 else "image"
        category, skill = draw.choice([("counting & existence", 0.9), ("3d information understanding", 0.05)])
        visual = [f"{number}.{'mp4' if medium == 'video' else 'jpg'}"]
        rows.append(site_row(f"At #{number} ?", [f"{n} m" for n in range(len(letters))], letters[-1], visual, category))
        is_right = draw.random() < skill
        replies[str(number)] = f"{letters[-1]}: {len(letters) - 1} m" if is_right else draw.choice(["A", "Unclear."])
        for group in (category, medium, "overall"):
            hits.setdefault(group, []).append((len(letters), is_right))
    found = scores(study, "site", published_zipped.site(tmp_path, rows), ReplayAny(replies))
    assert by_category(found) == pytest.approx({group: adjusted(own) for group, own in hits.items()})
    assert found["3d information understanding"]["score_high"] < 0
    assert found["overall"]["score_low"] < found["overall"]["score"] < found["overall"]["score_high"]


@pytest.mark.soak
def test_a_chance_adjusted_gain_and_its_interval_may_pass_100_points(project):
    rows = [site_row(f"At #{n} ?", ["up", "down", "away"], "B", [f"{n}.jpg"]) for n in range(60)]
    project.cli("import", "site", published_zipped.site(project.folder / "site", rows))
    db = seerdb.connect(project.db.path)
    for name, letter in (("none", "A"), ("all", "B")):
        db.run("qa", "site", ReplayAny(dict.fromkeys(map(str, range(60)), letter)), name=name, quiet=True)
    cell = db.report("pivot", rows="run", baseline="run=none", cells=True).set_index("run").loc["all"]
    assert 100 < cell.gain_low < cell.gain == pytest.approx(150) == cell.gain_high


def test_viewspatial_is_a_plain_accuracy_over_tasks_of_unequal_size(study, tmp_path):
    draw, rows, replies, hits = random.Random(0), [], {}, {}
    for number, kind in enumerate(["Camera"] * 9 + ["Person"] * 24):
        ways, place = draw.sample(["front", "front-left", "left", "back-left"], 4), draw.randrange(4)
        said = place if kind == "Camera" else draw.randrange(4)
        rows.append(viewspatial_row(kind, [f"val2017/{number // 2}.jpg"], f"At #{number} ?", ways, place))
        replies[str(number)] = draw.choice(["{}", "{}. {}", "Let me look.\nAnswer: {}"]).format(
            "ABCD"[said], ways[said]
        )
        for group in (kind, "overall"):
            hits.setdefault(group, []).append(said == place)
    found = scores(study, "viewspatial", published_zipped.viewspatial(tmp_path, rows), ReplayAny(replies))
    assert by_category(found) == pytest.approx({group: 100 * fmean(own) for group, own in hits.items()})


def test_only_the_files_that_chosen_rows_name_are_unpacked(tmp_path):
    folder = published_zipped.viewspatial(tmp_path)
    build(folder, format="viewspatial", limit=1)
    assert [file.name for file in folder.rglob("*.jpg")] == ["000000000139.jpg"]
    (folder / "scannetv2_val.zip").write_bytes((folder / "scannetv2_val.zip").read_bytes()[:-30])
    with pytest.raises(seerdb.SeerdbError, match=r"scannetv2_val.zip is damaged .* Download it again"):
        build(folder, format="viewspatial")


def test_nothing_is_unpacked_outside_the_folder(tmp_path):
    row = viewspatial_row("Camera", ["../out.jpg"], "Where?", ["up", "down"], 0)
    folder = published_zipped.viewspatial(tmp_path / "copy", [row])
    write_zip(folder / "more.zip", {"../out.jpg": published.jpeg(0)})
    with pytest.raises(seerdb.SeerdbError, match=r"out.jpg is missing"):
        build(folder, format="viewspatial")
    assert not (tmp_path / "out.jpg").exists()


def test_vsibenchs_debiased_subset_is_another_file(tmp_path):
    dataset = build(published_zipped.vsibench(tmp_path), format="vsibench", params={"files": "test_debiased.parquet"})
    assert [(sample.sample_id, sample.answer) for sample in dataset.samples] == [("7", "left"), ("9", "2")]


def test_easi_fetches_what_is_not_stored_and_ends_with_the_table_of_all_eight(project, monkeypatch):
    layouts = ["vsibench", "mindcube", "viewspatial", "site", "blink", "threedsr", "embspatial"]
    writers = {read_entry(BUILT_IN[published.entry_of(name)]).source.hub: published.writer(name) for name in layouts}
    fetched = {}

    def download(repository, allow_patterns, **_):
        fetched[repository] = allow_patterns
        return writers[repository](project.folder / repository)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.chdir(project.folder)
    project.cli("import", "mmsi", published.mmsi(project.folder / "mine"))
    printed = project.cli("run", "easi.yaml", "--model", f"{__name__}:First").stdout
    assert fetched.keys() == writers.keys() and fetched["nyu-visionx/VSI-Bench"] == ["test.jsonl", "*.zip"]
    # For VSI-Bench, 3 is within six thresholds of 4, and within one of 2.
    expected = {"3dsrbench": 100 / 3, "blink": 50, "embspatial": 50, "mindcube": 50, "mmsi": 0, "viewspatial": 0}
    expected |= {"site": adjusted([(2, 0), (3, 0), (2, 1), (2, 1), (3, 0)]), "vsibench": (60 + 0 + 10) / 3}
    figures = [expected[name] for name in sorted(expected)] + [fmean(expected.values())]
    [line] = [line for line in printed.splitlines() if "First" in line]
    assert re.findall(r"-?\d+\.\d", line) == [f"{figure:.1f}" for figure in figures], printed
    asked = dict(project.tuples("SELECT sample_id, prompt FROM answers WHERE dataset = 'site'"))
    assert asked["2"].startswith("Question: <image 1> Which is beside it?\nOptions:\nA: <image 2>\nB: <image 3>\n")
    assert [sample for sample, prompt in asked.items() if prompt.startswith("Watch the video")] == ["5"]
    assert "of 3dsrbench: accuracy;" in " ".join(printed.split())
