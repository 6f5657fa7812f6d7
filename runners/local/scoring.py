"""Token log-probabilities, two ways: packed, which is fast, and plain, which is the standard that it must meet."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from seerdb.runners.local.attention import plain_kernels
from seerdb.runners.local.prefill import Line, Prefiller
from seerdb.runners.local.rows import Question, Row, forget_positions, to_model

Scores = list[list[float]]  # of one question: [continuation][token]


def tolerance(dtype: torch.dtype) -> float:
    """The largest gap in a mean log-probability that rounding explains. bfloat16 has 8 bits for logits near 30."""
    return {torch.float32: 1e-3, torch.float16: 0.1}.get(dtype, 0.5)


def gap(first: Sequence[float], second: Sequence[float]) -> float:
    return abs(sum(first) - sum(second)) / len(first)


@contextmanager
def logits_in_float32(model: Any, tokens: Iterable[int]) -> Iterator[None]:
    """Computes these tokens' logits again in float32. In half precision, near-equal options would tie."""
    from accelerate.utils import align_module_device

    rows = sorted(set(tokens))

    def refine(head: Any, inputs: tuple[torch.Tensor], logits: torch.Tensor) -> torch.Tensor:
        with align_module_device(head):  # an offloaded head has no weights between passes
            weight, bias = head.weight[rows].float(), None if head.bias is None else head.bias[rows].float()
        logits = logits.float()
        logits[..., rows] = torch.nn.functional.linear(inputs[0].to(weight), weight, bias).to(logits.device)
        return logits

    with model.get_output_embeddings().register_forward_hook(refine):
        yield


def paths_of(question: Question) -> list[tuple[int, ...]]:
    """For each continuation, the longest whose pass gives its logits too. A last token is only predicted."""
    longest: dict[tuple[int, ...], tuple[int, ...]] = {}
    for tokens in sorted(map(tuple, question.continuations), key=len, reverse=True):
        for end in range(len(tokens)):
            longest.setdefault(tokens[:end], tokens)
    return [longest[tuple(tokens[:-1])] for tokens in question.continuations]


@torch.inference_mode()
def score_packed(prefiller: Prefiller, rows: Sequence[Row]) -> list[list[Scores]]:
    """Score all rows together. Returns [row][question]."""
    lines: list[Line] = []
    asked: list[tuple[Line, list[int]]] = []
    for row in rows:
        for question in row.questions:
            paths = paths_of(question)
            own = {path: Line(row, [*question.prompt, *path[:-1]], len(path)) for path in dict.fromkeys(paths)}
            lines += own.values()
            asked += zip(map(own.__getitem__, paths), question.continuations, strict=True)
    logprobs = prefiller.run(lines).float().log_softmax(-1)
    places = [place for line, tokens in asked for place in line.places[: len(tokens)]]
    values = iter(logprobs[places, [token for _, tokens in asked for token in tokens]].tolist())
    return [[[[next(values) for _ in tokens] for tokens in q.continuations] for q in row.questions] for row in rows]


def score_unpacked(model: Any, row: Row, question: Question) -> Scores:
    """An ordinary forward pass for each of its paths."""
    paths, scores = paths_of(question), {}
    for path in dict.fromkeys(paths):
        logprobs = _plain_pass(model, row, question.prompt, list(path))
        for index, tokens in enumerate(question.continuations):
            if paths[index] == path:
                scores[index] = logprobs[range(len(tokens)), tokens].tolist()
    return [scores[index] for index in range(len(paths))]


def score_plain(model: Any, row: Row, prompt: list[int], continuation: list[int]) -> list[float]:
    """One ordinary forward pass for one continuation."""
    return score_unpacked(model, row, Question(prompt, [continuation]))[0]


@torch.inference_mode()
def _plain_pass(model: Any, row: Row, prompt: list[int], continuation: list[int]) -> torch.Tensor:
    """Log-probabilities, [the continuation's tokens, vocabulary]."""
    input_ids = torch.tensor([prompt + continuation])
    inputs = {"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids), **row.vision}
    inputs |= row.per_token_inputs(input_ids.shape[1], model.config.model_type)
    if "logits_to_keep" in inspect.signature(model.forward).parameters:
        inputs["logits_to_keep"] = len(continuation) + 1  # all of a large photograph's would take gigabytes
    forget_positions(model)
    with plain_kernels(model):
        logits = model(**to_model(model, inputs), use_cache=False).logits[0, -len(continuation) - 1 : -1]
    return logits.float().log_softmax(-1)
