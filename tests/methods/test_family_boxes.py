"""SEER's grounding on each family's real processor and special tokens, with replies in the family's own form."""

import json

import pytest

from seerdb.core.requests import Frame, Generate, Result, Sampling, layout_of
from seerdb.evidence.draw import draw
from seerdb.grading.box_replies import read_points
from seerdb.runners.local.chat import Chat
from seerdb.runners.local.checkpoint import Checkpoint
from seerdb.runners.local.families import fit
from tests.support.project import TALKER
from tests.support.tables import write_image
from tests.support.tiny_models import installed

# In an image of 400 by 200. Qwen2.5-VL gets it as 280 by 140, and LLaVA-1.5 with 100 more above and below.
CAT, DOG = (40, 40, 120, 100), (200, 100, 360, 180)
BOXES = ("--set", "grounding=boxes")


def fenced(key, cat, dog):
    return f"```json\n{json.dumps([{key: dog, 'label': 'dog'}, {key: cat, 'label': 'cat'}], indent=1)}\n```"


QWEN = fenced("bbox_2d", [100, 200, 300, 500], [500, 500, 900, 900])
GEMMA = fenced("box_2d", [200, 100, 500, 300], [500, 500, 900, 900])
DRAFT = "Maybe cat: [1, 1, 500, 500], dog: [600, 600, 700, 700]"
TAGGED = {
    "<ref>cat</ref>": "<ref>cat</ref><box>[[100, 200, 300, 500], [0, 0, 50, 50]]</box>",
    "<ref>dog</ref>": "dog[[500, 500, 900, 900]]",
}
NOT_ITS_OWN = "subject box missing: no box in the reply is clearly its own"
POINTS = {
    "the cat": '<points coords="1 1 200 350 2 020 990">cat</points>',
    "the dog": '<points coords="1 1 700 700">dog</points>',
}
# The model, its thinking, and its reply to a prompt that holds each text.
REPLIES = [
    ("qwen2.5-vl", None, {"in pixels": fenced("bbox_2d", [28, 28, 84, 70], [140, 70, 252, 126])}),
    ("qwen3-vl", None, {"bbox_2d": QWEN}),
    ("qwen3-vl-thinking", None, {"bbox_2d": f"{DRAFT}\n</think>\n\n{QWEN}"}),
    ("qwen3.5", "off", {"bbox_2d": QWEN}),
    ("qwen4", None, {"bbox_2d": f"{DRAFT}\n</think>\n\n{QWEN}"}),
    ("internvl", None, TAGGED),
    ("llava-1.5", None, {"0 to 1.": "cat: [0.1, 0.35, 0.3, 0.5]\ndog: [0.5, 0.5, 0.9, 0.7]"}),
    ("llava-onevision", None, {"0 to 1.": "cat: [0.1, 0.2, 0.3, 0.5]\ndog: [0.5, 0.5, 0.9, 0.9]"}),
    ("gemma3", None, {"[ymin, xmin": GEMMA}),
    ("gemma4", None, {"[ymin, xmin": GEMMA}),
    ("gemma4-small", "on", {"[ymin, xmin": f"<|channel>thought\n{DRAFT}<channel|>{GEMMA}"}),
]
ALIKE = {"qwen3-vl", "qwen4", "llava-onevision", "gemma4"}  # another case has the same format


class Scripted:
    """Stands for the weights alone: prompts and replies go through the checkpoint's own processor and tokenizer."""

    capacity = 8

    def __init__(self, checkpoint, replies, asked):
        self._processor, self._family = checkpoint._processor, checkpoint._family
        self._chat = Chat(self._processor, self._family, thinking=checkpoint.settings.thinking)
        self._replies, self._asked, self._waiting = replies, asked, []

    def submit(self, job):
        self._waiting += job.requests

    def collect(self):
        requests, self._waiting = self._waiting, []
        return [self._answer(request) for request in requests]

    def close(self):
        pass

    def _answer(self, request):
        if not isinstance(request, Generate):
            options = list(request.continuations)
            return Result(request.key, continuations=options, logprobs=[[-1.0 - n] for n in range(len(options))])
        self._asked.append(request)
        self._chat.check_is_text([request.prompt])
        image, frame = fit(draw(request.view), self._family, self._processor.image_processor, None)
        [row] = self._chat.rows([image], [(layout_of(request), ())])
        prompt = self._chat.tokenizer.decode(row.questions[0].prompt)
        reply = next(reply for text, reply in self._replies.items() if text in prompt)
        tokens = self._chat.tokenizer.encode(reply, add_special_tokens=False)
        return Result(request.key, reply=self._chat.reply(request, [], tokens)[0], cut_off=False, frame=frame)


@pytest.fixture
def script(monkeypatch):
    """Gives every checkpoint these replies, and returns the list of what it will have been asked."""

    def install(replies):
        asked = []
        monkeypatch.setattr(Checkpoint, "open", lambda checkpoint: Scripted(checkpoint, replies, asked))
        return asked

    return install


def add_pair(project, subject="cat", object="dog"):
    write_image(project.folder / "wide.png", (400, 200))
    row = {"id": "a", "image": "wide.png", "subject": subject, "object": object}
    project.add(rows=[row | {"options": ["left_of", "right_of"], "answer": "left_of"}])


def stored_pair(project):
    rows = project.tuples("SELECT problem, x1, y1, x2, y2 FROM boxes WHERE run = 'r' ORDER BY entity DESC")
    return rows[0][0] or [pytest.approx(row[1:]) for row in rows]


