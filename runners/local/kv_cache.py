"""The KV cache: what the model has made of a sequence so far.

`Prefixes` keeps it for the views that may be asked about again, and `Pool` for the replies in flight.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
from transformers import DynamicCache

from seerdb.core.machine import free_host_bytes
from seerdb.runners.local.attention import Architecture, Call, additive, attending, plain_kernels
from seerdb.runners.local.rows import StateKey

Recurrent = Mapping[tuple[int, str], torch.Tensor]  # by layer and kind: [rows, ...], or [...] for one sequence
_KINDS = ("conv_states", "recurrent_states")
_SMALLEST_BUCKET = 128  # tokens; each further bucket holds twice as many
_SPARE = 1.25  # room allocated for each member


@dataclass(eq=False)
class State:
    length: int
    next_position: int  # less than the length after one of Qwen's images
    pairs: dict[int, torch.Tensor] = field(default_factory=dict)  # by layer: [2, key heads, length, width]
    recurrent: Recurrent = field(default_factory=dict)
    own_cache: Any = None  # in place of both, where the layers are unknown

    @cached_property
    def nbytes(self) -> int:
        own = [vars(layer) for layer in self.own_cache.layers] if self.own_cache is not None else []
        return sum(tensor.nbytes for tensor in _tensors([self.pairs, self.recurrent, own]))

    def before_last(self, count: int) -> "State | None":
        """As it was before its last tokens of text, if that can be had. A model's own cache goes on being written to."""
        if self.own_cache is not None or (count and self.recurrent):
            return None
        pairs = {layer: pair[:, :, : self.length - count] for layer, pair in self.pairs.items()}
        return State(self.length - count, self.next_position - count, pairs, self.recurrent)


def _tensors(holder: Any) -> Iterator[torch.Tensor]:
    if torch.is_tensor(holder):
        yield holder
    elif isinstance(holder, dict | list | tuple):
        for member in holder.values() if isinstance(holder, dict) else holder:
            yield from _tensors(member)


class RecurrentCache(DynamicCache):
    """Holds the states of linear-attention layers alone. It writes to the tensors that it is given."""

    def __init__(self, model: Any, states: Recurrent) -> None:
        super().__init__(config=model.config)
        for layer in {layer for layer, _ in states}:
            conv, recurrent = (states[layer, kind] for kind in _KINDS)
            self.update_conv_state(
                conv[:1], layer, conv_kernel_size=conv.shape[-1]
            )  # so that the layer counts as begun
            self.update_recurrent_state(recurrent[:1], layer)
            self.layers[layer].conv_states[0], self.layers[layer].recurrent_states[0] = conv, recurrent

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:
        return keys, values

    def of_row(self, row: int, layers: tuple[int, ...]) -> Recurrent:
        return {(layer, kind): getattr(self.layers[layer], kind)[0][row].clone() for layer in layers for kind in _KINDS}


class Prefixes:
    """The states of views and of turns: the most recently used that fit in `most_bytes`, and any that a reply still holds."""

    def __init__(self, most_bytes: float) -> None:
        self.most_bytes, self._bytes = most_bytes, 0
        self._recent: OrderedDict[StateKey, State] = OrderedDict()
        self._alive: WeakValueDictionary[StateKey, State] = WeakValueDictionary()

    def __len__(self) -> int:
        return len(self._recent)

    def get(self, key: StateKey) -> State | None:
        if (state := self._alive.get(key)) is not None:
            self.put(key, state)
        return state

    def longest(self, images: tuple[Hashable, ...], tokens: Sequence[int]) -> tuple[int, State] | None:
        """Of the states that a sequence begins with, the longest, after the number of images that it has."""
        whole = tuple(tokens)
        keys = [key for key in list(self._alive) if key[0] == images[: len(key[0])] and key[1] == whole[: len(key[1])]]
        key = max(keys, key=lambda key: len(key[1]), default=None)
        return (len(key[0]), state) if key and (state := self.get(key)) else None

    def put(self, key: StateKey, state: State) -> None:
        former = self._recent.pop(key, None)
        self._recent[key] = self._alive[key] = state
        self._bytes += state.nbytes - (former.nbytes if former else 0)
        while self._bytes > self.most_bytes and len(self._recent) > 1:
            self._bytes -= self._recent.popitem(last=False)[1].nbytes

    def clear(self) -> None:
        self._recent.clear()
        self._bytes = 0


