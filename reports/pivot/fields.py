"""What a main table can be split by, and each run's value of it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from seerdb.core.errors import InputError, unknown
from seerdb.core.paths import is_local_path, short_names
from seerdb.methods.registry import METHODS, settings_as_run
from seerdb.reports.context import RunFacts
from seerdb.reports.pivot.labels import NONE, as_number, model_labels, value_text

OWN_FIELDS = ("model", "dataset", "method", "policy", "run", "name")
_KINDS = ("tag.", "setting.")


def bare(field: str) -> str:
    """A tag's key or a setting's name."""
    return field.partition(".")[2] or field


class Fields:
    """A field is known by its full name, such as `tag.size`. Values are texts."""

    def __init__(self, runs: Sequence[RunFacts]) -> None:
        self._runs = {run.run: run for run in runs}
        self._whole = {run.run: _values_of(run) for run in runs}
        self.names = [*OWN_FIELDS, *sorted({name for own in self._whole.values() for name in own} - {*OWN_FIELDS})]
        self._short = short_names(
            (text for own in self._whole.values() for name, text in own.items() if name.startswith("setting.")),
            is_local_path,
        )
        self.label_models(self._runs, ())

    def label_models(self, runs: Iterable[str], shown: Sequence[str]) -> None:
        """Among these runs, in a table that also has the `shown` fields."""
        further = [field for field in shown if _can_name_a_checkpoint(field)]
        self._models = model_labels(
            [self._runs[run] for run in runs], lambda run: tuple(self.value(field, run.run) for field in further)
        )

    def find(self, given: str) -> str:
        name = given.strip()
        name = "name" if name in ("display_name", "display-name", "display name") else name
        if name in self.names:
            return name
        found = [kind + name for kind in _KINDS if kind + name in self.names]
        if len(found) > 1:
            raise InputError(f"'{name}' is both a tag and a setting. Write {found[0]} or {found[1]}.")
        if not found:
            has_kind = name.startswith(_KINDS)
            offered = {each if has_kind else bare(each) for each in self.names if "prompts." not in each}
            raise unknown("field", name, offered)
        return found[0]

    def value(self, field: str, run: str, policy: str = NONE) -> str:
        if field in ("policy", "model"):
            return policy if field == "policy" else self._models[run]
        text = self._whole[run].get(field, NONE)
        return self._short.get(text, text) if field.startswith("setting.") else text

    def whole(self, field: str, run: str, policy: str = NONE) -> str:
        """The value before it was shortened."""
        return policy if field == "policy" else self._whole[run].get(field, NONE)

    def is_called(self, given: str, field: str, run: str, policy: str = NONE) -> bool:
        """By its short text, its whole one, or as the same number."""
        text = self.value(field, run, policy)
        is_that_number = field.startswith("setting.") and as_number(given) is not None
        if is_that_number and as_number(given) == as_number(text):
            return True
        is_switch = text in ("true", "false") and given.lower() == text
        return is_switch or given in (text, self.whole(field, run, policy))


def _can_name_a_checkpoint(field: str) -> bool:
    """A method's setting cannot: other weights beside it would pass for its effect."""
    of_methods = {name for entry in METHODS.values() for name in entry.settings.model_fields}
    if field.startswith("setting."):
        return bare(field).partition(".")[0] not in {*of_methods, "prompts"}
    return field in ("run", "name") or field.startswith("tag.")


def _values_of(run: RunFacts) -> dict[str, str]:
    return {
        "model": run.model,
        "dataset": run.dataset,
        "method": run.method,
        "run": run.run,
        "name": run.display_name or run.run,
        **{f"tag.{key}": value for key, value in run.tags.items()},
        **_flat(settings_as_run(run.reference, run.model, run.settings), "setting."),
    }


def _flat(settings: Mapping[str, Any], prefix: str) -> dict[str, str]:
    flat: dict[str, str] = {}
    for name, value in settings.items():
        flat |= _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value_text(value)}
    return flat
