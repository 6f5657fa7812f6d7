"""`vllm:NAME` and `sglang:NAME`: their settings, and their identity, which comes from the checkpoint's small files.

No server is started or asked until there is something to compute.
"""

import shlex
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator

from seerdb.core.errors import InputError
from seerdb.core.models import Runner
from seerdb.core.settings import Added, DecodingSettings
from seerdb.runners.hosted.model import checked_url, split_name
from seerdb.runners.hosted.retries import ConnectionSettings
from seerdb.runners.local.checkpoint import LocalSettings, image_settings, info_of, library_versions, with_sampling
from seerdb.runners.local.checkpoint_files import (
    ADAPTER_CONFIG,
    CheckpointFiles,
    Location,
    files_revision,
    find_files,
    full_name,
    hub_config,
    matching,
    weight_files,
)
from seerdb.runners.local.description import describe, generation_config
from seerdb.runners.served.vllm_command import (
    find_command,
    find_installed,
    not_installed,
    options_in,
    shaping_arguments,
)
from seerdb.runners.spellings import AnswerTokens

SERVERS = ("vllm", "sglang")


def is_served(name: str) -> bool:
    return ":" in name and name.partition(":")[0] in SERVERS


def _as_local(setting: str) -> str | None:
    return LocalSettings.model_fields[setting].description


class ServedSettings(DecodingSettings, ConnectionSettings):
    base_url: str | None = Field(
        None,
        description="The address of each server, between commas, with or without /v1. It may change on a resume. "
        "Without it, seerdb starts the installed vLLM.",
    )
    dtype: Annotated[Literal["auto", "float32", "bfloat16", "float16"], Added("auto")] = Field(
        "auto", description=f"{_as_local('dtype')} Only for a vLLM that seerdb starts."
    )
    server_args: Annotated[str | None, Added(None)] = Field(
        None,
        description="Further arguments of a vLLM that seerdb starts, as a shell would take them. "
        "Any that may change an answer makes it another model.",
    )
    checkpoint: str | None = Field(
        None,
        min_length=1,
        description="The Hub id or folder that the server loaded, where the model's name is only an alias or a LoRA adapter's.",
    )
    revision: str | None = Field(
        None,
        description="The branch, tag or commit of a model on the Hugging Face Hub. Give a server of your own the same --revision.",
    )
    base_model: str | None = Field(None, description=_as_local("base_model"))
    processor: str | None = Field(None, description=_as_local("processor"))
    trust_remote_code: bool = Field(False, description=_as_local("trust_remote_code"))
    max_pixels: int | None = Field(None, ge=32 * 32, description=_as_local("max_pixels"))
    answer_tokens: AnswerTokens = Field("spellings", description=_as_local("answer_tokens"))
    concurrency: int = Field(32, ge=1, le=512, description="How many requests are sent at once, for each server.")
    timeout: float = Field(
        1800,
        gt=0,
        description="The seconds that one attempt at a request may take, which must allow for a long thought on a busy server.",
    )

    # A cluster's job gets another host each time, so the addresses are no part of the model. Nor are the last two, which
    # only say where files are. Those of the server's arguments that matter are in the identity.
    operational: ClassVar[frozenset[str]] = ConnectionSettings.operational | {
        "base_url",
        "server_args",
        "trust_remote_code",
        "base_model",
        "processor",
    }

    @field_validator("base_url", mode="before")
    @classmethod
    def _as_one_text(cls, given: Any) -> Any:
        return ",".join(map(str, given)) if isinstance(given, list | tuple) else given

    @field_validator("server_args", mode="before")
    @classmethod
    def _as_a_command_line(cls, given: Any) -> Any:
        text = shlex.join(map(str, given)) if isinstance(given, list | tuple) else given
        if isinstance(text, str):
            options_in(text)
        return text or None


