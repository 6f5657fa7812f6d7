"""A checkpoint's config, processor, family and generation config, read without its weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from seerdb.core.errors import InputError, first_line
from seerdb.core.settings import D
from seerdb.runners.local.families import FAMILIES, OTHER, Family, check_installed
from seerdb.runners.local.parts import Parts, Place


@dataclass(frozen=True)
class Description:
    config: Any
    processor: Any
    family: Family


def describe(parts: Parts, trust_remote_code: bool = False, known: Mapping[str, Family] = FAMILIES) -> Description:
    """`find_parts` gives the parts of a name. For files with no weights, give `Parts(name, place, place, {})`."""
    import transformers

    transformers.logging.set_verbosity_error()
    try:
        config = _read_config(parts.model, trust_remote_code)
        family = known.get(config.model_type, OTHER)
        processor = _read_processor(parts, family, trust_remote_code)
    except (OSError, ValueError, ImportError, KeyError, TypeError) as error:
        if "trust_remote_code" in str(error):
            raise InputError(
                f"Model '{parts.name}' needs to run code from its repository. If you trust it, add "
                "--set trust_remote_code=true; for InternVL, use an -HF checkpoint."
            ) from None
        raise InputError(f"Model '{parts.name}' cannot be read: {first_line(error)}") from None
    if not hasattr(processor, "image_processor") or not hasattr(processor, "tokenizer"):
        raise InputError(f"Model '{parts.name}' has no processor files. Save the processor beside the weights.")
    if parts.processor != parts.model or parts.own_halves:
        _check_is_its_processor(parts, config, processor)
    return Description(config, processor, family)


def _read_config(place: Place, trust_remote_code: bool) -> Any:
    import transformers
    from transformers import CONFIG_MAPPING, MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoConfig, PreTrainedConfig

    written = PreTrainedConfig.get_config_dict(place.name, revision=place.commit)[0]
    model_type, has_code = written.get("model_type"), "AutoConfig" in written.get("auto_map", {})
    if model_type and not (has_code and trust_remote_code):
        check_installed(model_type)
    if model_type and model_type not in CONFIG_MAPPING and not has_code:
        raise InputError(
            f"Model '{place.name}' is of type '{model_type}', which transformers {transformers.__version__} does not have. "
            "If a later release has it, upgrade seerdb and transformers; else serve it, and use openai:NAME."
        )
    config = AutoConfig.from_pretrained(place.name, revision=place.commit, trust_remote_code=trust_remote_code)
    remote = "AutoModelForImageTextToText" in getattr(config, "auto_map", {})
    if type(config) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not remote:
        raise InputError(
            f"Model '{place.name}' ({config.model_type}) does not take images, or not through transformers' "
            "AutoModelForImageTextToText. Choose a vision-language model; for InternVL, an -HF checkpoint."
        )
    if getattr(config, "is_encoder_decoder", False):
        raise InputError(f"Model '{place.name}' is an encoder-decoder. seerdb runs decoder-only models.")
    return config


def _read_processor(parts: Parts, family: Family, trust_remote_code: bool) -> Any:
    from transformers import AutoProcessor

    if not parts.processor.has_processor():
        raise InputError(
            f"Model '{parts.name}' has no processor files: {parts.processor.name} lacks a tokenizer or an image processor. "
            "Name the model that it was trained from, with --set processor=FOLDER or a Hub id."
        )
    whole, options = parts.processor, {"trust_remote_code": trust_remote_code, **family.processor_options}
    processor = AutoProcessor.from_pretrained(whole.name, revision=whole.commit, **options)
    for half, place in parts.own_halves.items():
        own_options = options if half == "image_processor" else {}
        setattr(processor, half, type(getattr(processor, half)).from_pretrained(place.name, **own_options))
    return processor


def _check_is_its_processor(parts: Parts, config: Any, processor: Any) -> None:
    """Another family's would give tokens that mean something else, and on a prompt with no image nothing would fail."""
    wanted = getattr(config, "image_token_id", None)
    given = {getattr(each, "image_token_id", None) for each in (processor, processor.tokenizer)} - {None}
    if given and wanted is not None and wanted not in given:
        raise InputError(
            f"The processor of {parts.processor.name} ({type(processor).__name__}) is not for model '{parts.model.name}' "
            f"({config.model_type}). Give the right one with --set processor=, or an adapter's base with base_model=."
        )


def generation_config(parts: Parts) -> dict[str, Any] | None:
    """What it sets, if it has one. An adapter's is its base's."""
    from transformers import GenerationConfig

    try:
        return GenerationConfig.from_pretrained(parts.model.name, revision=parts.model.commit).to_diff_dict()
    except (OSError, ValueError):
        return None


def with_sampling(settings: D, parts: Parts, family: Family, thinks: bool) -> D:
    """With the values that `decoding` stands for, which the run then stores."""
    resolved = settings.with_decoding(thinks)
    if resolved.decoding != "model":
        return resolved
    config = generation_config(parts)
    if settings.decoding is None and not (config or {}).get("do_sample"):
        config = (config or {}) | {"do_sample": True, **family.thinking_sampling}
    if config is None and settings.temperature is None:
        raise InputError(
            f"decoding=model needs the generation_config.json of '{parts.model.name}', which cannot be read. "
            "Give temperature, top_p and top_k yourself."
        )
    return resolved.with_checkpoints_own(config or {})
