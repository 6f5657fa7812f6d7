import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from seerdb.core.requests import Frame
from seerdb.methods.box_replies import parse_pair
from seerdb.runners.families import FAMILIES
from seerdb.runners.sizing import fit

CAT, DOG = (10, 40, 30, 80), (50, 100, 90, 180)  # in an image of 100 by 200
A, B = "[100, 200, 300, 400]", "[500, 500, 900, 900]"


def entry(label, box):
    return f'{{"bbox_2d": {box}, "label": "{label}"}}'


def parse(reply, names=("cat", "dog"), box_format="thousandths", **more):
    return parse_pair(reply, names, box_format, Frame(100, 200, 0, 0, 100, 200), (100, 200), **more)


@pytest.mark.parametrize(
    "reply",
    [
        f"```json\n[\n\t{entry('cat', A)},\n\t{entry('dog', B)}\n]\n```",
        f"Sure! Here are the dog and the cat:\n[{entry('dog', B)}, {entry('cat', A)}]\nAnything else?",
        f'[{{"label": "Dog", "bbox_2d": {B}}}, {{"label": "the black cats", "bbox_2d": {A}}}]',
        f"[{entry('cat', A)}, {entry('cat', '[1, 1, 999, 999]')}, {entry('sofa', A)}, {entry('dog', B)}]",
        f"<think>\nMaybe the cat is at {B}.\n</think>\n\n[{entry('cat', A)}, {entry('dog', B)}]",
        f"[{entry('cat', '[300, 400, 100, 200]')}, {entry('dog', '[900, 500, 500, 900]')}]",
        f"[{entry('object', B)}, {entry('subject', A)}]",
        f'[{entry("cat", A)}, {entry("dog", B)}, {{"bbox_2d": [12, 3',
        f'{{"dog": {B}, "cat": {A}}}',
        f"[{{'label': 'dog', 'bbox_2d': {B}}}, {{'label': 'cat', 'bbox_2d': {A}}}]",
        '[{"label": "cat", "x1": 100, "y1": 200, "x2": 300, "y2": 400}, {"label": "dog", "x1": 500, "y1": 500, "x2": 900, "y2": 900}]',
        f"<ref>dog</ref><box>[{B}]</box> <ref>cat</ref><box>[{A}]</box>",
        f"<ref>cat</ref><box>[{A}, [1, 1, 50, 50]]</box><ref>dog</ref><box>[{B}]</box>",
        f"cat[{A}]\ndog[{B}]",
        "<|object_ref_start|>cat<|object_ref_end|><|box_start|>(100,200),(300,400)<|box_end|> dog (500,500),(900,900)",
        f"Boxes for the cat and the dog:\ndog: {B}\ncat: {A}",
        f"The dog is at {B}, and the cat is at {A}.",
        f"The dog and the cat are at {B} and {A}.",
        f"The cat beside the dog: {A}. The dog: {B}.",
        f"{B} dog\n{A} cat",
        f"{A}\n{B}",
    ],
)
def test_replies_that_give_both_boxes(reply):
    pair = parse(reply)
    assert (pair.subject, pair.object, pair.problem) == (pytest.approx(CAT), pytest.approx(DOG), None)


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        ("I'm sorry, I can't help with that.", "subject and object box missing: the reply has no box"),
        (f"<think>\nThe cat is at {A} and the dog at {B}", "still thinking"),
        (f"[{entry('cat', A)}, {entry('sofa', B)}]", "object box missing"),
        (f"[{entry('cat', A)}, {entry('cat', B)}]", "object box missing"),
        (f"cat: {A}\nsofa: {B}", "object box missing"),
        (f"sofa: {A}\nlamp: {B}", "subject and object box missing"),
        (f"<ref>cat</ref><box>[{A}, {B}]</box>", "object box missing"),
        (f'[{entry("cat", A)}, {{"bbox_2d": {B}, "lab', "object box missing"),
        (f"[{entry('cat', A)}, {entry('dog', A)}]", "coincide"),
        (f"[{entry('cat', A)}, {entry('dog', '[995, 0, 1400, 500]')}]", "object box is under 2 px"),
    ],
)
def test_invalid_replies_say_why(reply, problem):
    assert problem in parse(reply).problem


def test_a_name_inside_the_other_name_and_equal_names():
    assert parse(f"dog: {B}\nhot dog: {A}", ("hot dog", "dog")).subject == pytest.approx(CAT)
    assert parse(f"[{entry('cat', A)}, {entry('cat', B)}]", ("cat", "cat")).object == pytest.approx(DOG)
    assert "cut off" in parse(f'[{entry("cat", A)}, {{"bbox_2d": [5', cut_off=True).problem
    assert "between 0 and 1" in parse(f"cat {A} dog {B}", box_format="fractions").problem


PIECES = [
    *"[]{}(),:\"'\\\n -.",
    "cat",
    "dog",
    "label",
    '"label": "',
    "<think>",
    "</think>",
    "<ref>",
    "1e999",
    "9" * 400,
    A,
    B,
    "x1",
]


@given(
    st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=40),
    st.text(max_size=4),
    st.sampled_from(["pixels", "tagged", "fractions"]),
)
def test_no_text_crashes_the_parser(pieces, name, box_format):
    pair = parse("".join(pieces), ("cat", name), box_format)
    assert pair.problem or all(0 <= box.x1 < box.x2 <= 100 and 0 <= box.y1 < box.y2 <= 200 for box in pair.boxes())


@given(
    st.sampled_from(sorted(FAMILIES)),
    st.integers(60, 700),
    st.integers(60, 700),
    st.sampled_from([None, 20_000]),
    st.randoms(use_true_random=False),
)
def test_boxes_survive_resizing_and_padding(model_type, width, height, max_pixels, chance):
    """Paint a box, find it in the pixels that the model would get, write it in the family's convention, and parse it."""
    family, image = FAMILIES[model_type], Image.new("RGB", (width, height))
    x, y = chance.randint(0, width // 2), chance.randint(0, height // 2)
    box = (x, y, x + width // 3, y + height // 3)
    image.paste((255, 0, 0), box)
    settings = SimpleNamespace(
        patch_size=14, merge_size=2, size={"shortest_edge": 3136, "longest_edge": 200_000}, image_mean=(0, 0, 0)
    )
    seen, frame = fit(image, family, settings, max_pixels)
    painted = seen.getchannel("R").point(lambda value: 255 * (value > 127)).getbbox()
    scale = {"pixels": None, "fractions": 1}.get(family.box_format, 1000)
    written = [edge * scale / side if scale else edge for edge, side in zip(painted, seen.size * 2, strict=True)]
    reply = json.dumps([{"label": "cat", "bbox_2d": [round(edge, 4) for edge in written]}])
    found = parse_pair(reply, ("cat", "dog"), family.box_format, frame, (width, height)).subject
    assert found == pytest.approx(box, abs=1 + max(width / frame.inner_width, height / frame.inner_height))
