"""The runner for a transformers model in this process: it prepares jobs ahead, batches them and survives faults."""

import gc
import logging
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch

from seerdb.core.errors import RequestError, SeerdbError, described, first_line
from seerdb.core.machine import usable_cores
from seerdb.core.placeholders import up_to_last_image
from seerdb.core.requests import Frame, Generate, Job, Request, Result, Score, layout_of, shown_images
from seerdb.evidence.draw import draw
from seerdb.runners.local.chat import Chat
from seerdb.runners.local.families import Family
from seerdb.runners.local.generation import generate
from seerdb.runners.local.rows import Row
from seerdb.runners.local.scoring import Scores, Tree, gap, score_packed, score_plain, tolerance
from seerdb.runners.local.sizing import fit

log = logging.getLogger("seerdb")

_GPU_BATCH_TOKENS = 8192
_MOST_BRANCH_TOKENS = 4096  # in one row beyond its first prompt; attention grows with the square


@dataclass
class _Unit:
    """One row of a batch, and the requests that its questions stand for."""

    row: Row
    requests: list[Request]
    frame: Frame | None

    def __post_init__(self) -> None:
        first = self.requests[0]
        self.kind = (isinstance(first, Generate), bool(self.row.vision))
        self.tokens = len(Tree(self.row.questions)) + (first.max_tokens if isinstance(first, Generate) else 0)

    def part(self, start: int, stop: int | None = None) -> "_Unit":
        return _Unit(self.row.part(start, stop), self.requests[start:stop], self.frame)


