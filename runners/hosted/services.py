"""How services differ, as far as their address tells."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit


def _by_template(thinks: bool) -> dict[str, Any]:
    return {"chat_template_kwargs": {"enable_thinking": thinks}}


def _by_effort(thinks: bool) -> dict[str, Any]:
    return {"reasoning_effort": "medium" if thinks else "none"}


@dataclass(frozen=True)
class Service:
    thinking: Callable[[bool], dict[str, Any]]  # the parameters that turn it on or off
    limit: str = "max_tokens"  # the name to try first for a reply's limit
    ignores: tuple[str, ...] = ()  # settings that it takes and does not follow


OPENROUTER = Service(lambda thinks: {"reasoning": {"enabled": thinks}})
OTHER = Service(_by_template)  # as vLLM, SGLang and llama.cpp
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


def is_public(base_url: str) -> bool:
    return f".{urlsplit(base_url).hostname}".endswith(tuple(f".{domain}" for domain in _PUBLIC))


def service_at(base_url: str) -> Service:
    host = f".{urlsplit(base_url).hostname}"
    return next((service for domain, service in _BY_DOMAIN.items() if host.endswith(f".{domain}")), OTHER)
