import random
import re

import pytest

from seerdb.core.boxes import Box
from seerdb.core.plans import Reading
from seerdb.core.requests import Frame, Result
from seerdb.core.samples import Item, Picture
from seerdb.evidence import recipes
from seerdb.methods.pointing import located

PICTURE = Picture("a.png", "0" * 64, 640, 480)
FRACTIONS = "Find it. Write [(x1, y1), ...], with each value between 0 and 1 for its normalized pixel location."
THOUSANDTHS = "Find it. Write [(x1, y1)], as integers between 0 and 999."
RESIZED, PADDED = Frame.whole(1280, 960), Frame(336, 336, 0, 42, 336, 252)


def read(reply, prompt="Find it.", family="thousandths", frame=None, asks_for="points", view=None, cut_off=False):
    item = Item(0, "1", "question", PICTURE, question=prompt, asks_for=asks_for)
    return located(
        item, prompt, view or recipes.full(PICTURE), Result("", reply=reply, frame=frame, cut_off=cut_off), family
    )


@pytest.mark.parametrize(
    ("reply", "given"),
    [
        ('```json\n[{"point_2d": [250, 500], "label": "cup 2"}]\n```', {}),
        ('[{"point_2d": [320, 480], "label": "cup"}]', {"family": "pixels", "frame": RESIZED}),
        ('<points x1="320" y1="480" alt="cup">cup</points>', {"family": "pixels", "frame": RESIZED}),
        ('[{"point": [500, 250], "label": "cup"}]', {"family": "box_2d"}),
        ('{"y": 500, "x": 250}', {"family": "box_2d"}),
        ('<points coords="1 1 250 500">cup</points>', {"family": "points", "prompt": FRACTIONS}),
        ('<point x="25.0" y="50.0" alt="cup">cup</point>', {"family": "points", "prompt": FRACTIONS}),
        ('<point x="25.0" y="50.0" alt="cup">cup</point>', {"prompt": FRACTIONS}),
        ('<point x="0.25" y="0.5">', {"prompt": FRACTIONS}),
        ("<point>250 500</point>", {}),
        ("x=250, y=500", {}),
        ("x: 0.25\ny: 0.5", {}),
        ("0.25, 0.5", {}),
        ("<point>[[250, 500]]</point>", {"family": "tagged"}),
        ("[0.25, 0.5]", {"family": "fractions", "frame": PADDED}),
        ("[(0.25, 0.5)]", {"family": "box_2d", "prompt": FRACTIONS}),
        ("[(250, 500)]", {"family": "box_2d", "prompt": THOUSANDTHS}),
        ("[(250, 500)]", {"family": "pixels", "prompt": THOUSANDTHS, "frame": RESIZED}),
        ("[500, 250]", {"prompt": "Give the points in [y, x] format, normalized to 0-1000."}),
        ("(250, 500)", {"prompt": "Give (x, y), scaled (0-1000).", "family": "pixels"}),
        ("(250, 500)", {"prompt": "Pixel coordinates run from (0, 0) to (1000, 1000).", "family": "pixels"}),
        ("(250, 500)", {"prompt": "Give a point in [0, 1000].", "family": "pixels"}),
        ("(250, 500)", {"prompt": "Use the range (0, 1000).", "family": "pixels"}),
        ("(250, 500)", {"prompt": "Use coordinates normalized to 1000.", "family": "pixels"}),
        ("(250, 500)", {"prompt": "Pages are on a scale of 1 to 5. Find it at (0, 100)."}),
        ("(500, 250)", {"prompt": "Answer as (row, column)."}),
        ("(500, 250)", {"prompt": "Give the point as y, x from 0 to 1000."}),
        ("(25, 50)", {"prompt": "Give percentages of the width and height."}),
        ("(25, 50)", {"prompt": "Give (x, y) from 0 to 100."}),
        ("(320, 480)", {"prompt": "Give its pixel coordinates. The origin is (0, 0).", "frame": RESIZED}),
        ("(160, 240)", {"prompt": "The image is 640x480. Answer in pixels.", "frame": RESIZED}),
        # Numbers that cannot be what was asked for.
        ("[(250, 500)]", {"prompt": FRACTIONS}),
        ("[(500, 250)]", {"prompt": FRACTIONS, "family": "box_2d"}),
        ("[(160, 240)]", {"prompt": FRACTIONS, "family": "fractions"}),
        ("(0.25, 0.5)", {}),
        ("<think>Perhaps (1, 1).</think>(250, 500)", {}),
        ("The mug is at (900, 900).\n**Answer:** (250, 500)", {}),
        ("In the range [0, 1], it is at (0.25, 0.5).", {"prompt": FRACTIONS}),
        ("Values lie in [0, 1]: (0.25, 0.5), normalized to (0, 1).", {}),
        ("(0.25, 0.5), where (0, 0) is the top-left corner and (1, 1) the bottom-right.", {}),
        ("The image is (640, 480), and the mug at (0.9, 0.9). So:\n[\n  (0.25, 0.5),\n]", {"prompt": FRACTIONS}),
        ("[(250, 500), (300, 5", {"cut_off": True}),
        ("[(750, 500)]", {"view": recipes.mirrored(PICTURE), "frame": Frame(1000, 1000, 0, 0, 1001, 1000)}),
        ("[(500, 500)]", {"view": recipes.crop(PICTURE, Box(100, 200, 220, 280))}),
    ],
)
def test_each_convention_gives_the_same_pixel(reply, given):
    assert read(reply, **given).prediction == "[[160, 240]]"


