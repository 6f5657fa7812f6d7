"""Tokenised requests on one view, their shared beginnings, and how several such rows become one batch."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

import torch

from seerdb.core.requests import Frame

# Processor outputs that have one entry per token, and so must grow with the sequence.
PER_TOKEN_INPUTS = ("mm_token_type_ids", "token_type_ids", "cross_attention_mask")

StateKey = tuple[tuple[Hashable, ...], tuple[int, ...]]  # a sequence's images and tokens


@dataclass
class Question:
    prompt: list[int]
    continuations: list[list[int]]


class LaterTurn(NamedTuple):
    """What lets a conversation go on from the state of an earlier turn."""

    # Given the number of images and of tokens that the state has: the inputs for the other images, if they can be had.
    vision_from: Callable[[int, int], dict[str, Any] | None]
    unsettled: int  # the tokens at the prompt's end that the next turn will not begin with


@dataclass(eq=False)
class Row:
    """Prompts on the same images, as the model takes them."""

    questions: list[Question]
    vision: dict[str, Any] = field(default_factory=dict)  # the processor's image outputs; empty for text alone
    per_token: dict[str, torch.Tensor] = field(default_factory=dict)  # [1, tokens of the first prompt, ...]
    n_images: int = 0
    head: int = 0  # how many first tokens all of its prompts share, up to the end of the last image; 0 if unknown
    images: tuple[Hashable, ...] = field(default_factory=lambda: (object(),))  # names its pixels, in their order
    later_turn: LaterTurn | None = None
    video_frame: Frame | None = None  # if it has a video: the size of its frames

    @cached_property
    def prefix(self) -> list[int]:
        """The tokens whose state can serve other prompts on the same images."""
        return self.questions[0].prompt[: self.head or -1] if self.vision else []

    @cached_property
    def prefix_key(self) -> StateKey:
        return self.images, tuple(self.prefix)

    def part(self, start: int, stop: int | None = None) -> "Row":
        return replace(self, questions=self.questions[start:stop])

    def per_token_inputs(self, length: int, model_type: str) -> dict[str, torch.Tensor]:
        """The per-token inputs, cut or extended with text tokens to a length."""
        fitted = {}
        for name, values in self.per_token.items():
            more = values[:, -1:].expand(-1, max(0, length - values.shape[1]), *values.shape[2:])
            if name != "cross_attention_mask":
                # PaliGemma attends both ways within type 0, which would show it the answer.
                more = torch.full_like(more, int(model_type == "paligemma" and name == "token_type_ids"))
            fitted[name] = torch.cat([values[:, :length], more], dim=1)
        return fitted


def stack_vision(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The rows' image inputs, one after another. Rows with fewer tiles or images get empty ones, as processors do."""
    if len(rows) == 1:
        return rows[0]
    stacked = {}
    for name in rows[0]:
        parts = [torch.as_tensor(row[name]) for row in rows]
        if len({part.shape[1:] for part in parts}) > 1:
            tiles = max(part.shape[1] for part in parts)
            parts = [torch.cat([p, p.new_zeros(len(p), tiles - p.shape[1], *p.shape[2:])], dim=1) for p in parts]
        stacked[name] = torch.cat(parts)
    return stacked


def to_model(model: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    return converted(inputs, model.dtype, model.device)


def converted(inputs: dict[str, Any], dtype: torch.dtype, device: torch.device | None = None) -> dict[str, Any]:
    """Pixels take the precision. Qwen2.5-VL's seconds keep theirs, since its positions come from them."""
    return {
        name: value.to(device, dtype if value.is_floating_point() and name != "second_per_grid_ts" else None)
        if torch.is_tensor(value)
        else value
        for name, value in inputs.items()
    }


def forget_positions(model: Any) -> None:
    """Qwen keeps the position offsets of its last call, and would apply them to the next."""
    if hasattr(model.base_model, "rope_deltas"):
        model.base_model.rope_deltas = None


def shared_start(sequences: Sequence[Sequence[int]]) -> list[int]:
    columns = takewhile(lambda tokens: len(set(tokens)) == 1, zip(*sequences, strict=False))
    return [tokens[0] for tokens in columns]


class Tree:
    """Sequences as a trie, so that what they begin with goes through the model once."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.depths: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, tokens: Iterable[int], after: int = -1) -> list[int]:
        """The tokens' nodes. They follow the node `after`, or begin a sequence."""
        nodes = []
        for token in tokens:
            node = self._children.setdefault((after, token), len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self.parents.append(after)
                self.depths.append(self.depths[after] + 1 if after >= 0 else 0)
            nodes.append(node)
            after = node
        return nodes

    def visible(self, length: int) -> torch.Tensor:
        """[length, length]: each node sees itself and its ancestors. Padding sees itself alone."""
        seen = torch.eye(length, dtype=torch.bool).numpy()
        for node, parent in enumerate(self.parents):
            if parent >= 0:
                seen[node, : parent + 1] = seen[parent, : parent + 1]
        return torch.from_numpy(seen)
