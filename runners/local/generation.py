"""Writing replies by continuous batching, in which they join and leave a batch at any step.

The plain path writes one at a time through `generate`.
"""

import logging
import time
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, cast

import torch

from seerdb.core.machine import free_host_bytes
from seerdb.core.requests import Generate, Job, Result, is_framed
from seerdb.runners.local.attention import plain_kernels
from seerdb.runners.local.batching import Unit
from seerdb.runners.local.chat import Chat
from seerdb.runners.local.kv_cache import State
from seerdb.runners.local.pool import Pool
from seerdb.runners.local.prefill import Line, Prefiller
from seerdb.runners.local.rows import Row, forget_positions, to_model
from seerdb.runners.local.safeguards import OUT_OF_MEMORY, FastPathCheck, free_memory, reason_for
from seerdb.runners.local.sampling import Sampler, choose

log = logging.getLogger("seerdb")

GPU_REPLIES, CPU_REPLIES = 256, 64  # beyond these a step takes longer in proportion
_JOINS_UP_TO = 0.95  # of the replies' memory; the rest is for them to grow into
_FOR_PARKED = 0.5  # of the host's memory that is still free
_AFTER_A_FULL_STEP = 0.75  # of what the replies held when memory ran out
# Of a generation config, which only `generate` applies.
_CONSTRAINTS = (
    *("no_repeat_ngram_size", "bad_words_ids", "min_length", "min_new_tokens", "sequence_bias", "stop_strings"),
    *("begin_suppress_tokens", "forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty"),
)


@dataclass(eq=False)
class Reply:
    prompt: list[int]
    limit: int
    sampler: Sampler
    tokens: list[int] = field(default_factory=list)  # without the stop token
    end: Literal["stop", "limit", "fault"] | None = None
    seconds: float = 0.0  # its share of the passes that it was in
    prefix: tuple[Any, State] | None = None  # its view's key, and its state but for the keys and values
    has_stopped: Callable[[list[int]], bool] | None = None  # whether its tokens end in a stop string

    def take(self, token: int | None, stop_ids: Collection[int]) -> None:
        if token is None or token in stop_ids:
            self.end = "fault" if token is None else "stop"
        else:
            self.tokens.append(token)
            if self.has_stopped and self.has_stopped(self.tokens):
                self.end = "stop"
            elif len(self.tokens) >= self.limit:
                self.end = "limit"


def constraints_of(model: Any) -> list[str]:
    return [name for name in _CONSTRAINTS if getattr(model.generation_config, name, None)]


