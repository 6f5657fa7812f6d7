"""What a user asks to run, and which part of seerdb each of its settings is for."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from seerdb.core.errors import InputError, unknown
from seerdb.core.settings import Settings, parse_settings
from seerdb.engine.methods import find_method
from seerdb.runners.hosted.model import is_hosted
from seerdb.runners.registry import settings_class

GROUNDER_PREFIX = "grounder."
# The grounder's boxes serve every evaluated model, so these settings of the evaluated one must not reach it.
_NOT_FOR_GROUNDER = frozenset({"revision", "max_pixels", "answer_tokens", "params", "version"})
# With the address, the grounder's key would go to the other service too.
_OF_ONE_SERVICE = frozenset({"base_url", "input_price", "output_price"})


@dataclass
class RunSpec:
    method: str
    dataset: str
    model: str
    name: str | None = None
    limit: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    instance: Any = None  # a user's model object, which `model` then only names
    recompute: str | None = None  # the label of the fresh answers that it is to have
    named_by_default: bool = False  # whether `name` may give way to a run of another model


@dataclass
class SortedSettings:
    method: Settings
    model: Settings
    grounder_name: str | None  # of a transfer grounder
    grounder: Settings | None


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """KEY=VALUE texts as a mapping. Values stay text until their setting reads them."""
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {assignment} is not valid: write it as KEY=VALUE.")
        settings[key.strip()] = value
    return settings


def sort_settings(spec: RunSpec) -> SortedSettings:
    """Check every setting and hand it to its owner. No model is touched."""
    if spec.limit is not None and spec.limit < 1:
        raise InputError(f"The limit must be 1 or more, not {spec.limit}.")
    method, model = find_method(spec.method).settings, settings_class(spec.model, spec.instance)
    given = dict(spec.settings)
    _nest(given, "prompts", _take(given, "prompt.") | _take(given, "prompts."))
    _nest(given, "params", take_params(given))
    name = transfer_grounder(spec)
    grounder = settings_class(name) if name else None
    grounder_only = _take(given, GROUNDER_PREFIX) if grounder else {}
    _nest(grounder_only, "params", take_params(grounder_only))
    inherited = inherited_by_grounder(spec.model, name) if name else set()

    known = {*method.model_fields, *model.model_fields, *inherited}
    for key in given:
        if key not in known:
            raise unknown("setting", key, known)
    return SortedSettings(
        parse_settings(method, _only(given, method.model_fields)),
        parse_settings(model, _only(given, model.model_fields)),
        name,
        parse_settings(grounder, _only(given, inherited) | grounder_only, GROUNDER_PREFIX) if grounder else None,
    )


def transfer_grounder(spec: RunSpec) -> str | None:
    name = spec.settings.get("grounder") if "grounder" in find_method(spec.method).settings.model_fields else None
    return None if name in (None, "self", "annotated") else str(name)


def inherited_by_grounder(model: str, grounder: str) -> set[str]:
    """The run's settings that its transfer grounder takes too."""
    other_service = is_hosted(model) and model.partition(":")[0] != grounder.partition(":")[0]
    withheld = _NOT_FOR_GROUNDER - ({"version"} if model == grounder else set())
    return set(settings_class(grounder).model_fields) - withheld - (_OF_ONE_SERVICE if other_service else set())


def _take(settings: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(prefix): settings.pop(key) for key in list(settings) if key.startswith(prefix)}


def take_params(settings: dict[str, Any]) -> dict[str, Any]:
    """Remove the `params.NAME` settings, which are arguments of a user's class: JSON where they are JSON, else text."""
    params = _take(settings, "params.")
    for name, value in params.items():
        with suppress(ValueError, TypeError):
            params[name] = json.loads(value)
    return params


def _nest(settings: dict[str, Any], key: str, entries: dict[str, Any]) -> None:
    if entries:
        earlier = settings.get(key)
        settings[key] = {**earlier, **entries} if isinstance(earlier, Mapping) else entries


def _only(settings: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: settings[key] for key in keys if key in settings}