def _bucket_for(length: int) -> int:
    return max(_SMALLEST_BUCKET, 1 << length.bit_length())


class Footprint(NamedTuple):
    """The memory that a sequence takes, measured on a real state."""

    each_token: int
    fixed: int

    @classmethod
    def of(cls, state: State) -> "Footprint":
        growing = sum(pair.nbytes for pair in state.pairs.values())
        return cls(growing // state.length, state.nbytes - growing)

    def in_pool(self, length: int) -> float:
        return _SPARE * (_bucket_for(length) * self.each_token + self.fixed)


class _Stacked:
    """Tensors with one entry for each member. The used entries come first, so that they are a view."""

    def __init__(self, tokens: int | None = None) -> None:
        self.members: list[Hashable] = []
        self.tensors: dict[Any, torch.Tensor] = {}
        self._tokens, self._allocated = tokens, 0

    def add(self, member: Hashable, values: Mapping[Any, torch.Tensor]) -> None:
        index = len(self.members)
        if not self.tensors:
            for name, value in values.items():
                shape = (*value.shape[:-2], self._tokens, value.shape[-1]) if self._tokens else value.shape
                self.tensors[name] = value.new_zeros(0, *shape)
        if index == self._allocated:
            self._resize(int((index + 1) * _SPARE))
        for name, value in values.items():
            self.tensors[name][index] = 0  # a mask cannot hide a NaN that its last member left
            self.tensors[name][index, ..., : value.shape[-2], :] = value
        self.members.append(member)

    def remove(self, member: Hashable) -> None:
        index, last = self.members.index(member), len(self.members) - 1
        if index != last:
            for tensor in self.tensors.values():
                tensor[index] = tensor[last]
        self.members[index] = self.members[last]
        self.members.pop()
        if last * _SPARE**2 < self._allocated - 1:
            self._resize(int(last * _SPARE))

    def _resize(self, size: int) -> None:
        used, self._allocated = len(self.members), size
        for name, old in self.tensors.items():  # one at a time, so that only one is ever there twice
            self.tensors[name] = torch.cat([old[:used], old.new_zeros(size - used, *old.shape[1:])])


class Pool:
    """The states of the replies in flight, laid out so that one pass gives each its next token.

    Sequences of like length share a bucket, so that a long one does not make every other attend to padding.
    """

    def __init__(self, model: Any, architecture: Architecture) -> None:
        self._model, self._architecture = model, architecture
        self._rows = _Stacked()  # in the order of a pass, with their recurrent states
        self._buckets: dict[int, _Stacked] = {}  # keys and values, by the tokens that each entry holds
        self._states: dict[Hashable, State] = {}  # without their tensors

    @property
    def members(self) -> list[Any]:
        return self._rows.members

    @torch.inference_mode()
    def add(self, member: Hashable, state: State) -> None:
        self._add_to_bucket(member, state.length, state.pairs)
        self._rows.add(member, state.recurrent)
        self._states[member] = State(state.length, state.next_position, own_cache=state.own_cache)

    @torch.inference_mode()
    def remove(self, member: Hashable) -> None:
        self._remove_from_bucket(member, self._states.pop(member).length)
        self._rows.remove(member)

    @torch.inference_mode()
    def step(self, tokens: list[int]) -> torch.Tensor:
        """Give each member its token. Returns the logits of the next, [members, vocabulary]."""
        states, architecture = [self._states[member] for member in self.members], self._architecture
        if architecture.has_unknown_layers:
            alone = zip(tokens, states, strict=True)
            with plain_kernels(self._model):
                logits = torch.cat([self._forward([token], [state], state.own_cache) for token, state in alone])
        else:
            used = {name: tensor[: len(states)] for name, tensor in self._rows.tensors.items()}
            with attending(self._model, _Step(self._buckets, self.members, states).attend):
                logits = self._forward(tokens, states, RecurrentCache(self._model, used) if used else None)
        for member, state in zip(self.members, states, strict=True):
            state.length, state.next_position = state.length + 1, state.next_position + 1
            if (full := self._buckets.get(state.length)) is not None:
                index = full.members.index(member)
                self._add_to_bucket(
                    member, state.length, {layer: pairs[index] for layer, pairs in full.tensors.items()}
                )
                self._remove_from_bucket(member, state.length - 1)
        return logits

    def _forward(self, tokens: list[int], states: list[State], cache: Any) -> torch.Tensor:
        tokens_in, positions = torch.tensor([tokens, [s.next_position for s in states]], device=self._model.device)
        with self._architecture.kernels:
            return self._model(
                input_ids=tokens_in[:, None],
                position_ids=self._architecture.position_ids(positions[None, :, None]),
                **self._architecture.cache_inputs(cache),
            ).logits[:, -1]

    def _add_to_bucket(self, member: Hashable, length: int, pairs: Mapping[int, torch.Tensor]) -> None:
        tokens = _bucket_for(length)
        self._buckets.setdefault(tokens, _Stacked(tokens)).add(member, pairs)

    def _remove_from_bucket(self, member: Hashable, length: int) -> None:
        bucket = self._buckets[_bucket_for(length)]
        bucket.remove(member)
        if not bucket.members:
            del self._buckets[_bucket_for(length)]


class _Step:
    """Attention for one new token of every member. What the layers share is made once for each device."""

    def __init__(self, buckets: Mapping[int, _Stacked], members: list[Hashable], states: list[State]) -> None:
        row_of = {member: row for row, member in enumerate(members)}
        self._buckets = list(buckets.values())
        self._order = torch.tensor([row_of[member] for bucket in self._buckets for member in bucket.members])
        self._sizes = [len(bucket.members) for bucket in self._buckets]
        self._lengths = torch.tensor([state.length for state in states])[self._order].split(self._sizes)
        self._plans: dict[tuple[int | None, torch.device], Any] = {}

    def attend(self, call: Call) -> torch.Tensor:
        key = (call.window, call.query.device)
        if key not in self._plans:
            self._plans[key] = self._plan(call.window, call.query)
        order, back, by_bucket = self._plans[key]
        rows, heads, _, width = call.query.shape
        # The heads that share a key head stand as its queries, so that no key is repeated.
        queries = call.query[order].view(rows, call.pair.shape[2], -1, width).split(self._sizes)
        pairs, outputs = call.pair[order, :, :, 0].split(self._sizes), []
        for bucket, query, new, (indices, lengths, span, mask) in zip(
            self._buckets, queries, pairs, by_bucket, strict=True
        ):
            held = bucket.tensors[call.module.layer_idx]  # [members, 2, key heads, tokens, width]
            held[indices, :, :, lengths] = new
            keys, values = held[: len(new), :, :, span].unbind(1)
            outputs.append(
                torch.nn.functional.scaled_dot_product_attention(query, keys, values, mask, scale=call.scale)
            )
        return torch.cat(outputs)[back].reshape(rows, 1, heads, width)

    def _plan(self, window: int | None, like: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, list[Any]]:
        by_bucket = []
        for lengths in self._lengths:
            firsts = (lengths + 1 - window).clamp(min=0) if window else torch.zeros_like(lengths)
            span = slice(int(firsts.min()), int(lengths.max()) + 1)
            depths = torch.arange(span.start, span.stop, device=like.device)
            firsts, lengths = firsts.to(like.device), lengths.to(like.device)
            mask = additive(((depths >= firsts[:, None]) & (depths <= lengths[:, None]))[:, None, None], like)
            by_bucket.append((torch.arange(len(lengths), device=like.device), lengths, span, mask))
        return self._order.to(like.device), self._order.argsort().to(like.device), by_bucket


def free_bytes(model: torch.nn.Module) -> float:
    """The memory that is free for states. They are spread as the layers are, so the fullest card decides."""
    if cards := {parameter.device for parameter in model.parameters() if parameter.is_cuda}:
        torch.cuda.empty_cache()
        return len(cards) * min(torch.cuda.mem_get_info(card)[0] for card in cards)
    return free_host_bytes()
