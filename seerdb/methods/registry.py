"""Finding a method: one that comes with seerdb, an entry point, or `module:Class`."""

import inspect
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from seerdb.core.errors import InputError, unknown
from seerdb.core.extensions import installed, is_extension, load_extension
from seerdb.core.settings import Added, Settings
from seerdb.datasets.files.text import read_text
from seerdb.methods.base import Method
from seerdb.methods.qa.method import Qa
from seerdb.methods.recap import Recap
from seerdb.methods.seer.method import Seer
from seerdb.runners.local.checkpoint import LocalSettings
from seerdb.runners.registry import is_remote, settings_class


@dataclass(frozen=True)
class MethodEntry:
    reference: str  # as the user names it
    kind: type[Method]
    settings: type[Settings]

    @property
    def is_plugin(self) -> bool:
        return self.reference not in METHODS

    @property
    def label(self) -> str:
        return f"Method '{self.reference}'"

    @property
    def is_rotated_for(self) -> bool:
        """Whether its circular control is made by seerdb, which plans each rotation as a sample of its own."""
        return self.settings is not self.kind.Settings

    @property
    def has_circular(self) -> bool:
        return self.kind is Qa or self.is_rotated_for

    def other_models(self, given: Mapping[str, Any]) -> dict[str, str]:
        """The names of the further models that a run with these settings has, by their setting."""
        fields = self.settings.model_fields
        defaults = {role: fields[role].default for role in self.kind.other_models if not fields[role].is_required()}
        names = {role: given.get(role, defaults.get(role)) for role in self.kind.other_models}
        return {role: str(name) for role, name in names.items() if name not in (None, *self.kind.own_model_values)}

    def queries(self) -> list[str]:
        """The texts of its SQL."""
        sql = self.kind.sql
        parts = [sql] if isinstance(sql, str | os.PathLike) else sql
        return [self._text(part) for part in parts]

    def _text(self, sql: str | os.PathLike[str]) -> str:
        if isinstance(sql, str) and not sql.lower().endswith(".sql"):
            return sql
        owner = next(base for base in self.kind.__mro__ if "sql" in vars(base))
        folder = Path(getattr(inspect.getmodule(owner), "__file__", "notebook")).parent
        try:
            return read_text(folder / sql)
        except InputError as error:
            raise InputError(f"{self.label}: {error}") from None


METHODS = {kind.name: MethodEntry(kind.name, kind, kind.Settings) for kind in (Seer, Recap, Qa)}


def find_method(name: str) -> MethodEntry:
    if name in METHODS:
        return METHODS[name]
    if not is_extension("method", name):
        raise InputError(f"{unknown('method', name, [*METHODS, *installed('method')])} Give your own as module:Class.")
    kind = load_extension("method", name)
    if fault := _fault_in(kind):
        raise InputError(f"Method '{name}' {fault}.")
    has_own = "controls" in kind.Settings.model_fields
    return MethodEntry(name, kind, kind.Settings if has_own else _with_controls(kind.Settings))


@cache
def _with_controls(own: type[Settings]) -> type[Settings]:
    """The circular control needs nothing of a method, so any may be run with it."""

    class Controlled(own):  # type: ignore[valid-type, misc]
        controls: Annotated[list[Literal["circular"]], Added([])] = Field(
            default_factory=list, description="`circular` also asks each sample with its options in every rotation."
        )

        additive: ClassVar[frozenset[str]] = own.additive | {"controls"}

    return Controlled


def _fault_in(kind: Any) -> str | None:
    if not (inspect.isclass(kind) and issubclass(kind, Method)):
        return "is not a subclass of seerdb.Method"
    if inspect.isabstract(kind):
        return "has no `plan`. Give it plan(self, item, results)"
    if not re.fullmatch(r"\w[\w-]*", str(kind.name)) or kind.name in METHODS:
        return f"cannot be named '{kind.name}'. Give it a `name` of letters, digits, - and _ that is not {', '.join(METHODS)}"
    if not (inspect.isclass(kind.Settings) and issubclass(kind.Settings, Settings)):
        return "has `Settings` that are not a subclass of seerdb.Settings"
    if not isinstance(kind.policy, str) or not isinstance(kind.baseline, str | None):
        return "must name one policy in `policy`, and one or none in `baseline`"
    if not isinstance(kind.sql, str | os.PathLike | list | tuple):
        return "must give a file's name, a query or a list of them as `sql`"
    if isinstance(kind.other_models, str) or not set(kind.other_models) <= kind.Settings.model_fields.keys():
        return "must list only names of its Settings in `other_models`"
    return None


def settings_as_run(reference: str, model: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    """So that runs of two releases do not differ in what only one stores. No user's code is imported to learn it."""
    values = METHODS[reference].settings.as_it_ran(stored) if reference in METHODS and stored else dict(stored)
    for prefix in {key[: key.find(".") + 1] for key in stored}:
        name = str(stored.get(prefix[:-1])) if prefix else model
        if is_remote(name) or f"{prefix}dtype" in stored:
            kind = settings_class(name) if is_remote(name) else LocalSettings
            values = {prefix + key: value for key, value in kind.former_values().items()} | values
    return values