class ServedModel:
    def __init__(self, name: str, settings: ServedSettings, stored: dict[str, Any] | None = None) -> None:
        """`stored` is the identity that a run began with. It goes on with that Hub commit.

        Where vLLM is missing, a run that started it keeps its release and dtype, so that only new work is refused.
        """
        from seerdb.runners.local.chat import Chat

        stored = stored or {}
        self.kind, self.served_name, self.key_variable = split_name(name)
        self.addresses = _addresses(name, settings, self.key_variable)
        release = stored.get("libraries", {}).get("vllm")
        is_missing = release and not find_command()
        self.installed = None if self.addresses or is_missing else find_installed(name)  # which is to be started
        self.checkpoint = full_name(settings.checkpoint or self.served_name)
        on_hub = None if Path(self.checkpoint).is_dir() else self.checkpoint
        pinned = stored.get("checkpoint", stored) if stored.get("hub_id") == on_hub else None
        if self.addresses:
            files = _find_files(self.checkpoint, settings, pinned)
        else:
            files = find_files(self.checkpoint, settings.revision, settings.base_model, settings.processor, pinned)
        self.files = files
        described = describe(files, settings.trust_remote_code, stored)
        self.config, self.processor, self.family = described.config, described.processor, described.family

        self.chat = Chat(self.processor, self.family, settings.answer_tokens, settings.thinking)
        settings = with_sampling(settings, files, self.family, self.chat.thinks)
        others = {key: full_name(given) for key in ("base_model", "processor") if (given := getattr(settings, key))}
        if not self.addresses and settings.dtype == "auto":
            others["dtype"] = self.installed.default_dtype() if self.installed else stored["dtype"]
        self.settings = settings.model_copy(
            update={"base_url": ",".join(self.addresses) or None, "checkpoint": self.checkpoint, **others}
        )
        identity = {
            "server": self.kind,
            "name": self.served_name,
            "hub_id": on_hub,
            "checkpoint": files.identity,  # not as "weights": nothing shows that the server has these
            "family": self.family.name,
            **settings.model_dump(include={"max_pixels", "answer_tokens", "thinking"}),
            "processor": image_settings(self.processor),
            "libraries": library_versions(["pillow"]),  # which resizes the views here
            **self.chat.identity,
            **settings.declared(),
        }
        if not self.addresses:
            identity = self._with_what_is_loaded(identity, self.installed.release if self.installed else release)
        self.info = info_of(name, identity, "hosted", self.family, settings, self.chat)

    def _with_what_is_loaded(self, identity: dict[str, Any], release: str) -> dict[str, Any]:
        """seerdb knows the weights of a server that it starts, and how they are run."""
        known = {key: value for key, value in identity.items() if key not in ("name", "checkpoint")}
        libraries = library_versions(["pillow", "peft"] if self.files.adapter else ["pillow"])
        known |= {**self.files.identity, "dtype": self.settings.dtype}
        known["libraries"] = {"vllm": release, **libraries}
        if shaping := shaping_arguments(self.settings.server_args):
            known["server_args"] = shaping
        return known

    def stop_ids(self) -> list[int]:
        if (config := generation_config(self.files)) is not None:
            return self.chat.stop_ids(config.get("eos_token_id"))
        return self.chat.stop_ids(getattr(self.config.get_text_config(), "eos_token_id", None))

    def open(self) -> Runner:
        from seerdb.runners.served.runner import ServedRunner

        if not self.addresses and not self.installed:
            raise not_installed(self.info.name)
        return ServedRunner(self)


def _addresses(model: str, settings: ServedSettings, key_variable: str) -> list[str]:
    """Each server's root, since some of its routes lie outside /v1."""
    given = [part.strip() for part in (settings.base_url or "").split(",") if part.strip()]
    # An empty one is more likely a variable that was not set than a wish for a server here.
    if not given and (settings.base_url is not None or not model.startswith("vllm:")):
        raise InputError(f"Model '{model}' needs its server's address. Add --set base_url=http://HOST:PORT.")
    if given and (idle := "server_args" if settings.server_args else "dtype" if settings.dtype != "auto" else None):
        raise InputError(
            f"Setting {idle} is for a vLLM that seerdb starts, and cannot change the server at base_url. Leave one of them out."
        )
    return list(dict.fromkeys(checked_url(url, key_variable).removesuffix("/v1") for url in given))


def _find_files(name: str, settings: ServedSettings, stored: dict[str, Any] | None) -> CheckpointFiles:
    """As the local runner finds them, except that a folder needs no weights."""
    folder = Path(name)
    if (folder / "config.json").is_file() and not weight_files(folder) and not (folder / ADAPTER_CONFIG).is_file():
        files = matching(folder, ("*.json", "*.jinja", "*.model", "*.txt", "*.py"))
        return CheckpointFiles(name, Location(name), Location(name), {"files": files_revision(files)})
    if not folder.is_dir() and not stored:
        try:
            hub_config(name, settings.revision)
        except InputError as error:
            raise InputError(
                f"seerdb needs the tokenizer and processor of the served model. {error} If that is only the server's name "
                "for it, add --set checkpoint=HUB_ID or FOLDER."
            ) from None
    return find_files(name, settings.revision, settings.base_model, settings.processor, stored)
