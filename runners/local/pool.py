"""The states of the replies in flight, and the step that gives each its next token."""

import math
from bisect import insort
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import torch

from seerdb.runners.local.attention import Architecture, Call, additive, attending, plain_kernels
from seerdb.runners.local.kv_cache import RecurrentCache, State

_STEPS_AHEAD = 64  # that the buckets have room for; arranging them anew moves about as much as a step or two reads
_MOST_BUCKETS = 8  # each is a call of attention in every layer
_WORTH_A_BUCKET, _LEAST_SAVING = 1 / 16, 1024  # the padding that it must save: a share of all tokens, and a number
_SPARE = 1.5  # entries for each member, as far as memory allows, so that others can join without an arranging


class _Footprint(NamedTuple):
    """The memory that a pool takes, measured on a real state."""

    each_token: float
    each_member: float

    @classmethod
    def of(cls, state: State) -> "_Footprint":
        growing = sum(pair.nbytes for pair in state.pairs.values())
        moving = 1 + 1 / max(len(state.pairs), 1)  # while it is arranged, one layer is there twice
        return cls(moving * growing / state.length, moving * (state.nbytes - growing))


@dataclass(eq=False)
class _Bucket:
    """Tensors with one entry for each member. The used entries come first, so that they are a view."""

    members: list[Hashable]
    entries: int
    tokens: int = 0  # that an entry holds; 0 for recurrent states
    tensors: dict[Any, torch.Tensor] = field(default_factory=dict)

    def has_room(self, tokens: int = 0) -> bool:
        return len(self.members) < self.entries and tokens <= self.tokens

    def add(self, member: Hashable, values: Mapping[Any, torch.Tensor]) -> None:
        for name, value in values.items():
            self.write(name, len(self.members), value[None])
        self.members.append(member)

    def write(self, name: Any, start: int, values: torch.Tensor) -> None:
        entries, length = self.tensors[name][start : start + len(values)], values.shape[-2]
        entries[..., :length, :].copy_(values)
        entries[..., length:, :].zero_()  # a mask cannot hide a NaN that was there before

    def remove(self, member: Hashable) -> None:
        index, last = self.members.index(member), len(self.members) - 1
        if index != last:
            for tensor in self.tensors.values():
                tensor[index] = tensor[last]
        self.members[index] = self.members[last]
        self.members.pop()


class _Buckets(list[_Bucket]):
    """Each member is in one. They are made on the devices of the first member, wherever a later one comes from."""

    def __init__(self) -> None:
        self._like: dict[Any, torch.Tensor] = {}

    def add_apart(self, member: Hashable, values: Mapping[Any, torch.Tensor], tokens: int = 0) -> None:
        """Nothing is copied, so it must be moved before anything is written."""
        self._like = self._like or {name: value.new_empty(0, *value.shape) for name, value in values.items()}
        self.append(_Bucket([member], 1, tokens, {name: value[None] for name, value in values.items()}))

    def values_of(self, member: Hashable) -> dict[Any, torch.Tensor]:
        bucket = self._holding(member)
        index = bucket.members.index(member)
        return {name: tensor[index] for name, tensor in bucket.tensors.items()}

    def drop(self, member: Hashable) -> None:
        bucket = self._holding(member)
        bucket.remove(member)
        if not bucket.members:
            self.remove(bucket)

    def move_to(self, buckets: list[_Bucket]) -> None:
        """They name the same members, and have no tensors yet."""
        routes = []
        for new in buckets:
            wanted, new.members = set(new.members), []
            for old in self:
                if found := [index for index, member in enumerate(old.members) if member in wanted]:
                    is_run = found[-1] - found[0] == len(found) - 1  # which needs no copy on the way
                    indices = slice(found[0], found[-1] + 1) if is_run else torch.tensor(found)
                    routes.append((old, indices, new, len(new.members)))
                    new.members += [old.members[index] for index in found]
        for name, like in self._like.items():
            for new in buckets:
                *heads, length, width = like.shape[1:]
                new.tensors[name] = like.new_empty(new.entries, *heads, new.tokens or length, width)
            for old, indices, new, start in routes:
                new.write(name, start, old.tensors[name][indices, ..., : new.tokens or None, :])
            for old in self:
                del old.tensors[name]
        self[:] = buckets

    def _holding(self, member: Hashable) -> _Bucket:
        return next(bucket for bucket in self if member in bucket.members)


