"""Choosing the next token of each reply from its logits, greedily or by random numbers of the reply's own."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import RepetitionPenaltyLogitsProcessor, TopKLogitsWarper, TopPLogitsWarper

from seerdb.core.requests import Sampling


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
        chosen = _scores(own.float(), sampling, [samplers[row] for row in rows]).argmax(-1)
        for row, token in zip(rows, chosen.where(own.amax(-1).isfinite(), -1).tolist(), strict=True):
            if token >= 0:
                tokens[row] = token
                samplers[row].note(token)
    return tokens


def _scores(logits: torch.Tensor, sampling: Sampling, samplers: list[Sampler]) -> torch.Tensor:
    """The chosen token has the highest."""
    if sampling.repetition_penalty != 1:
        seen = pad_sequence([sampler.repeated.ids for sampler in samplers if sampler.repeated], True, -1)
        seen = seen.where(seen >= 0, seen[:, :1]).to(logits.device)
        logits = RepetitionPenaltyLogitsProcessor(sampling.repetition_penalty)(seen, logits)
    if present := [sampler.present.ids for sampler in samplers if sampler.present]:
        rows = torch.arange(len(present)).repeat_interleave(torch.tensor([len(ids) for ids in present]))
        places = (rows.to(logits.device), torch.cat(present).to(logits.device))
        logits = logits.index_put(places, logits[places] - sampling.presence_penalty)
    if not sampling.temperature:
        return logits
    logits = (logits - logits.amax(-1, keepdim=True)) / sampling.temperature
    if sampling.top_k:
        logits = TopKLogitsWarper(sampling.top_k)(None, logits)
    if sampling.top_p < 1:
        logits = TopPLogitsWarper(sampling.top_p)(None, logits)
    # Gumbel noise, and not a draw from the running sum: there, a batch's rounding would move every rare token's place.
    uniform = torch.empty_like(logits)
    for row, sampler in zip(uniform, samplers, strict=True):
        sampler.fill(row)
    return logits - uniform.clamp_(min=1e-10).log_().neg_().log_()
