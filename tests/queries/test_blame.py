"""Blame, on errors made by hand, and each box's IoU."""

import json

import pytest
from PIL import Image

from tests.support.tables import write_image

LEFT, RIGHT, ELSEWHERE = [100, 100, 300, 300], [700, 100, 900, 300], [400, 700, 600, 900]
NEAR_LEFT, NEAR_RIGHT = [0, 500, 400, 900], [20, 500, 420, 900]
# By the subject's name: the annotated boxes, the found ones, the answer, and the blame. The model itself always says right.
CASES = {
    "fine": ((LEFT, RIGHT), (LEFT, RIGHT), "left_of", None),
    "lucky": ((LEFT, RIGHT), (LEFT, ELSEWHERE), "left_of", None),
    "unseen": ((LEFT, RIGHT), None, "left_of", "invalid_grounding"),
    "astray": ((ELSEWHERE, RIGHT), ([900, 700, 1000, 900], RIGHT), "left_of", "wrong_box"),
    "half": ((LEFT, RIGHT), (RIGHT, ELSEWHERE), "left_of", "wrong_box"),
    "swapped": ((LEFT, RIGHT), (RIGHT, LEFT), "left_of", "swapped_roles"),
    "overlapping": ((NEAR_LEFT, NEAR_RIGHT), (NEAR_RIGHT, NEAR_LEFT), "left_of", "decision"),
    "stacked": ((LEFT, [100, 700, 300, 900]), ([100, 100, 300, 200], [100, 700, 300, 900]), "left_of", "decision"),
    "under": ((LEFT, [100, 700, 300, 900]), ([100, 100, 300, 199], [100, 700, 300, 900]), "left_of", "wrong_box"),
    "mislabelled": ((LEFT, RIGHT), (LEFT, RIGHT), "right_of", "decision"),
    "nudged": ((LEFT, [110, 700, 310, 900]), ([140, 100, 340, 300], [110, 700, 310, 900]), "left_of", "wrong_box"),
    "boxless": (None, (RIGHT, LEFT), "left_of", "unannotated"),
    "failing": ((LEFT, RIGHT), (RIGHT, LEFT), "left_of", None),
    "outside": (([-200, 100, 300, 300], RIGHT), ([0, 100, 300, 300], RIGHT), "right_of", "decision"),
}


class Scripted:
    def predict(self, image_path, question, image_bytes=None):
        subject = question.split()[2]
        boxes = zip((subject, "thing"), CASES[subject][1] or (), strict=False)
        return json.dumps([{"label": name, "bbox_2d": box} for name, box in boxes])

    def score(self, image_path, question, image_bytes, options):
        if "failing" in question:
            raise RuntimeError("made to fail")
        return [[-0.1 if option == "right" else -2.0] for option in options]


class Scanning:
    """Sees every cat in the first strip of each axis, and every dog in the last."""

    def score(self, image_path, question, image_bytes, options):
        if options != ["yes", "no"]:
            return [[-0.1 if option == "right" else -2.0] for option in options]
        red, green, _ = Image.open(image_path).convert("RGB").resize((1, 1), Image.Resampling.BOX).getpixel((0, 0))
        return [[-(red + green if "cat" in question else 510 - red - green)], [-1.0]]


def row(name, annotated, answer, **more):
    boxes = dict(zip(("subject_bbox", "object_bbox"), annotated or (), strict=False))
    asked = {"subject": name, "object": "thing", "options": ["left_of", "right_of"], "answer": answer}
    return {"id": name, "image": "a.png", **asked, **boxes, **more}


def test_each_error_goes_to_the_first_stage_that_failed(project):
    write_image(project.folder / "a.png", (1000, 1000))
    project.add(rows=[row(name, annotated, answer) for name, (annotated, _, answer, _) in CASES.items()])
    project.run("--set", "tau=0.1", model=f"{__name__}:Scripted", code=1)
    blamed = {name: case[-1] for name, case in CASES.items() if case[-1]}
    assert dict(project.tuples("SELECT sample_id, blame FROM seer_errors")) == blamed
    [shown], kinds = project.report("blame"), list(blamed.values())
    assert {kind: shown[kind] for kind in kinds} == {kind: kinds.count(kind) for kind in kinds}
    assert (shown["n"], shown["errors"], shown["unanswered"]) == (14, 11, 1)
    assert project.value("SELECT seer FROM seer_main WHERE family = 'all'") == pytest.approx(100 * 2 / 13)

    assert project.cli("show", "r", "swapped").stdout.endswith("The error is put down to swapped roles.\n")
    ious = dict(project.tuples("SELECT sample_id, [iou, swapped_iou] FROM boxes WHERE entity = 'subject'"))
    assert [ious[name] for name in ("stacked", "swapped", "outside")] == [[0.5, 0], [0, 1], [1, 0]]
    assert ious["unseen"] == ious["boxless"] == [None, None]


def test_a_scan_is_held_only_to_the_place(project):
    ramp = Image.linear_gradient("L")
    Image.merge("RGB", [ramp.rotate(90), ramp, ramp]).resize((100, 100)).save(project.folder / "a.png")
    first, last, corner = [15, 15, 20, 20], [80, 80, 85, 85], [90, 0, 99, 9]
    cases = {"decision": (first, last), "swapped_roles": (last, first), "wrong_box": (corner, last)}
    project.add(rows=[row(name, boxes, "right_of", subject="cat", object="dog") for name, boxes in cases.items()])
    project.run(model=f"{__name__}:Scanning")
    assert dict(project.tuples("SELECT sample_id, blame FROM seer_errors")) == {name: name for name in cases}
    assert project.value("SELECT max(iou) FROM boxes") < 0.1
