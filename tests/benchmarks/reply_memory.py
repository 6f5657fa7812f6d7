"""A seeded simulation of Qwen3-VL-8B in bfloat16 on a card of 80 GB. The scheduler and its pool are the real ones.

The model computes nothing. Its keys and values are real tensors, each byte of which stands for `SCALE`, and every copy
that the runner makes of them is counted while it lives. A pass's own values are estimated from the model's widths.
The allocator's fragmentation is not simulated.
"""

import argparse
import math
import random
import sys
import weakref
from collections import Counter
from statistics import NormalDist
from types import SimpleNamespace
from unittest.mock import patch

import torch

from seerdb.core.requests import Generate, Job
from seerdb.runners.local import generation
from seerdb.runners.local import runner as local
from seerdb.runners.local.batching import Unit
from seerdb.runners.local.families import FAMILIES
from seerdb.runners.local.kv_cache import State
from seerdb.runners.local.prefill import Prefiller
from seerdb.runners.local.rows import Question, Row

CARD, WEIGHTS = 80e9, 2 * 8_767_123_696
LAYERS, KEY_HEADS, HEAD_WIDTH, WIDTH, MLP_WIDTH, VOCABULARY = 36, 8, 128, 4096, 12288, 151936
ENCODER_WIDTH, ENCODER_MLP_WIDTH, PATCHES_OF_A_TOKEN, PATCH_VALUES = 1152, 4304, 4, 1536
SCALE = KEY_HEADS * HEAD_WIDTH * 2
TOKEN_BYTES = LAYERS * 2 * SCALE
# As if one layer of the language model and one of the encoder were at their widest together.
PASS_BYTES = 2 * (
    3 * MLP_WIDTH + 8 * WIDTH + PATCHES_OF_A_TOKEN * (PATCH_VALUES + 2 * ENCODER_MLP_WIDTH + 6 * ENCODER_WIDTH)
)
STEP_BYTES = VOCABULARY * (2 + 4 * 4)  # a reply's logits, and sampling's four copies in float32
PROMPT_TOKENS, TEXT_TOKENS = (1400, 1600), 60
# The number of replies, their median length and their limit. Lengths are log-normal.
CASES = {"ordinary replies": (1000, 200, 4096), "long thoughts": (400, 4000, 40960)}
SIGMA = 0.8


class Memory:
    def __init__(self):
        self.held = self.peak = 0
        self._storages = set()

    def count(self, tensor):
        storage = tensor.untyped_storage()
        if id(storage) not in self._storages:
            self._storages.add(id(storage))
            self.held += storage.nbytes() * SCALE
            weakref.finalize(storage, self._release, id(storage), storage.nbytes() * SCALE)
            self.use(0)

    def use(self, briefly):
        self.peak = max(self.peak, self.held + briefly)

    def _release(self, storage, size):
        self._storages.remove(storage)
        self.held -= size


class OnCard(torch.Tensor):
    """What is made of such a tensor is on the card too, unless `to` took it away."""

    card = host = None

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            made = function(*args, **kwargs or {})
            if function is torch.Tensor.to:
                cls.host.count(made)
            elif isinstance(made, torch.Tensor):
                cls.card.count(made := made.as_subclass(cls))
        return made


def state_of(length):
    seed = torch.empty(0, dtype=torch.int8).as_subclass(OnCard)
    return State(length, length, {layer: seed.new_zeros(2, 1, length, 1) for layer in range(LAYERS)})


class Model:
    """Never stops, so each reply runs to its `max_tokens`, which the scheduler does not look at."""

    dtype, device = torch.bfloat16, torch.device("cuda")
    generation_config = SimpleNamespace(eos_token_id=1)

    def __init__(self):
        text = SimpleNamespace(hidden_size=WIDTH / SCALE, max_position_embeddings=262144, _attn_implementation="sdpa")
        self.config, self.counts = SimpleNamespace(get_text_config=lambda: text), Counter()

    def forward(self, input_ids, **_):
        self.counts["tokens"] += len(input_ids)
        OnCard.card.use(len(input_ids) * STEP_BYTES)
        return SimpleNamespace(logits=torch.zeros(len(input_ids), 1, 2))

    __call__ = forward


class Prompts(Prefiller):
    """Keeps what the real one keeps: the pass's keys and values until it ends, each view's state and each line's."""

    def run(self, lines, keeps_states=False):
        padded = len(lines) * max(len(line.tokens) for line in lines)
        in_pass = state_of(padded)
        OnCard.card.use(padded * PASS_BYTES)
        for place, line in enumerate(lines):
            is_known = self.prefixes.get(line.row.prefix_key) is not None
            if not is_known:
                self.prefixes.put(line.row.prefix_key, state_of(len(line.row.prefix)))
            line.places, line.state = [place], state_of(len(line.tokens))
            self.model.counts["tokens"] += len(line.tokens) - (len(line.row.prefix) if is_known else 0)
        del in_pass
        self.model.counts["passes"] += 1
        return torch.zeros(len(lines), 2)


