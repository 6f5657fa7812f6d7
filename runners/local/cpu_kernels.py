"""Faster kernels for a float32 model on a CPU, with the same results but for rounding.

PyTorch multiplies matrices with MKL, which leaves AVX-512 unused on AMD's processors. oneDNN, which it also ships,
uses it on all. The functions are exchanged for one pass, so every family gains and the model itself is never changed.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from seerdb.core.machine import free_host_bytes, keep_freed_memory

_NARROWEST_MODEL = 256  # below it, oneDNN's planning for each new shape costs more than it saves
_SCORES_OF_A_HEAD = range(1 << 16, 1 << 22)  # fewer are not worth a call, and more do not stay in the cache
_FEW_ROWS = 512  # with fewer, laying a weight out anew is much of the work of multiplying by it
_USES_TO_PAY = 32  # with few rows, after which a weight's layout is kept; a short run would only lose by it
_FOR_LAID_OUT_WEIGHTS = 0.1  # of the free memory


def cpu_kernels(model: Any) -> AbstractContextManager[Any]:
    """To enter for each pass, for as long as the model's weights stay as they are."""
    is_wide = model.config.get_text_config().hidden_size >= _NARROWEST_MODEL
    gains = is_wide and model.device.type == "cpu" and model.dtype == torch.float32 and has_onednn()
    return _OneDnn(model) if gains else nullcontext()


def has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


class _OneDnn(TorchFunctionMode):
    def __init__(self, model: Any) -> None:
        keep_freed_memory()
        weights = {layer.weight for layer in model.modules() if isinstance(layer, torch.nn.Linear)}
        fit_twice = sum(weight.nbytes for weight in weights) <= _FOR_LAID_OUT_WEIGHTS * free_host_bytes()
        self._uses = dict.fromkeys(weights if fit_twice else (), 0)
        self._laid_out: dict[torch.Tensor, torch.Tensor] = {}
        self._faster: dict[Callable[..., Any], Callable[..., Any]] = {
            functional.linear: self._linear,
            functional.scaled_dot_product_attention: _attention,
            functional.conv2d: _patches,
        }

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._faster.get(function, function)(*args, **kwargs or {})

    def _linear(self, input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        if not (input.numel() and weight.ndim == 2 and _is_ordinary(input) and _is_ordinary(weight)):
            return functional.linear(input, weight, bias)
        if weight in self._uses and input.numel() < _FEW_ROWS * input.shape[-1]:
            self._uses[weight] += 1
            if self._uses[weight] == _USES_TO_PAY:
                self._laid_out[weight] = torch.ops.mkldnn._reorder_linear_weight(weight, _FEW_ROWS)
        return _product(input, self._laid_out.get(weight, weight), bias)


def _is_ordinary(tensor: torch.Tensor) -> bool:
    """A quantized weight is of a class of its own."""
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.dtype == torch.float32 and tensor.is_cpu


def _product(rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, "none", [], "")


def _attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *more: Any, **options: Any) -> torch.Tensor:
    """An encoder's, which has no mask, goes head by head. PyTorch's own kernel for it is built on MKL."""
    is_unmasked = not more and options.get("attn_mask") is None and not options.get("is_causal")
    is_simple = is_unmasked and not options.get("dropout_p") and query.ndim == 4 and query.shape[:2] == key.shape[:2]
    if not (is_simple and query.shape[2] * key.shape[2] in _SCORES_OF_A_HEAD and _is_ordinary(query)):
        return functional.scaled_dot_product_attention(query, key, value, *more, **options)
    rows, heads, tokens, width = query.shape
    scale = options.get("scale") or width**-0.5
    output = query.new_empty(rows, tokens, heads, value.shape[3])  # the layout that the next layer takes
    for row in range(rows):
        for head in range(heads):
            scores = _product(query[row, head] * scale, key[row, head].contiguous())
            output[row, :, head] = _product(torch.softmax(scores, -1, out=scores), value[row, head].T.contiguous())
    return output.transpose(1, 2)


def _patches(*arguments: Any, **options: Any) -> torch.Tensor:
    """With each patch's values side by side. Every later layer of the encoder keeps the layout, or copies to get it."""
    return functional.conv2d(*arguments, **options).contiguous(memory_format=torch.channels_last)