class ContinuousBatch:
    """The replies under way. How many are in flight follows from their states' size and `most_bytes`.

    When they outgrow it, the youngest are parked: their states wait in the host's memory until there is room again.
    """

    def __init__(self, prefiller: Prefiller, stop_ids: Collection[int], most_replies: int, most_bytes: float) -> None:
        self.prefiller, self.stop_ids = prefiller, stop_ids
        self._pool = Pool(prefiller.model, prefiller.architecture)
        self._suppressed = list(getattr(prefiller.model.generation_config, "suppress_tokens", None) or ())
        self.parked: dict[Reply, State] = {}
        self.most_replies = 1 if prefiller.architecture.has_unknown_layers else most_replies
        self.most_bytes = most_bytes

    @property
    def replies(self) -> list[Reply]:
        return self._pool.members

    def room(self, length: int) -> int:
        """How many more may join, with prompts of this length. The parked go first."""
        return 0 if self.parked else self._places(length)

    def nbytes(self) -> float:
        return self._pool.nbytes() + self._bytes_of_views()

    def begin(self, joining: Sequence[tuple[Row, Reply]]) -> list[State]:
        """Prefill the prompts and choose each first token. The replies in flight are untouched, even by a failure."""
        started = time.perf_counter()
        lines = [Line(row, reply.prompt) for row, reply in joining]
        logits = self.prefiller.run(lines, keeps_states=True)[[line.places[0] for line in lines]]
        self._advance([reply for _, reply in joining], logits, started)
        for line, (row, reply) in zip(lines, joining, strict=True):
            self.prefiller.keep_turn(line)
            if prefix := self.prefiller.prefixes.get(row.prefix_key):
                reply.prefix = (row.prefix_key, replace(prefix, pairs={}))  # the reply's own begin with them
        return [line.state for line in lines if line.state]

    def join(self, reply: Reply, state: State) -> None:
        if not reply.end:
            self._pool.add(reply, state)

    def step(self) -> list[Reply]:
        """One more token of each. Returns those that leave: they have ended, or must begin again for want of memory."""
        while self.parked and self._places(self.parked[last := next(reversed(self.parked))].length):
            self._pool.add(last, self.parked.pop(last))
        if not self._pool:
            return []
        leaving = self._make_room()
        started, replies = time.perf_counter(), self.replies
        self._advance(replies, self._pool.step([reply.tokens[-1] for reply in replies]), started)
        for reply in replies:
            if reply.end:
                self._leave(reply)
                leaving.append(reply)
        return leaving

    def park_all(self) -> None:
        """As far as the host can take them, the oldest first."""
        with suppress(torch.OutOfMemoryError):  # of the copy that a card makes of each layer on its way
            for reply in sorted(self.replies, key=lambda reply: -len(reply.tokens)):
                self._park(reply)

    def abandon(self) -> None:
        """Those in flight."""
        self._pool.clear()

    def _places(self, length: int) -> int:
        if self._pool.footprint is None:
            return 1
        fitting = int((self.most_bytes * _JOINS_UP_TO - self.nbytes()) // self._pool.bytes_to_add(length))
        return max(min(fitting, self.most_replies - len(self._pool)), 0 if self._pool else 1)

    def _bytes_of_views(self) -> int:
        return sum(reply.prefix[1].nbytes for reply in (*self.replies, *self.parked) if reply.prefix)

    def _make_room(self) -> list[Reply]:
        """For the next step. Returns those that the host could not take."""
        dropped, most_bytes = [], self.most_bytes - self._bytes_of_views()
        while len(self._pool) > 1 and self._pool.outgrows(most_bytes):
            if not self._park(youngest := min(self.replies, key=lambda reply: len(reply.tokens))):
                self._leave(youngest)
                dropped.append(youngest)
        self._pool.arrange(most_bytes)
        return dropped

    def _park(self, reply: Reply) -> bool:
        state = self._pool.state_of(reply)
        fits = sum(each.nbytes for each in (state, *self.parked.values())) <= _FOR_PARKED * free_host_bytes()
        if not fits or state.own_cache is not None:
            return False
        self.parked[reply] = state.on_host()
        self._pool.remove(reply)
        return True

    def _leave(self, reply: Reply) -> None:
        """Its view's state is kept, since later rounds will ask for it."""
        if reply.prefix and self.prefiller.prefixes.get(reply.prefix[0]) is None:
            (key, view), own = reply.prefix, self._pool.state_of(reply).pairs
            pairs = {layer: pair[:, :, : view.length].clone() for layer, pair in own.items()}
            self.prefiller.prefixes.put(key, replace(view, pairs=pairs))
        self._pool.remove(reply)

    @torch.inference_mode()
    def _advance(self, replies: list[Reply], logits: torch.Tensor, started: float) -> None:
        if self._suppressed:
            logits[:, self._suppressed] = -torch.inf
        tokens = choose(logits, [reply.sampler for reply in replies])
        share = (time.perf_counter() - started) / len(replies)
        for reply, token in zip(replies, tokens, strict=True):
            reply.take(token, self.stop_ids)
            reply.seconds += share


@torch.inference_mode()
def generate_plain(prefiller: Prefiller, row: Row, reply: Reply, stop_ids: Collection[int], tokenizer: Any) -> None:
    """`generate` runs the model. The tokens are chosen as in a batch, whatever the checkpoint's own settings."""

    def dictate(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        [token] = choose(logits, [reply.sampler])
        if not reply.end:
            reply.take(token, stop_ids)
        return torch.full_like(logits, -torch.inf).index_fill_(1, logits.new_tensor([token or 0]).long(), 0)

    started, model, prompt = time.perf_counter(), prefiller.model, torch.tensor([reply.prompt])
    inputs = {"input_ids": prompt, "attention_mask": torch.ones_like(prompt), **row.vision}
    forget_positions(model)
    with plain_kernels(model):
        model.generate(
            **to_model(model, inputs | row.per_token_inputs(len(reply.prompt), model.config.model_type)),
            max_new_tokens=reply.limit,
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            pad_token_id=prefiller.pad_id,
            eos_token_id=list(stop_ids) or None,
            logits_processor=[dictate],
            stopping_criteria=[lambda ids, _: ids.new_full([1], bool(reply.end), dtype=torch.bool)],
            **({"tokenizer": tokenizer} if model.generation_config.stop_strings else {}),
        )
    reply.seconds = time.perf_counter() - started


class Replier:
    """From Generate requests to their results, through the batch in flight and whatever befalls it.

    `again` takes a request whose reply must begin anew. It will be the same, since its random numbers are its own.
    """

    def __init__(
        self, flight: ContinuousBatch, check: FastPathCheck, chat: Chat, context: int, again: Callable[[Job], None]
    ) -> None:
        self._flight, self._check, self._chat, self._context, self._again = flight, check, chat, context, again
        self._most_replies = flight.most_replies
        self._suspects: set[str] = set()  # were in a step that failed; until they have ended, fewer are in flight
        self._spent: dict[str, Result] = {}  # on the requests that begin again
        self._under_way: dict[Reply, tuple[Job, Result]] = {}
        self._joining: list[tuple[Reply, State]] = []

    def __len__(self) -> int:
        return len(self._under_way)

    def room(self, length: int) -> int:
        return self._flight.room(length) if self._check.is_trusted else 1

    def begin(self, batch: list[Unit], encodings: Mapping[Hashable, float]) -> list[Result]:
        """Only the plain path has results at once."""
        is_batched = self._check.allows_replies([unit.row for unit in batch])
        joining, asked = [], {}
        for unit in batch:
            passes = encodings[unit.row.prefix_key] if is_batched else float(unit.row.n_images)
            for request, question in zip(unit.requests, unit.row.questions, strict=True):
                reply = self._reply_to(request, question.prompt)
                spent = self._spent.get(request.key) or Result(request.key)
                result = replace(
                    spent,
                    frame=unit.frame if is_framed(request) else None,
                    encoder_passes=spent.encoder_passes + passes,
                )
                asked[reply] = (Job(unit.job.view, [request]), result)
                joining.append((unit.row, reply))
        if is_batched:
            self._joining += zip(asked, self._flight.begin(joining), strict=True)
            self._under_way |= asked
            return []
        for row, reply in joining:
            generate_plain(self._flight.prefiller, row, reply, self._flight.stop_ids, self._chat.tokenizer)
        return [self._finished(reply, *own) for reply, own in asked.items()]

    def step(self) -> list[Result]:
        results = [self._finished(reply, *self._under_way.pop(reply)) for reply, _ in self._joining if reply.end]
        try:
            while self._joining:
                self._flight.join(*self._joining.pop(0))
            leaving = self._flight.step()
        except Exception as error:
            reason = reason_for(error)
        else:
            for reply in leaving:
                if reply.end:
                    results.append(self._finished(reply, *self._under_way.pop(reply)))
                else:
                    self._begin_again(reply)
            return results
        return results + self._after_failed_step(reason)  # outside the handler, whose traceback holds tensors

    def give_up_memory(self) -> None:
        """Between steps, when the replies' states are whole."""
        self._flight.park_all()
        self._drop_states()

    def holds_memory(self) -> bool:
        """Besides that of one request's view."""
        return bool(self._in_flight()) or len(self._flight.prefiller.prefixes) > 1

    def lower_memory_limit(self, most_bytes: float | None = None) -> None:
        """By default, to half."""
        self._flight.prefiller.prefixes.most_bytes /= 2
        self._flight.most_bytes = most_bytes or self._flight.most_bytes / 2
        log.warning(
            f"Out of memory; going on with {self._flight.most_bytes / 2**20:,.0f} MB for the replies in flight."
        )

    def _after_failed_step(self, reason: str) -> list[Result]:
        """Its states may be half written, so every reply begins again, in smaller company, until one fails alone."""
        failed, in_step, others_hold_memory = [], self._in_flight(), len(self._flight.prefiller.prefixes) > 1
        if len(in_step) == 1 and not (reason == OUT_OF_MEMORY and others_hold_memory):
            failed = [Result(self._under_way.pop(in_step[0])[1].key, reason)]
            self._suspects.clear()
            self._forget(failed[0].key)
        elif reason != OUT_OF_MEMORY:
            self._suspects = {self._under_way[reply][1].key for reply in in_step}
            self._flight.most_replies = len(in_step) // 2
        elif len(in_step) > 1:
            self.lower_memory_limit(_AFTER_A_FULL_STEP * self._flight.nbytes())
        self._drop_states()
        return failed

    def _drop_states(self) -> None:
        """All but the parked. The replies in flight begin again."""
        for reply in self._in_flight():
            self._begin_again(reply)
        self._joining.clear()
        self._flight.abandon()
        self._flight.prefiller.prefixes.clear()
        free_memory()

    def _in_flight(self) -> list[Reply]:
        return [reply for reply in self._under_way if reply not in self._flight.parked]

    def _begin_again(self, reply: Reply) -> None:
        job, result = self._under_way.pop(reply)
        self._spent[result.key] = replace(result, seconds=result.seconds + reply.seconds)
        self._again(job)

    def _forget(self, key: str) -> None:
        self._spent.pop(key, None)
        self._suspects.discard(key)
        if not self._suspects:
            self._flight.most_replies = self._most_replies

    def _reply_to(self, request: Any, prompt: list[int]) -> Reply:
        sampler = Sampler(request.sampling, request.seed(request.sampling.seed), prompt)
        has_stopped = partial(self._chat.has_stopped, request, prompt) if request.stop else None
        return Reply(prompt, min(request.max_tokens, self._context - len(prompt)), sampler, has_stopped=has_stopped)

    def _finished(self, reply: Reply, job: Job, result: Result) -> Result:
        self._forget(result.key)
        if reply.end == "fault":
            return Result(result.key, "the model gave a score that is not a finite number; try another dtype")
        text, _ = self._chat.reply(cast(Generate, job.requests[0]), reply.prompt, reply.tokens)
        result.reply, result.cut_off = text, reply.end == "limit"
        result.input_tokens, result.output_tokens = len(reply.prompt), len(reply.tokens)
        result.seconds += reply.seconds
        return result
