"""From Generate requests to their results, through the batch in flight and whatever befalls it."""

import logging
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

from seerdb.core.requests import Job, Result
from seerdb.runners.local.batching import Unit
from seerdb.runners.local.chat import Chat
from seerdb.runners.local.checking import Check
from seerdb.runners.local.faults import OUT_OF_MEMORY, free_memory, reason_for
from seerdb.runners.local.generation import Chooser, Flight, Reply, generate_plain
from seerdb.runners.local.kv_cache import State

log = logging.getLogger("seerdb")

_AFTER_A_FULL_STEP = 0.75  # of what the replies held when memory ran out


class Replier:
    """`again` takes a request whose reply must begin anew. It will be the same, since its random numbers are its own."""

    def __init__(self, flight: Flight, check: Check, chat: Chat, context: int, again: Callable[[Job], None]) -> None:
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
                result = replace(spent, frame=unit.frame, encoder_passes=spent.encoder_passes + passes)
                asked[reply] = (Job(unit.job.view, [request]), result)
                joining.append((unit.row, reply))
        if is_batched:
            self._joining += zip(asked, self._flight.begin(joining), strict=True)
            self._under_way |= asked
            return []
        for row, reply in joining:
            generate_plain(self._flight.reader, row, reply, self._flight.stop_ids, self._chat.tokenizer)
        return [self._finished(reply, result) for reply, (_, result) in asked.items()]

    def step(self) -> list[Result]:
        results = [self._finished(reply, self._under_way.pop(reply)[1]) for reply, _ in self._joining if reply.end]
        try:
            while self._joining:
                self._flight.join(*self._joining.pop(0))
            leaving = self._flight.step() if self._flight.replies else []
        except Exception as error:
            reason = reason_for(error)
        else:
            for reply in leaving:
                if reply.end:
                    results.append(self._finished(reply, self._under_way.pop(reply)[1]))
                else:
                    self._begin_again(reply)
            return results
        return results + self._after_failed_step(reason)  # outside the handler, whose traceback holds tensors

    def give_up_memory(self) -> None:
        """Drop every state. The replies in flight begin again."""
        for reply in list(self._under_way):
            self._begin_again(reply)
        self._joining.clear()
        self._flight.abandon()
        self._flight.reader.prefixes.clear()
        free_memory()

    def holds_memory(self) -> bool:
        """Besides that of one request's view."""
        return bool(self._under_way) or len(self._flight.reader.prefixes) > 1

    def make_do_with(self, most_bytes: float | None = None) -> None:
        """By default, with half as much."""
        self._flight.reader.prefixes.most_bytes /= 2
        self._flight.most_bytes = most_bytes or self._flight.most_bytes / 2
        log.warning(
            f"Out of memory; going on with {self._flight.most_bytes / 2**20:,.0f} MB for the replies in flight."
        )

    def _after_failed_step(self, reason: str) -> list[Result]:
        """Its states may be half written, so every reply begins again, in smaller company, until one fails alone."""
        failed, others_hold_memory = [], len(self._flight.reader.prefixes) > 1
        if len(self) == 1 and not (reason == OUT_OF_MEMORY and others_hold_memory):
            failed = [Result(self._under_way.popitem()[1][1].key, reason)]
            self._suspects.clear()
            self._forget(failed[0].key)
        elif reason != OUT_OF_MEMORY:
            self._suspects = {result.key for _, result in self._under_way.values()}
            self._flight.most_replies = len(self) // 2
        elif len(self) > 1:
            self.make_do_with(_AFTER_A_FULL_STEP * self._flight.nbytes())
        self.give_up_memory()
        return failed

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
        chooser = Chooser(request.sampling, request.seed(request.sampling.seed), prompt)
        return Reply(prompt, min(request.max_tokens, self._context - len(prompt)), chooser)

    def _finished(self, reply: Reply, result: Result) -> Result:
        self._forget(result.key)
        if reply.end == "fault":
            return Result(result.key, "the model gave a score that is not a finite number; try another dtype")
        result.reply, result.cut_off = self._chat.decode(reply.tokens), reply.end == "limit"
        result.input_tokens, result.output_tokens = len(reply.prompt), len(reply.tokens)
        result.seconds += reply.seconds
        return result
