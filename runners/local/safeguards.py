"""What guards a run against a local model's faults.

A full memory is told from a broken GPU and from one bad request, and each fast path is held to a plain forward pass.
"""

import gc
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from seerdb.core.errors import RequestError, SeerdbError, described, first_line
from seerdb.runners.local.pool import Pool
from seerdb.runners.local.prefill import Line, Prefiller
from seerdb.runners.local.rows import Question, Row
from seerdb.runners.local.scoring import Scores, gap, score_packed, score_plain, tolerance

log = logging.getLogger("seerdb")

OUT_OF_MEMORY = "out of memory on a single request; lower max_pixels or max_tokens"
_PROBE_TOKENS = 3  # of a reply


def is_out_of_memory(error: Exception) -> bool:
    said = any(sign in str(error) for sign in ("out of memory", "can't allocate memory", "ALLOC_FAILED"))
    return said or isinstance(error, (torch.OutOfMemoryError, MemoryError))


def reason_for(error: Exception) -> str:
    """What to record, should the failure turn out to be one request's. A GPU that has failed stops the run."""
    if is_out_of_memory(error):
        return OUT_OF_MEMORY
    if "CUDA error" in str(error):
        raise SeerdbError(f"The GPU failed ({first_line(error)}). Run the command again to resume.") from None
    return str(error) if isinstance(error, RequestError) else described(error)


def free_memory() -> None:
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


class FastPathCheck:
    """Compares one fast path with the plain one, on the first batch of each shape. Once it differs, it is not trusted."""

    def __init__(self, prefiller: Prefiller, is_trusted: bool) -> None:
        self._prefiller, self.is_trusted = prefiller, is_trusted
        self._passed: set[tuple[int, ...]] = set()

    def scores(self, rows: Sequence[Row]) -> list[list[Scores]] | None:
        """By the fast path, or None if it cannot be trusted."""
        if not self.is_trusted:
            return None
        index, shape = _hardest(rows)
        if self._covers(shape):
            return score_packed(self._prefiller, rows)
        row, question = rows[index], rows[index].questions[-1]
        expected = score_plain(self._prefiller.model, row, question.prompt, question.continuations[-1])
        scores: list[list[Scores]] = []

        def difference() -> float:
            scores.extend(score_packed(self._prefiller, rows))
            again = replace(row, questions=[Question(question.prompt, question.continuations[-1:])])
            [[[from_cached_state]]] = score_packed(self._prefiller, [again])
            return max(gap(scores[index][-1][-1], expected), gap(from_cached_state, expected))

        return scores if self._passes(shape, difference) else None

    def allows_replies(self, rows: Sequence[Row]) -> bool:
        index, shape = _hardest(rows)
        if not self.is_trusted or self._covers(shape):
            return self.is_trusted

        def difference() -> float:
            row, (tokens, logprobs) = rows[index], first_tokens(self._prefiller, rows, _PROBE_TOKENS)[index]
            return gap(logprobs, score_plain(self._prefiller.model, row, row.questions[-1].prompt, tokens))

        return self._passes(shape, difference)

    def _covers(self, shape: tuple[int, ...]) -> bool:
        return any(all(done >= needed for done, needed in zip(old, shape, strict=True)) for old in self._passed)

    def _passes(self, shape: tuple[int, ...], difference: Callable[[], float]) -> bool:
        try:
            nats = difference()
        except Exception as error:
            if is_out_of_memory(error):
                raise
            problem = f"fails ({described(error)})"
        else:
            if nats <= tolerance(self._prefiller.model.dtype):
                self._passed.add(shape)
                return True
            problem = f"differs from the plain one by {nats:.3g} nats"
        log.warning(f"On this model the fast path {problem}. Using the plain path, which is slower.")
        self._prefiller.prefixes.clear()
        self.is_trusted = False
        return False


@torch.inference_mode()
def first_tokens(prefiller: Prefiller, rows: Sequence[Row], count: int) -> list[tuple[list[int], list[float]]]:
    """How a batch would begin its reply to each row's last prompt: the tokens and their log-probabilities."""
    lines, pool = [Line(row, row.questions[-1].prompt) for row in rows], Pool(prefiller.model, prefiller.architecture)
    logits = prefiller.run(lines, keeps_states=True)[[line.places[0] for line in lines]]
    for line in lines:
        assert line.state
        pool.add(line, line.state)
    steps: list[torch.return_types.max] = []
    for _ in range(count):
        logprobs = (pool.step(steps[-1].indices.tolist()) if steps else logits).float().log_softmax(-1)
        # A plain pass would take an image's token for part of an image.
        logprobs[:, list({token for row in rows for token in row.prefix if token < logprobs.shape[1]})] = -torch.inf
        steps.append(logprobs.max(-1))
    return [([int(s.indices[i]) for s in steps], [float(s.values[i]) for s in steps]) for i in range(len(rows))]


def _hardest(rows: Sequence[Row]) -> tuple[int, tuple[int, ...]]:
    """The row with the most ways to go wrong, and of those the cheapest; and the batch's shape."""
    ranks = [
        (
            not row.video_frame,
            not row.later_turn,
            row.n_images < 2,
            len(row.questions) == 1,
            len(row.questions[0].prompt),
        )
        for row in rows
    ]
    row = rows[index := ranks.index(min(ranks))]
    branches = len(row.questions) > 1 or sum(len(tokens) > 1 for tokens in row.questions[-1].continuations) > 1
    return index, (min(row.n_images, 2), branches, len(rows) > 1, bool(row.later_turn), bool(row.video_frame))
