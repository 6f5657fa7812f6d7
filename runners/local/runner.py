"""The runner for a transformers model in this process: it decides what goes into each pass, and survives faults."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from typing import Any

from seerdb.core.machine import usable_cores
from seerdb.core.requests import Generate, Job, Result, is_framed
from seerdb.runners.local.attention import Architecture
from seerdb.runners.local.batching import (
    JobQueue,
    Preparer,
    Unit,
    context_of,
    options_of,
    padded_tokens,
    preparing_threads,
)
from seerdb.runners.local.chat import Chat
from seerdb.runners.local.families import Family
from seerdb.runners.local.generation import CPU_REPLIES, GPU_REPLIES, ContinuousBatch, Replier, constraints_of
from seerdb.runners.local.kv_cache import Prefixes, free_bytes
from seerdb.runners.local.prefill import Prefiller
from seerdb.runners.local.rows import Question, Row
from seerdb.runners.local.safeguards import OUT_OF_MEMORY, FastPathCheck, free_memory, reason_for
from seerdb.runners.local.scoring import logits_in_float32, paths_of, score_unpacked
from seerdb.runners.spellings import Search, Wanted

log = logging.getLogger("seerdb")

_GPU_BATCH_TOKENS = 8192
_CPU_BATCH_TOKENS = 256  # with more, an encoder's values leave the cache
_SORTED_BATCHES = 2  # of scores that are ready, from which one of like lengths is taken
_FOR_PREFIXES = 0.15  # of the free memory
_MOST_CPU_PREFIX_BYTES = 1 << 30
_FOR_FRAGMENTS = 0.05  # of a card's free memory, for the gaps that its allocator leaves
_LEAST_FOR_REPLIES = 0.25  # of the free memory, and all that they get on a CPU, whose memory others share
# What a pass holds for each token, in hidden states. Qwen3-VL-8B needs 88: 18 for its keys and values, which are there
# three times, 17 for a layer's own values and 17 for the encoder's.
_PASS_WIDTHS = 100
_PATIENCE = 8  # steps for which less than a full batch waits, since every pass holds up the replies in flight
_STEPS_OF_A_PASS = 2  # what a pass over prompts costs besides its tokens: the encoder's calls and the language model's


@dataclass(eq=False)
class _Scoring:
    """A Score request under way."""

    row: Row
    prompt: list[int]
    search: Search
    result: Result


def _bytes_for_replies(model: Any, free: float, batch_tokens: int) -> float:
    """On a card, all that views' states and a pass leave. Sampling takes less than a pass, and never at the same time."""
    tokens = max(batch_tokens, _GPU_BATCH_TOKENS)  # one prompt is never split, however small batches are
    a_pass = tokens * _PASS_WIDTHS * model.config.get_text_config().hidden_size * model.dtype.itemsize
    left = free * (1 - _FOR_PREFIXES - _FOR_FRAGMENTS) - a_pass
    if len(set(getattr(model, "hf_device_map", {}).values())) > 1:
        left = min(left, free / 2)  # some cards have more layers than others
    return max(free * _LEAST_FOR_REPLIES, left if model.device.type == "cuda" else 0)


