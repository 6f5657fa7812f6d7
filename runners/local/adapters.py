"""Merging a PEFT adapter into its base. Every weight of the adapter must find its place, and every place its weight."""

import logging
import re
import warnings
from pathlib import Path
from typing import Any

import peft
import torch
from peft.utils.other import get_pattern_key
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key

from seerdb.core.errors import InputError, first_line
from seerdb.runners.local.checkpoint_files import Adapter, Location, files_revision, weight_files

log = logging.getLogger("seerdb")

_PREFIX = "base_model.model."
_ADAPTER_NAME = "seerdb_adapter"  # PEFT puts it into the name of each parameter that it adds
_LORA_KEY = re.compile(r"(.+?)\.lora_")
_WRAPPER = re.compile(r"\.(original_module|modules_to_save(?:\.default)?)\.")
Weights = dict[str, torch.Tensor]


def check_base(adapter: Adapter, base: Location) -> None:
    """Sibling checkpoints, as Instruct and Thinking are, have the same shapes, so loading cannot tell them apart."""
    trained_on = Path(adapter.trained_on).expanduser()
    if not adapter.trained_on or adapter.trained_on == base.name or trained_on.resolve() == Path(base.name):
        return
    if not base.commit and (original := weight_files(trained_on)):
        if files_revision(original) != files_revision(weight_files(Path(base.name))):
            raise InputError(
                f"Adapter '{adapter.name}' is for another base: it was trained on {trained_on}, whose weights are not those "
                f"of {base.name}. Leave out base_model, or if this is meant, change the base in its adapter_config.json."
            )
    elif trained_on.name not in base.name:
        log.warning(
            f"Adapter '{adapter.name}' was trained on '{adapter.trained_on}', and is given '{base.name}'. "
            "seerdb can check only that their shapes agree."
        )


