"""Forward passes over trees of tokens, and what a model's architecture allows of them."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pad_sequence
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from seerdb.runners.local.families import Family
from seerdb.runners.local.rows import Row, Tree, stack_vision, to_model
from seerdb.runners.local.states import RecurrentCache, State

# What a model's layers allow the fast paths to do. It is read from the config: a check in bfloat16 is too coarse.

_ATTENTION = {"full_attention", "sliding_attention"}
_RECURRENT = "linear_attention"


@dataclass(frozen=True)
class Architecture:
    three_axes: bool  # Qwen's positions
    two_way_images: bool  # so an image is read under the model's own masks, before its prompts
    recurrent_layers: tuple[int, ...]  # they heed no mask, so prompts cannot branch or be padded in front
    has_unknown_layers: bool  # such as sparse attention, for which only the model's own cache is right
    cache_keyword: str

    @classmethod
    def of(cls, model: Any, family: Family) -> "Architecture":
        kinds = getattr(model.config.get_text_config(), "layer_types", None) or ()
        return cls(
            family.three_axis_positions,
            family.two_way_images,
            tuple(layer for layer, kind in enumerate(kinds) if kind == _RECURRENT),
            bool(set(kinds) - {*_ATTENTION, _RECURRENT}),
            "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values",
        )

    @property
    def branches(self) -> bool:
        """Whether several prompts can stand in one sequence, under a tree-shaped mask."""
        return not self.recurrent_layers and not self.has_unknown_layers

    def positions(self, model: Any, row: Row, depths: torch.Tensor) -> torch.Tensor:
        """[axes, tokens], for tokens at these depths of a row. Behind its images each token is one further on."""
        if not self.three_axes or not row.vision:
            return depths.expand(3 if self.three_axes else 1, -1)
        prompt = torch.tensor([row.questions[0].prompt])
        known = model.base_model.get_rope_index(
            prompt, image_grid_thw=row.vision["image_grid_thw"], **row.per_token_inputs(prompt.shape[1], "")
        )[0][:, 0]
        within = depths.clamp(max=prompt.shape[1] - 1)
        return known[:, within] + (depths - within)

    def position_ids(self, positions: torch.Tensor) -> torch.Tensor:
        """From [axes or 1, rows, tokens] to what the model takes."""
        return positions.expand(3, -1, -1) if self.three_axes else positions[0]

    def cache_inputs(self, cache: Any) -> dict[str, Any]:
        return {"use_cache": False} if cache is None else {"use_cache": True, self.cache_keyword: cache}


# Taking over the language model's attention for one pass, through transformers' own interface.
# Keys and values then pass through seerdb's hands, whatever the model's class, and need none of transformers' caches.

_UNMASKED, _MASKED = "seerdb", "seerdb_masked"  # a model builds masks only for a name that has a mask function
# cuDNN's kernel is planned anew for each length, which is every step of a reply.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Call(NamedTuple):
    """What one layer asks of attention."""

    module: Any
    query: torch.Tensor  # [rows, heads, tokens, width]
    pair: torch.Tensor  # keys and values: [rows, 2, key heads, tokens, width]
    mask: torch.Tensor | None  # the model's own
    scale: float | None
    window: int | None  # how many tokens it sees, if it slides


Attend = Callable[[Call], torch.Tensor]  # gives [rows, tokens, heads, width]
_attend: ContextVar[Attend] = ContextVar("attend")


def _attention(module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any) -> tuple[Any, None]:
    if unknown := [name for name in ("softcap", "s_aux", "position_bias") if options.get(name) is not None]:
        raise NotImplementedError(f"attention with {unknown[0]}")
    pair = torch.stack([key, value], dim=1)
    call = Call(module, query, pair, attention_mask, options.get("scaling"), options.get("sliding_window"))
    return _attend.get()(call), None


AttentionInterface.register(_UNMASKED, _attention)
AttentionInterface.register(_MASKED, _attention)
AttentionMaskInterface.register(_MASKED, sdpa_mask)


@contextmanager
def attending(model: Any, attend: Attend, with_own_masks: bool = False) -> Iterator[None]:
    config = model.config.get_text_config()
    usual, token = config._attn_implementation, _attend.set(attend)
    config._attn_implementation = _MASKED if with_own_masks else _UNMASKED
    try:
        with sdpa_kernel(_KERNELS):
            yield
    finally:
        config._attn_implementation = usual
        _attend.reset(token)


def additive(visible: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """A mask to add to scores, on the device and in the precision of `like`."""
    hidden = ~visible.to(like.device)
    return torch.zeros_like(hidden, dtype=like.dtype).masked_fill_(hidden, torch.finfo(like.dtype).min)


# One forward pass over several trees of tokens, each of which may go on from a state.


@dataclass(eq=False)
class Piece:
    """One row of a pass. With no past it begins its sequences, and so holds their images."""

    row: Row
    past: State | None
    tree: Tree = field(default_factory=Tree)
    wanted: set[int] = field(default_factory=set)  # the nodes whose logits are needed

    @property
    def start(self) -> int:
        return self.past.length if self.past else 0


class Pass:
    """All pieces have a past, or none has. With `own_masks` each is one sequence, which the model masks as it does any."""

    def __init__(
        self, model: Any, architecture: Architecture, pieces: Sequence[Piece], pad_id: int, own_masks: bool = False
    ) -> None:
        self._model, self._architecture, self._pieces, self._own_masks = model, architecture, pieces, own_masks
        self._pasts = [piece.past for piece in pieces if piece.past]
        self._pairs: dict[int, torch.Tensor] = {}  # by layer: [rows, 2, key heads, tokens, width]
        self._masks: dict[tuple[int | None, torch.device], torch.Tensor] = {}
        tokens = pad_sequence([torch.tensor(piece.tree.tokens) for piece in pieces], True, pad_id)
        self._depths = pad_sequence([torch.tensor(piece.tree.depths) + piece.start for piece in pieces], True)
        self._positions = torch.stack(list(map(self._positions_of, pieces, self._depths)), dim=1)
        self._cache = self._new_cache()
        wanted = [(row, node) for row, piece in enumerate(pieces) for node in sorted(piece.wanted)]
        self.place_of = {row_and_node: place for place, row_and_node in enumerate(wanted)}  # in the logits
        self.logits = self._forward(tokens, torch.tensor(wanted, dtype=torch.long).view(-1, 2))  # [wanted, vocabulary]

    def state(self, row: int, nodes: list[int]) -> State:
        """After a path of the piece's nodes. Recurrent layers give theirs only for the whole of an unpadded piece."""
        piece, architecture = self._pieces[row], self._architecture
        length = piece.start + len(nodes)
        state = State(length, int(self._positions[:, row, nodes].max()) + 1)
        if architecture.has_unknown_layers:
            state.own_cache = self._cache
            return state
        path = torch.tensor(nodes, device=self._model.device)
        for layer, pair in self._pairs.items():
            new = pair[row].index_select(2, path.to(pair.device))
            state.pairs[layer] = torch.cat([piece.past.pairs[layer], new], dim=2) if piece.past else new
        if architecture.recurrent_layers:
            state.recurrent = self._cache.of_row(row, architecture.recurrent_layers)
        return state

    def _positions_of(self, piece: Piece, depths: torch.Tensor) -> torch.Tensor:
        if piece.past:
            return (depths - piece.start + piece.past.next_position).clamp(min=0)[None]
        return self._architecture.positions(self._model, piece.row, depths)

    def _new_cache(self) -> Any:
        if self._architecture.has_unknown_layers:
            return copy.deepcopy(self._pasts[0].own_cache) if self._pasts else DynamicCache(config=self._model.config)
        if not self._architecture.recurrent_layers:
            return None
        names = self._pasts[0].recurrent if self._pasts else ()
        stacked = {name: torch.stack([past.recurrent[name] for past in self._pasts]) for name in names}
        return RecurrentCache(self._model, stacked)

    def _forward(self, tokens: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        model, architecture = self._model, self._architecture
        rows = [] if self._pasts else [piece.row for piece in self._pieces]
        inputs = {"input_ids": tokens, "position_ids": architecture.position_ids(self._positions)}
        inputs |= stack_vision(rows) if rows else {}
        if self._own_masks:
            kinds = [row.per_token_inputs(tokens.shape[1], model.config.model_type) for row in rows]
            inputs |= {name: torch.cat([each[name] for each in kinds]) for name in kinds[0]}
            inputs["attention_mask"] = torch.ones_like(tokens)  # padding comes last, where no token sees it
        inputs = to_model(model, inputs) | architecture.cache_inputs(self._cache)
        # The output head sees only the wanted nodes. As `logits_to_keep`, their indices would be moved to the first
        # card of a model that is spread over several, and the head is on the last.
        with model.get_output_embeddings().register_forward_pre_hook(lambda _, hidden: (hidden[0][tuple(wanted.T)],)):
            if architecture.has_unknown_layers:
                return model(**inputs).logits
            with attending(model, self._attend, self._own_masks):
                return model(**inputs).logits

    def _attend(self, call: Call) -> torch.Tensor:
        layer, pair = call.module.layer_idx, call.pair
        self._pairs[layer] = pair
        if self._pasts:
            longest = max(past.length for past in self._pasts)
            before = pair.new_zeros(*pair.shape[:3], longest, pair.shape[4])
            for row, past in enumerate(self._pasts):
                before[row, :, :, : past.length] = past.pairs[layer]
            pair = torch.cat([before, pair], dim=3)
        mask = call.mask if self._own_masks else self._mask(call.window, pair)
        return sdpa_attention_forward(call.module, call.query, pair[:, 0], pair[:, 1], mask, scaling=call.scale)[0]

    def _mask(self, window: int | None, like: torch.Tensor) -> torch.Tensor:
        """[rows, 1, tokens, past + tokens]. A window counts a token's ancestors, not its neighbours in the row."""
        if (window, like.device) not in self._masks:
            visible, key_depths = self._visible
            if window:
                visible = visible & (key_depths[:, None, :] > self._depths[:, :, None] - window)
            self._masks[window, like.device] = additive(visible[:, None], like)
        return self._masks[window, like.device]

    @cached_property
    def _visible(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Which keys each token sees, and their depths."""
        rows, length = self._depths.shape
        starts = torch.tensor([piece.start for piece in self._pieces])
        earlier = torch.arange(int(starts.max())).expand(rows, -1)
        in_past = (earlier < starts[:, None])[:, None].expand(-1, length, -1)
        in_tree = torch.stack([piece.tree.visible(length) for piece in self._pieces])
        return torch.cat([in_past, in_tree], dim=2), torch.cat([earlier, self._depths], dim=1)