def _bounds_of_buckets(lengths: Sequence[int]) -> list[int]:
    """Lengths in falling order are cut where that saves the most padding, for as long as it is worth it."""
    bounds, worth = [0, len(lengths)], max(_LEAST_SAVING, _WORTH_A_BUCKET * sum(lengths))
    while len(bounds) <= _MOST_BUCKETS:
        saving, cut = max(
            ((stop - cut) * (lengths[start] - lengths[cut]), cut)
            for start, stop in pairwise(bounds)
            for cut in range(start, stop)
        )
        if saving < worth:
            break
        insort(bounds, cut)
    return bounds


class Pool:
    """The states of the replies in flight, laid out so that one pass gives each its next token.

    Sequences of like length share a bucket, which is little longer than the longest. The buckets are arranged anew every
    few steps, and when a new member finds no free entry. Memory is taken at no other time.
    """

    def __init__(self, model: Any, architecture: Architecture) -> None:
        self._model, self._architecture = model, architecture
        self._buckets, self._recurrent = _Buckets(), _Buckets()  # of keys and values; and one of recurrent states
        self._states: dict[Hashable, State] = {}  # without their tensors
        self._steps_left = 0  # until it must be arranged
        self.footprint: _Footprint | None = None

    def __len__(self) -> int:
        return len(self._states)

    @property
    def members(self) -> list[Any]:
        """In the order in which they came."""
        return list(self._states)

    def nbytes(self) -> float:
        """Of the entries that are in use."""
        return self._bytes_of(self._buckets)

    def bytes_to_add(self, length: int) -> float:
        return self._bytes_of([_Bucket([None], 1, length + _STEPS_AHEAD)])

    def outgrows(self, most_bytes: float) -> bool:
        """Whether the next step would."""
        return not self._steps_left and self._bytes_of(self._plan()) > most_bytes

    @torch.inference_mode()
    def add(self, member: Hashable, state: State) -> None:
        self.footprint = self.footprint or _Footprint.of(state)
        roomy = [bucket for bucket in self._buckets if bucket.has_room(state.length + self._steps_left)]
        if self._steps_left and roomy and self._recurrent[0].has_room():
            min(roomy, key=lambda bucket: bucket.tokens).add(member, state.pairs)
            self._recurrent[0].add(member, state.recurrent)
        else:
            self._buckets.add_apart(member, state.pairs, state.length)
            self._recurrent.add_apart(member, state.recurrent)
            self._steps_left = 0
        self._states[member] = State(state.length, state.next_position, own_cache=state.own_cache)

    def state_of(self, member: Hashable) -> State:
        """A view, which holds until the pool next changes."""
        state = self._states[member]
        pairs = {layer: pair[:, :, : state.length] for layer, pair in self._buckets.values_of(member).items()}
        return replace(state, pairs=pairs, recurrent=self._recurrent.values_of(member))

    @torch.inference_mode()
    def remove(self, member: Hashable) -> None:
        del self._states[member]
        self._buckets.drop(member)
        self._recurrent.drop(member)

    def clear(self) -> None:
        for holder in (self._states, self._buckets, self._recurrent):
            holder.clear()

    @torch.inference_mode()
    def arrange(self, most_bytes: float = math.inf) -> None:
        """If the next step needs it. Only the spare entries keep to `most_bytes`."""
        if self._steps_left:
            return
        buckets = self._plan()
        spare = max(1, min(_SPARE, most_bytes / (self._bytes_of(buckets) or 1)))
        for bucket in buckets:
            bucket.entries = int(bucket.entries * spare)
        self._buckets.move_to(buckets)
        self._recurrent.move_to([_Bucket(self.members, sum(bucket.entries for bucket in buckets))])
        self._steps_left = _STEPS_AHEAD

    @torch.inference_mode()
    def step(self, tokens: list[int]) -> torch.Tensor:
        """Give each member its token. Returns the logits of the next, [members, vocabulary]."""
        self.arrange()
        if self._architecture.has_unknown_layers:
            alone = zip(tokens, self._states.values(), strict=True)
            with plain_kernels(self._model):
                logits = torch.cat([self._forward([token], [state], state.own_cache) for token, state in alone])
        else:
            logits = self._step_together(tokens)
        for state in self._states.values():
            state.length += 1
            state.next_position += 1
        self._steps_left -= 1
        return logits

    def _step_together(self, tokens: list[int]) -> torch.Tensor:
        """The pass takes its rows in the order of the recurrent states, if there are any, and else of the buckets."""
        [recurrent], members = self._recurrent, self.members
        bucketed = [member for bucket in self._buckets for member in bucket.members]
        rows = recurrent.members if recurrent.tensors else bucketed
        used = {name: tensor[: len(rows)] for name, tensor in recurrent.tensors.items()}
        token_of = dict(zip(members, tokens, strict=True))
        with attending(self._model, _Step(self._buckets, self._states, _order(rows, bucketed)).attend):
            logits = self._forward(
                [token_of[member] for member in rows],
                [self._states[member] for member in rows],
                RecurrentCache(self._model, used) if used else None,
            )
        return logits if (order := _order(rows, members)) is None else logits[order]

    def _forward(self, tokens: list[int], states: list[State], cache: Any) -> torch.Tensor:
        tokens_in, positions = torch.tensor([tokens, [s.next_position for s in states]], device=self._model.device)
        with self._architecture.kernels:
            return self._model(
                input_ids=tokens_in[:, None],
                position_ids=self._architecture.position_ids(positions[None, :, None]),
                **self._architecture.cache_inputs(cache),
            ).logits[:, -1]

    def _plan(self) -> list[_Bucket]:
        members = sorted(self._states, key=lambda member: -self._states[member].length)
        lengths = [self._states[member].length for member in members]
        return [
            _Bucket(members[start:stop], stop - start, lengths[start] + _STEPS_AHEAD)
            for start, stop in pairwise(_bounds_of_buckets(lengths))
        ]

    def _bytes_of(self, buckets: Sequence[_Bucket]) -> float:
        each_token, each_member = self.footprint or (0, 0)
        return sum(len(bucket.members) * (bucket.tokens * each_token + each_member) for bucket in buckets)


