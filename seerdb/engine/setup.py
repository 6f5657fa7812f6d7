"""From a RunSpec to a run that is ready to go: named, identified, and checked against the stored run of its name."""

import logging
import platform
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import seerdb
from seerdb.core.errors import InputError
from seerdb.core.hashing import digest
from seerdb.core.models import Model
from seerdb.core.plans import Planner, Run
from seerdb.core.settings import Settings
from seerdb.engine.methods import find_method
from seerdb.engine.spec import GROUNDER_PREFIX, RunSpec, SortedSettings, sort_settings
from seerdb.runners.registry import find_model, full_name
from seerdb.store.database import Database
from seerdb.store.datasets import DatasetInfo, dataset_info, makeup
from seerdb.store.runs import all_runs

log = logging.getLogger("seerdb")

_RECORDED_LIBRARIES = ("duckdb", "transformers", "torch", "torchvision", "pillow", "qwen-vl-utils", "accelerate")
_LONGEST_SUFFIX = 30


@dataclass
class Setup:
    run: Run
    stored: Run | None  # as it was before this command
    dataset: DatasetInfo
    planner: Planner
    model: Model
    grounder: Model  # the model itself, unless the run has a transfer grounder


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
    return {key: value for key, value in chosen.items() if value != fields[key].get_default(call_default_factory=True)}


def set_up(database: Database, spec: RunSpec, name: str) -> Setup:
    method, given = find_method(spec.method), sort_settings(spec)
    dataset = dataset_info(database, spec.dataset)
    stored = all_runs(database).get(name)
    if stored:
        _refuse_if_loaded(stored)
    n_samples = min(spec.limit or dataset.n, dataset.n)
    if stored and stored.dataset == dataset.name and stored.n_samples > n_samples:
        log.warning(
            f"Run '{name}' already has {stored.n_samples:,} samples and keeps them. For fewer, give a new --name."
        )
        n_samples = stored.n_samples
    method.check(given.method, makeup(database, dataset.name, n_samples))

    model = grounder = _find(spec.model, given.model, stored, "model", spec.instance)
    provenance = {"model": model.info.identity, "device": model.info.device, "versions": _versions()}
    model_settings = model.settings.model_dump(mode="json")
    if given.grounder_name and given.grounder:
        grounder = _find(given.grounder_name, given.grounder, stored, "grounder")
        provenance["grounder"] = grounder.info.identity
        model_settings |= {GROUNDER_PREFIX + k: v for k, v in grounder.settings.model_dump(mode="json").items()}
        given.method = given.method.model_copy(update={"grounder": grounder.info.name})
    if stored and stored.method == spec.method:
        given.method = _with_stored_additions(given.method, stored)
    planner = method.planner(given.method, model.info, grounder.info)
    for scorer in planner.scorers:
        if not scorer.scores:
            raise InputError(
                f"This run scores options by their log-probabilities, which model '{scorer.name}' does not give. "
                "It can still answer questions (`seerdb run qa`) and write SEER's boxes (--grounder)."
            )
    settings = planner.settings.model_dump(mode="json") | model_settings
    run = Run(name, spec.method, dataset.name, model.info.name, n_samples, settings, provenance)
    return Setup(_continued(stored, run, given) if stored else run, stored, dataset, planner, model, grounder)


def _find(name: str, settings: Settings, stored: Run | None, role: str, instance: Any = None) -> Model:
    """A run goes on with the Hub commit that it began with, even if the branch has moved since."""
    pinned = None
    if stored:
        stored_name, prefix = (stored.model, "") if role == "model" else (stored.settings.get(role), GROUNDER_PREFIX)
        if stored_name == name and stored.settings.get(f"{prefix}revision") == getattr(settings, "revision", None):
            pinned = stored.provenance.get(role, {}).get("weights")
    return find_model(name, settings, pinned, instance)


def _versions() -> dict[str, str]:
    versions = {"seerdb": seerdb.__version__, "python": platform.python_version()}
    for library in _RECORDED_LIBRARIES:
        with suppress(PackageNotFoundError):  # a machine that only calls hosted models needs no PyTorch
            versions[library] = version(library)
    return versions


def _with_stored_additions(settings: Settings, stored: Run) -> Settings:
    """Controls, probes and checks that a run has been given stay with it."""
    values = settings.model_dump()
    for key in settings.additive & stored.settings.keys():
        old, new = stored.settings[key], values[key]
        values[key] = old + new if isinstance(new, list) else max(old, new, key=[False, True, "all"].index)
    return type(settings).model_validate(values)


def _continued(stored: Run, run: Run, given: SortedSettings) -> Run:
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


def _refuse_if_loaded(run: Run) -> None:
    if loaded := run.provenance.get("loaded"):
        raise InputError(
            f"Run '{run.name}' was loaded from {loaded['file']}, so it cannot be run further. Start a new one."
        )


def resume_spec(run: Run, overrides: Mapping[str, Any], limit: int | None = None) -> RunSpec:
    _refuse_if_loaded(run)
    # An override reaches the grounder too, as it would on a first run, so the grounder's stored value must give way.
    stored = {key: value for key, value in run.settings.items() if key.removeprefix(GROUNDER_PREFIX) not in overrides}
    return RunSpec(run.method, run.dataset, run.model, run.name, limit or run.n_samples, {**stored, **overrides})
