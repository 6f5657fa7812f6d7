"""A card's frames keep off the objects. Boxes are painted into the photograph, so the expected places come from its pixels."""

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from seerdb.core.boxes import Box
from seerdb.core.hashing import file_sha256
from seerdb.reports.audits import build, cards
from tests.support.tables import write_image

GREY = (128, 128, 128)


@st.composite
def scenes(draw):
    size = draw(st.tuples(st.integers(20, 900), st.integers(20, 400)))

    def span(limit):
        start = draw(st.integers(-3, limit - 1))
        return start, max(start, 0) + draw(st.integers(1, 12) | st.integers(1, limit + 5))

    spans = [(span(size[0]), span(size[1])) for _ in "SO"]
    return size, *(Box(x1, y1, x2, y2) for (x1, x2), (y1, y2) in spans)


def painted_over(panel):
    return (np.asarray(panel) != GREY).any(axis=2)


def place(size, box, shape):
    """The pixels of a framed panel whose middles lie in the box."""
    painted = Image.new("1", size)
    painted.paste(1, box.pixels())
    inner = (shape[1] - 2 * cards.MARGIN, shape[0] - 2 * cards.MARGIN)
    return np.pad(painted.resize(inner, Image.Resampling.NEAREST), cards.MARGIN)


@settings(max_examples=20)
@given(scenes())
@example(((640, 480), Box(0, 0, 4, 4), Box(0, 0, 640, 480)))
@example(((640, 480), Box(100, 100, 130, 130), Box(115, 115, 150, 150)))
@example(((640, 480), Box(636, 476, 640, 480), Box(631, 476, 636, 480)))
def test_no_frame_covers_an_object(scene):
    size, subject, object = scene
    image, boxes = Image.new("RGB", size, GREY), {"S": subject, "O": object}
    panel = cards.with_frames(image, boxes)
    covered = painted_over(panel)
    places = [place(size, box, covered.shape) for box in boxes.values()]
    assert not all((covered & each).sum() > 0.06 * each.sum() for each in places)
    for own, other, colour in zip(places, places[::-1], cards.COLOURS.values(), strict=True):
        in_colour = (np.asarray(panel) == colour).all(axis=2)
        assert in_colour.any() and not (in_colour & own).any()
        if 4 * own.sum() + 2000 < other.sum():
            assert (covered & own).sum() <= 0.06 * own.sum()
    if subject.iou(object) == 0 and max(subject.area, object.area) < 30:
        assert all((covered & each).sum() <= 0.06 * each.sum() for each in places)

    for role, box in boxes.items():
        painted = image.copy()
        painted.paste((128, 255, 128), box.pixels())
        pixels = np.asarray(cards.detail(painted, role, box))
        rows, columns = np.nonzero((pixels == cards.COLOURS[role]).all(axis=2))
        framed = np.s_[rows.min() + 3 : rows.max() - 2, columns.min() + 3 : columns.max() - 2]
        assert (pixels[framed][..., 0] == 128).all()
        green = (pixels[..., 0] == 128) & (pixels[..., 1] > 200)
        assert green[framed].sum() == green.sum()


def test_two_large_boxes_that_overlap_keep_whole_frames():
    boxes = {"S": Box(240, 180, 528, 396), "O": Box(180, 130, 468, 346)}  # two of scan's, at the card's own scale
    pixels = np.asarray(cards.with_frames(Image.new("RGB", (720, 540), GREY), boxes))[cards.MARGIN :, cards.MARGIN :]
    for role, (x1, y1, x2, y2) in boxes.items():
        for x, y in ((x1 - 1, y1 - 1), (x2, y1 - 1), (x1 - 1, y2), (x2, y2)):
            assert tuple(pixels[y, x]) == cards.COLOURS[role]


def test_a_detail_enlarges_a_small_object_and_lifts_a_dark_one():
    image = Image.new("RGB", (640, 480), (10, 10, 10))
    image.paste((30, 30, 30), (300, 200, 306, 206))
    values = np.asarray(cards.detail(image, "S", Box(300, 200, 306, 206)))[..., 1]
    assert ((values > 65) & (values < 100)).sum() > 20 * 6 * 6


def test_a_card_without_boxes_shows_the_image_and_the_part_in_question(tmp_path):
    file = write_image(tmp_path / "cards" / "source.png", (64, 48))
    row = {"image_path": file.name, "image_sha256": file_sha256(file), "width": 64, "height": 48}
    row |= {"subject_box": None, "object_box": None, "crop": [0, 0, 10, 20], "image_root": file.parent}
    rows = build._write_pictures(tmp_path, "semantic", "card", row)
    assert [Image.open(tmp_path / figure.file).size for [figure] in rows] == [(720, 540), (360, 720)]
