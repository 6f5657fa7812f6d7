"""Greedy replies for a batch of single-question rows."""

from collections.abc import Sequence
from typing import Any

import torch

from seerdb.runners.local.rows import Row, forget_positions, stack_vision, to_model


def _left_padded(rows: Sequence[torch.Tensor], value: int) -> torch.Tensor:
    return torch.nn.utils.rnn.pad_sequence(list(rows), batch_first=True, padding_value=value, padding_side="left")


@torch.inference_mode()
def generate(
    model: Any, rows: Sequence[Row], limits: Sequence[int], pad_id: int, stop_ids: Sequence[int]
) -> list[tuple[list[int], bool]]:
    """Each row's new tokens, without the stop token, and whether its limit cut them off."""
    prompts = [torch.tensor(row.questions[0].prompt) for row in rows]
    inputs = {
        "input_ids": _left_padded(prompts, pad_id),
        "attention_mask": _left_padded([torch.ones_like(prompt) for prompt in prompts], 0),
        **stack_vision(rows),
    }
    per_token = [row.per_token_inputs(len(row.questions[0].prompt), model.config.model_type) for row in rows]
    inputs |= {name: _left_padded([values[name][0] for values in per_token], 0) for name in per_token[0]}
    forget_positions(model)
    # The checkpoint's own sampling settings are overridden: a reply must be a function of its request.
    output = model.generate(
        **to_model(model, inputs),
        max_new_tokens=max(limits),
        do_sample=False,
        num_beams=1,
        repetition_penalty=1.0,
        pad_token_id=pad_id,
        eos_token_id=list(stop_ids) or None,
    )
    replies = []
    for tokens, limit in zip(output[:, inputs["input_ids"].shape[1] :].tolist(), limits, strict=True):
        stop = next((place for place, token in enumerate(tokens[:limit]) if token in stop_ids), None)
        replies.append((tokens[:limit], True) if stop is None else (tokens[:stop], False))
    return replies
