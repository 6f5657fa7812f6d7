"""Choosing the next token of each reply from its logits, greedily or by random numbers of the reply's own."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import RepetitionPenaltyLogitsProcessor, TopKLogitsWarper, TopPLogitsWarper

from seerdb.core.requests import Sampling

_HEAD = 256  # of the likeliest tokens, beyond `top_k`; the others are seldom left to choose from
_ROUNDING = 1e-4  # more than a sum of a vocabulary's probabilities can be off by


class _Tokens:
    def __init__(self, tokens: Sequence[int] = ()) -> None:
        self._known = set(tokens)
        self.ids = torch.tensor(list(self._known), dtype=torch.long)

    def add(self, token: int) -> None:
        if token not in self._known:
            self._known.add(token)
            self.ids = torch.cat([self.ids, torch.tensor([token])])


class Sampler:
    """What one reply's tokens depend on, besides the logits. Its random numbers are its own."""

    def __init__(self, sampling: Sampling, seed: int, prompt: Sequence[int]) -> None:
        self.sampling, self._seed = sampling, seed
        self._generator: torch.Generator | None = None
        # The tokens that each penalty applies to.
        self.repeated = _Tokens(prompt) if sampling.repetition_penalty != 1 else None
        self.present = _Tokens() if sampling.presence_penalty else None

    def note(self, token: int) -> None:
        for tokens in filter(None, (self.repeated, self.present)):
            tokens.add(token)

    def fill(self, uniform: torch.Tensor) -> None:
        if self._generator is None:
            self._generator = torch.Generator(uniform.device).manual_seed(self._seed)
        uniform.uniform_(generator=self._generator)


def choose(logits: torch.Tensor, samplers: Sequence[Sampler]) -> list[int | None]:
    """A token for each row of [rows, vocabulary], or None where the logits are not numbers."""
    rows_of = defaultdict(list)
    for row, sampler in enumerate(samplers):
        rows_of[sampler.sampling._replace(seed=0)].append(row)
    tokens: list[int | None] = [None] * len(samplers)
    for sampling, rows in rows_of.items():
        own = logits if len(rows_of) == 1 else logits[rows]
        alike = [samplers[row] for row in rows]
        scores = _penalised(own.float(), sampling, alike)
        chosen = _drawn(scores, sampling, alike) if sampling.temperature else scores.argmax(-1)
        for row, token in zip(rows, chosen.where(own.amax(-1).isfinite(), -1).tolist(), strict=True):
            if token >= 0:
                tokens[row] = token
                samplers[row].note(token)
    return tokens


def _penalised(logits: torch.Tensor, sampling: Sampling, samplers: list[Sampler]) -> torch.Tensor:
    if sampling.repetition_penalty != 1:
        seen = pad_sequence([sampler.repeated.ids for sampler in samplers if sampler.repeated], True, -1)
        seen = seen.where(seen >= 0, seen[:, :1]).to(logits.device)
        logits = RepetitionPenaltyLogitsProcessor(sampling.repetition_penalty)(seen, logits)
    if present := [sampler.present.ids for sampler in samplers if sampler.present]:
        rows = torch.arange(len(present)).repeat_interleave(torch.tensor([len(ids) for ids in present]))
        places = (rows.to(logits.device), torch.cat(present).to(logits.device))
        logits = logits.index_put(places, logits[places] - sampling.presence_penalty)
    return logits


def _drawn(logits: torch.Tensor, sampling: Sampling, samplers: list[Sampler]) -> torch.Tensor:
    """Every token has its random number, whether it is left or not, so that a seed gives one reply however it is found."""
    logits = (logits - logits.amax(-1, keepdim=True)).div_(sampling.temperature)
    uniform = torch.empty_like(logits)
    for row, sampler in zip(uniform, samplers, strict=True):
        sampler.fill(row)
    if not sampling.top_k and sampling.top_p >= 1:
        return _luckiest(logits, uniform)
    tokens, is_sure = _drawn_from_head(logits, uniform, sampling)
    if unsure := (~is_sure).nonzero().flatten().tolist():
        tokens[unsure] = _luckiest(_cut(logits[unsure], sampling), uniform[unsure])
    return tokens


def _cut(logits: torch.Tensor, sampling: Sampling) -> torch.Tensor:
    """For `top_p` it sorts the whole vocabulary."""
    if sampling.top_k:
        logits = TopKLogitsWarper(sampling.top_k)(None, logits)
    return TopPLogitsWarper(sampling.top_p)(None, logits) if sampling.top_p < 1 else logits


def _drawn_from_head(
    logits: torch.Tensor, uniform: torch.Tensor, sampling: Sampling
) -> tuple[torch.Tensor, torch.Tensor]:
    """Of each row, the luckiest token that `_cut` may leave, and whether it is sure to be left and to have no rival.

    Where `top_p` cuts between tokens that tie, as they do in half precision, only the whole sort can say which are left.
    """
    head, ids = logits.topk(min(sampling.top_k + _HEAD, logits.shape[1]))
    if sampling.top_k:
        head = head.masked_fill(head < head[:, : sampling.top_k].amin(-1, keepdim=True), -torch.inf)
    left, highest_in_doubt = head, torch.full_like(head[:, :1], -torch.inf)
    if sampling.top_p < 1:
        chances = (head - (head if sampling.top_k else logits).logsumexp(-1, keepdim=True)).exp()
        beyond = chances.cumsum(-1) - chances - sampling.top_p  # a token is left if the likelier ones fall short
        lowest = head.where(beyond < _ROUNDING, torch.inf).amin(-1, keepdim=True)
        highest_in_doubt = head.where(beyond > -_ROUNDING, -torch.inf).amax(-1, keepdim=True)
        left = head.where(head >= lowest, -torch.inf)
    place = _luckiest(left, uniform.gather(1, ids))[:, None]
    has_all = (head if sampling.top_k else left)[:, -1:].isneginf()  # all that `top_k` leaves count for `top_p`
    return ids.gather(1, place)[:, 0], (has_all & (head.gather(1, place) > highest_in_doubt))[:, 0]


def _luckiest(logits: torch.Tensor, uniform: torch.Tensor) -> torch.Tensor:
    """By Gumbel noise, and not a draw from the running sum: there, a batch's rounding would move every rare token's place."""
    return (logits - uniform.clamp_(min=1e-10).log_().neg_().log_()).argmax(-1)
