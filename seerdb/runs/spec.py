"""What a user asks to run, and which part of seerdb each of its settings is for."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from seerdb.core.errors import InputError, unknown
from seerdb.core.extensions import in_users_code
from seerdb.core.plans import Run
from seerdb.core.secrets import secret_settings
from seerdb.core.settings import DecodingSettings, Settings, parse_settings
from seerdb.methods.registry import find_method
from seerdb.runners.hosted.model import is_hosted
from seerdb.runners.registry import is_remote, settings_class
from seerdb.store.labels import GivenLabels, LabelChanges, label_changes

# Another model's answers serve every evaluated model, so these settings of the evaluated one must not reach it.
_NOT_INHERITED = frozenset(
    {"revision", "max_pixels", "answer_tokens", "params", "reasoning_effort", "chat_template_kwargs", "extra_body"}
    | DecodingSettings.model_fields.keys() - {"version"}
)
# These say which model a name stands for, so they reach only a further model of the same name and address.
_OF_ONE_NAME = frozenset({"version", "base_model", "processor", "checkpoint", "served_as", "server_args"})
# With the address, the other model's key would go to the wrong service too.
_OF_ONE_SERVICE = frozenset({"base_url", "input_price", "output_price"})
_OF_ONE_MACHINE = frozenset({"dtype", "server_args"})  # they do not reach a model at a base_url


# The default dtype of a cluster's workers, given the setting `device`. It joins the cluster, and may wait for a worker.
WorkersDtype = Callable[[str], str]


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
    allow_upgrade: bool = False  # whether a stored run may go on under other libraries
    tags: dict[str, str] = field(default_factory=dict)  # added to those that a stored run has
    note: str | None = None
    display_name: str | None = None
    file_labels: LabelChanges = field(
        default_factory=dict
    )  # its experiment file's, which give way to those set by hand
    resumes: bool = False  # whether it stands for a stored run as that is, and not for a command that meets one
    awaits_development: bool = False  # whether its experiment has yet to make the run that its settings are chosen on
    copy_of: Run | None = None  # an earlier run of its experiment, which plans the same steps

    def labels(self) -> GivenLabels:
        given = label_changes(self.tags, self.note, self.display_name)
        return {"file": {at: text for at, text in self.file_labels.items() if at not in given}, "command": given}


@dataclass
class SortedSettings:
    method: Settings
    model: Settings
    others: dict[str, Settings]  # of the method's further models, by role. A run stores them as ROLE.NAME

    def free(self) -> set[str]:
        """The names of those that change no stored answer."""
        of_others = (f"{role}.{key}" for role, own in self.others.items() for key in own.operational)
        return {*self.method.additive, *self.model.operational, *of_others}

    def as_it_ran(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """A stored run's values, with the former ones of whatever these kinds of settings have gained since."""
        of_others = {
            f"{role}.{key}": value for role, own in self.others.items() for key, value in own.former_values().items()
        }
        return self.model.former_values() | of_others | self.method.as_it_ran(stored)


def sort_settings(spec: RunSpec) -> SortedSettings:
    """Check every setting and hand it to its owner. No model is touched."""
    if spec.limit is not None and spec.limit < 1:
        raise InputError(f"The limit must be 1 or more, not {spec.limit}.")
    spec.labels()  # which checks them
    entry, model = find_method(spec.method), settings_class(spec.model, spec.instance)
    method, writer = entry.settings, entry.kind.only_writer
    if shared := method.model_fields.keys() & model.model_fields.keys():
        raise InputError(
            f"{entry.label} has a setting '{min(shared)}', and so has the model. Give the method's another name."
        )

    given, names = _nested(spec), other_models(spec)
    own = {role: _take(given, f"{role}.") for role in names}
    inherited = {role: inherited_settings(spec.model, name, role == writer) for role, name in names.items()}
    known = {*method.model_fields, *model.model_fields}.union(*inherited.values())
    if strangers := [key for key in given if key not in known]:
        raise unknown("setting", strangers[0], known)

    with in_users_code(entry.label, "while reading its settings") if entry.is_plugin else nullcontext():
        of_method = parse_settings(method, _only(given, method.model_fields))
    writing_model, its_settings = (names[writer], own[writer]) if writer in names else (spec.model, given)
    if is_hosted(writing_model) and any(getattr(of_method, key) for key in method.limits):
        its_settings.setdefault("adapt_limit", False)  # a limit that is set stands, even at its default value

    models_own = set(model.model_fields)
    if not is_hosted(spec.model) and any("temperature" in keys for keys in inherited.values()):
        models_own.discard("temperature")  # it is the further model's
    if given.get("base_url") and is_remote(spec.model) and not all(map(is_remote, names.values())):
        models_own.discard("dtype")  # likewise
    settings = SortedSettings(of_method, parse_settings(model, _only(given, models_own)), {})
    for role, name in names.items():
        settings.others[role] = _of_other_model(
            role, name, own[role], given, inherited[role] - set(method.model_fields)
        )
    if not spec.resumes:
        _refuse_secrets(settings)
    return settings


