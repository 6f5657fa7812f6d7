"""What users say about a run: its tags, its note and its display name. Also the one parser of KEY=VALUE."""

from collections.abc import Iterable, Mapping
from typing import Any

from seerdb.core.errors import InputError
from seerdb.core.secrets import secrets_in


def assigned(option: str, assignments: Iterable[str] | None, form: str = "KEY=VALUE") -> dict[str, str]:
    """An option's KEY=VALUE texts as a mapping."""
    values: dict[str, str] = {}
    for assignment in assignments or ():
        key, equals, value = assignment.partition("=")
        if not equals or not (key := key.strip()):
            raise InputError(f"{option} {assignment} is not valid: write it as {form}.")
        if values.setdefault(key, value) != value:
            raise InputError(f"{option} {key} is given two values, and can have one. Keep one of them.")
    return values


def parse_tags(assignments: Iterable[str], kind: str = "tag") -> dict[str, str]:
    return checked_tags(assigned(kind.capitalize(), assignments), kind)


def checked_tags(tags: Mapping[str, Any] | Iterable[str] | None, kind: str = "tag") -> dict[str, str]:
    """Tags, or a sample's labels, from a mapping or from KEY=VALUE texts. Numbers and booleans become text."""
    if not tags:
        return {}
    if not isinstance(tags, Mapping):
        return parse_tags([tags] if isinstance(tags, str) else map(str, tags), kind)
    checked = {}
    for key, value in tags.items():
        if not isinstance(key, str) or not key.strip() or "=" in key or not key.isprintable():
            raise InputError(f"{key!r} cannot be a {kind}'s key. Give one line of text with no '=' in it.")
        if value is None or isinstance(value, Mapping | list | tuple | set) or not str(value).strip():
            raise InputError(
                f"{kind.capitalize()} '{key}' needs one value, as text or a number. "
                f"`seerdb {kind} --remove` takes a {kind} off."
            )
        text = str(value).lower() if isinstance(value, bool) else str(value).strip()
        checked[key.strip()] = checked_text(kind, text)
    return checked


def checked_text(what: str, text: Any) -> str:
    if not isinstance(text, str):
        raise InputError(f"A {what} must be text, not {text!r}.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"The {what} {text!r} is not valid Unicode. Check the terminal's encoding.") from None
    if secret := next(secrets_in(text), None):
        raise InputError(f"The {what} holds {secret}, and would be stored. Leave that out.")
    return text


def tag_filters(tags: Mapping[str, Any] | Iterable[str] | None) -> list[str]:
    """The KEY=VALUE texts that choose runs. A list of values chooses the runs with any of them."""
    if isinstance(tags, Mapping):
        lists = {key: values if isinstance(values, list | tuple | set) else [values] for key, values in tags.items()}
        checked = (checked_tags({key: value}) for key, values in lists.items() for value in values or [None])
        return [f"{key}={value}" for tag in checked for key, value in tag.items()]
    return [tags] if isinstance(tags, str) else list(tags or ())
