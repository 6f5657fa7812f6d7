"""Models behind an OpenAI-compatible API: `openrouter:SLUG` and `openai:NAME`."""

import os
from typing import ClassVar
from urllib.parse import urlsplit

from pydantic import Field

from seerdb.core.errors import InputError
from seerdb.core.models import ModelInfo, Runner
from seerdb.core.settings import ModelSettings

# By prefix: the default address. The key is in PREFIX_API_KEY, and PREFIX_BASE_URL overrides the address.
SERVICES = {"openrouter": "https://openrouter.ai/api/v1", "openai": "https://api.openai.com/v1"}
_REPLY_TOKENS = 1024  # room for a model that reasons before it answers


class HostedSettings(ModelSettings):
    base_url: str | None = None
    temperature: float = Field(0.0, ge=0, le=2)
    max_output_tokens: int | None = Field(None, ge=1)
    concurrency: int = Field(8, ge=1, le=512)
    timeout: float = Field(120, gt=0)
    retries: int = Field(5, ge=0)
    max_cost: float | None = Field(None, ge=0)
    input_price: float | None = Field(None, ge=0, le=1e6)
    output_price: float | None = Field(None, ge=0, le=1e6)
    http_referer: str | None = Field(None, pattern=r"^[ -~]*$")
    x_title: str | None = Field(None, pattern=r"^[ -~]*$")

    operational: ClassVar[frozenset[str]] = frozenset(
        {"concurrency", "timeout", "retries", "max_cost", "input_price", "output_price", "http_referer", "x_title"}
    )


def is_hosted(name: str) -> bool:
    return ":" in name and name.partition(":")[0] in SERVICES


class HostedModel:
    def __init__(self, name: str, settings: HostedSettings) -> None:
        self.service, _, self.slug = name.partition(":")
        if not self.slug:
            raise InputError(f"Model '{name}' has no name after the colon. Write it as {self.service}:NAME.")
        base_url = settings.base_url or os.environ.get(f"{self.service.upper()}_BASE_URL") or SERVICES[self.service]
        self.base_url, self.key_variable = base_url.rstrip("/"), f"{self.service.upper()}_API_KEY"
        address = urlsplit(self.base_url)
        if address.username or address.password or address.query:
            raise InputError(
                f"base_url is stored with the run, so it cannot hold credentials. Put the key in {self.key_variable}."
            )
        if address.scheme not in ("http", "https") or not address.hostname:
            raise InputError(f"Setting base_url={base_url} is not valid: write it as http://HOST:PORT/v1.")
        self.settings = settings.model_copy(update={"base_url": self.base_url})
        identity = {
            "name": self.slug,
            **self.settings.model_dump(include={"base_url", "temperature", "max_output_tokens"}),
            **settings.declared(),
        }
        self.info = ModelInfo(name, identity, "hosted", reply_tokens=_REPLY_TOKENS)

    def open(self) -> Runner:
        from seerdb.runners.hosted.runner import HostedRunner

        key = os.environ.get(self.key_variable, "").strip()
        if not key and (self.service == "openrouter" or self.base_url == SERVICES["openai"]):
            local = " For a server of your own, add --set base_url=URL." if self.service == "openai" else ""
            raise InputError(f"Model '{self.info.name}' needs an API key: export {self.key_variable}=YOUR_KEY.{local}")
        if not key.isascii() or not key.isprintable():
            raise InputError(f"{self.key_variable} has characters that no key has. Set it again.")
        return HostedRunner(self.slug, self.settings, key, self.key_variable, self.service == "openrouter")
