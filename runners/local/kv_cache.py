"""The KV cache: what the model has made of a sequence so far.

`Prefixes` keeps it for the views that may be asked about again, and `pool` for the replies in flight.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import torch
from transformers import DynamicCache

from seerdb.core.machine import free_host_bytes
from seerdb.runners.local.rows import StateKey

Recurrent = Mapping[tuple[int, str], torch.Tensor]  # by layer and kind: [rows, ...], or [...] for one sequence
_KINDS = ("conv_states", "recurrent_states")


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

    def on_host(self) -> "State":
        """Where it is there already, it is copied, since a view would keep all of a pool's tensor."""
        pairs = {layer: pair.to("cpu", copy=True) for layer, pair in self.pairs.items()}
        recurrent = {name: tensor.to("cpu", copy=True) for name, tensor in self.recurrent.items()}
        return replace(self, pairs=pairs, recurrent=recurrent)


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
    """The states of views and of turns: the most recently used that fit in `most_bytes`, and any still in use."""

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


def free_bytes(model: torch.nn.Module) -> float:
    """The memory that is free for states. They are spread as the layers are, so the fullest card decides."""
    if cards := {parameter.device for parameter in model.parameters() if parameter.is_cuda}:
        torch.cuda.empty_cache()
        return len(cards) * min(torch.cuda.mem_get_info(card)[0] for card in cards)
    return free_host_bytes()
