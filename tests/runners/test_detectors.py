"""Object detectors as grounders, against a plain forward pass of each class."""

import json

import pytest
import torch
import transformers as tf
from PIL import Image
from transformers.models.auto.modeling_auto import MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES

from seerdb.core.requests import Generate, Job
from seerdb.runners.local.checkpoint import LocalSettings
from seerdb.runners.registry import find_model
from tests.support.project import SCORER
from tests.support.running import answer_all, view_of
from tests.support.tables import relation_rows
from tests.support.tiny_models.detectors import DETECTORS, save_detector

OWL = "google/owlvit-base-patch32"


class Plain:
    """The likeliest box for one name, from the raw outputs."""

    def __init__(self, folder):
        self.model = tf.AutoModelForZeroShotObjectDetection.from_pretrained(folder).eval()
        self.processor = tf.AutoProcessor.from_pretrained(folder)

    @torch.no_grad()
    def __call__(self, path, name):
        image, kind = Image.open(path).convert("RGB"), self.model.config.model_type
        out = self.model(**self.processor(images=image, text=[[name]], return_tensors="pt"))
        is_omdet = kind == "omdet-turbo"
        logits, boxes = (
            (out.decoder_class_logits, out.decoder_coord_logits) if is_omdet else (out.logits, out.pred_boxes)
        )
        x, y, w, h = boxes[0, logits[0].max(-1).values.argmax()].tolist()
        width, height = [max(image.size)] * 2 if kind == "owlv2" else image.size
        return [(x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height]


def clipped(box, size):
    return [min(max(edge, 0), limit) for edge, limit in zip(box, size * 2, strict=True)]


@pytest.fixture(scope="module")
def owl(tmp_path_factory):
    return save_detector("owlvit", tmp_path_factory.mktemp("owl"))


def test_every_class_of_transformers_has_a_tiny_model():
    assert set(DETECTORS) == set(MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES)


@pytest.mark.parametrize("kind", DETECTORS)
def test_each_name_gets_its_own_best_box_from_one_encoding(kind, tmp_path):
    folder, names = save_detector(kind, tmp_path / "model"), ["cat", "dog", "lamp"]
    views, plain = [view_of(tmp_path, size) for size in ((96, 48), (40, 64))], Plain(folder)
    runner, encodings = find_model(str(folder), LocalSettings()).open(), []
    patches = next(module for name, module in runner._model.named_modules() if "patch_embed" in name)
    patches.register_forward_hook(lambda *_: encodings.append(1))
    awkward = ["St. Bernard, brown", "very " * 20 + "long"]
    jobs = [Job(view, [Generate("m", view, name, 1) for name in names + awkward]) for view in views]
    results = answer_all(runner, jobs)

    assert [result.error for result in results.values()] == [None] * 10
    assert len(encodings) == 2 == pytest.approx(sum(result.encoder_passes for result in results.values()))
    scores = set()
    for request in (request for job in jobs for request in job.requests[:3]):
        best, size = json.loads(results[request.key].reply)[0], (request.view.width, request.view.height)
        wanted = clipped(plain(request.view.picture.path, request.prompt), size)
        assert clipped(best["bbox_2d"], size) == pytest.approx(wanted, abs=0.01)
        scores.add((best["score"], *best["bbox_2d"]))
    assert len(scores) == 6


def test_a_run_takes_a_detectors_boxes_and_every_table_says_so(project, owl):
    rows = relation_rows(project.folder, images=3, per_image=4)
    rows[0] |= {"subject": "cup", "object": "cup"}
    project.add(rows=rows)
    project.run("--grounder", owl, "--set", "controls=auto_crop")
    assert project.tuples("SELECT grounding, tau FROM runs") == [("detector", 0.5)]
    passes = (
        "SELECT sum(encoder_passes) FROM (SELECT DISTINCT request, encoder_passes FROM steps WHERE role LIKE 'ground%')"
    )
    assert project.value(passes) == pytest.approx(3)

    plain, boxes = Plain(owl), project.rows("FROM boxes JOIN samples USING (sample_id) ORDER BY position, entity DESC")
    found = [[box[edge] for edge in ("x1", "y1", "x2", "y2")] for box in boxes]
    wanted = [clipped(plain(project.folder / box["image_path"], box["name"]), (64, 48)) for box in boxes]
    assert len(found) == 24 and found[1] != found[0]  # the second of two cups is another
    assert found[:1] + found[2:] == [pytest.approx(box, abs=0.01) for box in wanted[:1] + wanted[2:]]
    for table in ("main", "ablation", "blame", "sweep"):
        assert {row["marks"] for row in project.report(table)} == {f"detector {owl.name}"}
    assert f"All cells: detector {owl.name}" in project.cli("report", "pivot").stdout
    assert "computed 0 requests" in project.cli("resume", "r").stderr


def test_a_detector_serves_as_nothing_else(project, owl):
    project.add()
    assert "answers no questions" in project.run(model=owl, code=2).stderr
    assert "As the judge" in project.run("--set", f"judge={owl}", method="qa", code=2).stderr
    assert "does not go with" in project.run("--grounder", owl, "--set", "grounding=scan", code=2).stderr
    assert "does not go with" in project.run("--set", "grounding=detector", code=2).stderr
    assert "no setting max_pixels" in project.run("--grounder", owl, "--set", "grounder.max_pixels=9999", code=2).stderr
    assert "lacks {name}" in project.run("--grounder", owl, "--set", "prompts.detect=a name", code=2).stderr
    assert OWL in project.run("--grounder", "detector", code=2).stderr
    assert project.rows("FROM runs") == []


@pytest.mark.soak
def test_owl_finds_the_sides_of_real_things(project, data):
    coco = data / "coco"
    source = (coco / "annotations/instances_val2017.json", "--images", coco / "val2017", "--families", "left_right")
    project.cli("import", "coco", *source, "--name", "d")
    project.run("--grounder", OWL, "--limit", "20", model=SCORER)
    assert project.value("SELECT count(*) FROM seer_evidence WHERE geometry_prediction = answer") >= 17
