"""A transformers checkpoint: its settings, its identity and its weights. torch is imported only when one is named."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator

from seerdb.core.errors import InputError, SeerdbError, first_few, first_line
from seerdb.core.models import ModelInfo, Runner, default_limit
from seerdb.core.requests import Generate, Score
from seerdb.core.settings import Added, D, DecodingSettings
from seerdb.runners.local.checkpoint_files import Adapter, CheckpointFiles, Location, find_files, full_name
from seerdb.runners.local.description import describe, generation_config
from seerdb.runners.local.families import Family
from seerdb.runners.spellings import AnswerTokens

if TYPE_CHECKING:
    from seerdb.runners.local.chat import Chat

log = logging.getLogger("seerdb")

# A release of any of these can change the pixels or the arithmetic.
_SHAPING_LIBRARIES = ("transformers", "torch", "torchvision", "pillow")


class LocalSettings(DecodingSettings):
    device: str = Field(
        "auto",
        description="Where the model runs: cpu, cuda, cuda:N or mps. auto takes the first GPU, or spreads a large model over all.",
    )
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = Field(
        "auto",
        description="The weights' precision. auto is bfloat16 on a GPU (float16 on one without it), and otherwise float32.",
    )
    attn_implementation: str | None = Field(
        None,
        description="transformers' attention for the vision encoder and the plain path. By default sdpa, for a known family.",
    )
    max_pixels: int | None = Field(
        None,
        ge=32 * 32,
        description="Larger images are scaled down to this many pixels. By default the processor's own limit holds.",
    )
    revision: str | None = Field(
        None, description="The branch, tag or commit of a model on the Hugging Face Hub. By default main."
    )
    trust_remote_code: bool = Field(False, description="Whether the checkpoint may run code from its own repository.")
    answer_tokens: AnswerTokens = Field(
        "spellings",
        description="What is scored for an option: all its spellings, the option as written, or the tokens of RECAP's authors.",
    )
    batch_tokens: int | None = Field(
        None,
        ge=1,
        description="The most padded tokens in one pass over prompts. By default 8,192 on a GPU, and 256 on a CPU.",
    )
    batch_replies: Annotated[int | None, Added(None)] = Field(
        None, ge=1, description="The most replies that are written at once. By default 256 on a GPU and 64 on a CPU."
    )
    base_model: Annotated[str | None, Added(None)] = Field(
        None,
        min_length=1,
        description="The folder or Hub id of an adapter's base. By default the one in its adapter_config.json.",
    )
    processor: Annotated[str | None, Added(None)] = Field(
        None,
        min_length=1,
        description="The folder or Hub id to take the tokenizer and image processor from, for a fine-tune that lacks them.",
    )

    # The last two only say where files are. What those hold is in the identity.
    operational: ClassVar[frozenset[str]] = frozenset(
        {"device", "batch_tokens", "batch_replies", "trust_remote_code", "base_model", "processor"}
    )

    @field_validator("base_model", "processor", mode="before")
    @classmethod
    def _found_from_anywhere(cls, given: Any) -> Any:
        return full_name(str(given)) if isinstance(given, str | Path) else given


def files_of(name: str, settings: LocalSettings, stored: dict[str, Any] | None) -> CheckpointFiles:
    return find_files(name, settings.revision, settings.base_model, settings.processor, stored)


class Checkpoint:
    """A Hub model, local folder or adapter, identified without reading its weights into memory."""

    def __init__(
        self,
        name: str,
        settings: LocalSettings,
        stored: dict[str, Any] | None = None,
        runs_here: bool = True,
        files: CheckpointFiles | None = None,
    ) -> None:
        """`stored` is the identity that a run began with. It goes on with that Hub commit and head.

        Unless it `runs_here`, this machine need not have its device.
        """
        stored = stored or {}
        self._files = files or files_of(name, settings, stored)
        device = resolve_device(settings.device) if runs_here else settings.device
        description = describe(self._files, settings.trust_remote_code, stored)
        self._processor, self._family = description.processor, description.family
        if self._family.two_way_images and "flash" in (settings.attn_implementation or ""):
            raise InputError(
                f"In {self._family.name} an image's tokens attend both ways, which {settings.attn_implementation} cannot do. "
                "Leave attn_implementation out."
            )
        from seerdb.runners.local.chat import Chat

        self._chat = Chat(self._processor, self._family, settings.answer_tokens, settings.thinking)
        self.settings = with_sampling(settings, self._files, self._family, self._chat.thinks).model_copy(
            update={
                "dtype": default_dtype(device) if settings.dtype == "auto" else settings.dtype,
                "attn_implementation": settings.attn_implementation or ("sdpa" if self._family.packs else None),
            }
        )
        self.info = info_of(name, self._identity(stored), device, self._family, self.settings, self._chat)
        self.info.takes_video = self._chat.takes_video

    def _identity(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        libraries = (*_SHAPING_LIBRARIES, "peft") if self._files.adapter else _SHAPING_LIBRARIES
        identity = {
            **self._files.identity,
            "family": self._family.name,
            **self.settings.model_dump(include={"dtype", "attn_implementation", "max_pixels", "answer_tokens"}),
            "processor": image_settings(self._processor),
            "libraries": library_versions(libraries),
            **self.settings.model_dump(include={"thinking"}, exclude_none=True),
            **self._chat.identity,
            **self.settings.declared(),
        }
        if self.settings.dtype != "float32" and (not stored or "head" in stored):
            identity["head"] = "float32"
        return identity

    def open(self) -> Runner:
        from seerdb.runners.local.runner import LocalRunner

        if not self._family.packs:
            log.warning(f"seerdb knows no family of '{self.info.name}', so it takes the plain path, which is slower.")
        limits = self.settings.model_dump(include={"max_pixels", "batch_tokens", "batch_replies"})
        float32_head = "head" in self.info.identity
        return LocalRunner(
            self.load_model(), self._processor, self._chat, self._family, **limits, float32_head=float32_head
        )

    def load_model(self) -> Any:
        spread = self.settings.device == "auto" and self.info.device == "cuda"
        placing = self._device_map if spread else lambda: self.info.device
        model = load_weights("AutoModelForImageTextToText", self._files.model, self.settings, self.info.device, placing)
        if getattr(model, "peft_config", None):  # transformers applies one that it finds, without any check
            raise InputError(
                f"Model '{self._files.model.name}' holds both whole weights and an adapter, which may already be merged into them. "
                "Put each in a folder of its own, and give the one that you mean."
            )
        return (self._adapted(model, self._files.adapter) if self._files.adapter else model).eval()

    def _adapted(self, base: Any, adapter: Adapter) -> Any:
        from seerdb.runners.local import adapters

        files, tokens = self._files, base.get_input_embeddings().num_embeddings
        model = adapters.merged(base, adapter, files.model)
        adapters.check_base(adapter, files.model)
        has_bases_tokenizer = files.own_components.get("tokenizer", files.processor) == files.model
        added = len(model.get_input_embeddings().weight) - tokens
        if added > 0 and has_bases_tokenizer and not self.settings.processor:
            raise InputError(
                f"Adapter '{adapter.name}' has embeddings for {added:,} more tokens than its base, and no tokenizer. "
                "Save the one that it was trained with beside it, or name it with --set processor=."
            )
        return model

    def _device_map(self) -> str:
        """The first card if the model takes at most two thirds of it. Spreading one that fits only adds transfers."""
        import torch

        size = weight_bytes(self._files.model, self.settings.dtype, self.settings.trust_remote_code)
        return "cuda:0" if size <= torch.cuda.mem_get_info(0)[0] * 2 / 3 else "auto"


def weight_bytes(location: Location, dtype: str, trusts: bool) -> int:
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText

    with torch.device("meta"):
        config = AutoConfig.from_pretrained(location.name, revision=location.commit, trust_remote_code=trusts)
        outline = AutoModelForImageTextToText.from_config(config, trust_remote_code=trusts)
    return int(outline.num_parameters() * getattr(torch, dtype).itemsize)


def with_sampling(settings: D, files: CheckpointFiles, family: Family, thinks: bool) -> D:
    """With the values that `decoding` stands for, which the run then stores."""
    resolved = settings.with_decoding(thinks)
    if resolved.decoding != "model":
        return resolved
    config = generation_config(files)
    if settings.decoding is None and not (config or {}).get("do_sample"):
        config = (config or {}) | {"do_sample": True, **family.thinking_sampling}
    if config is None and settings.temperature is None:
        raise InputError(
            f"decoding=model needs the generation_config.json of '{files.model.name}', which cannot be read. "
            "Give temperature, top_p and top_k yourself."
        )
    return resolved.with_checkpoints_own(config or {})


def image_settings(processor: Any) -> dict[str, Any]:
    """For an identity."""
    return json.loads(processor.image_processor.to_json_string())


def info_of(
    name: str, identity: dict[str, Any], device: str, family: Family, settings: DecodingSettings, chat: "Chat"
) -> ModelInfo:
    return ModelInfo(
        name,
        identity,
        device,
        box_format=family.box_format,
        writes_boxes=family.writes_boxes,
        reply_tokens=default_limit(chat.thinks),
        sampling=settings.sampling(),
        thinks=chat.thinks,
        needs_for_conversation={} if chat.takes_conversations else dict.fromkeys([Generate, Score], "a chat template"),
    )


def library_versions(libraries: Iterable[str] = _SHAPING_LIBRARIES) -> dict[str, str]:
    return {library: ".".join(version(library).split(".")[:2]) for library in libraries}


def load_weights(
    auto_class: str, location: Location, settings: LocalSettings, device: str, device_map: Callable[[], str]
) -> Any:
    import torch
    import transformers

    transformers.logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    kernels = logging.getLogger("transformers.integrations.hub_kernels")
    kernels.setLevel(logging.WARNING)
    kernels.addFilter(_pass_on_slow_kernels)
    try:
        model, report = getattr(transformers, auto_class).from_pretrained(
            location.name,
            revision=location.commit,
            trust_remote_code=settings.trust_remote_code,
            dtype=getattr(torch, settings.dtype),
            attn_implementation=settings.attn_implementation,
            device_map=device_map(),
            output_loading_info=True,
        )
    except torch.OutOfMemoryError:
        raise SeerdbError(
            f"Model '{location.name}' does not fit on {device}. Free the card, or use device=auto with more."
        ) from None
    except Exception as error:
        raise InputError(f"The weights of '{location.name}' cannot be loaded: {first_line(error)}") from None
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"Model '{location.name}' lacks weights for {first_few(missing)}, which would be random. "
            "Download or save the checkpoint again."
        )
    elsewhere = sum(each.numel() for each in model.parameters() if each.device.type != torch.device(device).type)
    if elsewhere:
        log.warning(
            f"{elsewhere / model.num_parameters():.0%} of the weights of '{location.name}' do not fit on {device}. They are "
            "offloaded to the CPU or the disk, which makes every pass much slower. Free the cards, or use more of them."
        )
    return model


def _pass_on_slow_kernels(record: logging.LogRecord) -> bool:
    """Of transformers' warnings, which are otherwise silenced, this one is for users."""
    if "falling back" in record.getMessage():
        log.warning(record.getMessage())
    return record.levelno > logging.WARNING


def resolve_device(device: str) -> str:
    import torch

    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", device):
        raise InputError(f"Setting device={device} is not valid: use auto, cpu, cuda, cuda:N or mps.")
    if device.startswith("cuda") and int(device.partition(":")[2] or 0) >= (cards := torch.cuda.device_count()):
        raise InputError(
            f"Setting device={device} needs a GPU, and PyTorch sees {cards or 'none'}. "
            "Use device=cpu, or check the driver and CUDA_VISIBLE_DEVICES."
        )
    if device == "mps" and not torch.backends.mps.is_available():
        raise InputError("Setting device=mps needs an Apple GPU, and PyTorch sees none. Use device=cpu.")
    return device


def default_dtype(device: str) -> str:
    """On this machine."""
    import torch

    if not resolve_device(device).startswith("cuda"):
        return "float32"
    return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
