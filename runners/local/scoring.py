"""Token log-probabilities, two ways: packed, which is fast, and plain, which is the standard that it must meet."""

from collections.abc import Sequence
from typing import Any

import torch

from seerdb.runners.local.rows import Question, Row, forget_positions, stack_vision, to_model

Scores = list[list[float]]  # of one question: [continuation][token]


def tolerance(dtype: torch.dtype) -> float:
    """The largest gap in a mean log-probability that rounding explains. bfloat16 has 8 bits for logits near 30."""
    return {torch.float32: 1e-3, torch.float16: 0.1}.get(dtype, 0.5)


def gap(first: Sequence[float], second: Sequence[float]) -> float:
    return abs(sum(first) - sum(second)) / len(first)


class Tree:
    """A row's prompts and continuations as a trie. Each shared prefix is there once, the image among them."""

    def __init__(self, questions: Sequence[Question] = ()) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.depths: list[int] = []
        self.targets: list[list[list[tuple[int, int]]]] = []  # [question][continuation]: (predicting node, token)
        self._children: dict[tuple[int, int], int] = {}
        for question in questions:
            self.add(question)

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, question: Question) -> None:
        end = -1
        for token in question.prompt:
            end = self._child(end, token)
        self.targets.append([])
        for continuation in question.continuations:
            nodes = [end]
            for token in continuation[:-1]:  # the last token is predicted, never read
                nodes.append(self._child(nodes[-1], token))
            self.targets[-1].append(list(zip(nodes, continuation, strict=True)))

    def _child(self, parent: int, token: int) -> int:
        node = self._children.setdefault((parent, token), len(self.tokens))
        if node == len(self.tokens):
            self.tokens.append(token)
            self.parents.append(parent)
            self.depths.append(self.depths[parent] + 1 if parent >= 0 else 0)
        return node

    def visible(self, length: int) -> torch.Tensor:
        """[length, length]: each node sees itself and its ancestors. Padding sees itself alone."""
        seen = torch.eye(length, dtype=torch.bool).numpy()
        for node, parent in enumerate(self.parents):
            if parent >= 0:
                seen[node, : parent + 1] = seen[parent, : parent + 1]
        return torch.from_numpy(seen)


def _three_axis_positions(model: Any, row: Row, depths: torch.Tensor) -> torch.Tensor:
    """[3, nodes]: Qwen's own positions through the image, then one more per token."""
    if not row.vision:
        return depths.expand(3, -1)
    prompt = torch.tensor([row.questions[0].prompt])
    known = model.base_model.get_rope_index(
        prompt, image_grid_thw=row.vision["image_grid_thw"], **row.per_token_inputs(prompt.shape[1], "")
    )[0][:, 0]
    within = depths.clamp(max=prompt.shape[1] - 1)
    return known[:, within] + (depths - within)


@torch.inference_mode()
def score_packed(model: Any, rows: Sequence[Row], three_axes: bool, pad_id: int) -> list[list[Scores]]:
    """Score all rows in one forward pass. Returns [row][question]."""
    trees = [Tree(row.questions) for row in rows]
    length = max(map(len, trees))
    input_ids = torch.full((len(rows), length), pad_id)
    positions = torch.zeros((3 if three_axes else 1, len(rows), length), dtype=torch.long)
    for index, (row, tree) in enumerate(zip(rows, trees, strict=True)):
        input_ids[index, : len(tree)] = torch.tensor(tree.tokens)
        depths = torch.tensor(tree.depths)
        positions[:, index, : len(tree)] = _three_axis_positions(model, row, depths) if three_axes else depths
    visible = torch.stack([tree.visible(length) for tree in trees])[:, None].to(model.device)  # [rows, 1, L, L]
    mask = torch.zeros_like(visible, dtype=model.dtype).masked_fill_(~visible, torch.finfo(model.dtype).min)

    wanted = [(i, *target) for i, tree in enumerate(trees) for q in tree.targets for tokens in q for target in tokens]
    row_of, node_of, token_of = torch.tensor(wanted).T
    scored = torch.zeros_like(input_ids, dtype=torch.bool)
    scored[row_of, node_of] = True
    inputs = {"input_ids": input_ids, "position_ids": positions if three_axes else positions[0], **stack_vision(rows)}
    # The output head sees only the scored nodes. As `logits_to_keep`, the mask would be moved to the first card of a
    # model that is spread over several, and the head is on the last.
    with model.get_output_embeddings().register_forward_pre_hook(lambda _, hidden: (hidden[0][scored],)):
        logits = model(**to_model(model, inputs), attention_mask=mask, use_cache=False).logits
    place_of = (scored.flatten().cumsum(0) - 1).view_as(scored)[row_of, node_of]  # logits: [scored nodes, vocabulary]
    values = iter(logits.float().log_softmax(-1)[place_of, token_of].tolist())
    return [[[[next(values) for _ in tokens] for tokens in question] for question in tree.targets] for tree in trees]


@torch.inference_mode()
def score_plain(model: Any, row: Row, prompt: list[int], continuation: list[int]) -> list[float]:
    """One ordinary forward pass for one continuation."""
    input_ids = torch.tensor([prompt + continuation])
    inputs = {"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids), **row.vision}
    inputs |= row.per_token_inputs(input_ids.shape[1], model.config.model_type)
    forget_positions(model)
    logits = model(**to_model(model, inputs), use_cache=False).logits[0, -len(continuation) - 1 : -1]
    return logits.float().log_softmax(-1)[range(len(continuation)), continuation].tolist()
