"""The size of the images sent, and each family's boxes."""

import json
import re

import numpy as np
import pytest
from PIL import Image

from seerdb.core.requests import Frame, Generate
from seerdb.runners.hosted.request_body import sent_images
from tests.support.chat_server import ChatServer
from tests.support.hosted_services import (
    anthropic_error,
    exchange,
    hosted,
    image_in,
    quick_retries_and_a_key,  # noqa: F401
    said,
    view_of,
)
from tests.support.servers import serving

QWEN = "openrouter:qwen/qwen2.5-vl-72b-instruct"
INTERNVL = "openai:OpenGVLab/InternVL3_5-8B"
BOXES = {"cup": (40, 30, 200, 150), "lamp": (420, 200, 600, 330)}  # in a picture of 650 x 350
COLOURS = {"cup": (255, 0, 0), "lamp": (0, 0, 255)}


def as_qwens_server_resizes(size, most=12845056):
    from qwen_vl_utils import smart_resize

    return smart_resize(size[1], size[0], 28, 3136, most)[::-1]


def finder(convention):
    """It finds each named thing by its colour, in the image that it was sent."""

    def script(prompt, attempt, body):
        image = image_in(body).convert("RGB")
        if convention == "pixels":
            image = image.resize(as_qwens_server_resizes(image.size))
        found = {}
        for name in filter(lambda name: re.search(rf"\b{name}\b", prompt), BOXES):
            rows, columns = np.nonzero(np.abs(np.asarray(image, int) - COLOURS[name]).sum(axis=2) < 200)
            box = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
            found[name] = (box if convention == "pixels" else box * 1000 // (image.size * 2)).tolist()
        if convention == "tagged":
            return said("".join(f"<ref>{name}</ref><box>[{box}]</box>" for name, box in found.items()))
        if convention == "box_2d":
            listed = [{"box_2d": [y1, x1, y2, x2], "label": name} for name, (x1, y1, x2, y2) in found.items()]
        else:
            listed = [{"bbox_2d": box, "label": name} for name, box in found.items()]
        return said(f"```json\n{json.dumps(listed)}\n```", usage={"prompt_tokens": 400})

    return script


@pytest.fixture
def scene(project):
    image = Image.new("RGB", (650, 350), "white")
    for name, box in BOXES.items():
        image.paste(COLOURS[name], box)
    image.save(project.folder / "scene.png")
    row = {"image": "scene.png", "subject": "cup", "object": "lamp", "answer": "left", "options": ["left", "right"]}
    project.add(rows=[row])
    return project


@pytest.mark.parametrize(
    ("model", "convention", "settings"),
    [
        ("openrouter:google/gemini-3-flash", "box_2d", []),
        (QWEN, "pixels", []),
        (QWEN, "pixels", ["--set", "grounder.max_pixels=100000"]),
        (INTERNVL, "tagged", ["--set", "grounder.max_pixels=100000"]),
    ],
)
def test_boxes_come_back_in_the_originals_pixels(scene, model, convention, settings):
    with serving(ChatServer(finder(convention))) as address:
        scene.run("--grounder", model, "--set", f"base_url={address}/v1", *settings)
    boxes = dict(scene.tuples("SELECT entity, [x1, y1, x2, y2] FROM boxes"))
    assert [*boxes["subject"], *boxes["object"]] == pytest.approx([*BOXES["cup"], *BOXES["lamp"]], abs=2)


@pytest.mark.parametrize("model", ["openrouter:google/gemini-3-flash", pytest.param(INTERNVL, marks=pytest.mark.soak)])
def test_a_run_from_before_names_gave_the_convention_keeps_its_own(scene, monkeypatch, model):
    with serving(server := ChatServer(finder("thousandths"))) as address:
        command = ("--grounder", model, "--set", f"base_url={address}/v1")
        with monkeypatch.context() as earlier:
            earlier.setattr("seerdb.runners.hosted.model._BOX_FORMATS", {})
            scene.run(*command)
        before = scene.content()
        scene.run(*command)
        scene.cli("resume", "r")
    assert len({request["prompt"] for request in server.requests}) == 1 and scene.content() == before


def test_the_convention_follows_from_the_name():
    names = {
        "pixels": ["qwen/qwen-2.5-vl-7b-instruct", "Qwen/Qwen2.5-VL-3B-Instruct-AWQ", "qwen2.5vl:7b"],
        "box_2d": ["models/gemini-2.5-pro", "google/gemma-4-31b-it"],
        "tagged": ["opengvlab/internvl3-78b"],
        "thousandths": ["qwen/qwen3-vl-8b-instruct", "Qwen/Qwen2-VL-7B", "gpt-5", "google/paligemma2-3b"],
    }
    for convention, slugs in names.items():
        assert {hosted(f"openai:{slug}").info.box_format for slug in slugs} == {convention}


@pytest.mark.parametrize("size", [(650, 350), (9, 5), (13, 600), (42, 70), (1500, 1100), (5000, 3000)])
def test_qwens_frame_is_the_size_that_its_server_gives_the_image_sent(tmp_path, size):
    view = view_of(tmp_path / "plain.jpg", Image.new("RGB", size))
    for max_pixels in (None, 1, 5000, 200_000):
        [(url, frame)] = sent_images(view, max_pixels, is_qwen=True)
        image = image_in({"messages": [{"content": [{"image_url": {"url": url}}]}]})
        assert frame == Frame.whole(*as_qwens_server_resizes(image.size))
        is_large = not max_pixels and size[0] > 1000  # and so goes as its own, smaller file
        assert (image.format, image.size) == (("JPEG", size) if is_large else ("PNG", frame[:2]))
        assert not max_pixels or frame.width * frame.height <= max(max_pixels, 20_000)


def test_boxes_of_an_image_that_the_server_shrank_are_refused(tmp_path):
    def script(prompt, attempt, body):
        width, height = as_qwens_server_resizes(image_in(body).size, 1280 * 28 * 28)
        reply = '[{"point_2d": [5, 5]}]' if "Point" in prompt else "[]"
        return said(reply, usage={"prompt_tokens": width * height // 28**2 + 60})

    view = view_of(tmp_path / "large.jpg", Image.new("RGB", (1600, 1200)))
    requests = [Generate("m", view, prompt, 50) for prompt in ("Give each bbox_2d.", "Point.", "Is it dark?")]
    for_boxes, for_points, for_words = exchange(script, requests, QWEN).errors
    assert "set max_pixels=1003520" in for_boxes and for_points == for_boxes and for_words is None
    assert exchange(script, requests, QWEN, max_pixels=1003520).errors == [None] * 3


def test_max_pixels_brings_an_image_within_anthropics_limit(tmp_path):
    def script(prompt, attempt, body):
        size = len(body["messages"][0]["content"][0]["image_url"]["url"])
        return anthropic_error(f"image exceeds 5 MB maximum: {size} bytes") if size > 5 * 2**20 else said("Yes.")

    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (1200, 1600, 3), np.uint8))
    requests = [Generate("m", view_of(tmp_path / "noise.png", noise), "Is it?", 50)]
    assert "set max_pixels" in exchange(script, requests).errors[0]
    done = exchange(script, requests, max_pixels=1_200_000)
    assert done.errors == [None] and done.results[0].frame[:2] == image_in(done.bodies[0]).size == (1264, 948)