class LocalRunner:
    def __init__(
        self, model: Any, processor: Any, chat: Chat, family: Family, max_pixels: int | None, batch_tokens: int | None
    ) -> None:
        self._model, self._chat, self._family = model, chat, family
        self._image_processor, self._max_pixels = getattr(processor, "image_processor", None), max_pixels
        on_cpu = model.device.type == "cpu"
        # A CPU gains nothing from batching, and with one view a pass its scores are the same after any crash.
        self._budget = (batch_tokens or (1 if on_cpu else _GPU_BATCH_TOKENS)) if family.packs else 1
        self.capacity = 2 + self._budget // 128
        self._packs = family.packs
        self._checked: set[tuple[int, ...]] = set()
        self._context = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 1 << 30
        stops = model.generation_config.eos_token_id
        self._stop_ids = sorted(
            {*(stops if isinstance(stops, list) else [stops]), chat.tokenizer.eos_token_id} - {None}
        )
        self._pad_id = next(i for i in (chat.tokenizer.pad_token_id, *self._stop_ids, 0) if i is not None)
        self._pool = ThreadPoolExecutor(1 if on_cpu else min(8, usable_cores()), "seerdb-prepare")
        self._preparing: deque[Future[tuple[list[_Unit], list[Result]]]] = deque()
        self._ready: deque[_Unit] = deque()

    def submit(self, job: Job) -> None:
        self._preparing.append(self._pool.submit(self._prepare, job))

    def collect(self) -> list[Result]:
        results: list[Result] = []
        while self._preparing and sum(unit.tokens for unit in self._ready) < self._budget:
            units, failures = self._preparing.popleft().result()
            self._ready += units
            results += failures
        return results + (self._run(self._next_batch()) if self._ready else [])

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._model = None
        _free_memory()

    def _next_batch(self) -> list[_Unit]:
        """The oldest unit, and those of its kind that fit the budget with it once padded."""
        batch, rest = [self._ready[0]], deque[_Unit]()
        for unit in islice(self._ready, 1, None):
            padded = max(member.tokens for member in (*batch, unit)) * (len(batch) + 1)
            (batch if unit.kind == batch[0].kind and padded <= self._budget else rest).append(unit)
        self._ready = rest
        return batch

    def _prepare(self, job: Job) -> tuple[list[_Unit], list[Result]]:
        failures, requests = [], []
        for request in job.requests:
            try:
                for text in (request.prompt, *_options(request)):
                    self._chat.check_is_text(text)
                requests.append(request)
            except RequestError as error:
                failures.append(_failure(request, error))
        requests.sort(key=lambda request: repr(up_to_last_image(layout_of(request))))  # neighbours can share a row
        try:
            fitted = [
                fit(draw(view), self._family, self._image_processor, self._max_pixels)
                for view in shown_images(job.view)
            ]
            asks = [(layout_of(request), _options(request)) for request in requests]
            rows = self._chat.rows([image for image, _ in fitted], asks)
        except Exception as error:
            return [], failures + [_failure(request, error) for request in requests]
        frame = fitted[0][1] if len(fitted) == 1 else None
        units, waiting = [], iter(requests)
        for row in rows:
            fitting = []
            for question, request in zip(row.questions, waiting, strict=False):
                length = len(question.prompt) + max(map(len, question.continuations), default=1)
                if length <= self._context:
                    fitting.append((question, request))
                else:
                    reason = f"the prompt takes {length:,} tokens and the model's context holds {self._context:,}"
                    failures.append(Result(request.key, f"{reason}; shorten it, or lower max_pixels"))
            if fitting:
                row.questions = [question for question, _ in fitting]
                units += _within_limits(_Unit(row, [request for _, request in fitting], frame))
        return units, failures

    def _run(self, batch: list[_Unit]) -> list[Result]:
        """Answer a batch. If it fails, halve it until the failure belongs to one request."""
        started = time.perf_counter()
        try:
            results = self._generate(batch) if batch[0].kind[0] else self._score(batch)
        except Exception as error:
            out_of_memory = _is_out_of_memory(error)
            if "CUDA error" in str(error) and not out_of_memory:
                raise SeerdbError(f"The GPU failed ({first_line(error)}). Run the command again to resume.") from None
            reason = "out of memory on a single request; lower max_pixels" if out_of_memory else _describe(error)
        else:
            for result in results:
                result.seconds = (time.perf_counter() - started) / len(results)
            return results
        # Outside the handler, whose traceback would keep the failed batch's tensors alive.
        if out_of_memory:
            _free_memory()
            if len(batch) > 1:
                self._budget = min(self._budget, max(unit.tokens for unit in batch) * len(batch) // 2)
                log.warning(f"Out of memory; going on with batches of at most {self._budget:,} tokens.")
        if len(batch) > 1:
            return self._run(batch[: len(batch) // 2]) + self._run(batch[len(batch) // 2 :])
        if half := len(batch[0].requests) // 2:
            return self._run([batch[0].part(0, half)]) + self._run([batch[0].part(half)])
        return [Result(batch[0].requests[0].key, reason)]

    def _score(self, batch: list[_Unit]) -> list[Result]:
        rows = [unit.row for unit in batch]
        packed = self._score_packed(rows) if self._packs else None
        scores = packed or [
            [[score_plain(self._model, row, q.prompt, tokens) for tokens in q.continuations] for q in row.questions]
            for row in rows
        ]
        return [
            Result(
                request.key,
                continuations=[self._chat.continuation(option) for option in _options(request)],
                logprobs=logprobs,
                encoder_passes=unit.row.n_images * (1 / len(unit.requests) if packed else len(logprobs)),
                input_tokens=len(question.prompt),
                output_tokens=sum(map(len, logprobs)),
            )
            for unit, row_scores in zip(batch, scores, strict=True)
            for request, question, logprobs in zip(unit.requests, unit.row.questions, row_scores, strict=True)
        ]

    def _score_packed(self, rows: list[Row]) -> list[list[Scores]] | None:
        """The fast path. The first batch of each shape is checked against the plain one; None if it differs."""
        index = min(range(len(rows)), key=lambda i: _order_for_checking(rows[i]))
        row, question = rows[index], rows[index].questions[-1]
        branches = len(row.questions) > 1 or sum(len(tokens) > 1 for tokens in question.continuations) > 1
        shape = (min(row.n_images, 2), branches, len(rows) > 1)
        if any(all(done >= needed for done, needed in zip(old, shape, strict=True)) for old in self._checked):
            return score_packed(self._model, rows, self._family.three_axis_positions, self._pad_id)
        expected = score_plain(self._model, row, question.prompt, question.continuations[-1])
        try:
            scores = score_packed(self._model, rows, self._family.three_axis_positions, self._pad_id)
        except Exception as error:
            if _is_out_of_memory(error):
                raise
            problem = f"fails ({_describe(error)})"
        else:
            difference = gap(scores[index][-1][-1], expected)
            if difference <= tolerance(self._model.dtype):
                self._checked.add(shape)
                return scores
            problem = f"differs from the plain one by {difference:.3g} nats"
        log.warning(f"On this model the fast path {problem}. Using the plain path, which is slower.")
        self._packs = False
        return None

    def _generate(self, batch: list[_Unit]) -> list[Result]:
        lengths = [len(unit.row.questions[0].prompt) for unit in batch]
        requests = [request for unit in batch for request in unit.requests if isinstance(request, Generate)]
        limits = [min(request.max_tokens, self._context - n) for request, n in zip(requests, lengths, strict=True)]
        replies = generate(self._model, [unit.row for unit in batch], limits, self._pad_id, self._stop_ids)
        return [
            Result(
                unit.requests[0].key,
                reply=self._chat.decode(tokens),
                cut_off=cut_off,
                frame=unit.frame,
                encoder_passes=float(unit.row.n_images),
                input_tokens=length,
                output_tokens=len(tokens),
            )
            for unit, length, (tokens, cut_off) in zip(batch, lengths, replies, strict=True)
        ]


def _options(request: Request) -> tuple[str, ...]:
    return request.continuations if isinstance(request, Score) else ()


def _order_for_checking(row: Row) -> tuple[bool, bool, int]:
    """The row with the most ways to go wrong, and of those the cheapest."""
    return row.n_images < 2, len(row.questions) == 1, len(row.questions[0].prompt)


def _within_limits(unit: _Unit) -> list[_Unit]:
    """Split a unit that one row cannot hold. Replies are generated one to a row."""
    half = len(unit.requests) // 2
    if half and (unit.kind[0] or unit.tokens - len(unit.row.questions[0].prompt) > _MOST_BRANCH_TOKENS):
        return _within_limits(unit.part(0, half)) + _within_limits(unit.part(half))
    return [unit]


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, RequestError) else described(error)


def _failure(request: Request, error: Exception) -> Result:
    return Result(request.key, _describe(error))


def _is_out_of_memory(error: Exception) -> bool:
    said = any(sign in str(error) for sign in ("out of memory", "can't allocate memory"))
    return said or isinstance(error, (torch.OutOfMemoryError, MemoryError))


def _free_memory() -> None:
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
