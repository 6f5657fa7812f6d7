"""A transformers model that the caller has already loaded: identifying it, and giving it back as it came."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from seerdb.core.errors import InputError
from seerdb.core.hashing import digest
from seerdb.runners.local.checkpoint import Checkpoint, LocalSettings
from seerdb.runners.local.checkpoint_files import CheckpointFiles, Location, files_revision

PREFIX = "in-memory:"  # no module has this name

# Their layers and hooks do what the weights and the config say.
_KNOWN_CODE = ("torch", "transformers", "peft", "accelerate", "bitsandbytes")
_HASHING_THREADS = 4  # each holds one tensor's copy in the CPU's memory


def is_transformers_model(model: Any) -> bool:
    """One with `predict` or `score` is a user's own class, whatever it derives from."""
    if isinstance(model, type) or hasattr(model, "predict") or hasattr(model, "score"):
        return False
    if not any(kind.__module__.startswith("torch.") for kind in type(model).__mro__):
        return False
    return hasattr(_unwrapped(model), "name_or_path")


def _unwrapped(model: Any) -> Any:
    from accelerate.utils import extract_model_from_parallel

    return extract_model_from_parallel(model, keep_torch_compile=False)


class LoadedModel:
    """A model and its processor as they are at one moment. Once its weights change, make another."""

    def __init__(self, model: Any, processor: Any = None) -> None:
        """`processor` may be a folder or a Hub id. By default it is read from where the model was."""
        self.model = _without_peft_wrapper(_unwrapped(model))
        source = self.model.name_or_path
        self.name = PREFIX + (re.split(r"[/\\]", source.rstrip("/\\"))[-1] or type(self.model).__name__)
        if any(_is_elsewhere(tensor) for tensor in self.model.parameters()):
            raise InputError(
                f"Model '{self.name}' has weights that are sharded or offloaded, so it cannot be identified. "
                "Save it, and give its folder."
            )
        # A checkpoint's own code then reads these, and the caller's processor is never touched.
        self._folder = TemporaryDirectory(prefix="seerdb-")
        self.location = Location(self._folder.name)
        _save_description(self.model, self._processor(processor or source), Path(self._folder.name))

    def _processor(self, given: Any) -> Any:
        from transformers import AutoProcessor

        remedy = "Give the one that it runs with: db.run(..., model, processor=processor)."
        if isinstance(given, str | os.PathLike):
            try:
                given = AutoProcessor.from_pretrained(given)
            except (OSError, ValueError):
                raise InputError(f"Model '{self.name}' has no processor in '{given}'. {remedy}") from None
        if not hasattr(given, "image_processor") or not hasattr(given, "tokenizer"):
            raise InputError(f"A {type(given).__name__} is no processor of both images and text. {remedy}")
        return given

    @cached_property
    def revision(self) -> str:
        """A digest of its weights, its adapters' state, its config and its processor."""
        tensors = dict(self.model.named_parameters()) | dict(self.model.named_buffers())
        with ThreadPoolExecutor(_HASHING_THREADS) as threads:
            weights = dict(zip(tensors, threads.map(_tensor_digest, tensors.values()), strict=True))
        files = files_revision(file for file in Path(self.location.name).rglob("*") if file.is_file())
        return f"sha256:{digest([weights, _adapter_states(self.model), files])}"

    @cached_property
    def own_code(self) -> list[str]:
        """The user's layers, hooks and replaced methods in it, which change answers while no weight changes."""
        found = set()
        for module in self.model.modules():
            replaced = vars(module).get("_original_forward") or vars(module).get("forward")
            hooks = (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
            for code in (type(module).forward, *hooks, *([replaced] if replaced else [])):
                code = getattr(code, "func", code)  # of a partial
                if (getattr(code, "__module__", None) or "").partition(".")[0] not in _KNOWN_CODE:
                    found.add(getattr(code, "__qualname__", type(code).__qualname__))
        return sorted(found)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """For evaluation, in the weights' own precision. Its modes, and the state of the random numbers, are restored."""
        import torch
        import transformers

        model, device, verbosity = self.model, self.model.device, transformers.logging.get_verbosity()
        modes = [(module, module.training) for module in model.modules()]
        mixed_forward = vars(model).get("forward") if "_original_forward" in vars(model) else None
        offsets = getattr(model.base_model, "rope_deltas", None)  # which Qwen keeps from one pass for the next
        cards = sorted({each.device.index for each in model.parameters() if each.device.type == "cuda"})
        try:
            model.eval()
            if mixed_forward:  # accelerate's, which runs under autocast
                model.forward = model._original_forward
            with torch.random.fork_rng(cards), torch.autocast(device.type, enabled=False):
                yield
        finally:
            for module, was_training in modes:
                module.training = was_training
            if mixed_forward:
                model.forward = mixed_forward
            if hasattr(model.base_model, "rope_deltas"):
                model.base_model.rope_deltas = offsets
            transformers.logging.set_verbosity(verbosity)


def _without_peft_wrapper(model: Any) -> Any:
    """Most adapters lie within the base's own layers. The wrapper applies the others, and the fast paths bypass it."""
    for config in getattr(model, "peft_config", {}).values():
        needs_wrapper = getattr(config, "alora_invocation_tokens", None) or config.peft_type in ("XLORA", "POLY")
        if config.is_prompt_learning or needs_wrapper:
            raise InputError(
                f"A {type(config).__name__} of this kind does not act through the model's own layers, so seerdb cannot "
                "run it. Wrap the model in a class with `predict`."
            )
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def _save_description(model: Any, processor: Any, folder: Path) -> None:
    processor.save_pretrained(folder)
    model.config.to_json_file(folder / "config.json")
    if getattr(model, "generation_config", None):
        model.generation_config.to_json_file(folder / "generation_config.json")
    if (tokenizer := folder / "tokenizer.json").exists():  # it keeps the padding of its last call
        content = json.loads(tokenizer.read_bytes()) | {"padding": None, "truncation": None}
        tokenizer.write_text(json.dumps(content))


def _is_elsewhere(tensor: Any) -> bool:
    """Offloaded, or sharded by FSDP or DeepSpeed."""
    is_sharded = hasattr(tensor, "ds_id") or hasattr(tensor, "device_mesh") or getattr(tensor, "_fsdp_flattened", False)
    return tensor.is_meta or is_sharded


def _tensor_digest(tensor: Any) -> str:
    import torch

    values = tensor.detach().reshape(-1).contiguous().view(torch.uint8).cpu().numpy()
    return f"{tensor.dtype}{list(tensor.shape)}{hashlib.sha256(values).hexdigest()}"


def _adapter_states(model: Any) -> list[str]:
    """Which adapters act, and how strongly, is in no weight."""
    states = ("_active_adapter", "_disable_adapters", "merged_adapters", "scaling")
    layers = (vars(module) for module in model.modules() if "_disable_adapters" in vars(module))
    return [repr([layer.get(state) for state in states]) for layer in layers]


class InMemoryCheckpoint(Checkpoint):
    """A `LoadedModel` as a checkpoint. Its precision, device and attention are those that it has."""

    def __init__(self, name: str, settings: LocalSettings, stored: dict[str, Any] | None, loaded: Any) -> None:
        if not isinstance(loaded, LoadedModel):
            raise InputError(
                f"Model '{name}' was in memory. Give it again, from Python: db.resume(RUN, model=model, processor=processor)."
            )
        self._loaded, model = loaded, loaded.model
        own = {
            "device": str(model.device),
            "dtype": str(model.dtype).removeprefix("torch."),
            "attn_implementation": model.config._attn_implementation,
        }
        for key in (*own, "revision", "base_model"):
            if (given := getattr(settings, key)) not in (None, "auto", own.get(key)):
                has = f"has {own[key]}" if key in own else "is already loaded"
                raise InputError(f"Setting {key}={given} cannot apply to model '{name}', which {has}.")
        files = CheckpointFiles(name, loaded.location, loaded.location, {"weights": loaded.revision})
        super().__init__(name, settings.model_copy(update=own), stored, files=files)
        self.settings.device = "auto"  # it may be elsewhere when the run goes on

    def _identity(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        import torch

        identity = super()._identity(stored)
        if type(self._loaded.model.get_output_embeddings()) is not torch.nn.Linear:
            identity.pop("head", None)  # an adapter's or a quantized one cannot be computed again from its weight
        if self._loaded.own_code:  # with no `weights`, it is a model that may change: its runs ask afresh
            identity |= {"weights_with_own_code": identity.pop("weights"), "own_code": self._loaded.own_code}
        return identity

    def load_model(self) -> Any:
        return self._loaded.model
