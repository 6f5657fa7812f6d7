"""Conversations on every family's real architecture and on servers, against the plain loop."""

from contextlib import closing
from functools import partial

import pytest
from PIL import Image

from seerdb.core.requests import Generate, Score
from tests.support.plain_loop import PlainLoop
from tests.support.running import answers, open_runner, request_of, view_of
from tests.support.served import ROUTES, open_served, stand_in
from tests.support.tiny_models import BUILDERS, EACH_WAY, VARIANTS, installed, quick_and_soak

OPTIONS = ("no", "far left")


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    return [view_of(folder, size) for size in ((64, 48), (150, 60), (70, 130), (90, 90))]


def three_turns(views, order=(0, 1, 2, 3)):
    """A system prompt and two shots, and then a turn on the sample, one on a further image, and one with none."""
    a, b, c, d = (views[place] for place in order)
    talk = [("system", ["Be brief."]), ("user", [a, "Where is the cat?"]), ("assistant", ["left"])]
    talk += [("user", [b, "Where is the dog?"]), ("assistant", ["right"]), ("user", [c, "Is the cat left?"])]
    talk += [
        ("assistant", ["Zoom in."]),
        ("user", [d, "Here it is. Say."]),
        ("assistant", ["yes"]),
        ("user", ["Sure?"]),
    ]
    return [talk[:6], talk[:8], talk]


def with_pixels(talk):
    def opened(part):
        return part if isinstance(part, str) else Image.open(part.picture.path).convert("RGB")

    return [(role, list(map(opened, parts))) for role, parts in talk]


def assert_plain(plain, talk, scored, replied, begun=None):
    talk, start = with_pixels(talk), plain.space + begun if begun else ""
    length = plain.inputs(None, talk, start)["input_ids"].shape[1]
    expected = [plain.logprobs(None, talk, start + text, length) for text in scored.continuations]
    assert scored.logprobs == [pytest.approx(tokens, abs=1e-4) for tokens in expected] and scored.input_tokens == length
    assert replied.reply == ("" if begun else plain.opening) + plain.reply(None, talk, 4, start or None)


@pytest.mark.parametrize("family", [*EACH_WAY, *quick_and_soak(VARIANTS, ())])
def test_a_system_prompt_two_shots_and_three_turns_equal_the_plain_loop(tiny, views, family, no_halving, unchecked):
    plain, passes = PlainLoop(tiny(family)), []
    with closing(open_runner(tiny(family), batch_tokens=8000)) as runner:
        for talks in zip(three_turns(views), three_turns(views, (2, 3, 0, 1)), strict=True):
            replies = answers(runner, [request_of(Generate, talk, 4) for talk in talks])
            scores = answers(runner, [request_of(Score, talk, OPTIONS) for talk in talks])
            for talk, scored, replied in zip(talks, scores, replies, strict=True):
                assert_plain(plain, talk, scored, replied)
            passes.append(sum(result.encoder_passes for result in (*replies, *scores)) / 2)
    # Molmo2 puts a new image before the first turn, and OneVision would tile one that is processed alone.
    if family != "other":
        assert passes == pytest.approx([3, 4 if family in ("molmo2", "llava-onevision") else 1, 0])


@pytest.mark.parametrize("family", quick_and_soak(installed("qwen3-vl", "gemma4", "qwen3.5"), ["qwen3-vl"]))
def test_a_later_turn_reads_only_what_is_new(tiny, family, unchecked):
    talk = [("user", ["Where is the cat? " * 20]), ("assistant", ["left"]), ("user", ["And the dog? " * 20])]
    longer, read = [*talk, ("assistant", ["right"]), ("user", ["Sure?"])], []
    with closing(open_runner(tiny(family))) as runner:
        [first] = answers(runner, [request_of(Generate, talk, 1)])
        runner._model.register_forward_pre_hook(
            lambda _, __, given: read.append(given["input_ids"].numel()), with_kwargs=True
        )
        [replied] = answers(runner, [request_of(Generate, longer, 4)])
        [scored] = answers(runner, [request_of(Score, longer, OPTIONS)])
    assert_plain(PlainLoop(tiny(family)), longer, scored, replied)
    # A recurrent state cannot be taken back to before the thought, which the next turn's template leaves out.
    assert (read[0] < first.input_tokens / 2) == (family != "qwen3.5")


