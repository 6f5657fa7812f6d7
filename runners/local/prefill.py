"""Prefill: many sequences on a few views, in as few passes as the architecture allows and with each view encoded once."""

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from seerdb.runners.local.attention import Architecture, Call, additive, attending, attention_of, plain_kernels
from seerdb.runners.local.kv_cache import Prefixes, RecurrentCache, State
from seerdb.runners.local.rows import Row, StateKey, Tree, shared_start, stack_vision, to_model

_LONGEST_MASKED_HEAD = 2048  # a mask grows with the square, so a longer one has a pass of its own, under none
_LONGEST_MASKED_REST = 8192  # of a head that goes on from an earlier turn, which needs a mask
_MOST_COPIED_TOKENS = 8192  # in one pass, where each sequence has its own copy of its view's state


@dataclass(eq=False)
class _Piece:
    """One row of a pass."""

    row: Row
    past: State | None
    vision: dict[str, Any]  # of the images among its own tokens
    tree: Tree = field(default_factory=Tree)
    wanted: set[int] = field(default_factory=set)  # the nodes whose logits are needed

    @property
    def start(self) -> int:
        return self.past.length if self.past else 0

    def token_kinds(self, length: int, model_type: str) -> dict[str, torch.Tensor]:
        whole = self.row.per_token_inputs(self.start + length, model_type)
        return {name: values[:, self.start :] for name, values in whole.items()}


