"""Several images a prompt on every family's real architecture, against the plain loop."""

import pytest
from PIL import Image, ImageOps

from seerdb.core.requests import Generate, Job, Score
from seerdb.evidence import recipes
from seerdb.runners.local import attention
from seerdb.runners.local import runner as local
from tests.support.plain_loop import PlainLoop
from tests.support.running import answer_all, open_runner, view_of
from tests.support.tiny_models import EACH_WAY

OPTIONS = ("no", "far left")


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """Each view, with its prompts and what the model must get for each."""
    views = [view_of(tmp_path_factory.mktemp("images"), size) for size in ((64, 48), (150, 60), (70, 130))]
    a, b, c = (Image.open(view.picture.path).convert("RGB") for view in views)
    pair = {
        "Is <image 1> the cat of <image 2>? Say.": ["Is ", a, " the cat of ", b, "? Say."],
        "Is <image 2> the cat of <image 1>? Say.": ["Is ", b, " the cat of ", a, "? Say."],
        "Is <image 1> the cat of <image 2> or <image 1>?": ["Is ", a, " the cat of ", b, " or image 1?"],
    }
    return [
        (recipes.several(views[:2]), pair),
        (
            recipes.several([views[2], recipes.mirrored(views[1].picture), views[2]]),
            {"Where is <image 3>": [c, ImageOps.mirror(b), "Where is ", c]},
        ),
        (recipes.several(views[1:2]), {"The dog in <image 1> is": ["The dog in ", b, " is"]}),
        (views[2], {"The dog in <image 1> is": [c, "The dog in <image 1> is"]}),
        (None, {"Is <image 1> the cat?": ["Is <image 1> the cat?"]}),
    ]


def asked(cases, kind, last):
    """The jobs, and what the model must get for each request."""
    jobs = [Job(view, [kind("m", view, prompt, last) for prompt in prompts]) for view, prompts in cases]
    keys = [request.key for job in jobs for request in job.requests]
    return jobs, dict(zip(keys, (parts for _, prompts in cases for parts in prompts.values()), strict=True))


@pytest.mark.parametrize("family", EACH_WAY)
def test_scores_and_replies_equal_the_plain_loop_alone_and_batched(tiny, cases, family, monkeypatch, no_halving):
    monkeypatch.setattr(local, "free_memory", lambda: None)
    (scoring, scored), (generating, generated) = asked(cases, Score, OPTIONS), asked(cases, Generate, 3)
    runs = [answer_all(open_runner(tiny(family), batch_tokens=tokens), scoring + generating) for tokens in (1, 8000)]

    plain = PlainLoop(tiny(family))
    for key, parts in scored.items():
        length = plain.inputs(None, parts, "")["input_ids"].shape[1]
        expected = [plain.logprobs(None, parts, text, length) for text in runs[0][key].continuations]
        for results in runs:
            assert results[key].logprobs == [pytest.approx(tokens, abs=1e-4) for tokens in expected]
            assert results[key].input_tokens == length
    for key, parts in generated.items():
        assert {results[key].reply for results in runs} == {plain.opening + plain.reply(None, parts, 3)}

    # The first and third prompts agree up to their last image, and every reply has a prompt that is also scored.
    for results in runs:
        passes = sum(result.encoder_passes for result in results.values())
        if family == "other":
            assert passes >= 2 * (2 + 2 + 2 + 3 + 1 + 1)
        else:
            assert passes == pytest.approx(2 + 2 + 3 + 1 + 1)


@pytest.mark.parametrize("family", ["llava-1.5", "llava-onevision"])
def test_an_image_keeps_its_place_though_the_template_would_move_it(tiny, cases, family):
    runner = open_runner(tiny(family))
    [unit], _ = runner._to_reply._prepare(
        Job(cases[0][0], [Generate("m", cases[0][0], "Is <image 1> the dog <image 2>?", 1)])
    )
    text = runner._chat.tokenizer.decode(unit.row.questions[0].prompt)
    image = "<image>" * (16 if family == "llava-1.5" else 17)  # OneVision tiles only an image that comes alone
    assert f"Is {image} the dog {image}?" in text


def test_a_fast_path_that_is_wrong_only_on_several_images_is_caught(tiny, cases, monkeypatch, warnings):
    right = attention.Architecture.positions

    def wrong_on_several(self, model, row, depths):
        return right(self, model, row, depths) if row.n_images < 2 else depths.expand(3, -1)

    monkeypatch.setattr(attention.Architecture, "positions", wrong_on_several)
    one, two = (
        Job(view, [Score("m", view, prompt, OPTIONS) for prompt in ("Where?", "Is it?")])
        for view in (cases[3][0], cases[0][0])
    )
    answer_all(open_runner(tiny("qwen3-vl")), [one, two])
    assert len(warnings) == 1 and "differs from the plain one" in warnings[0]
