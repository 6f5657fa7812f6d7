"""The local runner's scores against the plain loop: on a real model, and through faults."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
import torch
from PIL import Image

from seerdb.core.hashing import file_sha256
from seerdb.core.requests import Generate, Job, Score
from seerdb.core.samples import Picture
from seerdb.evidence import recipes
from seerdb.evidence.draw import draw
from seerdb.runners.local import attention, batching, prefill, safeguards
from tests.support.plain_loop import PlainLoop
from tests.support.project import SMOLVLM
from tests.support.running import answer_all, answer_one, open_runner, view_of
from tests.support.stand_ins.engine import remember_images


def jobs_on(views, prompts=("Where is the cat?", "Where is the big dog?")):
    return [Job(view, [Score("m", view, prompt, ("left", "far to the right")) for prompt in prompts]) for view in views]


def assert_equal_to_plain(name, jobs, results):
    plain = PlainLoop(name)
    for job in jobs:
        for request in job.requests:
            result, image = results[request.key], job.view and draw(job.view)
            assert result.nll() == pytest.approx(plain.nlls(image, request.prompt, request.continuations), abs=1e-4)


@pytest.mark.parametrize("also_by_plain_loop", [False, pytest.param(True, marks=pytest.mark.soak)])
def test_the_real_model_is_scored_on_what_it_says(data, also_by_plain_loop, no_fallback):
    path = data / "coco/val2017/000000000802.jpg"
    view = recipes.full(Picture(str(path), file_sha256(path), *Image.open(path).size))
    asks = {
        "Is there an oven in this image? Answer yes or no.": ("yes", "no"),
        "Where is the refrigerator?\nA. left\nB. right\nAnswer with the letter of one option.": ("A", "B"),
    }
    requests = [Score("m", view, *ask) for ask in asks.items()]
    replies = [Generate("m", view, prompt, 8) for prompt in asks]
    runner = open_runner(SMOLVLM)
    remember_images(runner._model.model.vision_model)  # the checks of the fast paths would spend seconds there
    results = answer_all(runner, [Job(view, requests), Job(view, replies)])
    scores = [results[request.key] for request in requests]
    assert [results[reply.key].reply.rstrip(".") for reply in replies] == [" Yes", " Answer: B"]
    assert [each.continuations[each.nll().index(min(each.nll()))] for each in scores] == [" Yes", " Answer: B"]
    assert all(sum(map(math.exp, each.option_logprobs)) > 0.9 for each in scores)
    assert sum(result.encoder_passes for result in results.values()) == 1
    if also_by_plain_loop:
        expected = PlainLoop(SMOLVLM).nlls(draw(view), requests[1].prompt, ("A", "B"))
        assert scores[1].nll() == pytest.approx(expected, abs=1e-4)


def test_the_real_model_gives_the_reference_scores(data):
    reference = data.parent / "expected/recap/probe_scores.jsonl"
    probes = [
        probe for probe in map(json.loads, reference.read_text().splitlines()[:14]) if probe["rice_view"] == "text_only"
    ]
    requests = {probe["question"]: Score("m", None, probe["question"], ("yes", "no")) for probe in probes}
    results = answer_all(open_runner(SMOLVLM, answer_tokens="option"), [Job(None, list(requests.values()))])
    for probe in probes:
        assert results[requests[probe["question"]].key].nll() == pytest.approx(
            [probe["yes_loss"], probe["no_loss"]], abs=1e-3
        )


@pytest.mark.parametrize(
    ("family", "text"), [("qwen2.5-vl", " yes<|im_end|>\n"), ("smolvlm", " yes<end_of_utterance>\n")]
)
def test_answer_tokens_authors_adds_a_space_and_the_end_of_the_turn(tiny, family, text):
    request = Score("m", None, "Is it the cat?", ("yes",))
    result = answer_one(open_runner(tiny(family), answer_tokens="authors"), request)
    assert result.continuations == [text]
    assert result.logprobs[0] == pytest.approx(PlainLoop(tiny(family)).logprobs(None, request.prompt, text), abs=1e-4)


def test_a_wrong_fast_path_is_caught_and_replaced(tiny, tmp_path, monkeypatch, warnings):
    """Plain positions in place of Qwen's three axes stand for any change that transformers would swallow."""
    monkeypatch.setattr(attention.Architecture, "positions", lambda self, model, row, depths: depths.expand(3, -1))
    jobs = jobs_on([view_of(tmp_path, (150, 90))])
    assert_equal_to_plain(tiny("qwen3-vl"), jobs, answer_all(open_runner(tiny("qwen3-vl")), jobs))
    assert len(warnings) == 1 and "differs from the plain one" in warnings[0]


