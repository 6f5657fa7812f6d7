"""Video on every family's real architecture, against a plain loop in which its own processor decodes the file."""

import base64
from contextlib import closing

import pytest
from PIL import Image, ImageDraw
from transformers.video_utils import load_video

from seerdb.core.hashing import file_sha256
from seerdb.core.requests import Generate, Job, Score
from seerdb.core.samples import Picture
from seerdb.evidence import recipes
from seerdb.runners.local.checkpoint import Checkpoint, LocalSettings
from tests.support.chat_server import completion
from tests.support.clips import Watcher, write_clip
from tests.support.hosted_services import quick_retries_and_a_key  # noqa: F401
from tests.support.plain_loop import PlainLoop
from tests.support.running import answer_all, answers, open_runner, request_of, view_of
from tests.support.served import open_served, stand_in
from tests.support.tiny_models import installed, quick_and_soak

OPTIONS = ("no", "far left")
PROMPTS = ["Where is the cat?", " 2 dogs, or one?", "\nSay."]  # each joins otherwise to the text after a last frame
INDICES = [0, 13, 26, 39]  # four of forty
WITH_VIDEO = installed(
    *("qwen2.5-vl", "qwen3-vl", "qwen3.5", "qwen4", "internvl", "llava-onevision", "smolvlm2"),
    *("gemma4", "gemma4-small", "gemma4-unified", "molmo2"),
)


def video_of(path, n_frames=40, size=(96, 64), **options):
    write_clip(path, n_frames, size, **options)
    return recipes.video(Picture(str(path), file_sha256(path), *size, n_frames=n_frames), 4)


class PlainVideoLoop(PlainLoop):
    """Its `image` is a video's file and the indices of the frames to show."""

    def inputs(self, image, prompt, answer=None):
        path, indices = image
        frames, metadata = load_video(str(path), backend="pyav", sample_indices_fn=lambda **_: indices)
        content = [{"type": "video"}, {"type": "text", "text": prompt}]
        text = self._asked(content) if answer is None else self.answer_text(content, answer)
        options = {"add_special_tokens": False} if text.startswith("<bos>") else {}
        return self.processor(
            text=[text],
            videos=[[frames]],
            video_metadata=[metadata],
            do_sample_frames=False,
            return_tensors="pt",
            **options,
        )


def assert_plain(plain, runner, views, indices, prompts, max_tokens):
    """Returns the results."""
    jobs = [
        Job(view, [kind("m", view, p, last) for p in prompts])
        for view in views
        for kind, last in ((Score, OPTIONS), (Generate, max_tokens))
    ]
    results = answer_all(runner, jobs)
    for request in (request for job in jobs for request in job.requests):
        shown, result = (request.view.picture.path, indices), results[request.key]
        assert result.error is None
        if isinstance(request, Generate):
            assert result.reply == plain.opening + plain.reply(shown, request.prompt, max_tokens)
            continue
        length = plain.inputs(shown, request.prompt, "")["input_ids"].shape[1]
        expected = [plain.logprobs(shown, request.prompt, text, length) for text in result.continuations]
        assert result.logprobs == [pytest.approx(tokens, abs=1e-4) for tokens in expected]
    return list(results.values())


@pytest.mark.parametrize("family", quick_and_soak(WITH_VIDEO, ["qwen2.5-vl", "qwen3-vl", "smolvlm2"]))
def test_scores_and_replies_equal_the_plain_loop_and_a_video_is_encoded_once(tiny, tmp_path, family, no_halving):
    views = [video_of(tmp_path / "a.mp4"), video_of(tmp_path / "b.mp4", size=(64, 128), fps=7, tint=200)]
    assert Checkpoint(str(tiny(family)), LocalSettings()).info.takes_video
    runner = open_runner(tiny(family), batch_tokens=8000, answer_tokens="option")
    results = assert_plain(PlainVideoLoop(tiny(family)), runner, views, INDICES, PROMPTS, 3)
    assert sum(result.encoder_passes for result in results) == pytest.approx(2)
    sizes = {"qwen2.5-vl": {(392, 280), (224, 448)}, "smolvlm2": {(32, 32)}, "internvl": {(28, 28)}}
    assert family not in sizes or {result.frame[:2] for result in results} == sizes[family]


def test_the_times_of_a_variable_rate_are_those_that_the_model_reads(tiny, tmp_path):
    view = video_of(tmp_path / "a.mp4", n_frames=4, times=[0, 200, 5000, 9000])
    with closing(open_runner(tiny("qwen3-vl"))) as runner:
        [unit], _ = runner._to_reply._prepare(Job(view, [Generate("m", view, "When?", 1)]))
        text = runner._chat.text_of(unit.row.questions[0].prompt)
        [alone] = answers(runner, [Generate("m", recipes.video(view.picture, 1), "When?", 1)])
    assert "<0.1 seconds>" in text and "<7.0 seconds>" in text  # each pair's mean
    assert alone.error is None


