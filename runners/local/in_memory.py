"""A transformers model that the caller has already loaded: identifying it, and giving it back as it came."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from seerdb.core.errors import InputError
from seerdb.core.hashing import digest
from seerdb.core.paths import last_word
from seerdb.runners.local.checkpoint import Checkpoint, LocalSettings
from seerdb.runners.local.checkpoint_files import CheckpointFiles, Location, files_revision
from seerdb.runners.local.description import is_anothers_processor

PREFIX = "in-memory:"  # no module has this name

# Of a layer's attributes: those that change no answer, and the private ones that say which adapters act.
_OF_TRAINING = {"training", "gradient_checkpointing", "rope_deltas", "name_or_path"}
_OF_ADAPTERS = {"_active_adapter", "_disable_adapters"}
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
        if not hasattr(self.model, "generate"):
            raise InputError(f"A {type(self.model).__name__} writes no text. Give the whole model, with its head.")
        source = self.model.name_or_path
        self.name = PREFIX + (last_word(source.rstrip("/\\")) or type(self.model).__name__)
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
        if is_anothers_processor(self.model.config, given):
            raise InputError(f"This {type(given).__name__} is not for model '{self.name}'. {remedy}")
        return given

    @cached_property
    def identity(self) -> dict[str, str]:
        tensors = dict(self.model.named_parameters()) | dict(self.model.named_buffers())
        with ThreadPoolExecutor(_HASHING_THREADS) as threads:
            weights = dict(zip(tensors, threads.map(_tensor_digest, tensors.values()), strict=True))
        files = (file for file in Path(self.location.name).rglob("*") if file.is_file())
        return {
            "weights": f"sha256:{digest(weights)}",
            "layers": digest(list(map(_layer_state, self.model.modules()))),
            "config_and_processor": files_revision(files),
        }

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


def _layer_state(layer: Any) -> str:
    """What it does that is in no weight: its class, a scaling, an epsilon, or which of its adapters act."""
    own = {
        name: value
        for name, value in vars(layer).items()
        if (name in _OF_ADAPTERS or not name.startswith("_")) and name not in _OF_TRAINING and _is_plain(value)
    }
    return f"{type(layer).__qualname__}{sorted(own.items())}"


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float | str)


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
        files = CheckpointFiles(name, loaded.location, loaded.location, loaded.identity)
        super().__init__(name, settings.model_copy(update=own), stored, files=files)
        self.settings.device = "auto"  # it may be elsewhere when the run goes on
        self.info.is_callers = True

    def _identity(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        import torch

        identity = super()._identity(stored)
        if type(self._loaded.model.get_output_embeddings()) is not torch.nn.Linear:
            identity.pop("head", None)  # an adapter's or a quantized one cannot be computed again from its weight
        return identity

    def load_model(self) -> Any:
        return self._loaded.model
