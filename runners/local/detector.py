"""A zero-shot object detector as a model. Its prompt is one name, and its reply is that name's best boxes as JSON."""

import json
from typing import Any

from seerdb.core.errors import InputError, first_line
from seerdb.core.models import ModelInfo, Runner
from seerdb.runners.local.checkpoint import LocalSettings, library_versions, load_weights, resolve_device
from seerdb.runners.local.checkpoint_files import Parts

_AUTO_CLASS = "AutoModelForZeroShotObjectDetection"
_TAKEN = {"device", "revision", "trust_remote_code", "version"}
# A further model inherits these from a run's own, for which they were meant. Half precision would move boxes by pixels.
_FIXED = {"dtype": "float32", "attn_implementation": None, "batch_tokens": None, "batch_replies": None}
_STORED = {"answer_tokens": "option", "decoding": "greedy"}  # as its runs have always had them


def is_detector(parts: Parts) -> bool:
    from transformers import PreTrainedConfig
    from transformers.models.auto.modeling_auto import MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES as known

    try:
        written = PreTrainedConfig.get_config_dict(parts.model.name, revision=parts.model.commit)[0]
        return written.get("model_type") in known or _AUTO_CLASS in written.get("auto_map", {})
    except (OSError, ValueError, TypeError):
        return False  # and reading it as any other model says what is wrong


class Detector:
    def __init__(self, parts: Parts, settings: LocalSettings, runs_here: bool = True) -> None:
        import transformers

        name, self._parts = parts.name, parts
        given = {key for key, value in settings.model_dump(exclude_defaults=True).items() if value != _STORED.get(key)}
        for key in sorted(given - _TAKEN - _FIXED.keys()):
            raise InputError(f"Model '{name}' is an object detector, and takes no setting {key}. Leave it out.")
        if parts.adapter:
            raise InputError(f"'{name}' is an adapter of an object detector. Merge it into its base, and give that.")
        self.settings = settings.model_copy(update=_FIXED | _STORED)
        transformers.logging.set_verbosity_error()
        try:
            self._processor: Any = transformers.AutoProcessor.from_pretrained(
                parts.processor.name, revision=parts.processor.commit, trust_remote_code=settings.trust_remote_code
            )
            image_processor = json.loads(self._processor.image_processor.to_json_string())
        except (OSError, ValueError, ImportError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"The processor of detector '{name}' cannot be read: {first_line(error)}") from None
        identity = {
            **parts.identity,
            "family": "detector",
            "processor": image_processor,
            "libraries": library_versions(),
            **settings.declared(),
        }
        device = resolve_device(settings.device) if runs_here else settings.device
        self.info = ModelInfo(name, identity, device, "pixels", writes_boxes=False, scores=False, detects=True)

    def open(self) -> Runner:
        from seerdb.runners.local.detecting import DetectorRunner

        model = load_weights(_AUTO_CLASS, self._parts.model, self.settings, self.info.device, lambda: self.info.device)
        return DetectorRunner(model.eval(), self._processor)
