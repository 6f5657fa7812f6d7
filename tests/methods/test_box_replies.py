"""Reading two boxes from a reply, as models write them."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from seerdb.core.requests import Frame
from seerdb.grading.box_replies import parse_pair
from seerdb.runners.local.families import FAMILIES, fit

CAT, DOG = (10, 40, 30, 80), (50, 100, 90, 180)  # in an image of 100 by 200
A, B = "[100, 200, 300, 400]", "[500, 500, 900, 900]"
NEITHER = "subject and object box missing"
SQUARE = Frame(1000, 1000, 0, 0, 1000, 1000)
CASES = [json.loads(line) for line in Path(__file__).with_name("box_replies.jsonl").read_text().splitlines()]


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
        f"Here they are:\n```json\n[{A}, {B}]\n```",
        f"The left cat can be seen at {A}. In the picture the dog is at {B}.",
        f"A dog[{B}] lies to the right of a cat[{A}] on a rug[[0, 0, 999, 999]].",
        f"The cat is to the left of the dog {B}. The dog is right of the cat {A}.",
        f"The cat is on the table [0, 0, 999, 999]. The cat is at {A}. The dog is at {B}.",
        f"The cat is white and has a collar. Its bounding box is {A}. The dog is at {B}.",
        f"cat位于{A}，dog位于{B}。",
        f"[{entry('cat, white', A)}, {entry('dog/puppy', B)}]",
        f"[{entry('pair of cats', A)}, {entry('dog chasing a cat', B)}]",
        json.dumps([{"label": "sleeping cat", "box": A}, {"label": "cat's dog", "box": B}]),
        f"<REASONING>Maybe cat {B}, dog {A}. No.</REASONING><CONCLUSION>cat {A}, dog {B}</CONCLUSION>",
        f"First guess: the cat is at {B} and the dog at {A}. Wait, no.\n\nFinal answer: cat {A}, dog {B}",
        '{"box\\_2d": {"cat": [200, 100, 400, 300], "dog": [500, 500, 900, 900]}}',
        f"{B} dog, {A} cat, [1, 1, 50, 50] fork",
        f"1. **Dog**\n   - Bounding box: {B}\n2. **Cat**\n   - Bounding box: {A}",
        f"In this image the bounding box of the dog is {B}, while the cat, on the left, is at {A}.",
        f"The fork next to the cat is at [1, 1, 50, 50]. The cat's box is {A}. The dog sits at {B}.",
        f"[{entry('cat (black)', A)}, {entry('dog under the cat', B)}]",
        f"[{entry('toy cat', B)}, {entry('cat', A)}, {entry('dog 1', B)}]",
        f'{{"objects": [{{"class": "dog", "note": "by the cat", "box": {B}}}, {{"class": "cat", "box": {A}}}]}}',
        f'{{"dog": {{"bbox": {B}, "score": 0.9}}, "cat": {{"bbox": {A}}}}}',
        f'{{"boxes": [{B}, {A}], "labels": ["dog", "cat"]}}',
        f'{{"subject": "dog", "subject_bbox": {B}, "object": "cat", "object_bbox": {A}}}',
        f'[{{label: dog, color: [9, 9, 9, 9], bbox: {B},}} // the cat is next\n {{"label": "cat" "bbox": "{A}"}}]',
        f'[{entry("cat", A)}, {{"label": "dog", "bbox_2d": {B}',
        '[{"name": "dog", "box": {"ymin": 500, "xmin": 500, "ymax": 900, "xmax": 900}}, {"name": "cat", "box_2d": [200, 100, 400, 300]}]',
        f'[{{"bbox_2d": {A}}}, {{"bbox_2d": {B}}}]',
        f"◁think▷The cat is at {B}.◁/think▷cat: {A}\ndog: {B}",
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
        (f"sofa: {A}\nlamp: {B}", NEITHER),
        (f"<ref>cat</ref><box>[{A}, {B}]</box>", "object box missing"),
        (f'[{entry("cat", A)}, {{"bbox_2d": {B}, "lab', "object box missing"),
        (f"[{entry('cat', A)}, {entry('dog', A)}]", "coincide"),
        (f"[{entry('cat', A)}, {entry('dog', '[995, 0, 1010, 500]')}]", "object box is under 2 px"),
        (f"[{entry('cat', A)}, {entry('dog', B)}, {entry('sofa', '[0, 0, 1900, 900]')}]", "not between 0 and 1000"),
        (f"[{entry('cat', '[.1, .2, .3, .4]')}, {entry('dog', '[.5, .5, .9, .9]')}]", "seem to be fractions"),
        (f"As [ymin, xmin, ymax, xmax]:\ncat: {A}\ndog: {B}", "not [x1, y1, x2, y2]"),
        (f"The fork is at {A} and the spoon is at {B}.", f"{NEITHER}: no box in the reply is clearly"),
        (f"picture: {A}\ncan: {B}", NEITHER),
        (f"Maybe the cat is at {A} and the dog at {B}. But wait, the", "second thoughts"),
        (f"The cat is hidden behind the teapot {A}. The dog is at {B}.", "subject box missing"),
        (f"[{entry('cat', '[400, 300, 100, 120]')}, {entry('dog', '[600, 500, 300, 300]')}]", "[x, y, width, height]"),
        (
            '[{"label": "cat", "point_2d": [[1, 2], [150, 260]]}, {"label": "dog", "points": [[600, 500], [700, 620]]}]',
            "no box",
        ),
        (f"Coordinates are in pixels:\ncat: {A}\ndog: {B}", "speaks of pixel coordinates"),
        (f"[{entry('dog bed', B)}, {entry('cat', A)}]", "object box missing"),
        (f"- box: {A}\n  is: fork\n- box: {B}\n  is: cat\n- box: [1, 1, 50, 50]\n  is: dog", NEITHER),
        ("cat: (100,200),(300,210),(300,400),(100,400)\ndog: (600,500),(900,510),(900,800),(600,800)", "no box"),
        (f"Fork and spoon: {A} {B}", NEITHER),
        (f"cat: none, fork: {A}, dog: {B}", "subject box missing"),
        (f"There is no cat, but a fork is at {A}. The dog is at {B}.", "subject box missing"),
        (f"[{entry('cat flap', A)}, {entry('tail of the dog', B)}]", NEITHER),
        (f"[{entry('bowl next to the cat', A)}, {entry('dog', B)}]", "subject box missing"),
        (f'[{{"kind": "fork", "where": "cat, nearly", "box": {A}}}, {entry("dog", B)}]', "subject box missing"),
        (f"fork {A} cat {B} dog [1, 1, 50, 50] spoon", NEITHER),
        (f'[{entry("cat", A)}, {{"label": "dog", "bbox_2d": [500, 500, 900, 90', "object box missing"),
        (f'[{entry("cat", A)}, {{"bbox_2d": {B}, "label": "dog', "object box missing"),
    ],
)
def test_invalid_replies_say_why(reply, problem):
    assert problem in parse(reply).problem


def test_a_name_inside_the_other_name_and_equal_names():
    assert parse(f"dog: {B}\nhot dog: {A}", ("hot dog", "dog")).subject == pytest.approx(CAT)
    assert parse(f"[{entry('cat', A)}, {entry('cat', B)}]", ("cat", "cat")).object == pytest.approx(DOG)
    assert "cut off" in parse(f'[{entry("cat", A)}, {{"bbox_2d": [5', cut_off=True).problem
    for reply in (f"[{entry('wheels', B)}, {entry('wheel', A)}]", f"The wheels are at {B}. The wheel is at {A}."):
        assert parse(reply, ("wheel", "wheels")).subject == pytest.approx(CAT)
    assert parse(f"盘子在{B}，杯子在{A}。", ("杯子", "盘子")).subject == pytest.approx(CAT)
    assert "between 0 and 1" in parse(f"cat {A} dog {B}", box_format="fractions").problem


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_replies_in_each_familys_style(case):
    pair = parse_pair(case["reply"], ("cup", "plate"), "thousandths", SQUARE, (1000, 1000), "cut off" in case["case"])
    assert pair.boxes() == ((tuple(case["cup"]), tuple(case["plate"])) if case["valid"] else None)


def test_a_reply_that_was_cut_off_counts_only_if_it_opens_with_its_answer():
    for reasoning in (
        f"Okay, the cat might be at {A} and the dog at {B}, but wait",
        f"The cat is at {A}. The dog is at {B}. Let me",
        f"Let me draft it: [{entry('cat', A)}, {entry('dog', B)}]. Hmm, but",
    ):
        assert "cut off" in parse(reasoning, cut_off=True).problem
    for answer in (
        f"```json\n[{entry('cat', A)}, {entry('dog', B)}]\n```\nThe cat is a small",
        f"cat[{A}]\nfork[{A}]\ndog[{B}]\ndo",
        f"Hmm.</think>The cat is at {A}. The dog is at {B}. It",
    ):
        assert parse(answer, cut_off=True).boxes() == (pytest.approx(CAT), pytest.approx(DOG))


Y_A, Y_B = "[200, 100, 400, 300]", "[500, 500, 900, 900]"


@pytest.mark.parametrize(
    "reply",
    [
        f'```json\n[\n  {{"box_2d": {Y_B}, "label": "dog"}},\n  {{"box_2d": {Y_A}, "label": "cat"}}\n]\n```',
        f'<|channel>thought\nA cat at {Y_B}?<channel|>[{{"box": {Y_A}, "label": "cat"}}, {{"box_2d": {Y_B}, "label": "dog"}}]',
        f"As [ymin, xmin, ymax, xmax]:\ncat: {Y_A}\ndog: {Y_B}",
        '{"cat": {"xmin": 100, "ymin": 200, "xmax": 300, "ymax": 400}, "dog": {"x1": 500, "y1": 500, "x2": 900, "y2": 900}}',
    ],
)
def test_a_reply_that_was_asked_for_y_first_is_read_so_with_or_without_the_key(reply):
    assert parse(reply, box_format="box_2d").boxes() == (pytest.approx(CAT), pytest.approx(DOG))


@pytest.mark.parametrize(
    "reply",
    [
        f"[{entry('cat', A)}, {entry('dog', B)}]",
        f"As [x1, y1, x2, y2]:\ncat: {A}\ndog: {B}",
        "cat: x1=100, y1=200, x2=300, y2=400\ndog: x1=500, y1=500, x2=900, y2=900",
        f"In xywh:\ncat: {A}\ndog: {B}",
    ],
)
def test_a_reply_that_was_asked_for_y_first_and_says_otherwise_is_in_doubt(reply):
    assert "not [ymin, xmin, ymax, xmax]" in parse(reply, box_format="box_2d").problem


def test_a_scale_other_than_the_formats_and_an_entity_named_box():
    assert "image's size in pixels" in parse(f"cat: {A}\ndog: {B}", box_format="pixels").problem
    assert (
        "box_2d is in thousandths" in parse('{"label": "cat", "box_2d": [5, 5, 50, 50]}', box_format="pixels").problem
    )
    for reply in (f'{{"dog": {B}, "box": {A}}}', f"The bounding box of the dog: {B}\nbox: {A}"):
        assert parse(reply, ("box", "dog")).boxes() == (pytest.approx(CAT), pytest.approx(DOG))


@given(st.randoms(use_true_random=False), st.sampled_from([None, 2]), st.sampled_from(["label", "category", "name_en"]))
def test_no_cut_of_a_json_reply_gives_a_wrong_box(chance, indent, key):
    boxes = {"cat": json.loads(A), "dog": json.loads(B), "catalogue": [1, 1, 500, 500], "dog bowl": [5, 5, 700, 700]}
    entries = [
        dict(chance.sample([(key, name), ("bbox_2d", boxes[name])], 2)) for name in chance.sample(list(boxes), 4)
    ]
    reply = json.dumps(entries, indent=indent)
    assert parse(reply).boxes()
    pair = parse(reply[: chance.randrange(len(reply))], cut_off=chance.random() < 0.5)
    assert pair.subject in (None, pytest.approx(CAT)) and pair.object in (None, pytest.approx(DOG))


PIECES = [
    *"[]{}(),:\"'\\\n -.",
    *"cat dog label <think> </think> <ref> 1e999 x1".split(),
    '"label": "',
    "9" * 400,
    A,
    B,
]


@settings(max_examples=100)
@given(
    st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=40),
    st.text(max_size=4),
    st.sampled_from(["pixels", "tagged", "fractions", "box_2d"]),
)
def test_no_text_crashes_the_parser(pieces, name, box_format):
    pair = parse("".join(pieces), ("cat", name), box_format)
    assert pair.problem or all(0 <= box.x1 < box.x2 <= 100 and 0 <= box.y1 < box.y2 <= 200 for box in pair.boxes())


@given(
    st.sampled_from(sorted(name for name, family in FAMILIES.items() if family.box_format != "points")),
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
    processor = SimpleNamespace(
        patch_size=14, merge_size=2, size={"shortest_edge": 3136, "longest_edge": 200_000}, image_mean=(0, 0, 0)
    )
    seen, frame = fit(image, family, processor, max_pixels)
    painted = seen.getchannel("R").point(lambda value: 255 * (value > 127)).getbbox()
    scale = {"pixels": None, "fractions": 1}.get(family.box_format, 1000)
    written = [edge * scale / side if scale else edge for edge, side in zip(painted, seen.size * 2, strict=True)]
    x1, y1, x2, y2 = (round(edge, 4) for edge in written)
    edges = {"box_2d": [y1, x1, y2, x2]} if family.box_format == "box_2d" else {"bbox_2d": [x1, y1, x2, y2]}
    reply = json.dumps([{"label": "cat", **edges}])
    found = parse_pair(reply, ("cat", "dog"), family.box_format, frame, (width, height)).subject
    assert found == pytest.approx(box, abs=1 + max(width / frame.inner_width, height / frame.inner_height))
