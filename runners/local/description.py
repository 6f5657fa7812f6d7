"""Reading what a checkpoint says of itself: its config, processor and family. No weights are read."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from seerdb.core.errors import InputError, first_line
from seerdb.core.hashing import digest
from seerdb.runners.local.checkpoint_files import CheckpointFiles, Location
from seerdb.runners.local.families import FAMILIES, OTHER, Family, check_installed


@dataclass(frozen=True)
class Description:
    """What can be read of a checkpoint without its weights."""

    config: Any
    processor: Any
    family: Family


def describe(files: CheckpointFiles, trust_remote_code: bool, stored: Mapping[str, Any]) -> Description:
    """`stored` is the identity that a run began with. It goes on with no family if it had none."""
    import transformers

    transformers.logging.set_verbosity_error()
    try:
        config = _read_config(files.model, trust_remote_code)
        family = OTHER if stored.get("family") == OTHER.name else FAMILIES.get(config.model_type, OTHER)
        processor = _read_processor(files, family, trust_remote_code)
    except (OSError, ValueError, ImportError, KeyError, TypeError) as error:
        if "trust_remote_code" in str(error):
            raise InputError(
                f"Model '{files.name}' needs to run code from its repository. If you trust it, add "
                "--set trust_remote_code=true; for InternVL, use an -HF checkpoint."
            ) from None
        raise InputError(f"Model '{files.name}' cannot be read: {first_line(error)}") from None
    if not hasattr(processor, "image_processor") or not hasattr(processor, "tokenizer"):
        raise InputError(f"Model '{files.name}' has no processor files. Save the processor beside the weights.")
    if (files.processor != files.model or files.own_components) and is_anothers_processor(config, processor):
        raise InputError(
            f"The processor of {files.processor.name} ({type(processor).__name__}) is not for model '{files.model.name}' "
            f"({config.model_type}). Give the right one with --set processor=, or an adapter's base with base_model=."
        )
    return Description(config, processor, family)


def _read_config(location: Location, trust_remote_code: bool) -> Any:
    import transformers
    from transformers import CONFIG_MAPPING, MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoConfig, PreTrainedConfig

    written = PreTrainedConfig.get_config_dict(location.name, revision=location.commit)[0]
    model_type, has_code = written.get("model_type"), "AutoConfig" in written.get("auto_map", {})
    if model_type and not (has_code and trust_remote_code):
        check_installed(model_type)
    if model_type and model_type not in CONFIG_MAPPING and not has_code:
        raise InputError(
            f"Model '{location.name}' is of type '{model_type}', which transformers {transformers.__version__} does not have. "
            "If a later release has it, upgrade seerdb and transformers; else serve it, and use openai:NAME."
        )
    config = AutoConfig.from_pretrained(location.name, revision=location.commit, trust_remote_code=trust_remote_code)
    remote = "AutoModelForImageTextToText" in getattr(config, "auto_map", {})
    if type(config) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not remote:
        raise InputError(
            f"Model '{location.name}' ({config.model_type}) does not take images, or not through transformers' "
            "AutoModelForImageTextToText. Choose a vision-language model; for InternVL, an -HF checkpoint."
        )
    if getattr(config, "is_encoder_decoder", False):
        raise InputError(f"Model '{location.name}' is an encoder-decoder. seerdb runs decoder-only models.")
    return config


def _read_processor(files: CheckpointFiles, family: Family, trust_remote_code: bool) -> Any:
    if not files.processor.has_processor():
        raise InputError(
            f"Model '{files.name}' has no processor files: {files.processor.name} lacks a tokenizer or an image processor. "
            "Name the model that it was trained from, with --set processor=FOLDER or a Hub id."
        )
    options = {"trust_remote_code": trust_remote_code, **family.processor_options}
    return _processor_in(files.processor, tuple(files.own_components.items()), digest(files.identity), **options)


@lru_cache(maxsize=2)
def _processor_in(whole: Location, components: tuple[tuple[str, Location], ...], _contents: str, **options: Any) -> Any:
    """Kept while the files' contents stay the same, since every run of a sweep identifies its model."""
    from transformers import AutoProcessor

    processor = AutoProcessor.from_pretrained(whole.name, revision=whole.commit, **options)
    for component, location in components:
        own_options = options if component == "image_processor" else {}
        setattr(processor, component, type(getattr(processor, component)).from_pretrained(location.name, **own_options))
    return processor


def is_anothers_processor(config: Any, processor: Any) -> bool:
    """Another family's would give tokens that mean something else, and on a prompt with no image nothing would fail."""
    wanted = getattr(config, "image_token_id", None)
    given = {getattr(each, "image_token_id", None) for each in (processor, processor.tokenizer)}
    given.update(getattr(processor, "image_token_ids", None) or ())  # Molmo2's placeholder expands to others
    given.discard(None)
    return bool(given) and wanted is not None and wanted not in given


def generation_config(files: CheckpointFiles) -> dict[str, Any] | None:
    """What it sets, if it has one. An adapter's is its base's."""
    from transformers import GenerationConfig

    try:
        return GenerationConfig.from_pretrained(files.model.name, revision=files.model.commit).to_diff_dict()
    except (OSError, ValueError):
        return None