def test_out_of_memory_halves_the_batch_and_goes_on(tiny, tmp_path, monkeypatch):
    right, sizes = safeguards.score_packed, []

    def small_card(prefiller, rows):
        sizes.append(len(rows))
        if len(rows) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return right(prefiller, rows)

    monkeypatch.setattr(safeguards, "score_packed", small_card)
    jobs = jobs_on([view_of(tmp_path, seed=seed) for seed in range(14)])
    assert_equal_to_plain(tiny("internvl"), jobs, answer_all(open_runner(tiny("internvl"), batch_tokens=700), jobs))
    assert sizes[0] > 4 and max(sizes[-3:]) <= 2


def test_a_large_photograph_is_prefilled_under_no_dense_mask(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(prefill, "_LONGEST_MASKED_HEAD", 20)
    monkeypatch.setattr(prefill, "additive", additive := Mock(wraps=prefill.additive))
    jobs = jobs_on([view_of(tmp_path, (200, 190))], ["Where?"])
    results = answer_all(open_runner(tiny("qwen3-vl")), jobs)
    assert_equal_to_plain(tiny("qwen3-vl"), jobs, results)
    shapes = [call.args[0].shape for call in additive.call_args_list]
    assert shapes and all(keys - tokens > 36 for *_, tokens, keys in shapes)  # the image's 36 are only ever keys


def test_one_key_head_is_never_broadcast_to_the_kernel_that_misreads_it(tiny, tmp_path, monkeypatch):
    sdpa, exposed = torch.nn.functional.scaled_dot_product_attention, []

    def watched(query, key, value, attn_mask=None, **options):
        is_broadcast = attn_mask is not None and key.stride(1) == 0
        exposed.append(is_broadcast and torch.backends.cuda.mem_efficient_sdp_enabled())
        return sdpa(query, key, value, attn_mask, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    result = answer_one(open_runner(tiny("gemma4")), Score("m", view_of(tmp_path), "Where?", ("no", "far left")))
    assert result.error is None and exposed and not any(exposed)


def test_bad_prompts_fail_alone_and_nothing_is_truncated(tiny, tmp_path):
    [job] = jobs_on([view_of(tmp_path)], ("word " * 3000, "Is <|image_pad|> left?", "Where is the cat?"))
    results = answer_all(open_runner(tiny("qwen3-vl")), [job])
    too_long, control, fine = job.requests
    assert "context holds 2,048" in results[too_long.key].error
    assert "control token" in results[control.key].error
    assert_equal_to_plain(tiny("qwen3-vl"), [Job(job.view, [fine])], results)


@pytest.mark.parametrize("family", ["qwen2.5-vl", "llava-1.5"])
def test_a_very_thin_crop_is_scored(tiny, tmp_path, family):
    results = answer_all(open_runner(tiny(family)), jobs_on([view_of(tmp_path, (3000, 4))]))
    assert [result.error for result in results.values()] == [None, None]


def test_bfloat16_stays_within_its_stated_tolerance(tiny, tmp_path):
    jobs = jobs_on([view_of(tmp_path), view_of(tmp_path, (90, 140))])
    low, high = (
        answer_all(open_runner(tiny("qwen3-vl"), dtype=dtype, batch_tokens=2000), jobs)
        for dtype in ("bfloat16", "float32")
    )
    gaps = [abs(a - b) for key in low for a, b in zip(low[key].nll(), high[key].nll(), strict=True)]
    assert 0 < max(gaps) < 0.5


def test_a_batch_is_of_like_lengths_and_never_passes_over_the_oldest_job(tiny, no_halving, unchecked):
    runner, shapes = open_runner(tiny("qwen3-vl"), answer_tokens="option", batch_tokens=1000), []
    runner._model.register_forward_pre_hook(
        lambda _, __, given: shapes.append(given["input_ids"].shape), with_kwargs=True
    )
    requests = [Score("m", None, f"{n} " + "cat " * (100 if n % 2 else 2), ("a", "b")) for n in range(10, 34)]
    for request in requests:
        runner.submit(Job(None, [request]))
    waiting, tokens = [request.key for request in requests], 0
    while waiting:
        results = {result.key: result for result in runner.collect()}
        assert waiting[0] in results
        waiting = [key for key in waiting if key not in results]
        tokens += sum(result.input_tokens for result in results.values())
    assert sum(rows * length for rows, length in shapes) < 1.2 * tokens  # in their own order, nearly twice


def test_only_the_preparing_threads_are_kept_to_one_core():
    usual = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with batching.preparing_threads(2) as preparing, ThreadPoolExecutor() as later:
            assert {preparing.submit(torch.get_num_threads).result() for _ in range(8)} == {1}
            assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 3
    finally:
        torch.set_num_threads(usual)
