"""Recognising secrets, so that none is stored or published.

Some text is a secret wherever it stands: a key of the environment or of a well-known shape, or a URL's password. Other
text is one only by the name beside it, which counts in settings, commands and errors, and never in data or replies.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any
from urllib.parse import quote

HIDDEN = "HIDDEN"
_SHORTEST, _SHORTEST_WORD = 8, 12  # shorter values of keys, such as a local server's "none", are found in harmless text

# Repeats are bounded, or a long reply could take minutes to search.
_PREFIX = r"(?:[\w.-]{0,60}[_.-])?"
_SECRET_NAME = re.compile(
    rf"{_PREFIX}(?:(?:api|access|private|secret)[_-]?keys?|secret|(?:pg)?passw(?:or)?d|authorization|credentials?|cookie"
    r"|(?:access|api|auth|bearer|github|hf|hub|huggingface|oauth|refresh|secret|session)[_-]?token)|(?:.*\.)?token",
    re.IGNORECASE,
)
_DOUBTFUL_NAME = re.compile(rf"{_PREFIX}(?:key|token|auth|pwd|pass|sig|signature)", re.IGNORECASE)
# Long and random, unlike words joined by underscores.
_RANDOM = r"(?=[\w.~+/=:-]{0,40}?(?:[A-Za-z0-9]{16}|(?:\d[A-Za-z_.~+/=:-]{0,8}){8}))[\w.~+/=:-]{20,}"
_PLACEHOLDER = re.compile(r"empty|none|dummy|yes|no|<[^<>]{1,30}>", re.IGNORECASE)  # or a model's token
_FIELD_NAME = re.compile(r"[a-z]{1,10}_[a-z]{1,5}")  # as in SORT_KEY=category_id

_KEY = re.compile(
    r"(?<![A-Za-z0-9])(?:sk-(?=[\w-]{0,40}?(?:[A-Za-z0-9]{16}|(?:[a-z\d][A-Z][\w-]{0,12}?){3}))[\w-]{16,}"
    r"|(?:hf|gh[pousr]|gsk)_[A-Za-z0-9]{30,}|AKIA[A-Z0-9]{16}|AIza[\w-]{30,})"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[\w\s+/=\\]*"
)
_NOT_YET = rf"(?!{HIDDEN}\b|[{{$<])"  # nor a placeholder
_IN_URL = {
    "a password in a URL": re.compile(rf"(://[^/\s:@]{{0,200}}:){_NOT_YET}[^/\s]{{1,200}}(?=@)"),
    "a token in a URL": re.compile(r"(https?://)[\w.~+=%-]{16,200}(?=@)"),
    "a key in a URL": re.compile(
        rf"((?<=[?&])(?:{_PREFIX}(?:api_?key|token|secret|password|signature)=|(?:key|sig|auth)=(?![a-z_]{{1,15}}\b(?!-))))"
        rf"{_NOT_YET}[^\s&#\"']+",
        re.I,
    ),
}
# A proxy's password.
_BEFORE_A_HOST = re.compile(rf"((?<![\w/:.-])[\w.-]{{1,60}}:){_NOT_YET}[^\s/@]{{1,200}}(?=@[\w.-]{{1,200}}:\d)")
_IN_A_SETTING = re.compile(
    rf"\b(?:Bearer|Basic) {_RANDOM}|\b(?i:password=|authorization: )\S|{_BEFORE_A_HOST.pattern}"
    r"""|(?i:authorization|api[_-]?key)["']: ?["']"""  # headers, written as JSON
)
_AFTER_A_WORD = re.compile(
    rf"(\b(?:Bearer |Basic |(?:key|token)\b[a-z ]{{0,15}}[:=]? ?['\"]?)){_RANDOM}", re.IGNORECASE
)
_ASSIGNED = re.compile(
    r"""(?<![\w.-])(?=(?P<name>[\w.-]{1,80})["']?(?:=|: ?)"""
    r"""(?:"(?P<a>(?:\\.|[^"\\]){0,999})"|'(?P<b>[^']{0,999})'|(?P<c>(?:Bearer |Basic )?[^\s,;&"')}]{1,999})))"""
)