@pytest.mark.parametrize("family", quick_and_soak(installed("qwen2.5-vl", "gemma4", "internvl"), ["qwen2.5-vl"]))
def test_a_conversation_goes_on_from_a_video_to_a_frame_and_to_another_video(
    tiny, tmp_path, family, no_halving, unchecked
):
    first, second = video_of(tmp_path / "a.mp4"), video_of(tmp_path / "b.mp4", tint=200)
    talk = [("user", [first, "Which frame?"]), ("assistant", ["7"]), ("user", [recipes.frame(first.picture, 7), "So?"])]
    talk += [("assistant", ["no"]), ("user", [second, "And here?"])]
    requests = [request_of(Score, talk[:end], OPTIONS) for end in (1, 3, 5)]
    with closing(open_runner(tiny(family))) as runner:
        in_turn = [answers(runner, [request])[0] for request in requests]
        runner._check.is_trusted = False
        plainly = answers(runner, requests)
    assert [result.encoder_passes for result in in_turn] == [1, 1, 1]
    assert [result.nll() for result in in_turn] == [pytest.approx(result.nll(), abs=1e-4) for result in plainly]


def test_a_video_beside_an_image_is_refused_where_the_processor_would_mix_them_up(tiny, tmp_path):
    view = recipes.several([video_of(tmp_path / "a.mp4"), view_of(tmp_path)])
    with closing(open_runner(tiny("smolvlm2"))) as runner:
        assert "takes a video only with no other" in answers(runner, [Generate("m", view, "So?", 1)])[0].error


def test_a_model_without_video_input_and_a_server_get_frames_as_images(tiny, tmp_path):
    view = video_of(tmp_path / "a.mp4")
    assert not Checkpoint(str(tiny("smolvlm")), LocalSettings()).info.takes_video
    frames = load_video(view.picture.path, backend="pyav", sample_indices_fn=lambda **_: INDICES)[0]
    expected = PlainLoop(tiny("smolvlm")).reply(None, ["Look at ", *map(Image.fromarray, frames), " now."], 3)
    request = Generate("m", recipes.several([view]), "Look at <image 1> now.", 3)
    with stand_in("vllm-chat", tiny("smolvlm")) as server:
        for runner in (open_runner(tiny("smolvlm")), open_served(server)):
            with closing(runner):
                assert [(each.reply, each.frame[:2]) for each in answers(runner, [request])] == [(expected, (96, 64))]


def test_a_hosted_model_gets_the_frames_in_order_within_max_pixels(project, service):
    def watch(prompt, attempt, body):
        urls = [part["image_url"]["url"] for part in body["messages"][0]["content"][:-1]]
        return completion(
            Watcher().predict_several([], prompt, [base64.b64decode(url.partition(",")[2]) for url in urls])
        )

    write_clip(project.folder / "a.mp4", size=(192, 128))
    project.add(rows=[{"video": "a.mp4", "question": "Which frames?", "answer": "all"}])
    service(0, watch).ask("frames=4", f"max_pixels={96 * 64}")
    assert project.tuples("SELECT reply FROM steps") == [("0 13 26 39",)]
    assert project.tuples("SELECT video_as, frames, frame_width, frame_height FROM run_videos") == [
        ("images", 4, 96, 64)
    ]


@pytest.mark.soak
def test_smolvlm2_answers_questions_on_clips_as_the_plain_loop_does(project, no_halving):
    name, question = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct", "What color is the ball?"

    def ball(colour, step):
        image = Image.new("RGB", (320, 240), "white")
        ImageDraw.Draw(image).ellipse((10 + 5 * step, 70, 110 + 5 * step, 170), colour)
        return image

    colours = ["red", "blue"]
    views = [
        video_of(project.folder / f"{each}.mp4", size=(320, 240), frames=[ball(each, n) for n in range(40)])
        for each in colours
    ]
    assert_plain(PlainVideoLoop(name), open_runner(name, answer_tokens="option"), views[:1], INDICES, [question], 8)
    project.add(
        rows=[{"video": f"{each}.mp4", "question": question, "options": colours, "answer": each} for each in colours]
    )
    project.run("--set", "frames=4", method="qa", model=name)
    assert project.tuples("SELECT correct FROM decisions") == [(True,), (True,)]
    assert project.tuples("SELECT video_as, frames, frame_width FROM run_videos") == [("video", 4, 512)]
