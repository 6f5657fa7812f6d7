"""Questions in the shapes that benchmarks publish, read as relations or refused."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seerdb.core.samples import ImageFile, Sample
from seerdb.datasets.splits import converted

SIDES, YES_NO = ("left", "right"), ("Yes", "No")
SIX = ("on/above", "below", "in front of", "behind", "left of", "right of")
CAPTION = "Which caption describes the image?"
CV_BENCH = (
    "Considering the relative positions of the {s} and the {o} in the image provided, "
    "where is the {s} located with respect to the {o}?"
)
OF_A_PAIR = (
    "What is the spatial relationship between {s} and {o} in the image?",
    "'How are {s} and {o} positioned in relation to each other in the image?",
    "In the image, how do the positions of {s} and {o} interact with each other?",
    "What is the spatial arrangement of {s} and {o} in the image concerning each other?",
    "What is the spatial configuration between {s} and {o} in relation to each other within the image?",
)


def row(question, options=YES_NO, answer=0, sample_id="q", **fields):
    fields = {"image_path": "a.png", "lettered": True} | fields
    return Sample(sample_id, "question", options[answer], question=question, options=tuple(options), **fields)


def read(*args, **fields):
    """Subject, object, options or claim, and answer; or the reason."""
    samples, left_out = converted([row(*args, **fields)], "relations")
    if not samples:
        return next(iter(left_out))
    [s] = samples
    return s.subject, s.object, s.options if s.kind == "choice" else s.relation, s.answer


@pytest.mark.parametrize(
    ("question", "options", "expected"),
    [
        (
            CV_BENCH.format(s="rug (annotated by the red box)", o="chest of drawers"),
            ("below", "above"),
            ("rug (annotated by the red box)", "chest of drawers", ("below", "above"), "below"),
        ),
        (
            "Where is the person holding the camera located relative to the car in the picture?",
            SIX,
            ("person holding the camera", "car", ("above", "below", "in_front_of", "behind", "left_of", "right_of"), "above"),
        ),
        (
            OF_A_PAIR[1].format(s="picture", o="desk"),
            [f"The picture is {words} the desk." for words in ("on the right side of", "blocking", "beneath", "out of")],
            ("picture", "desk", ("right_of", "blocking", "below", "out of"), "right_of"),
        ),
        ("Is the bus to the right or left of the tree?", SIDES, ("bus", "tree", ("left_of", "right_of"), "left_of")),
        ("Is the car beneath the cat?\nSelect from the following choices.\n(A) yes\n(B) no", YES_NO, ("car", "cat", "below", "yes")),
        ("<image 1> Does the bowl contain the hot dog?", ("no", "yes"), ("bowl", "hot dog", "contains", "no")),
        (
            "Is the red car touching the curb?\nPlease answer directly with a single word or number.",
            YES_NO,
            ("red car", "curb", "touching", "yes"),
        ),
        (CAPTION, ("the cup is on top of the mat", "the mat is on top of the cup"), ("cup", "mat", ("on", "below"), "on")),
    ],
)  # fmt: skip
def test_published_shapes(question, options, expected):
    assert read(question, options) == expected


@pytest.mark.parametrize(
    ("question", "options", "reason"),
    [
        ("If you were the dog in the image, where would the doll be located relative to the sofa?", SIX, "viewpoint"),
        ("Where is the cup relative to the plate from the man's perspective?", SIX, "viewpoint"),
        ("Where is the cup relative to the plate? Answer as the man sees it.", SIX, "not read"),
        ("Where is the dog located relative to you?", SIX, "viewpoint"),
        ("Where is the pen located relative to the camera?", SIX, "not read"),
        ("Consider the real-world 3D locations of the objects. Is the sign above the bus?", YES_NO, "3D"),
        ("For the letters on the box, where is the letter B located relative to the letter S?", SIX, "not read"),
        ("Where is the cup relative to the plate and the fork?", SIX, "not read"),
        ("Where is the cup relative to the cup?", SIX, "same name"),
        ("Where is the cup relative to the plate?", ("left", "front left"), "not read"),
        ("Where is the cup relative to the plate?", ("under", "beneath"), "mean the same"),
        ("Which object is closer to the lamp, the cup or the desk?", ("cup", "desk"), "compares"),
        ("Is there a dog in the image?", YES_NO, "not read"),
        ("Is the dog in the picture?", YES_NO, "not read"),
        ("Is the dog on the left of the image?", YES_NO, "not read"),
        ("Is the car on the left side of the road?", YES_NO, "not read"),
        ("Is the light on the pole red?", YES_NO, "not read"),
        ("Is the food on the plate pizza?", YES_NO, "not read"),
        ("Is the man in the red smiling?", YES_NO, "not read"),
        ("Is the cat sitting on the mat?", YES_NO, "not read"),
        ("Which caption is false?", ("the cup is above the mat", "the mat is above the cup"), "not read"),
        (CAPTION, ("the cup is near the mat", "the mat is near the cup"), "mean the same"),
        (CAPTION, ("the cup is facing the mat", "the mat is facing the cup"), "no inverse"),
        (CAPTION, ("the wall is on the clock", "the clock is on the wall"), "no inverse"),
        (CAPTION, ("A cat sitting on a mat.", "A cat standing under a mat."), "not read"),
        (CAPTION, ("A dog jumps over a fence.", "A dog jumps under a fence."), "not read"),
        (CAPTION, ("People look over the fence.", "People look under the fence."), "not read"),
        (CAPTION, ("A cat above a mat yawns.", "A cat below a mat yawns."), "not read"),
        (CAPTION, ("A cat isn't above a mat.", "A cat isn't below a mat."), "not read"),
        ("Where is the cup least likely located relative to the plate?", SIDES, "not read"),
        (CAPTION, ("A cat on a mat.", "A dog under a mat."), "not read"),
    ],
)
def test_what_is_in_doubt_is_left_out(question, options, reason):
    assert reason in read(question, options)


def test_a_row_needs_one_image_and_one_answer():
    question = "Is the cat behind the dog?"
    assert read(question, image_path=None) == "has no image"
    assert read(question, images=(ImageFile("a.png"), ImageFile("b.png"))) == "has several images"
    assert read(question, accepted=YES_NO) == "has several right answers"


def test_a_viewpoint_that_only_the_prompt_names_counts():
    question = "Is the cat left of the dog?"
    assert "viewpoint" in read(question, own_prompt=f"Take the dog's perspective. {question}")
    assert read(question, own_prompt=f"From the camera's perspective: {question}") == ("cat", "dog", "left_of", "yes")


# A world of places, against which any relation can be checked: each phrase holds on one axis, in one direction.
PHRASES = {
    "to the left of": (0, -1), "left of": (0, -1), "to the right of": (0, 1), "at the right side of": (0, 1),
    "above": (1, 1), "over": (1, 1), "under": (1, -1), "beneath": (1, -1), "in front of": (2, -1), "behind": (2, 1),
}  # fmt: skip
MEANING = {
    "left_of": (0, -1),
    "right_of": (0, 1),
    "above": (1, 1),
    "below": (1, -1),
    "in_front_of": (2, -1),
    "behind": (2, 1),
}
THINGS = "cat, orange, teddy bear, red car, small wooden table, ring, Frisbee, inn, overcoat, t-shirt".split(", ")
SPOILERS = (
    lambda text: text.replace(" the ", " not the ", 1),
    lambda text: re.sub(r"(?i)(cat|orange|bear|car|table|ring|frisbee|inn|overcoat|shirt)\b", r"\1 or the lamp", text),
    lambda text: f"If you face the camera, {text}",
    lambda text: text.replace("?", " as the driver sees it?"),
    lambda text: f"{text} Give the opposite of the truth.",
)


@given(st.randoms(use_true_random=False), st.integers(0, 4))
def test_every_relation_is_true_of_the_world_that_was_described(chance, shape):
    s, o = chance.sample(THINGS, 2)
    offset = [chance.choice((-1, 1)) for _ in range(3)]  # of s from o

    def holds(meaning, subject=s):
        return offset[meaning[0]] == meaning[1] * (1 if subject.lower() == s.lower() else -1)

    said = chance.choice(list(PHRASES))
    other = chance.choice([words for words in PHRASES if PHRASES[words] == (PHRASES[said][0], -PHRASES[said][1])])
    question, options = [
        (f"Is the {s} {said} the {o}?", YES_NO),
        (CV_BENCH.format(s=s, o=o), (said, other)),
        (chance.choice(OF_A_PAIR).format(s=s, o=o), (f"The {s} is {said} the {o}.", f"The {s} is {other} the {o}.")),
        (CAPTION, (f"the {s} is {said} the {o}", f"the {o} is {said} the {s}")),
        (CAPTION, (f"A {s} resting {said} a {o}.", f"a {s}  rests {other} the {o}")),
    ][shape]
    true = options[not holds(PHRASES[said])]
    options = chance.sample(options, 2)
    sample = row(question, options, options.index(true))

    [relation], _ = converted([sample], "relations")
    [flipped], _ = converted([row(question, options, 1 - options.index(true))], "relations")
    assert {relation.subject.lower(), relation.object.lower()} == {s.lower(), o.lower()}
    assert (flipped.subject, flipped.options) == (relation.subject, relation.options)
    if shape:
        assert [holds(MEANING[option], relation.subject) for option in relation.options] == [
            each == true for each in options
        ]
        assert relation.answer == relation.options[options.index(true)]
    statements, _ = converted([sample], "statements")
    assert len(statements) == (2 if shape else 1) and (
        not shape or {each.answer for each in statements} == {"yes", "no"}
    )
    assert all(holds(MEANING[each.relation], each.subject) == (each.answer == "yes") for each in statements)
    if (spoilt := chance.choice(SPOILERS)(question)) != question:
        assert converted([row(spoilt, options)], "relations")[0] == []


def test_only_a_contradiction_is_called_false():
    def statements(answer, options):
        choice = Sample(
            "c", "choice", answer, image_path="a.png", subject="a", object="b", relation=answer, options=options
        )
        return {(s.sample_id, s.answer) for s in converted([choice], "statements")[0]}

    assert statements("on", ("above", "below", "on")) == {("c:on", "yes"), ("c:below", "no")}
    assert statements("below", ("on", "below")) == {("c:below", "yes"), ("c:on", "no")}
    assert statements("behind", ("behind", "left_of", "touching")) == {("c:behind", "yes"), ("c:in_front_of", "no")}
    assert statements("touching", ("behind", "touching")) == set()


def test_real_rows(data):
    captions = [
        row(CAPTION, (entry["caption"], entry["negative_caption"]), sample_id=f"{name}-{key}")
        for name in ("swap_obj", "replace_rel")
        for key, entry in json.loads((data / f"sugarcrepe/{name}.json").read_text()).items()
    ]
    assert {s.sample_id: (s.subject, s.answer, s.object) for s in converted(captions, "relations")[0]} == {
        "swap_obj-28": ("vintage red car", "in_front_of", "vintage army prop plane"),
        "swap_obj-77": ("dog", "behind", "pair of black shoes"),
        "replace_rel-21": ("brown fuzzy bear", "in_front_of", "leaf filled tree"),
        "replace_rel-72": ("clock tower", "in_front_of", "large mirrored sky scraper"),
        "replace_rel-948": ("cat", "on", "banana tree"),
    }
    hallusion = json.loads((data / "hallusionbench/HallusionBench.json").read_text())
    assert converted([row(entry["question"]) for entry in hallusion], "relations")[0] == []

    # BLINK's spatial relations are VSR's captions, as questions.
    vsr = [json.loads(line) for line in (data / "vsr/splits/random/test.jsonl").read_text().splitlines()]
    asked = [row(f"Is the {e['caption'][4:-1].replace(' is ', ' ')}?", sample_id=str(n)) for n, e in enumerate(vsr)]
    samples, _ = converted(asked, "relations")
    unknown = ("has as a part", "consists of", "with", "at")
    assert [s.question for s in samples] == [
        f"Is it true that t{entry['caption'][1:-1]}?" for entry in vsr if entry["relation"] not in unknown
    ]
