"""Samples with several images, from the store to every back end and to what people look at."""

import base64
import io
import json
import re
from pathlib import Path

import pytest
from PIL import Image, ImageOps

import seerdb
from seerdb import views
from seerdb.core.datasets import Dataset
from seerdb.core.hashing import file_sha256
from seerdb.core.requests import Generate, Job
from seerdb.core.samples import ImageFile, Sample
from seerdb.evidence.images import load
from seerdb.reports.explorer.app import create_app
from seerdb.runners import cluster, worker
from seerdb.runners.custom import CustomModel, CustomSettings
from seerdb.runners.hosted.model import HostedModel, HostedSettings
from seerdb.store.datasets import save_dataset
from tests.support.chat_server import ChatServer
from tests.support.faults import edit
from tests.support.project import TALKER
from tests.support.running import answer_all, view_of
from tests.support.servers import serving
from tests.support.tables import write_image

COMPARER, HERE = "tests.support.fakes:Comparer", "tests.engine.test_several_images"
ROWS = [("ab", "Is <image 2> <image 1> nearer?"), ("cbc", "Which is <image 3>?"), ("d", "What is in <image 1>?")]


class Asking(seerdb.Method):
    takes_several_images = True

    def plan(self, item, results):
        return [self.generate("direct", self.view(item), item.question)]

    def view(self, item):
        return views.several([views.full(picture) for picture in item.pictures])


class Mirroring(Asking):
    def plan(self, item, results):
        mirrored = views.several([views.mirrored(picture) for picture in item.pictures])
        return [*super().plan(item, results), self.score("mirror", mirrored, item.question, item.options, "AB")]


class LastAlone(Asking):
    def view(self, item):
        return views.full(item.pictures[-1])


class Borrowing(Asking):
    def view(self, item):
        self.first = getattr(self, "first", item.picture)
        return views.several([views.full(item.picture), views.full(self.first)])


class BadlyDrawn(Asking):
    def view(self, item):
        return views.several([views.full(item.picture), views.drawn(ImageOps.crop, item.pictures[-1], "wide")])


class Second(Asking):
    def plan(self, item, results):
        return [self.generate("direct", views.several([views.full(item.pictures[:2][-1])]), "What is it?")]


def store(project, name, rows):
    """Each row is its images' names, a letter each, and its question."""
    samples = []
    for number, (names, question) in enumerate(rows):
        paths = [write_image(project.folder / f"images/{name}.png", seed=name) for name in names]
        images = tuple(ImageFile(path.name, file_sha256(path), 64, 48) for path in paths)
        first = {"image_path": images[0].path, "image_sha256": images[0].sha256, "width": 64, "height": 48}
        asked = {"question": question, "options": ("<near>", "far"), "lettered": True, "images": images}
        samples.append(Sample(f"s{number}", "question", "far", names[0], **first, **asked))
    save_dataset(project.db, Dataset(name, "table", samples, project.folder / "images", {}))


def file_of(project, name):
    return project.folder / f"images/{name}.png"