def _order(members: list[Hashable], wanted: list[Hashable]) -> torch.Tensor | None:
    """The indices that put them in the wanted order, unless they are in it."""
    if members == wanted:
        return None
    index_of = {member: index for index, member in enumerate(members)}
    return torch.tensor([index_of[member] for member in wanted])


class _Step:
    """Attention for one new token of every member. What the layers share is made once for each device."""

    def __init__(self, buckets: list[_Bucket], states: Mapping[Hashable, State], order: torch.Tensor | None) -> None:
        self._buckets, self._states, self._order = buckets, states, order
        self._sizes = [len(bucket.members) for bucket in buckets]
        self._plans: dict[tuple[int | None, torch.device], Any] = {}

    def attend(self, call: Call) -> torch.Tensor:
        key = (call.window, call.query.device)
        if key not in self._plans:
            self._plans[key] = self._plan(call.window, call.query)
        order, by_bucket = self._plans[key]
        queries, pairs = (call.query, call.pair) if order is None else (call.query[order], call.pair[order])
        rows, heads, _, width = queries.shape
        # The heads that share a key head stand as its queries, so that no key is repeated.
        queries, outputs = queries.reshape(rows, pairs.shape[2], -1, width), []
        for bucket, query, new, (indices, lengths, span, mask) in zip(
            self._buckets, queries.split(self._sizes), pairs.squeeze(3).split(self._sizes), by_bucket, strict=True
        ):
            held = bucket.tensors[call.module.layer_idx]  # [entries, 2, key heads, tokens, width]
            held[indices, :, :, lengths] = new
            keys, values = held[: len(new), :, :, span].unbind(1)
            outputs.append(
                torch.nn.functional.scaled_dot_product_attention(query, keys, values, mask, scale=call.scale)
            )
        output = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
        if order is not None:
            output = torch.empty_like(output).index_copy_(0, order, output)
        return output.reshape(rows, 1, heads, width)

    def _plan(self, window: int | None, like: torch.Tensor) -> tuple[torch.Tensor | None, list[Any]]:
        by_bucket = []
        for bucket in self._buckets:
            lengths = torch.tensor([self._states[member].length for member in bucket.members])
            firsts = (lengths + 1 - window).clamp(min=0) if window else torch.zeros_like(lengths)
            span = slice(int(firsts.min()), int(lengths.max()) + 1)
            depths = torch.arange(span.start, span.stop, device=like.device)
            firsts, lengths = firsts.to(like.device), lengths.to(like.device)
            mask = additive(((depths >= firsts[:, None]) & (depths <= lengths[:, None]))[:, None, None], like)
            by_bucket.append((torch.arange(len(lengths), device=like.device), lengths, span, mask))
        return None if self._order is None else self._order.to(like.device), by_bucket