def merged(model: Any, adapter: Adapter, base: Location) -> Any:
    """The base as a plain transformers model, with the adapter in its weights."""
    if getattr(model, "is_quantized", False):
        raise InputError(
            f"The base '{base.name}' is quantized, and merging would round adapter '{adapter.name}' away. "
            "Give the unquantized one with --set base_model=."
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of tied layers and missing keys, which are dealt with here
        config, weights = _read(adapter)
        weights = _under_present_names(model, config, weights)
        _resize_vocabulary(model, weights)
        try:
            adapted = _attached(model, config, weights)
        except torch.OutOfMemoryError:
            raise
        except (ValueError, RuntimeError, KeyError, TypeError) as error:
            raise InputError(
                f"Adapter '{adapter.name}' is for another base than '{base.name}': {_misfit(error)}. "
                "Give the model that it was trained on with --set base_model=."
            ) from None
        _untie_if_adapted(model)
        try:
            return adapted.merge_and_unload(safe_merge=True)
        except (ValueError, NotImplementedError, AttributeError) as error:
            raise InputError(f"Adapter '{adapter.name}' cannot be merged into its base: {first_line(error)}") from None


def _read(adapter: Adapter) -> tuple[Any, Weights]:
    try:
        config = peft.PeftConfig.from_pretrained(str(adapter.folder))
        saved = peft.load_peft_weights(str(adapter.folder), device="cpu")
        beside = [file.name for file in adapter.folder.glob("non_lora*.bin") if torch.load(file, "cpu")]
    except Exception as error:
        raise InputError(
            f"Adapter '{adapter.name}' cannot be read ({first_line(error)}). Copy or save it again."
        ) from None
    if config.is_prompt_learning or config.is_adaption_prompt:
        raise InputError(
            f"Adapter '{adapter.name}' is of type {config.peft_type.value}, which cannot be merged into weights. "
            "seerdb takes LoRA and other adapters that can."
        )
    if beside:
        raise InputError(
            f"Adapter '{adapter.name}' has more trained weights in {beside[0]}, which PEFT does not load. "
            "Merge it with the code that trained it, and give the merged folder."
        )
    config.inference_mode = True
    return config, {key.removeprefix(_PREFIX): tensor for key, tensor in saved.items() if not _is_spare(key, saved)}


def _is_spare(key: str, saved: Weights) -> bool:
    """PEFT may save a module that was trained whole again, and the original that it replaced, under its wrapper's names."""
    wrapper = _WRAPPER.search(key)
    trained = saved.get(_WRAPPER.sub(".", key)) if wrapper else None
    return bool(wrapper and trained is not None and (wrapper[1] == "original_module" or trained.equal(saved[key])))


def _under_present_names(model: Any, config: Any, weights: Weights) -> Weights:
    """transformers has moved many models' modules. An adapter from before names the old paths, in its config too."""
    modules = dict(model.named_modules())
    renamings = [rule for rule in get_model_conversion_mapping(model) if isinstance(rule, WeightRenaming)]

    def module_of(key: str) -> str:
        return found[1] if (found := _LORA_KEY.match(key)) else key.rpartition(".")[0].removesuffix(".base_layer")

    def present(key: str) -> str:
        renamed = key if module_of(key) in modules else rename_source_key(key, renamings, [])[0]
        return renamed if module_of(renamed) in modules else key

    names = {key: present(key) for key in weights}
    targets = {module_of(old): module_of(new) for old, new in names.items() if _LORA_KEY.match(old)}
    if any(old != new for old, new in targets.items()):
        config.target_modules = set(targets.values())
        config.exclude_modules = config.layers_to_transform = config.layers_pattern = None
        for setting in ("rank_pattern", "alpha_pattern"):
            by_pattern = getattr(config, setting)
            found = {new: by_pattern.get(get_pattern_key(by_pattern, old)) for old, new in targets.items()}
            setattr(config, setting, {module: value for module, value in found.items() if value is not None})
    return {names[key]: tensor for key, tensor in weights.items()}


def _resize_vocabulary(model: Any, weights: Weights) -> None:
    """Training may have added tokens. PEFT then saves both embeddings whole."""
    names = {module: name for name, module in model.named_modules()}
    shapes = set()
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        saved = weights.get(f"{names[layer]}.weight", weights.get(f"{names[layer]}.base_layer.weight"))
        shapes.add(None if saved is None else saved.shape)
    tokens, width = model.get_input_embeddings().weight.shape
    if len(shapes) == 1 and (shape := shapes.pop()) and shape[0] != tokens and shape[1] == width:
        model.resize_token_embeddings(shape[0], mean_resizing=False)


def _attached(model: Any, config: Any, weights: Weights) -> Any:
    adapted = peft.PeftModel(model, config, _ADAPTER_NAME)
    report = peft.set_peft_model_state_dict(
        adapted, {_PREFIX + key: value for key, value in weights.items()}, _ADAPTER_NAME
    )
    if homeless := report.unexpected_keys:
        raise ValueError(f"{len(homeless):,} of its weights have no place there, such as {_short(homeless[0])}")
    places, missing = adapted.state_dict(keep_vars=True), set(report.missing_keys)
    filled = {id(tensor) for key, tensor in places.items() if key not in missing}  # tied ones are saved once
    if unfilled := sorted(key for key in missing if _ADAPTER_NAME in key.split(".") and id(places[key]) not in filled):
        raise ValueError(
            f"it lacks {len(unfilled):,} weights that its config asks for there, such as {_short(unfilled[0])}"
        )
    return adapted


def _short(key: str) -> str:
    return key.removeprefix(_PREFIX).replace(f".{_ADAPTER_NAME}", "")


def _misfit(error: Exception) -> str:
    if sizes := re.search(r"size mismatch for (\S+): .*?Size\((\[.*?\])\).*?Size\((\[.*?\])\)", str(error)):
        return f"its {_short(sizes[1])} has shape {sizes[2]}, where the base needs {sizes[3]}"
    if isinstance(error, KeyError):
        return f"it lacks {_short(str(error.args[0]))}"
    return first_line(error).partition(". ")[0].rstrip(".")[:200]


def _untie_if_adapted(model: Any) -> None:
    """Where the input and output embeddings are one tensor, merging into either would change the other too."""
    layers = (model.get_input_embeddings(), model.get_output_embeddings())
    first, last = (layer.get_base_layer() if hasattr(layer, "lora_A") else layer for layer in layers)
    if (first, last) != layers and first.weight is last.weight:
        last.weight = torch.nn.Parameter(last.weight.detach().clone(), requires_grad=False)
