"""From a RunSpec to a run that is ready to go: identified, and checked against the stored run of its name."""

import logging
import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import seerdb
from seerdb.core.errors import InputError
from seerdb.core.models import Model
from seerdb.core.plans import Planner, Run
from seerdb.core.settings import Settings
from seerdb.engine.continuing import as_stored, continued, grounder_settings, with_stored_values
from seerdb.engine.methods import find_method
from seerdb.engine.spec import GROUNDER_PREFIX, RunSpec, sort_settings
from seerdb.runners.registry import find_model, full_name
from seerdb.store.database import Database
from seerdb.store.datasets import DatasetInfo, dataset_info, makeup
from seerdb.store.runs import all_runs

log = logging.getLogger("seerdb")

_RECORDED_LIBRARIES = ("duckdb", "transformers", "torch", "torchvision", "pillow", "qwen-vl-utils", "accelerate")


@dataclass
class Setup:
    run: Run
    stored: Run | None  # as it was before this command
    dataset: DatasetInfo
    planner: Planner
    model: Model
    grounder: Model  # the model itself, unless the run has a transfer grounder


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

    earlier = stored.settings if stored and stored.method == spec.method else None
    if stored and earlier:
        given = with_stored_values(given, stored)
    model = grounder = _find(spec.model, given.model, stored, "model", spec.instance)
    provenance = {"model": model.info.identity, "device": model.info.device, "versions": _versions()}
    model_settings = as_stored(model.settings, earlier)
    if given.grounder_name and given.grounder:
        grounder = _find(given.grounder_name, given.grounder, stored, "grounder")
        provenance["grounder"] = grounder.info.identity
        own = as_stored(grounder.settings, earlier and grounder_settings(earlier))
        model_settings |= {GROUNDER_PREFIX + key: value for key, value in own.items()}
        given.method = given.method.model_copy(update={"grounder": grounder.info.name})
    planner = method.planner(given.method, model.info, grounder.info)
    for scorer in planner.scorers:
        if not scorer.scores:
            raise InputError(
                f"This run scores options by their log-probabilities, which model '{scorer.name}' does not give. "
                "It can still answer questions (`seerdb run qa`) and write SEER's boxes (--grounder)."
            )
    settings = as_stored(planner.settings, earlier) | model_settings
    run = Run(name, spec.method, dataset.name, model.info.name, n_samples, settings, provenance)
    return Setup(continued(stored, run, given) if stored else run, stored, dataset, planner, model, grounder)


def _find(name: str, settings: Settings, stored: Run | None, role: str, instance: Any = None) -> Model:
    """A run goes on with the Hub commit and the family that it began with, even if either has moved since."""
    kept = None
    if stored:
        stored_name, prefix = (stored.model, "") if role == "model" else (stored.settings.get(role), GROUNDER_PREFIX)
        if stored_name == full_name(name) and stored.settings.get(f"{prefix}revision") == getattr(
            settings, "revision", None
        ):
            kept = stored.provenance.get(role)
    return find_model(name, settings, kept, instance)


def _versions() -> dict[str, str]:
    versions = {"seerdb": seerdb.__version__, "python": platform.python_version()}
    for library in _RECORDED_LIBRARIES:
        with suppress(PackageNotFoundError):  # a machine that only calls hosted models needs no PyTorch
            versions[library] = version(library)
    return versions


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
