"""The GPU check's part on generation: continuous batching beside `generate` in static batches."""

import math
import random
from collections import deque
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from seerdb.core.requests import GREEDY
from seerdb.runners.local.generation import FOR_REPLIES, GPU_REPLIES, ContinuousBatch, Reply, Sampler
from seerdb.runners.local.kv_cache import free_bytes
from seerdb.runners.local.prefill import Prefiller
from seerdb.runners.local.rows import Row, forget_positions, stack_vision, to_model

STATIC_BATCH = 32
_TAIL = 1000 / 60  # the longest reply over the median


def reply_lengths(count: int, longest: int, chance: random.Random) -> list[int]:
    """Log-normal quantiles, shuffled."""
    normal = [NormalDist().inv_cdf((rank + 0.5) / count) for rank in range(count)]
    return chance.sample([math.ceil(longest * _TAIL ** (z / normal[-1] - 1)) for z in normal], count)


def continuous(prefiller: Prefiller, rows: Sequence[Row], lengths: Sequence[int], batch: int) -> list[int]:
    """Each row's reply to its first prompt. No token stops one, so that the lengths are alike in both arms."""
    memory = FOR_REPLIES * free_bytes(prefiller.model) if prefiller.model.device.type == "cuda" else 1 << 32
    flight, prompts = ContinuousBatch(prefiller, (), GPU_REPLIES, memory), [row.questions[0].prompt for row in rows]
    replies = [Reply(prompt, n, Sampler(GREEDY, 0, prompt)) for prompt, n in zip(prompts, lengths, strict=True)]
    row_of, waiting = dict(zip(replies, rows, strict=True)), deque(replies)
    while waiting or flight.replies:
        if waiting and (room := min(flight.room(len(waiting[0].prompt)), batch, len(waiting))):
            joining = [waiting.popleft() for _ in range(room)]
            for reply, state in zip(joining, flight.begin([(row_of[each], each) for each in joining]), strict=True):
                flight.join(reply, state)
        for reply in flight.step() if flight.replies else ():
            if not reply.end:
                reply.tokens.clear()
                waiting.append(reply)
    return [token for reply in replies for token in reply.tokens]


@torch.inference_mode()
def static(model: Any, rows: Sequence[Row], lengths: Sequence[int]) -> list[int]:
    """A batch goes on until its longest reply has ended."""
    tokens: list[int] = []
    for start in range(0, len(rows), STATIC_BATCH):
        some, limits = rows[start : start + STATIC_BATCH], lengths[start : start + STATIC_BATCH]
        per_token = []
        for row in some:
            prompt = torch.tensor([row.questions[0].prompt])
            own = row.per_token_inputs(prompt.shape[1], model.config.model_type)
            per_token.append({"input_ids": prompt, "attention_mask": torch.ones_like(prompt), **own})
        inputs = {
            name: pad_sequence([each[name][0] for each in per_token], True, padding_side="left")
            for name in per_token[0]
        }
        forget_positions(model)
        output = model.generate(
            **to_model(model, inputs | stack_vision(some)),
            min_new_tokens=max(limits),
            max_new_tokens=max(limits),
            do_sample=False,
            pad_token_id=0,
        )
        for reply, limit in zip(output[:, inputs["input_ids"].shape[1] :].tolist(), limits, strict=True):
            tokens += reply[:limit]
    return tokens