class _Pass:
    """One forward pass over several trees of tokens. All of them go on from a state, or none does.

    With `own_masks` each is one sequence, which the model masks as it does any.
    """

    def __init__(
        self, model: Any, architecture: Architecture, pieces: Sequence[_Piece], pad_id: int, own_masks: bool = False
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

    def _positions_of(self, piece: _Piece, depths: torch.Tensor) -> torch.Tensor:
        if piece.past and not piece.vision:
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
        inputs = {"input_ids": tokens, "position_ids": architecture.position_ids(self._positions)}
        inputs |= stack_vision([to_model(model, piece.vision) for piece in self._pieces])
        if self._own_masks:
            kinds = [piece.token_kinds(tokens.shape[1], model.config.model_type) for piece in self._pieces]
            inputs |= {name: torch.cat([each[name] for each in kinds]) for name in kinds[0]}
            inputs["attention_mask"] = torch.ones_like(tokens)  # padding comes last, where no token sees it
        inputs = to_model(model, inputs) | architecture.cache_inputs(self._cache)
        # The output head sees only the wanted nodes. As `logits_to_keep`, their indices would be moved to the first
        # card of a model that is spread over several, and the head is on the last.
        with model.get_output_embeddings().register_forward_pre_hook(lambda _, hidden: (hidden[0][tuple(wanted.T)],)):
            is_own = architecture.has_unknown_layers
            attention = plain_kernels(model) if is_own else attending(model, self._attend, self._own_masks)
            with attention, architecture.kernels:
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
        mask = call.mask
        if not self._own_masks or self._pasts:
            mask = self._mask(call.window, pair)
            if self._own_masks and call.mask is not None:  # which knows nothing of the past
                own = additive(call.mask, pair).expand(len(mask), -1, -1, -1)
                mask = torch.cat([mask[..., : -own.shape[-1]], own], dim=-1)
        return attention_of(call, pair, mask)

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


@dataclass(eq=False)
class Line:
    """A sequence that begins with one of a row's prompts, and what its prefill gave."""

    row: Row
    tokens: list[int]
    n_wanted: int = 1  # of its last tokens, whose logits are needed
    places: list[int] = field(default_factory=list)  # of those, in the logits
    state: State | None = None  # after its last token
    nodes: list[int] = field(default_factory=list)


@dataclass
class _Work:
    keeps_states: bool
    logits: list[torch.Tensor] = field(default_factory=list)
    prefixes: dict[StateKey, State | None] = field(default_factory=dict)  # held here, so that none is evicted midway


class Prefiller:
    def __init__(self, model: Any, architecture: Architecture, pad_id: int, prefixes: Prefixes) -> None:
        self.model, self.architecture, self.prefixes, self.pad_id = model, architecture, prefixes, pad_id
        self._held: list[State | None] | None = None

    @contextmanager
    def holding_states(self) -> Iterator[None]:
        """No view is encoded twice meanwhile, however little room `prefixes` has."""
        self._held = []
        try:
            yield
        finally:
            self._held = None

    def unencoded(self, rows: Sequence[Row]) -> list[Row]:
        """Those whose images the next run will encode: the first of each view that has no state yet."""
        first = {row.prefix_key: row for row in reversed(rows) if row.vision}
        return [row for key, row in reversed(first.items()) if self.prefixes.get(key) is None]

    def images_to_encode(self, row: Row) -> int:
        """Of a row that is unencoded."""
        return row.n_images - (earlier[0] if (earlier := self._earlier_turn(row)) else 0)

    def _earlier_turn(self, row: Row) -> tuple[int, _Piece] | None:
        """How many of the row's images a held state has, and the piece that goes on from it to the end of the last."""
        if not row.later_turn or not (held := self.prefixes.longest(row.images, row.prefix[:-1])):
            return None
        n_images, state = held
        if len(row.prefix) - state.length > _LONGEST_MASKED_REST:
            return None
        vision = row.later_turn.vision_from(n_images, state.length) if n_images < row.n_images else {}
        return None if vision is None else (n_images, _Piece(row, state, vision))

    def keep_turn(self, line: Line) -> None:
        """For the next turn of its conversation."""
        if line.row.later_turn and line.state and (state := line.state.before_last(line.row.later_turn.unsettled)):
            self.prefixes.put((line.row.images, tuple(line.tokens[: state.length])), state)

    @torch.inference_mode()
    def run(self, lines: Sequence[Line], keeps_states: bool = False) -> torch.Tensor:
        """The logits that the lines want, [places, vocabulary]. Each line is given its places, and its state if asked."""
        rows = list(dict.fromkeys(line.row for line in lines))
        work = _Work(keeps_states, prefixes={row.prefix_key: self.prefixes.get(row.prefix_key) for row in rows})
        heads, with_heads = [], set()
        for row in self.unencoded(rows):
            if earlier := self._earlier_turn(row):
                heads.append(earlier[1])
            elif self._has_head_apart(row):
                heads.append(_Piece(row, None, row.vision))
            else:
                with_heads.add(row)
        self._run_heads(heads, work)
        self._run_lines([line for line in lines if line.row in with_heads], work)
        self._run_lines([line for line in lines if line.row not in with_heads], work)
        if self._held is not None:
            self._held += work.prefixes.values()
        return torch.cat(work.logits)

    def _has_head_apart(self, row: Row) -> bool:
        architecture = self.architecture
        return architecture.two_way_images or not architecture.branches or len(row.prefix) > _LONGEST_MASKED_HEAD

    def _run_heads(self, pieces: list[_Piece], work: _Work) -> None:
        for piece in pieces:
            piece.tree.add(piece.row.prefix[piece.start :])
        for batch in self._batches(pieces, keeps_states=True):
            own_masks = not batch[0].past or self.architecture.two_way_images
            done = _Pass(self.model, self.architecture, batch, self.pad_id, own_masks)
            for index, piece in enumerate(batch):
                self._keep_prefix(done, index, piece, work)

    def _run_lines(self, lines: list[Line], work: _Work) -> None:
        branches = self.architecture.branches
        lines_of: dict[_Piece, list[Line]] = {}
        for together in _grouped(lines, lambda line: line.row if branches else (line.row, *line.tokens)):
            row = together[0].row
            past = self._longest_past(together) or work.prefixes[row.prefix_key]
            piece, head = _Piece(row, past, {} if past else row.vision), past.length if past else len(row.prefix)
            stem = [] if past else piece.tree.add(row.prefix)
            for line in together:
                line.nodes = stem + piece.tree.add(line.tokens[head:], len(stem) - 1)
                piece.wanted.update(line.nodes[-line.n_wanted :])
            lines_of[piece] = together
        for batch in self._batches(list(lines_of), work.keeps_states):
            done, offset = _Pass(self.model, self.architecture, batch, self.pad_id), sum(map(len, work.logits))
            work.logits.append(done.logits)
            for index, piece in enumerate(batch):
                if piece.vision:
                    self._keep_prefix(done, index, piece, work)
                for line in lines_of[piece]:
                    line.places = [offset + done.place_of[index, node] for node in line.nodes[-line.n_wanted :]]
                    line.state = done.state(index, line.nodes) if work.keeps_states else None

    def _longest_past(self, lines: list[Line]) -> State | None:
        """A held state that all of a later turn's lines go on from, past their last image."""
        row = lines[0].row
        if not row.later_turn:
            return None
        held = self.prefixes.longest(row.images, shared_start([line.tokens[: -line.n_wanted] for line in lines]))
        return held[1] if held and held[1].length > len(row.prefix) else None

    def _keep_prefix(self, done: _Pass, index: int, piece: _Piece, work: _Work) -> None:
        row = piece.row
        state = work.prefixes[row.prefix_key] = done.state(index, list(range(len(row.prefix) - piece.start)))
        self.prefixes.put(row.prefix_key, state)

    def _batches(self, pieces: list[_Piece], keeps_states: bool) -> Iterator[list[_Piece]]:
        architecture = self.architecture
        is_unpadded = keeps_states and bool(architecture.recurrent_layers)  # padding would enter their states

        def kind(piece: _Piece) -> Hashable:
            video = piece if piece.vision and piece.row.video_frame else None  # whose inputs do not stack
            return bool(piece.past), bool(piece.vision), video, len(piece.tree) if is_unpadded else None

        for alike in _grouped(pieces, kind):
            size = len(alike)
            if architecture.has_unknown_layers:
                size = 1
            elif not architecture.branches:
                size = max(1, _MOST_COPIED_TOKENS // max(256, *(piece.start + len(piece.tree) for piece in alike)))
            yield from (alike[start : start + size] for start in range(0, len(alike), size))


def _grouped(members: Sequence[Any], key: Callable[[Any], Hashable]) -> list[list[Any]]:
    groups = defaultdict(list)
    for member in members:
        groups[key(member)].append(member)
    return list(groups.values())