@pytest.fixture(scope="module")
def done(new_project):
    project = new_project()
    store(project, "d", ROWS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FAKE_LOG", str(project.log))
        project.run(method=f"{HERE}:Mirroring", model=COMPARER)
    return project


def test_a_users_class_gets_every_image_and_a_question_that_places_each(done):
    a, b, c, d = (file_sha256(file_of(done, name)) for name in "abcd")
    calls = [json.loads(line) for line in done.calls()]
    assert len(calls) == 6
    assert [[a, b], "Is <image 2> <image 1> nearer?"] in calls
    assert [[c, b, c], "<image 1><image 2>Which is <image 3>?"] in calls
    assert [d, "What is in <image 1>?"] in calls  # one image goes to `predict`


@pytest.mark.parametrize(
    ("method", "model", "message"),
    [
        ("Asking", TALKER, f"shows 2 images, for which model '{TALKER}' needs a method predict_several(image_paths"),
        ("LastAlone", COMPARER, "must be given as views.several"),
        ("Borrowing", COMPARER, "sample 's1': step 'direct' shows another sample's image"),
        ("BadlyDrawn", COMPARER, "cannot be drawn"),
    ],
)
def test_what_would_lose_or_misname_an_image_is_refused(done, method, model, message):
    assert message in done.refused("run", f"{HERE}:{method}", "--dataset", "d", "--model", model)
    assert done.tuples("SELECT run FROM runs") == [("r",)]


def test_a_hosted_model_gets_texts_and_images_in_their_order(tmp_path):
    a, b = (view_of(tmp_path, seed=seed) for seed in (1, 2))
    asks = zip((views.several([a, b]), views.several([a, b, a]), b), (question for _, question in ROWS), strict=True)
    jobs = [Job(view, [Generate("m", view, question, 5)]) for view, question in asks]
    with serving(server := ChatServer()) as address:
        answer_all(HostedModel("openai:m", HostedSettings(base_url=f"{address}/v1", concurrency=1)).open(), jobs)
    by_data = {base64.b64encode(Path(view.picture.path).read_bytes()).decode(): view for view in (a, b)}
    sent = [
        [part.get("text") or by_data[part["image_url"]["url"].partition(",")[2]] for part in message["content"]]
        for request in server.requests
        for message in request["body"]["messages"]
    ]
    assert sent == [["Is ", b, a, " nearer?"], [a, b, "Which is ", a, "?"], [b, "What is in <image 1>?"]]


def test_a_workers_parcel_needs_no_file(tmp_path):
    first, second = (view_of(tmp_path, seed=seed).picture for seed in (1, 2))
    view = views.several([views.full(first), views.mirrored(second), views.drawn(ImageOps.flip, second)])
    request, model = Generate("m", view, "Which?", 5), CustomModel(COMPARER, CustomSettings())
    parcel = worker.pack([Job(cluster._with_bytes(view, {}), [request])])
    for file in tmp_path.iterdir():
        file.unlink()
    load.cache_clear()
    assert answer_all(model.open(), worker.unpack(parcel))[request.key].reply in ("A", "B")


def test_samples_with_other_first_images_share_a_request(project, monkeypatch):
    monkeypatch.setattr("seerdb.engine.scheduler._PAGE", 1)
    store(project, "d", ROWS)
    project.run(method=f"{HERE}:Second", model=TALKER)
    assert [json.loads(line)[0] for line in project.calls()] == [file_sha256(file_of(project, name)) for name in "bd"]


def test_a_later_image_that_is_missing_changed_or_moved(project):
    store(project, "d", ROWS)
    options = {"method": f"{HERE}:Asking", "model": COMPARER}
    assert "image encodings  6" in project.run("--dry-run", **options).stdout
    kept = file_of(project, "b").rename(project.folder / "kept.png")
    assert "b.png cannot be read" in project.run(**options, code=1).stderr
    assert project.tuples("SELECT sample_id FROM steps WHERE status = 'done'") == [("s2",)]
    write_image(file_of(project, "b"), seed="another")
    assert "1 of the images changed" in project.cli("resume", "r", code=1).stderr

    moved = (project.folder / "images").rename(project.folder / "moved")
    assert "differ there: b.png" in project.refused("relocate", "d", "--images", moved)
    kept.replace(moved / "b.png")
    project.cli("relocate", "d", "--images", moved)
    assert "computed 2 requests" in project.cli("resume", "r").stderr


def test_show_names_and_writes_every_image_also_from_a_bundle(done, project, tmp_path):
    done.cli("export", "bundle", "r", "--out", tmp_path / "bundle")
    project.cli("load-bundle", tmp_path / "bundle")
    project.cli("relocate", "d", "--images", done.folder / "images")
    text = project.cli("show", "r", "s0", "--out", tmp_path / "views").stdout
    assert f"image 2  {file_of(done, 'b')}\n" in text and "option A <near>\noption B far\nanswer   B. far\n" in text
    a, b = (Image.open(file_of(done, name)) for name in "ab")
    expected = {"direct-image1": a, "direct-image2": b}
    expected |= {"mirror-image1": ImageOps.mirror(a), "mirror-image2": ImageOps.mirror(b)}
    written = {file.stem: Image.open(file).tobytes() for file in (tmp_path / "views").iterdir()}
    assert written == {name: image.tobytes() for name, image in expected.items()}

    edit(project, "UPDATE _steps SET recipe = replace(recipe, 'several', 'collage')")
    assert "cannot draw the view" in project.cli("show", "r", "s0", "--out", tmp_path, code=1).stderr


def test_the_explorer_shows_every_image_by_its_number(done):
    client = create_app(done.db).test_client()
    assert re.findall(r"(\d) images<", client.get("/samples?run=r").text) == ["2", "3"]
    page = client.get("/sample?run=r&id=s0").text
    assert "<b>A.</b> &lt;near&gt;" in page and "<b>B. far</b>" in page and "<span>B. far</span>" in page
    figures = dict(pair[::-1] for pair in re.findall(r'<img src="([^"]+)" alt=""><figcaption>([^<]+)', page))
    assert list(figures) == ["direct: image 1", "direct: image 2", "mirror: image 1", "mirror: image 2"]
    served = Image.open(io.BytesIO(client.get(figures["mirror: image 2"].replace("&amp;", "&")).data))
    assert served.tobytes() == ImageOps.mirror(Image.open(file_of(done, "b"))).tobytes()
    assert client.get("/image?run=r&position=0&role=direct&number=3").status_code == 404


def test_overlap_audits_and_pairing_see_every_image(project):
    store(project, "d", [("ab", "Which?"), ("ac", "Which?"), ("ac", "Which?"), ("bee", "Which?")])
    store(project, "other", [("ab", "Which?"), ("af", "Which?"), ("gc", "Which?")])
    edit(project, "UPDATE _samples SET cluster = 'a'")
    assert project.tuples("FROM dataset_overlap ORDER BY ALL") == [("d", "other", 3), ("other", "d", 3)]
    violations = dict(project.tuples("SELECT invariant, violations FROM split_audit WHERE dataset = 'd'"))
    assert (violations["no_duplicate_tuple"], violations["one_tuple_per_image"]) == (1, 4)

    for dataset in ("d", "other"):
        project.run(method="qa", model=COMPARER, dataset=dataset, name=dataset)
    assert project.tuples("SELECT sample_id FROM paired_decisions('d', 'other')") == [("s0",)]
    stats = seerdb.connect(project.db.path).stats("SELECT run, sample_id, correct FROM run_samples", against="run=d")
    assert list(stats.paired.dropna()) == [1]