class LocalRunner:
    def __init__(
        self,
        model: Any,
        processor: Any,
        chat: Chat,
        family: Family,
        max_pixels: int | None,
        batch_tokens: int | None,
        batch_replies: int | None,
        float32_head: bool,
    ) -> None:
        self._model, self._chat, self._float32_head = model, chat, float32_head
        on_cpu, free = model.device.type == "cpu", free_bytes(model)
        self._budget = (batch_tokens or (_CPU_BATCH_TOKENS if on_cpu else _GPU_BATCH_TOKENS)) if family.packs else 1
        context = context_of(model.config)
        stop_ids = chat.stop_ids(model.generation_config.eos_token_id)
        pad_id = next(i for i in (chat.tokenizer.pad_token_id, *stop_ids, 0) if i is not None)
        prefixes = Prefixes(min(free * _FOR_PREFIXES, _MOST_CPU_PREFIX_BYTES if on_cpu else free))
        self._prefiller = Prefiller(model, Architecture.of(model, family), pad_id, prefixes)
        self._check = FastPathCheck(self._prefiller, family.packs)
        most_replies = batch_replies or (CPU_REPLIES if on_cpu else GPU_REPLIES)
        flight = ContinuousBatch(self._prefiller, stop_ids, most_replies, _bytes_for_replies(model, free, self._budget))
        self._batches_replies = family.packs and not constraints_of(model)
        self._reply_check = FastPathCheck(self._prefiller, self._batches_replies)
        self._too_many_tokens = math.inf  # even with all memory free, so that no reply makes way for as many again
        self._steps_since_pass = self._idle_places = 0
        self._threads = preparing_threads(1 if on_cpu else min(8, usable_cores()))
        prepare = Preparer(chat, family, getattr(processor, "image_processor", None), max_pixels, context, model.dtype)
        # Enough jobs of small views that one batch is always being prepared.
        self._ahead = 2 + (_SORTED_BATCHES + 1) * self._budget // 128
        self._to_score, self._to_reply = (JobQueue(prepare, self._threads, self._ahead) for _ in range(2))
        self._replier = Replier(flight, self._reply_check, chat, context, self._to_reply.add_first)

    @property
    def capacity(self) -> int:
        return self._ahead + len(self._replier)

    @property
    def is_on_fast_paths(self) -> bool:
        """Whether each that the model allows has passed its checks so far."""
        return self._check.is_trusted and self._reply_check.is_trusted == self._batches_replies

    def submit(self, job: Job) -> None:
        (self._to_reply if isinstance(job.requests[0], Generate) else self._to_score).add(job)

    def collect(self) -> list[Result]:
        """At most one batch of scores, one of prompts, and one step of the replies. Timing never decides which."""
        results = self._to_score.fill(_SORTED_BATCHES * self._budget) + self._to_reply.fill(self._budget)
        is_due = not self._replier or self._steps_since_pass >= _PATIENCE
        if (is_due or self._to_score.is_full(self._budget)) and (batch := self._to_score.take_alike(self._budget)):
            results += self._run(self._score, batch)
            self._steps_since_pass = 0
        if self._are_prompts_due(is_due) and (batch := self._to_reply.take(self._budget, self._replier.room)):
            results += self._run(self._begin, batch)
            self._steps_since_pass = self._idle_places = 0
        self._steps_since_pass += 1
        return results + self._replier.step()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        vars(self).update(
            dict.fromkeys(["_model", "_prefiller", "_check", "_reply_check", "_replier"])
        )  # each holds the weights
        free_memory()

    def _are_prompts_due(self, is_due: bool) -> bool:
        """A batch is whole if one more of their size would not fit.

        Short of room for one, they wait until the places left empty have cost as much as a pass.
        """
        if not (places := self._to_reply.portions(self._budget, self._replier.room)):
            return False
        if places == self._to_reply.portions(self._budget):
            return is_due or self._to_reply.is_full(self._budget * len(places) // (len(places) + 1))
        self._idle_places += sum(places)
        return self._idle_places >= _STEPS_OF_A_PASS * len(self._replier)

    def _run(self, work: Callable[[list[Unit]], list[Result]], batch: list[Unit]) -> list[Result]:
        """If a batch fails, halve it until the failure belongs to one request."""
        try:
            return work(batch)
        except Exception as error:
            reason = reason_for(error)
        # Outside the handler, whose traceback would keep the failed batch's tensors alive.
        if reason == OUT_OF_MEMORY:
            free_memory()
            if len(batch) > 1:
                self._budget = min(self._budget, padded_tokens(batch) // 2)
                log.warning(f"Out of memory; going on with batches of at most {self._budget:,} tokens.")
        if len(batch) > 1:
            return self._run(work, batch[: len(batch) // 2]) + self._run(work, batch[len(batch) // 2 :])
        if half := len(batch[0].requests) // 2:
            return self._run(work, [batch[0].part(0, half)]) + self._run(work, [batch[0].part(half)])
        if reason != OUT_OF_MEMORY or batch[0].tokens >= self._too_many_tokens or not self._replier.holds_memory():
            return [Result(batch[0].requests[0].key, reason)]
        self._replier.give_up_memory()
        results = self._run(work, batch)
        if any(result.error for result in results):
            self._too_many_tokens = batch[0].tokens
        else:
            self._replier.lower_memory_limit()  # it was the other states that left too little
        return results

    def _encodings(self, batch: list[Unit]) -> dict[Hashable, float]:
        """By view: each of its requests' share of the encoder's work in this batch."""
        sharing: Counter[Hashable] = Counter()
        for unit in batch:
            sharing[unit.row.prefix_key] += len(unit.requests)
        unencoded = self._prefiller.unencoded([unit.row for unit in batch])
        return dict.fromkeys(sharing, 0.0) | {
            row.prefix_key: self._prefiller.images_to_encode(row) / sharing[row.prefix_key] for row in unencoded
        }

    def _score(self, batch: list[Unit]) -> list[Result]:
        started, encodings = time.perf_counter(), self._encodings(batch)
        scorings = [
            _Scoring(
                unit.row,
                q.prompt,
                self._chat.search(options_of(request), q.continuations, request.conversation),
                Result(request.key, frame=unit.frame if is_framed(request) else None),
            )
            for unit in batch
            for request, q in zip(unit.requests, unit.row.questions, strict=True)
        ]
        with self._prefiller.holding_states():
            while wanted := {each: found for each in scorings if (found := each.search.wanted())}:
                self._score_round(wanted)
        seconds = (time.perf_counter() - started) / len(scorings)
        for each in scorings:
            each.search.fill_in(each.result)
            each.result.seconds, each.result.input_tokens = seconds, len(each.prompt)
            if self._check.is_trusted:
                each.result.encoder_passes += encodings[each.row.prefix_key]
        return [each.result for each in scorings]

    def _score_round(self, wanted: dict[_Scoring, list[Wanted]]) -> None:
        """One round of the searches, in one pass."""
        asked = {each: Question(each.prompt, [list(one.tokens) for one in own]) for each, own in wanted.items()}
        rows = [replace(row, questions=[asked[each] for each in own]) for row, own in groupby(asked, attrgetter("row"))]
        tokens = (token for own in wanted.values() for one in own for token in one.tokens)
        with logits_in_float32(self._model, tokens) if self._float32_head else nullcontext():
            if packed := self._check.scores(rows):
                scores = [of_question for of_row in packed for of_question in of_row]
            else:
                scores = [score_unpacked(self._model, each.row, question) for each, question in asked.items()]
        for (each, question), logprobs in zip(asked.items(), scores, strict=True):
            if not packed:
                each.result.encoder_passes += each.row.n_images * len(set(paths_of(question)))
            for continuation, values in zip(question.continuations, logprobs, strict=True):
                each.search.learn(tuple(continuation), values)

    def _begin(self, batch: list[Unit]) -> list[Result]:
        return self._replier.begin(batch, self._encodings(batch))