@pytest.mark.parametrize(
    ("family", "thinking", "replies"),
    [
        pytest.param(*case, id=case[0], marks=pytest.mark.soak if case[0] in ALIKE else ())
        for case in REPLIES
        if installed(case[0])
    ],
)
def test_a_reply_in_the_familys_form_gives_its_boxes_in_pixels(project, tiny, script, family, thinking, replies):
    add_pair(project)
    script(replies)
    project.run(*BOXES, *(["--set", f"thinking={thinking}"] if thinking else []), model=tiny(family))
    assert stored_pair(project) == [CAT, DOG]


@pytest.mark.parametrize("family", installed("molmo2"))
def test_molmo2_scans_unless_it_is_asked_to_point(project, tiny, script, family):
    add_pair(project)
    script(POINTS)
    project.run(model=tiny(family), name="default")
    project.run(*BOXES, model=tiny(family))
    assert project.tuples("SELECT run, grounding FROM runs ORDER BY run") == [("default", "scan"), ("r", "boxes")]
    assert stored_pair(project) == [(40, 50, 120, 90), (240, 120, 320, 160)]  # around (80, 70) and (280, 140)


@pytest.mark.parametrize(
    ("reply", "boxes", "why"),
    [
        ('<points coords="1 1 000 1000 2 500 010">cups</points>', [(0, 160, 80, 200), (160, 0, 240, 40)], ""),
        ("There are none.", [], "no point"),
        ('<points coords="1 1 500 50', [], "no point"),
        ('<points coords="1 1 500 1500">cup</points>', [], "between 0 and 1000"),
        ('<think><points coords="1 1 500 500">cup</points>', [], "still thinking"),
    ],
)
def test_points_get_boxes_of_one_size_within_the_image(reply, boxes, why):
    found = read_points(reply, Frame.whole(400, 200), (400, 200))
    assert found.boxes == boxes and why in found.why_missing


def test_a_thought_that_was_cut_off_gives_no_boxes(project, tiny, script):
    add_pair(project)
    script({"bbox_2d": QWEN})
    project.run(model=tiny("qwen3.5"))
    assert "still thinking" in stored_pair(project)


def test_internvl_is_asked_for_one_object_a_request_with_the_grounders_sampling(project, tiny, script):
    add_pair(project)
    asked = script(TAGGED)
    project.run("--set", "temperature=0.5", "--set", "sampling_seed=3", model=tiny("internvl"))
    assert sorted(request.prompt.partition(": ")[2] for request in asked) == list(TAGGED)
    assert {request.sampling for request in asked} == {Sampling(0.5, 1.0, 0, 1.0, 3)}


@pytest.mark.parametrize(
    ("names", "replies", "expected"),
    [
        (("cat", "cat"), TAGGED, [CAT, (0, 0, 20, 10)]),
        (("cat", "dog (annotated by the red box)"), TAGGED | {"<ref>dog": TAGGED["<ref>dog</ref>"]}, [CAT, DOG]),
        (("cat", "cow"), TAGGED | {"cow": "There is no cow."}, "object box missing: the reply has no box"),
        (("cow", "cat"), TAGGED | {"cow": TAGGED["<ref>dog</ref>"]}, NOT_ITS_OWN),
    ],
)
def test_each_of_internvls_replies_must_be_about_its_own_entity(project, tiny, script, names, replies, expected):
    add_pair(project, *names)
    script(replies)
    project.run(model=tiny("internvl"))
    assert stored_pair(project) == expected


def test_a_stored_run_that_asked_for_both_boxes_at_once_goes_on_so(project, tiny, script):
    add_pair(project)
    asked = script({"</ref> and one for <ref>": "\n".join(TAGGED.values())})
    project.run("--set", "boxes_per_request=2", model=tiny("internvl"))
    with project.db.open_to_write() as connection:  # as the first release stored it
        connection.execute("""UPDATE _runs SET settings = json_merge_patch(settings, '{"boxes_per_request": null}')""")
    assert "computed 0" in project.run(model=tiny("internvl")).stderr
    assert len(asked) == 1 and stored_pair(project) == [CAT, DOG]


def test_internvls_prompts_pass_the_real_runner_and_a_name_with_its_tags_does_not(project, tiny):
    write_image(project.folder / "wide.png", (400, 200))
    row = {"image": "wide.png", "object": "dog", "options": ["left_of", "right_of"], "answer": "left_of"}
    project.add(rows=[row | {"id": "fine", "subject": "cat"}, row | {"id": "tagged", "subject": "<box>"}])
    project.run("--set", "grounding_max_tokens=2", model=tiny("internvl"), code=1)
    steps = project.tuples("SELECT sample_id, role, error FROM steps WHERE starts_with(role, 'ground') ORDER BY ALL")
    assert [error for *_, error in steps[:3]] == [None] * 3
    assert steps[3][:2] == ("tagged", "ground_subject") and "contains <box>" in steps[3][2]


@pytest.mark.parametrize(("box_format", "boxes"), [("points", 2), ("pixels", 1)])
def test_a_number_of_boxes_that_the_format_has_no_prompt_for_is_refused(project, box_format, boxes):
    add_pair(project)
    settings = ("--set", f"box_format={box_format}", "--set", f"boxes_per_request={boxes}")
    message = project.refused("run", "seer", "--dataset", "d", "--model", TALKER, *settings)
    assert f"boxes_per_request={boxes} does not go with box_format={box_format}" in message
