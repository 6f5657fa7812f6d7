"""Masks and boxes as gold answers, at import."""

import numpy as np
import pytest
from PIL import Image

from seerdb.core.errors import InputError
from seerdb.evidence import masks
from tests.datasets.building import build
from tests.support.pointing import SIZE, masked_rows, saved, scene
from tests.support.tables import write_jsonl

IMAGE, MASK = scene(0)
INSIDE, BLACK = MASK > 0, np.zeros_like(MASK)


def with_palette(indexes, colours):
    image = Image.fromarray(indexes.astype(np.uint8))
    image.putpalette(colours)
    return saved(image)


def turned(pixels):
    (exif := Image.Exif())[0x0112] = 6
    return saved(np.rot90(pixels).copy(), exif=exif)


KINDS = {
    "ones": saved(INSIDE.astype(np.uint8)),
    "1-bit": saved(INSIDE),
    "16-bit": saved(INSIDE.astype(np.uint16) * 256),
    "float": saved(INSIDE.astype(np.float32) / 4, "TIFF"),
    "blue": saved(np.dstack([BLACK, BLACK, INSIDE.astype(np.uint8)])),
    "opaque": saved(np.dstack([MASK] * 3 + [BLACK + 255])),
    "white ink": saved(np.dstack([BLACK + 255] * 3 + [MASK])),
    "black ink": saved(np.dstack([BLACK, MASK])),
    "palette": with_palette(INSIDE, [0, 0, 0, 128, 0, 0]),
    "white first": with_palette(~INSIDE, [255, 255, 255, 0, 0, 0]),
    "labels": with_palette(INSIDE, [68, 1, 84, 253, 231, 37]),
    "turned": turned(MASK),
}


def imported(folder, changes=(), count=1, **options):
    rows = masked_rows(folder, count)
    rows[0].update(changes)
    return build(write_jsonl(folder / "rows.jsonl", rows), **options)


def drawn(runs, size=SIZE):
    pixels = np.zeros(size[::-1], bool)
    for x, y, length in masks.stretches_inside(runs, *size):
        pixels[y, x : x + length] = True
    return pixels


@pytest.mark.parametrize("kind", KINDS)
def test_what_is_not_zero_is_inside(kind):
    assert np.array_equal(masks.credits_in(KINDS[kind], by_grey=False), MASK)


def test_runs_give_back_the_pixels():
    for seed in range(50):
        chance = np.random.default_rng(seed)
        credits = chance.choice(np.array([0, 127, 128, 255], np.uint8), chance.integers(1, 6, 2))
        assert np.array_equal(drawn(masks.as_runs(credits), credits.shape[::-1]), credits >= 128)


def test_a_mask_is_the_answer_of_an_upright_image_and_in_the_datasets_hash(tmp_path):
    (tmp_path / "turned.png").write_bytes(turned(IMAGE))
    [sample] = imported(tmp_path, {"image": "turned.png"}).samples
    assert np.array_equal(drawn(sample.mask), INSIDE) and sample.metadata == {"room": "a"}
    other = imported(tmp_path, {"mask": "mask1.png"}, count=2).samples[0]
    assert sample.answer != other.answer and sample.answer.startswith("the 720 pixels of mask ")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (saved(MASK[:20]), "is 64 x 20 pixels, and its image 64 x 48"),
        (saved(MASK.T.copy()), "is 48 x 64 pixels, and its image 64 x 48, as it stands once any EXIF"),
        (saved(MASK)[:60], "is corrupt"),
        (b"text", "is not an image"),
        (None, "is missing"),
    ],
)
def test_a_bad_mask_is_named_and_can_be_passed_over(tmp_path, data, cause):
    if data:
        (tmp_path / "bad.png").write_bytes(data)
    with pytest.raises(InputError, match=rf"1 of 2 masks.*\n  sample '0' \(line 1\): its mask .*bad.png {cause}"):
        imported(tmp_path, {"mask": "bad.png"}, count=2)
    rest = imported(tmp_path, {"mask": "bad.png"}, count=2, skip_missing=True)
    assert [sample.sample_id for sample in rest.samples] == ["1"] and cause in rest.summary["notes"][0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"answer": "cup"}, "in place of the answer, add --column mask=mask"),
        ({"options": ["a", "b"]}, "takes no options"),
        ({"question": None}, "needs a question"),
        ({"image": ["image0.png", "image0.png"]}, "and one image"),
        ({"mask": {"counts": "abc", "size": [48, 64]}}, "not one image file"),
        ({"mask": None, "answer_bbox": [70, 0, 90, 10]}, "has no area within its image"),
    ],
)
def test_a_row_that_cannot_be_pointed_at_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        imported(tmp_path, changes)


def test_beside_an_answer_a_column_is_the_gold_one_only_if_it_is_mapped(tmp_path):
    [plain] = imported(tmp_path, {"answer": "cup", "mask": "none", "answer_bbox": [1, 2, 3, 4]}).samples
    assert (plain.answer, plain.answer_box, plain.metadata["mask"]) == ("cup", None, "none")
    [mapped] = imported(tmp_path, {"answer": "(3, 4)"}, columns={"mask": "mask"}).samples
    assert mapped.mask and mapped.metadata == {"room": "a"}


def test_either_kind_of_region_can_ask_for_points_or_for_a_box(tmp_path):
    rows, columns = np.nonzero(INSIDE)
    around = [int(edge) for edge in (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)]
    [boxed] = imported(tmp_path, params={"asks_for": "box", "iou": 0.7}).samples
    assert (list(boxed.answer_box), boxed.min_iou, boxed.mask) == (around, 0.7, None)
    [pointed] = imported(tmp_path, {"mask": None, "answer_bbox": around}, params={"asks_for": "points"}).samples
    assert np.array_equal(drawn(pointed.mask), INSIDE) and pointed.answer_box is None
    with pytest.raises(InputError, match="iou has no effect"):
        imported(tmp_path, params={"iou": 0.7})