def prepare(job):
    """Each request is on an image of its own, and its text is its number and its length."""
    [request] = job.requests
    number, length = map(int, request.prompt.split())
    row = Row([Question([0] * length, [])], {"pixels": None}, n_images=1, head=length - TEXT_TOKENS, images=(number,))
    return [Unit(row, [request], job, None)], []


def open_runner(model):
    chat = SimpleNamespace(
        stop_ids=lambda eos: [eos], tokenizer=SimpleNamespace(pad_token_id=0), reply=lambda *_: ("", False)
    )
    check = SimpleNamespace(is_trusted=True, allows_replies=lambda _: True)
    with patch.multiple(
        local,
        free_bytes=lambda _: (CARD - WEIGHTS) / SCALE,
        Prefiller=Prompts,
        Preparer=lambda *_: prepare,
        FastPathCheck=lambda *_: check,
    ):
        runner = local.LocalRunner(model, None, chat, FAMILIES["qwen3_vl"], None, None, None, False)
    model.device = torch.device("cpu")  # the runner has chosen a card's limits
    return runner


def requests_of(count, median, limit):
    chance, normal = random.Random(0), [NormalDist().inv_cdf((rank + 0.5) / count) for rank in range(count)]
    lengths = chance.sample([min(limit, math.ceil(median * math.exp(SIGMA * z))) for z in normal], count)
    return [Generate("m", None, f"{n} {chance.randint(*PROMPT_TOKENS)}", length) for n, length in enumerate(lengths)]


def simulate(requests, host):
    """Sums over all steps, and over those before the tail, which begins when no request waits for room any more."""
    OnCard.card, OnCard.host, model = Memory(), Memory(), Model()
    runner, results, sent = open_runner(model), [], 0
    flight, sums, before_tail = runner._replier._flight, Counter(), Counter()

    def count_step(input_ids, **inputs):
        sums["steps"] += 1
        sums["replies"] += len(input_ids)
        sums["held"] += int(inputs["position_ids"][0].sum())
        sums["calls"] += len(flight._pool._buckets)
        return model.forward(input_ids)

    with (
        patch.object(Model, "__call__", staticmethod(count_step)),
        patch.object(generation, "free_host_bytes", lambda: (host - OnCard.host.held) / SCALE),
    ):
        while len(results) < len(requests):
            for request in requests[sent : len(results) + runner.capacity]:
                runner.submit(Job(None, [request]))
                sent += 1
            results += runner.collect()
            if len(results) + len(flight.replies) < len(requests):
                before_tail = dict(sums)
    runner.close()
    assert not [result.error for result in results if result.error]
    assert sorted(result.output_tokens for result in results) == sorted(request.max_tokens for request in requests)
    needed = sum(result.input_tokens + result.output_tokens - 1 for result in results)
    steps, pool = before_tail["steps"], flight.most_bytes * SCALE
    return {
        "mean batch before the tail": f"{before_tail['replies'] / steps:.1f}",
        "mean batch with the tail": f"{sums['replies'] / sums['steps']:.1f}",
        "steps, and those of the tail": f"{sums['steps']:,}, {sums['steps'] - steps:,}",
        "pool": f"{pool / 1e9:.1f} GB",
        "real tokens in it before the tail": f"{before_tail['held'] / steps * TOKEN_BYTES / pool:.0%}",
        "attention calls a layer and step": f"{before_tail['calls'] / steps:.1f}",
        "tokens computed twice": f"{1 - needed / model.counts['tokens']:.1%}",
        "prompt passes": f"{model.counts['passes']:,}",
        "peak on the card": f"{(WEIGHTS + OnCard.card.peak) / 1e9:.1f} of {CARD / 1e9:.0f} GB",
        "peak in the host's memory": f"{OnCard.host.peak / 1e9:.1f} GB",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host-gb", type=float, default=128, help="the memory that is free beside the card")
    options = parser.parse_args()
    torch.set_num_threads(1)
    overflows = False
    for name, case in CASES.items():
        print(f"Simulated Qwen3-VL-8B, {name}: {case[0]:,} with a median of {case[1]:,} tokens")
        for figure, value in simulate(requests_of(*case), options.host_gb * 1e9).items():
            print(f"  {figure:36}{value}", flush=True)
        overflows |= WEIGHTS + OnCard.card.peak > CARD
    return int(overflows)


if __name__ == "__main__":
    sys.exit(main())