def is_secret(name: str, value: Any) -> bool:
    """Whether its name makes it one. `answer_token="no"` shapes a model's answers; `hf_token` does not."""
    if value is None or isinstance(value, bool):
        return False
    if name == "auth" and isinstance(value, list | tuple):  # a user's name and password
        return True
    looks_random = isinstance(value, str) and bool(re.fullmatch(_RANDOM, value) or value.startswith("sk-"))
    return bool(_SECRET_NAME.fullmatch(name) or (looks_random and _DOUBTFUL_NAME.fullmatch(name)))


def keys_of_environment() -> list[str]:
    named = [(name, os.environ[name]) for name in os.environ if _may_name_a_key(name)]
    values = [value for name, value in named if _SECRET_NAME.fullmatch(name) or not _FIELD_NAME.fullmatch(value)]
    return distinctive(part.strip() for value in values for part in (value, *value.split(",")))


@cache
def _may_name_a_key(name: str) -> bool:
    return bool(_SECRET_NAME.fullmatch(name) or _DOUBTFUL_NAME.fullmatch(name))


def distinctive(keys: Iterable[str]) -> list[str]:
    """Those that no harmless text holds by chance, the longest first. A path only says where a key is."""
    long = {key for key in keys if len(key) >= (_SHORTEST_WORD if key.isalpha() else _SHORTEST)}
    real = {key for key in long if not (_PLACEHOLDER.fullmatch(key) or (os.path.isabs(key) and os.path.exists(key)))}
    return sorted(real | {quote(key, safe="", errors="replace") for key in real}, key=len, reverse=True)


def secrets_in(text: str, keys: Iterable[str] | None = None) -> Iterator[str]:
    """The kinds of secret in any text, be it data or code. `keys` stand in for the environment's."""
    if _KEY.search(text) or any(key in text for key in (keys_of_environment() if keys is None else keys)):
        yield "an API key"
    yield from (kind for kind, pattern in _IN_URL.items() if "://" in text and pattern.search(text))


def without_keys(text: str, keys: Iterable[str] | None = None) -> str:
    """For a reply, in which anything else may be the answer."""
    for key in keys_of_environment() if keys is None else keys:
        text = text.replace(key, HIDDEN)
    return _KEY.sub(HIDDEN, text)


def redacted(text: str, keys: Iterable[str] | None = None) -> str:
    """An error or a command without any secret."""
    text = without_keys(text, keys)
    for pattern in (*_IN_URL.values(), _BEFORE_A_HOST, _AFTER_A_WORD):
        text = pattern.sub(rf"\g<1>{HIDDEN}", text)
    spans, end = [], 0
    for found in _ASSIGNED.finditer(text):
        assert found.lastgroup
        if found.start() >= end and is_secret(found["name"], found[found.lastgroup]):
            spans.append(found.span(found.lastgroup))
            end = spans[-1][1]
    for start, end in reversed(spans):
        text = text[:start] + HIDDEN + text[end:]
    return text


def redacted_value(value: Any, name: str = "") -> Any:
    """Settings, at any depth, without their secrets. Prompts are among them, so a name within a text does not count."""
    if isinstance(value, Mapping):
        return {key: redacted_value(inner, str(key)) for key, inner in value.items()}
    if isinstance(value, list | tuple) and name != "auth":
        return type(value)(redacted_value(inner, name) for inner in value)
    if not isinstance(value, str):
        return HIDDEN if is_secret(name, value) else value
    if is_secret(name, value) and not _PLACEHOLDER.fullmatch(value):
        return HIDDEN
    return redacted(value) if _IN_A_SETTING.search(value) or any(secrets_in(value)) else value


def secret_settings(settings: Mapping[str, Any]) -> Iterator[str]:
    """The names of those that hold one."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from (f"{name}.{inner}" for inner in secret_settings(value))
        elif redacted_value(value, str(name)) != value:
            yield name