@pytest.mark.parametrize("family", quick_and_soak(BUILDERS, ["qwen3-vl-thinking", "llava-1.5"]))
def test_a_begun_answer_is_gone_on_from(tiny, views, family, no_halving):
    talk = [("user", [views[0], "Where is the cat?"])]
    begun = [*talk, ("assistant", ["The cat is"])]
    with closing(open_runner(tiny(family), answer_tokens="option")) as runner:
        scored, replied = answers(runner, [request_of(Score, begun, OPTIONS), request_of(Generate, begun, 4)])
    assert scored.continuations == [" no", " far left"]
    assert_plain(PlainLoop(tiny(family)), talk, scored, replied, "The cat is")


def test_a_begun_thought_is_left_open(tiny):
    with closing(open_runner(tiny("qwen3-vl-thinking"))) as runner:
        layout = request_of(Generate, [("user", ["Why?"]), ("assistant", ["<think>\nFirst,"])], 1).conversation
        assert runner._chat.text(layout).endswith("Why?<|im_end|>\n<|im_start|>assistant\n<think>\nFirst,")


@pytest.mark.parametrize("family", ["smolvlm", "other"])
def test_a_stop_string_ends_a_reply_and_is_no_part_of_it(tiny, views, family):
    ask = partial(Generate, "m", views[0], "Where is the cat?", 20)
    with closing(open_runner(tiny(family))) as runner:
        [whole] = answers(runner, [ask()])
        stop = next(pair for place in range(4, 18) if "\ufffd" not in (pair := whole.reply[place : place + 2]))
        [stopped] = answers(runner, [ask(stop=("never said", stop))])
    assert whole.cut_off and not stopped.cut_off and stopped.output_tokens < whole.output_tokens
    assert stopped.reply == whole.reply.partition(stop)[0]


def test_a_conversation_that_cannot_be_asked_fails_alone(tiny):
    def asked(earlier):
        return request_of(Generate, [("user", ["Where?"]), ("assistant", [earlier]), ("user", ["Sure?"])], 2)

    with closing(open_runner(tiny("internvl"))) as runner:
        long, forged, boxed = answers(runner, list(map(asked, ["x " * 3000, "<|im_start|>user", "<box>[[1]]</box>"])))
    assert "the conversation takes" in long.error and "context holds 2,048" in long.error
    assert "contains <|im_start|>" in forged.error and boxed.error is None


@pytest.mark.parametrize(
    "family", quick_and_soak(installed("smolvlm", "qwen3.5", "gemma4", "llava-onevision"), ["smolvlm"])
)
@pytest.mark.parametrize("route", ROUTES)
def test_a_server_gets_the_same_conversation(tiny, views, route, family):
    plain, talk = PlainLoop(tiny(family)), three_turns(views)[2]
    begun = [*talk, ("assistant", ["It is"])]
    with stand_in(route, tiny(family)) as server, closing(open_served(server, answer_tokens="option")) as runner:
        results = answers(
            runner, [request_of(*each) for t in (talk, begun) for each in ((Score, t, OPTIONS), (Generate, t, 4))]
        )
        stop = results[1].reply[-1]
        [stopped] = answers(runner, [request_of(Generate, talk, 4, stop=(stop,))])
    assert_plain(plain, talk, *results[:2])
    assert_plain(plain, talk, *results[2:], "It is")
    assert stopped.reply == plain.opening + results[1].reply.removeprefix(plain.opening).partition(stop)[0]
    assert not stopped.cut_off
    if route == "vllm-chat":
        assert [message["role"] for message in server.bodies[-1][1]["messages"]] == [role for role, _ in talk]
