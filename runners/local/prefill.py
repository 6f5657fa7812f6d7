"""Reading many sequences on a few views, in as few passes as the architecture allows and with each view encoded once."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from seerdb.runners.local.passes import Architecture, Pass, Piece
from seerdb.runners.local.rows import Row
from seerdb.runners.local.states import Prefixes, State

_LONGEST_MASKED_HEAD = 2048  # a mask grows with the square, so a longer one is read on its own, under none
_MOST_COPIED_TOKENS = 8192  # in one pass, where each sequence has its own copy of its view's state


@dataclass(eq=False)
class Line:
    """A sequence that begins with one of a row's prompts, and what reading it gave."""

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
    prefixes: dict[Hashable, State | None] = field(default_factory=dict)  # held here, so that none is evicted midway


class Reader:
    def __init__(self, model: Any, architecture: Architecture, pad_id: int, prefixes: Prefixes) -> None:
        self.model, self.architecture, self.prefixes, self.pad_id = model, architecture, prefixes, pad_id
        self._held: list[State | None] | None = None

    @contextmanager
    def holding_states(self) -> Iterator[None]:
        """No view that is read meanwhile is encoded twice, however little room `prefixes` has."""
        self._held = []
        try:
            yield
        finally:
            self._held = None

    def unencoded(self, rows: Sequence[Row]) -> list[Row]:
        """Those whose images the next reading will encode: the first of each view that has no state yet."""
        first = {row.prefix_key: row for row in reversed(rows) if row.vision}
        return [row for key, row in reversed(first.items()) if self.prefixes.get(key) is None]

    @torch.inference_mode()
    def read(self, lines: Sequence[Line], keeps_states: bool = False) -> torch.Tensor:
        """The logits that the lines want, [places, vocabulary]. Each line is given its places, and its state if asked."""
        rows = list(dict.fromkeys(line.row for line in lines))
        work = _Work(keeps_states, prefixes={row.prefix_key: self.prefixes.get(row.prefix_key) for row in rows})
        unencoded = self.unencoded(rows)
        self._read_heads([row for row in unencoded if self._has_head_apart(row)], work)
        with_heads = {row for row in unencoded if not self._has_head_apart(row)}
        self._read_lines([line for line in lines if line.row in with_heads], work)
        self._read_lines([line for line in lines if line.row not in with_heads], work)
        if self._held is not None:
            self._held += work.prefixes.values()
        return torch.cat(work.logits)

    def _has_head_apart(self, row: Row) -> bool:
        architecture = self.architecture
        return architecture.two_way_images or not architecture.branches or len(row.prefix) > _LONGEST_MASKED_HEAD

    def _read_heads(self, rows: list[Row], work: _Work) -> None:
        pieces = [Piece(row, None) for row in rows]
        for piece in pieces:
            piece.tree.add(piece.row.prefix)
        for batch in self._batches(pieces, keeps_states=True):
            self._keep_prefixes(Pass(self.model, self.architecture, batch, self.pad_id, own_masks=True), batch, work)

    def _read_lines(self, lines: list[Line], work: _Work) -> None:
        branches = self.architecture.branches
        lines_of: dict[Piece, list[Line]] = {}
        for together in _grouped(lines, lambda line: line.row if branches else (line.row, *line.tokens)):
            row = together[0].row
            piece, head = Piece(row, work.prefixes[row.prefix_key]), len(row.prefix)
            stem = [] if piece.past else piece.tree.add(row.prefix)
            for line in together:
                line.nodes = stem + piece.tree.add(line.tokens[head:], len(stem) - 1)
                piece.wanted.update(line.nodes[-line.n_wanted :])
            lines_of[piece] = together
        for batch in self._batches(list(lines_of), work.keeps_states):
            done, offset = Pass(self.model, self.architecture, batch, self.pad_id), sum(map(len, work.logits))
            work.logits.append(done.logits)
            self._keep_prefixes(done, batch, work)
            for index, piece in enumerate(batch):
                for line in lines_of[piece]:
                    line.places = [offset + done.place_of[index, node] for node in line.nodes[-line.n_wanted :]]
                    line.state = done.state(index, line.nodes) if work.keeps_states else None

    def _keep_prefixes(self, done: Pass, batch: list[Piece], work: _Work) -> None:
        for index, piece in enumerate(batch):
            if piece.row.vision and not piece.past:
                state = work.prefixes[piece.row.prefix_key] = done.state(index, list(range(len(piece.row.prefix))))
                self.prefixes.put(piece.row.prefix_key, state)

    def _batches(self, pieces: list[Piece], keeps_states: bool) -> Iterator[list[Piece]]:
        architecture = self.architecture
        is_unpadded = keeps_states and bool(architecture.recurrent_layers)  # padding would enter their states

        def kind(piece: Piece) -> Hashable:
            return bool(piece.past), bool(piece.row.vision), is_unpadded and len(piece.tree)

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