def test_the_rule_does_not_say_that_a_unit_was_asked_for_where_only_an_order_was():
    assert read("(1, 2)", "Write (x, y).").rule == "thousandths, as the model's family writes, in the order asked"


def test_padding_is_taken_off_and_a_point_on_it_is_off_the_image():
    assert read("[(0.5, 0.25), (0.5, 0.1)]", family="fractions", frame=PADDED).prediction == "[[320, 80], [320, -16]]"


@pytest.mark.parametrize(
    ("reply", "rule"),
    [
        ("It is on the left.", "the reply has no point"),
        ("The mug is at (1, 2). Answer: there is no room.", "the reply has no point"),
        ("<think>Answer: (1, 2). Or", "the reply ended while the model was still thinking"),
        ("[(x1, y1)]", "the reply has no point"),
        ('{"bbox_2d": [1, 2, 30, 40]}', "the reply has no point"),
        ('{"x1": 1, "y1": 2, "x2": 30, "y2": 40}', "the reply has no point"),
        ("<think>At (1, 2)", "the reply ended while the model was still thinking"),
    ],
)
def test_a_reply_without_a_point_is_unparsed(reply, rule):
    assert read(reply) == Reading(None, rule)


@pytest.mark.parametrize(
    ("reply", "given"),
    [
        ('[{"bbox_2d": [250, 500, 500, 750], "label": "cup"}, {"bbox_2d": [1, 1, 9, 9]}]', {}),
        ('{"bbox_2d": [320, 480, 640, 720]}', {"family": "pixels", "frame": RESIZED}),
        ('{"box_2d": [500, 250, 750, 500]}', {}),
        ("[500, 250, 750, 500]", {"family": "box_2d"}),
        ("[250, 500, 500, 750]", {"family": "box_2d", "prompt": "Write [x1, y1, x2, y2] from 0 to 1000."}),
        ("[500, 250, 750, 500]", {"prompt": "Write [ymin, xmin, ymax, xmax]."}),
        ("[0.25, 0.5, 0.5, 0.6875]", {"family": "fractions", "frame": PADDED}),
        ("<box>[[500, 500, 750, 750]]</box>", {"view": recipes.mirrored(PICTURE)}),
    ],
)
def test_each_convention_gives_the_same_box(reply, given):
    assert read(reply, asks_for="box", **given).prediction == "[160.0, 240.0, 320.0, 360.0]"


def test_fractions_fall_on_the_pixels_that_the_benchmarks_take():
    for hundredths in range(101):
        x = hundredths / 100
        assert read(f"[({x}, {x})]", FRACTIONS, frame=RESIZED).prediction == f"[[{int(x * 640)}, {int(x * 480)}]]"


def test_any_text_is_read_without_a_fault():
    chance = random.Random(0)
    pieces = [*'()[]{},:"= xy-.', "0", "1", "0.5", "999999999", "<point ", '<points coords="1 1 ', "box_2d", "</think>"]
    for _ in range(2000):
        reply = "".join(chance.choices(pieces, k=chance.randrange(30)))
        for asks_for in ("points", "box"):
            prediction = read(reply, chance.choice([FRACTIONS, ""]), asks_for=asks_for).prediction
            assert prediction is None or re.fullmatch(r"[\[\]\d, .e+-]+", prediction)
