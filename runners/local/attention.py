"""The kinds of attention that a model's layers have, and taking that attention over for one pass.

It is done through transformers' own interface. Keys and values then pass through seerdb's hands, whatever the model's
class, and need none of transformers' caches.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from seerdb.runners.local.cpu_kernels import cpu_kernels
from seerdb.runners.local.families import Family
from seerdb.runners.local.rows import Row

_ATTENTION = {"full_attention", "sliding_attention"}
_RECURRENT = "linear_attention"
_GRIDS = ("image_grid_thw", "video_grid_thw", "second_per_grid_ts")  # which Qwen's positions follow from
_UNMASKED, _MASKED = "seerdb", "seerdb_masked"  # a model builds masks only for a name that has a mask function
# cuDNN's kernel is planned anew for each length, which is every step of a reply.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class Architecture:
    """What the layers allow the fast paths to do. It comes from the config: a check in bfloat16 is too coarse."""

    three_axes: bool  # Qwen's positions
    two_way_images: bool  # so an image has a pass under the model's own masks, before its prompts
    recurrent_layers: tuple[int, ...]  # they heed no mask, so prompts cannot branch or be padded in front
    has_unknown_layers: bool  # such as sparse attention, for which only the model's own cache is right
    cache_keyword: str
    kernels: AbstractContextManager[Any]  # for each pass of a fast path

    @classmethod
    def of(cls, model: Any, family: Family) -> "Architecture":
        kinds = getattr(model.config.get_text_config(), "layer_types", None) or ()
        return cls(
            family.three_axis_positions,
            family.two_way_images,
            tuple(layer for layer, kind in enumerate(kinds) if kind == _RECURRENT),
            bool(set(kinds) - {*_ATTENTION, _RECURRENT}),
            "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values",
            cpu_kernels(model),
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
        grids = {name: row.vision[name] for name in _GRIDS if name in row.vision}
        known = model.base_model.get_rope_index(prompt, **grids, **row.per_token_inputs(prompt.shape[1], ""))[0][:, 0]
        within = depths.clamp(max=prompt.shape[1] - 1)
        return known[:, within] + (depths - within)

    def position_ids(self, positions: torch.Tensor) -> torch.Tensor:
        """From [axes or 1, rows, tokens] to what the model takes."""
        return positions.expand(3, -1, -1) if self.three_axes else positions[0]

    def cache_inputs(self, cache: Any) -> dict[str, Any]:
        return {"use_cache": False} if cache is None else {"use_cache": True, self.cache_keyword: cache}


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


# On CUDA, PyTorch's efficient kernel gives a wrong last row, under a mask and at a length such as 65, where one head of
# keys is broadcast to all heads. transformers does that for a model with one key head, such as some of Gemma 4.
_has_one_key_head: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()  # by model, since a step must not walk its layers


def attention_of(call: Call, pair: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    """With these keys and values, under this mask."""
    module = call.module
    if pair.shape[2] == 1 and mask is not None:
        module, pair = None, pair.repeat_interleave(call.query.shape[1], dim=2)
    return sdpa_attention_forward(module, call.query, pair[:, 0], pair[:, 1], mask, scaling=call.scale)[0]


def plain_kernels(model: Any) -> AbstractContextManager[Any]:
    """For a pass in which the model's own attention runs."""
    if model not in _has_one_key_head:
        heads = getattr(model.config.get_text_config(), "num_attention_heads", 1)
        groups = (getattr(module, "num_key_value_groups", 1) for module in model.modules())
        _has_one_key_head[model] = heads > 1 and heads in groups
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]) if _has_one_key_head[model] else nullcontext()


def additive(visible: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """A mask to add to scores, on the device and in the precision of `like`."""
    hidden = ~visible.to(like.device)
    return torch.zeros_like(hidden, dtype=like.dtype).masked_fill_(hidden, torch.finfo(like.dtype).min)
