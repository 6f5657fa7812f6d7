"""The settings of `vllm:NAME` and `sglang:NAME`."""

from typing import Any, ClassVar

from pydantic import Field, field_validator

from seerdb.core.settings import DecodingSettings
from seerdb.runners.hosted.connection import ConnectionSettings
from seerdb.runners.spellings import AnswerTokens

SERVERS = ("vllm", "sglang")


def is_served(name: str) -> bool:
    return ":" in name and name.partition(":")[0] in SERVERS


class ServedSettings(DecodingSettings, ConnectionSettings):
    base_url: str | None = None  # one or more, between commas
    checkpoint: str | None = Field(None, min_length=1)
    revision: str | None = None
    base_model: str | None = None
    processor: str | None = None
    trust_remote_code: bool = False
    max_pixels: int | None = Field(None, ge=32 * 32)
    answer_tokens: AnswerTokens = "spellings"
    concurrency: int = Field(32, ge=1, le=512)  # for each server
    timeout: float = Field(1800, gt=0)  # a long thought on a busy server

    # A cluster's job gets another host each time, so the addresses are no part of the model. Nor are the last two, which
    # only say where files are.
    operational: ClassVar[frozenset[str]] = ConnectionSettings.operational | {
        "base_url",
        "trust_remote_code",
        "base_model",
        "processor",
    }

    @field_validator("base_url", mode="before")
    @classmethod
    def _as_one_text(cls, given: Any) -> Any:
        return ",".join(map(str, given)) if isinstance(given, list | tuple) else given
