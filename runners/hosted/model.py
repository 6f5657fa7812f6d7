"""Models behind an OpenAI-compatible API: `openrouter:SLUG` and `openai:NAME`."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import Field, JsonValue

from seerdb.core.errors import InputError
from seerdb.core.models import BoxFormat, ModelInfo, Runner, default_limit
from seerdb.core.settings import Added, DecodingSettings
from seerdb.runners import spellings
from seerdb.runners.hosted.retries import ConnectionSettings

# What extra_body cannot hold, with the setting to use instead, where there is one.
_RESERVED = {
    **dict.fromkeys(("model", "models", "messages", "stream", "n", "logprobs", "top_logprobs")),
    **dict.fromkeys(("max_tokens", "max_completion_tokens"), "max_output_tokens"),
    "temperature": "temperature",
    "seed": "sampling_seed",
}
# By prefix. The key is in PREFIX_API_KEY, and PREFIX_BASE_URL overrides the address.
_DEFAULT_ADDRESSES = {"openrouter": "https://openrouter.ai/api/v1", "openai": "https://api.openai.com/v1"}
_THINKING_SECONDS = 1800.0  # the default timeout, where a reply may reach the limit for thinking
_ALWAYS_IN_IDENTITY = {"base_url", "temperature", "max_output_tokens"}
_BOX_FORMATS: dict[str, BoxFormat] = {
    r"qwen[-_]?2[-_.]?5[-_]?vl": "pixels",
    r"internvl": "tagged",
    r"gemini|(?<!pali)gemma": "box_2d",
}

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


def _by_template(thinks: bool) -> dict[str, Any]:
    return {"chat_template_kwargs": {"enable_thinking": thinks}}


def _by_effort(thinks: bool) -> dict[str, Any]:
    return {"reasoning_effort": "medium" if thinks else "none"}


@dataclass(frozen=True)
class Service:
    """How services differ, as far as their address tells. A new one is an entry in `_BY_DOMAIN`."""

    thinking: Callable[[bool], dict[str, Any]]  # the parameters that turn it on or off
    limit: str = "max_tokens"  # the name to try first for a reply's limit
    ignores: tuple[str, ...] = ()  # settings that it takes and does not follow
    # The parameters that have it go on from a last message of the assistant's. None if it would begin another.
    continuing: dict[str, bool] | None = None


OPENROUTER = Service(lambda thinks: {"reasoning": {"enabled": thinks}}, continuing={})
# As vLLM, SGLang and llama.cpp.
OTHER = Service(_by_template, continuing={"continue_final_message": True, "add_generation_prompt": False})
_BY_DOMAIN = {
    "openrouter.ai": OPENROUTER,
    "api.openai.com": Service(_by_effort, "max_completion_tokens"),
    "openai.azure.com": Service(_by_effort),
    "cognitiveservices.azure.com": Service(_by_effort),
    "services.ai.azure.com": Service(_by_effort),
    "googleapis.com": Service(_by_effort),
    "api.anthropic.com": Service(
        lambda thinks: {"thinking": {"type": "adaptive" if thinks else "disabled"}},
        ignores=("sampling_seed", "reasoning_effort"),
        continuing={},
    ),
}
# Where the service names its models. On Azure and Vertex, users name their deployments and may put any model behind one.
_PUBLIC = (
    "openrouter.ai",
    "api.openai.com",
    "api.anthropic.com",
    "generativelanguage.googleapis.com",
    "api.mistral.ai",
    "api.x.ai",
    "api.groq.com",
    "api.deepseek.com",
    "api.together.xyz",
    "dashscope.aliyuncs.com",
    "dashscope-intl.aliyuncs.com",
)


def _is_within(base_url: str, domain: str) -> bool:
    return f".{urlsplit(base_url).hostname}".endswith(f".{domain}")


def service_at(base_url: str) -> Service:
    return next((service for domain, service in _BY_DOMAIN.items() if _is_within(base_url, domain)), OTHER)


class HostedSettings(ConnectionSettings, DecodingSettings):
    base_url: str | None = Field(
        None,
        description="The API's address, as http://HOST:PORT/v1. By default OPENAI_BASE_URL or OPENROUTER_BASE_URL, or the service's own.",
    )
    # Not Added: every release has stored it.
    temperature: float = Field(
        0.0, ge=0, le=2, description="The temperature of replies. Above 0, their tokens are sampled."
    )
    max_output_tokens: int | None = Field(
        None, ge=1, description="The most tokens in any reply, reasoning included. It overrides the method's limits."
    )
    adapt_limit: Annotated[bool, Added(False)] = Field(
        True,
        description="Whether the default limit of a reply is raised for a model that reasons, and left out if the service refuses it.",
    )
    reasoning_effort: Annotated[Effort | None, Added(None)] = Field(
        None,
        description="How much the model should reason, for a service that takes an effort. By default none is sent.",
    )
    chat_template_kwargs: Annotated[dict[str, JsonValue] | None, Added(None)] = Field(
        None, description="A JSON object of keywords for the chat template, for a server that applies one."
    )
    extra_body: Annotated[dict[str, JsonValue] | None, Added(None)] = Field(
        None,
        description="A JSON object that is merged into each request. It is stored with the run, so it cannot hold a secret.",
    )
    max_pixels: Annotated[int | None, Added(None)] = Field(
        None, ge=1, description="Larger images are scaled down to this many pixels, and sent as PNG."
    )
    answer_tokens: Annotated[Literal["spellings", "option"], Added("option")] = Field(
        "spellings",
        description="What is scored for an option: all of its spellings that the service lists, or the option as written.",
    )
    served_as: Annotated[str | None, Added(None)] = Field(
        None, min_length=1, description="The server's own name for the model, where that is another."
    )
    max_cost: float | None = Field(
        None,
        ge=0,
        description="The dollars that the run may spend, over all resumes. Requests already sent may take it a little past.",
    )
    input_price: float | None = Field(
        None, ge=0, le=1e6, description="Dollars per million input tokens, for a service that reports no cost."
    )
    output_price: float | None = Field(
        None, ge=0, le=1e6, description="Dollars per million output tokens, for a service that reports no cost."
    )
    http_referer: str | None = Field(
        None,
        pattern=r"^[ -~]*$",
        description="The address that OpenRouter attributes the requests to (its HTTP-Referer header).",
    )
    x_title: str | None = Field(
        None,
        pattern=r"^[ -~]*$",
        description="The name that OpenRouter attributes the requests to (its X-Title header).",
    )

    operational: ClassVar[frozenset[str]] = ConnectionSettings.operational | {
        "served_as",
        "max_cost",
        "input_price",
        "output_price",
        "http_referer",
        "x_title",
    }

    def asks_to_think(self) -> bool | None:
        """None if no setting says."""
        stated: dict[str, bool] = {}
        if self.thinking:
            stated["thinking"] = self.thinking == "on"
        if self.reasoning_effort:
            stated["reasoning_effort"] = self.reasoning_effort != "none"
        if isinstance(switch := (self.chat_template_kwargs or {}).get("enable_thinking"), bool):
            stated["chat_template_kwargs"] = switch
        if len(set(stated.values())) > 1:
            raise InputError(f"Settings {' and '.join(stated)} disagree on whether the model thinks. Leave one out.")
        return next(iter(stated.values()), None)


def is_hosted(name: str) -> bool:
    return ":" in name and name.partition(":")[0] in _DEFAULT_ADDRESSES


def _box_format_of(slug: str) -> BoxFormat:
    return next((form for pattern, form in _BOX_FORMATS.items() if re.search(pattern, slug, re.I)), "thousandths")


class HostedModel:
    def __init__(self, name: str, settings: HostedSettings) -> None:
        self.service, self.slug, self.key_variable = split_name(name)
        base_url = (
            settings.base_url or os.environ.get(f"{self.service.upper()}_BASE_URL") or _DEFAULT_ADDRESSES[self.service]
        )
        self.base_url = checked_url(base_url, self.key_variable)
        asked = settings.asks_to_think()
        thinks = "thinking" in self.slug.lower() if asked is None else asked
        self.settings = settings = settings.with_decoding(thinks).model_copy(update={"base_url": self.base_url})
        if thinks and "timeout" not in settings.model_fields_set:
            settings.timeout = _THINKING_SECONDS
        self._check(settings)
        limit = default_limit(thinks)
        self.info = ModelInfo(
            name, self._identity(), "hosted", _box_format_of(self.slug), reply_tokens=limit, thinks=thinks
        )
        self.info.is_public = self.service == "openrouter" or any(_is_within(self.base_url, each) for each in _PUBLIC)
        self.info.takes_begun_answers = self._goes_on_from_an_answer()
        self.info.adapts_limit = settings.adapt_limit and not settings.max_output_tokens

    def _goes_on_from_an_answer(self) -> bool:
        """One that does not would take it for a finished turn, with nothing in its reply to show that."""
        if self.service == "openrouter":
            return not self.slug.startswith("openai/")
        service = service_at(self.base_url)
        return service.continuing is not None and not (service is OTHER and self.info.is_public)

    def _identity(self) -> dict[str, Any]:
        """A setting that a later release added enters only where it is given."""
        settings = self.settings
        later = settings.former_values().keys() - settings.operational - {"version", "answer_tokens", "adapt_limit"}
        given = settings.without_additions(settings.model_dump(include=_ALWAYS_IN_IDENTITY | later))
        rule = {"spellings": spellings.VERSION} if settings.answer_tokens == "spellings" else {}
        return {"name": self.slug, **given, **rule, **settings.declared()}

    def _check(self, settings: HostedSettings) -> None:
        if reserved := (settings.extra_body or {}).keys() & _RESERVED.keys():
            name = min(reserved)
            advice = f"Use the setting {_RESERVED[name]}." if _RESERVED[name] else "Leave it out."
            raise InputError(f"extra_body cannot hold '{name}', which seerdb decides. {advice}")
        if "temperature" not in settings.model_fields_set and settings.decoding == "greedy":
            settings.model_copy(update={"temperature": None}).sampling()  # refuses what greedy decoding would ignore

    def open(self) -> Runner:
        from seerdb.runners.hosted.runner import HostedRunner

        key = key_in(self.key_variable)
        if not key and (self.service == "openrouter" or self.base_url == _DEFAULT_ADDRESSES["openai"]):
            local = " For a server of your own, add --set base_url=URL." if self.service == "openai" else ""
            raise InputError(f"Model '{self.info.name}' needs an API key: export {self.key_variable}=YOUR_KEY.{local}")
        return HostedRunner(self, key)


def split_name(name: str) -> tuple[str, str, str]:
    """The prefix, the server's name for the model, and the variable that holds the key."""
    prefix, _, rest = name.partition(":")
    if not rest:
        raise InputError(f"Model '{name}' has no name after the colon. Write it as {prefix}:NAME.")
    return prefix, rest, f"{prefix.upper()}_API_KEY"


def checked_url(base_url: str, key_variable: str) -> str:
    with suppress(ValueError):  # from an address or a port that cannot be read
        address = urlsplit(base_url)
        if address.username or address.password or address.query:
            raise InputError(
                f"base_url is stored with the run, so it cannot hold credentials. Put the key in {key_variable}."
            )
        if address.scheme in ("http", "https") and address.hostname and address.port != 0:
            return base_url.rstrip("/")
    raise InputError(f"Setting base_url={base_url} is not valid: write it as http://HOST:PORT/v1.")


def key_in(variable: str) -> str:
    """Empty if the environment has none."""
    key = os.environ.get(variable, "").strip()
    if not key.isascii() or not key.isprintable():
        raise InputError(f"{variable} has characters that no key has. Set it again.")
    return key
