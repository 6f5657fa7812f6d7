"""A run's default name, made from its command, so that the same command finds the same run."""

import re
from collections.abc import Mapping
from typing import Any

from seerdb.core.errors import InputError
from seerdb.core.hashing import digest
from seerdb.core.settings import Settings
from seerdb.engine.spec import GROUNDER_PREFIX, RunSpec, sort_settings
from seerdb.runners.registry import find_model, full_name
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_info
from seerdb.store.runs import all_runs

_LONGEST_SUFFIX = 30


def run_name(database: Database, spec: RunSpec, taken: Mapping[str, str] | None = None) -> str:
    """The given name, or one made from the command, so that the same command finds the same run.

    `taken` has the models of runs that are named but not stored yet.
    """
    given = sort_settings(spec)
    dataset_info(database, spec.dataset)
    if spec.name is not None:
        if not spec.name.strip():
            raise InputError("A run's name cannot be empty. Give --name a value, or leave it out.")
        return spec.name
    chosen = _chosen(given.method) | _chosen(given.model)
    if given.grounder:
        chosen |= {GROUNDER_PREFIX + key: value for key, value in _chosen(given.grounder).items()}
    suffix = "-".join(f"{'' if key == 'grounder' else key}{value}" for key, value in sorted(chosen.items()))
    if len(suffix) > _LONGEST_SUFFIX or not re.fullmatch(r"[\w.-]*", suffix):
        suffix = digest(chosen)[:6]
    if spec.instance is not None:
        suffix = digest([chosen, find_model(spec.model, given.model, instance=spec.instance).info.key])[:6]
    model = full_name(spec.model)
    name = "-".join(filter(None, [spec.method, spec.dataset, re.split(r"[/\\:]", model)[-1], suffix]))
    models = {**(taken or {}), **{run.name: run.model for run in all_runs(database).values()}}
    return name if full_name(models.get(name, model)) == model else f"{name}-{digest(model)[:6]}"


def _chosen(settings: Settings) -> dict[str, Any]:
    """The settings that differ from their defaults and make the run another one."""
    ignored = settings.operational | settings.additive
    fields = type(settings).model_fields
    chosen = {key: getattr(settings, key) for key in settings.model_fields_set - ignored}
    defaults = {key: fields[key].get_default(call_default_factory=True) for key in chosen}
    return settings.without_additions({key: value for key, value in chosen.items() if value != defaults[key]})