def _nested(spec: RunSpec) -> dict[str, Any]:
    """Its settings, with each `prompt.NAME` under `prompts` and each `params.NAME` under `params`."""
    given = dict(spec.settings)
    _nest(given, "prompts", _take(given, "prompt.") | _take(given, "prompts."))
    _nest(given, "params", take_params(given))
    if spec.instance is not None and given.get("params") and not spec.resumes:
        raise InputError("The model object is already made, so `params` has no effect. Give its class those arguments.")
    return given


def _of_other_model(role: str, name: str, own: dict[str, Any], given: dict[str, Any], inherited: set[str]) -> Settings:
    _nest(own, "params", take_params(own))
    if own.get("base_url", given.get("base_url")) != given.get("base_url"):
        inherited = inherited - _OF_ONE_NAME
    if (_only(given, inherited) | own).get("base_url"):
        inherited = inherited - _OF_ONE_MACHINE
    return parse_settings(settings_class(name), _only(given, inherited) | own, f"{role}.")


def _refuse_secrets(given: SortedSettings) -> None:
    for role, settings in [("model", given.method), ("model", given.model), *given.others.items()]:
        if key := next(secret_settings(settings.model_dump()), None):
            raise InputError(
                f"{prefix_of(role)}{key} holds a secret, and would be stored. Keep it in an environment variable: the one "
                "that its service reads, such as OPENAI_API_KEY, or one that your code reads."
            )


def prefix_of(role: str) -> str:
    """What stands before the names of a model's settings, among a run's."""
    return "" if role == "model" else f"{role}."


def other_models(spec: RunSpec) -> dict[str, str]:
    """The names of the run's further models, by role."""
    return find_method(spec.method).other_models(spec.settings)


def development_of(spec: RunSpec) -> str | None:
    """The run or dataset on which some of its settings are to be chosen."""
    name = spec.settings.get(find_method(spec.method).kind.tuned_from or "")
    return None if name is None else str(name)


def inherited_settings(model: str, other: str, is_only_writer: bool = True) -> set[str]:
    """The run's settings that a further model takes too."""
    inherited = set(settings_class(other).model_fields) - _NOT_INHERITED
    if model != other:
        inherited -= _OF_ONE_NAME
    if is_remote(model) and model.partition(":")[0] != other.partition(":")[0]:
        inherited -= _OF_ONE_SERVICE
    if is_only_writer and is_hosted(other):
        inherited.add("temperature")  # as in the first release
    return inherited


def _take(settings: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(prefix): settings.pop(key) for key in list(settings) if key.startswith(prefix)}


def take_params(settings: dict[str, Any]) -> dict[str, Any]:
    """Remove the `params.NAME` settings, which are arguments of a user's class: JSON where they are JSON, else text."""
    params = _take(settings, "params.")
    for name, value in params.items():
        with suppress(ValueError, TypeError, RecursionError):
            params[name] = json.loads(value)
    return params


def _nest(settings: dict[str, Any], key: str, entries: dict[str, Any]) -> None:
    if entries:
        if not isinstance(earlier := settings.get(key) or {}, Mapping):
            raise InputError(f"'{key}' is set both whole and as {key}.{next(iter(entries))}. Set it in one way.")
        settings[key] = {**earlier, **entries}


def _only(settings: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: settings[key] for key in keys if key in settings}
