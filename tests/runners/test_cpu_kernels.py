"""oneDNN's kernels, which a tiny model would be too small for, against PyTorch's own."""

import random
from collections import Counter

import pytest
import torch
from torch.nn import functional

from seerdb.core.requests import Generate, Job, Score
from seerdb.evidence.draw import draw
from seerdb.runners.local import cpu_kernels
from tests.support.plain_loop import PlainLoop
from tests.support.running import answer_all, answer_one, open_runner, view_of
from tests.support.tiny_models import BUILDERS, VARIANTS, quick_and_soak

FAMILIES = [name for name in BUILDERS | VARIANTS if name != "other"]
pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")


@pytest.fixture
def products(monkeypatch):
    """Turns the kernels on at any size. Counts the products, by whether their weight was laid out."""
    counts, product = Counter(), cpu_kernels._product

    def counted(rows, weight, bias=None):
        counts[weight.is_mkldnn] += 1
        return product(rows, weight, bias)

    small = {"_NARROWEST_MODEL": 0, "_SCORES_OF_A_HEAD": range(1 << 22), "_USES_TO_PAY": 2}
    for name, value in (small | {"has_onednn": lambda: True, "_product": counted}).items():
        monkeypatch.setattr(cpu_kernels, name, value)
    return counts


@pytest.mark.parametrize("family", quick_and_soak(FAMILIES, {"smolvlm", "qwen3-vl"}))
def test_scores_and_replies_stay_as_they_are(tiny, tmp_path, family, request, no_halving):
    view = view_of(tmp_path)
    reply = Generate("m", view, "What is it?", 6)
    expected = answer_one(open_runner(tiny(family), decoding="greedy"), reply).reply
    products = request.getfixturevalue("products")
    scores = [Score("m", view, prompt, ("yes", "not at all")) for prompt in ("Is it the cat?", "Is it the dog or not?")]
    results = answer_all(open_runner(tiny(family), answer_tokens="option"), [Job(view, scores), Job(view, [reply])])

    assert products[True] and products[False]
    assert results[reply.key].reply == expected
    plain = PlainLoop(tiny(family))
    for score in scores:
        result = results[score.key]
        nlls = [plain.nll(draw(view), score.prompt, text) for text in result.continuations]
        assert result.nll() == pytest.approx(nlls, abs=1e-4)


def test_weights_that_change_between_two_runners_are_read_again(tiny, products):
    model = PlainLoop(tiny("smolvlm")).model
    rows = torch.ones(3, model.lm_head.in_features)
    for _ in range(2):
        model.lm_head.weight.data += 1  # as a merge of an adapter does, which leaves the weight's version as it was
        expected = model.lm_head(rows)
        with torch.inference_mode(), cpu_kernels.cpu_kernels(model):
            for _ in range(3):
                torch.testing.assert_close(model.lm_head(rows), expected)
    assert products == {False: 2, True: 4}


@pytest.mark.parametrize("seed", range(12))
def test_attention_of_any_kind_is_pytorchs(products, seed):
    chance, _ = random.Random(seed), torch.manual_seed(seed)
    queries, keys, width = chance.randint(1, 9), chance.randint(1, 9), chance.randint(1, 9)
    options = [
        {},
        {"scale": 0.3},
        {"is_causal": True},
        {"attn_mask": torch.randn(queries, keys)},
        {"enable_gqa": True},
        {"attn_mask": None, "dropout_p": 0.0, "scale": None, "is_causal": False},
    ][seed % 6]
    heads = 2 if "enable_gqa" in options else 4
    query = torch.randn(2, queries, 4, width).transpose(1, 2)
    key, value = torch.randn(2, heads, keys, width), torch.randn(2, heads, keys, width + 1)
    expected = functional.scaled_dot_product_attention(query, key, value, **options)
    torch.testing.assert_close(cpu_kernels._attention(query, key, value, **options), expected)
    assert bool(products) == (seed % 6 in (0, 1, 5))
