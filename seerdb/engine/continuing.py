"""Going on with a stored run: what it keeps, what it may grow by, and what would mix its results."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from seerdb.core.errors import InputError
from seerdb.core.plans import Run
from seerdb.core.settings import Settings
from seerdb.engine.spec import GROUNDER_PREFIX, SortedSettings


def with_stored_additions(settings: Settings, stored: Run) -> Settings:
    """Controls, probes and checks that a run has been given stay with it."""
    values = settings.model_dump()
    for key in settings.additive & stored.settings.keys():
        old, new = stored.settings[key], values[key]
        values[key] = old + new if isinstance(new, list) else max(old, new, key=[False, True, "all"].index)
    return type(settings).model_validate(values)


def continued(stored: Run, run: Run, given: SortedSettings) -> Run:
    free = given.method.additive | given.model.operational
    free |= {GROUNDER_PREFIX + key for key in (given.grounder.operational if given.grounder else ())}
    differences = list(_differences(_identity(stored, free), _identity(run, free)))
    if differences:
        if (stored.method, stored.dataset, stored.model) != (run.method, run.dataset, run.model):
            differences = [line for line in differences if re.match("(method|dataset|model):", line)]
        raise InputError(
            f"Run '{run.name}' exists, and would mix results if it went on with these differences:\n  "
            + "\n  ".join(differences)
            + "\nGive a new --name; results that still hold are reused there."
        )
    grown = any(stored.settings.get(key) != run.settings[key] for key in given.method.additive)
    return replace(stored, n_samples=run.n_samples, settings=run.settings, plan_version=stored.plan_version + grown)


def _identity(run: Run, free: frozenset[str]) -> dict[str, Any]:
    fixed = {key: value for key, value in run.settings.items() if key not in free}
    models = {
        f"{role}'s {key}": value
        for role in ("model", "grounder")
        for key, value in run.provenance.get(role, {}).items()
        if key not in run.settings
    }
    return {"method": run.method, "dataset": run.dataset, "model": run.model, **fixed, **models}


def _differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            yield from _differences(before, after, f"{prefix}{key}.")
        elif before != after:
            yield f"{prefix}{key}: was {before!r}, now {after!r}"
