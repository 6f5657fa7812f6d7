"""Parameters that the user passes to a service as they are."""

from collections.abc import Mapping
from typing import Any

from seerdb.core.errors import InputError

# With the setting to use instead, where there is one.
_RESERVED = {
    **dict.fromkeys(("model", "models", "messages", "stream", "n", "logprobs", "top_logprobs")),
    **dict.fromkeys(("max_tokens", "max_completion_tokens"), "max_output_tokens"),
    "temperature": "temperature",
    "seed": "sampling_seed",
}


def refuse_reserved(extra_body: Mapping[str, Any]) -> None:
    for name in sorted(extra_body.keys() & _RESERVED.keys()):
        advice = f"Use the setting {_RESERVED[name]}." if _RESERVED[name] else "Leave it out."
        raise InputError(f"extra_body cannot hold '{name}', which seerdb decides. {advice}")


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    both = [name for name in over if isinstance(base.get(name), dict) and isinstance(over[name], dict)]
    return {**base, **over, **{name: merged(base[name], over[name]) for name in both}}
