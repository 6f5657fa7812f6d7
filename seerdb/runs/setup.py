"""From a RunSpec to a run that is ready to go: identified, and checked against the stored run of its name."""

import logging
import platform
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import seerdb
from seerdb.core.errors import InputError
from seerdb.core.extensions import reference_to
from seerdb.core.hashing import digest
from seerdb.core.models import Model
from seerdb.core.plans import RULES, Planner, Run
from seerdb.core.settings import Settings
from seerdb.engine.methods import find_method
from seerdb.methods.seer.stored_boxes import stored_groundings
from seerdb.runners.classes import make_again, recipe
from seerdb.runners.registry import find_model, full_name
from seerdb.runs.continuing import as_stored, continued, grounder_settings, keep_identity, with_stored_values
from seerdb.runs.earlier_faults import has_earlier_boxes, images_as_seen
from seerdb.runs.image_files import ImageFiles, check_images
from seerdb.runs.recompute import newest_label
from seerdb.runs.spec import GROUNDER_PREFIX, RunSpec, inherited_by_grounder, sort_settings, transfer_grounder
from seerdb.store.database import Database
from seerdb.store.datasets import DatasetInfo, dataset_info, dataset_profile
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
    afresh: bool  # whether a stored run gives up its answers


def set_up(database: Database, spec: RunSpec, name: str) -> Setup:
    method, given = find_method(spec.method), sort_settings(spec)
    dataset = dataset_info(database, spec.dataset)
    runs = all_runs(database)
    stored = runs.get(name)
    if stored:
        _refuse_if_loaded(stored)
    n_samples = min(spec.limit or dataset.n, dataset.n)
    if stored and stored.dataset == dataset.name and stored.n_samples > n_samples:
        log.warning(
            f"Run '{name}' already has {stored.n_samples:,} samples and keeps them. For fewer, give a new --name."
        )
        n_samples = stored.n_samples
    method.check(given.method, dataset_profile(database, dataset.name, n_samples))

    earlier = stored.settings if stored and stored.method == spec.method else None
    if stored and earlier:
        given = with_stored_values(given, stored)
    afresh = bool(stored and spec.recompute not in (None, stored.provenance.get("recomputed")))
    kept = None if afresh else stored
    models = {"model": _find(spec.model, given.model, kept, "model", spec.instance)}
    model_settings = as_stored(models["model"].settings, earlier)
    if given.grounder_name and given.grounder:
        models["grounder"] = _find(given.grounder_name, given.grounder, kept, "grounder")
        own = as_stored(models["grounder"].settings, earlier and grounder_settings(earlier))
        model_settings |= {GROUNDER_PREFIX + key: value for key, value in own.items()}
        given.method = given.method.model_copy(update={"grounder": models["grounder"].info.name})
    provenance = _provenance(spec, models, runs.values())
    for role, each in models.items():
        kept = kept and keep_identity(kept, role, each.info)
        if label := (kept.provenance if kept else provenance).get("answers", {}).get(role):
            each.info.key = digest([each.info.key, label])

    model, grounder = models["model"], models.get("grounder", models["model"])
    planner = method.planner(given.method, model.info, grounder.info)
    if kept and has_earlier_boxes(kept):
        planner.kept_pairs = {row["position"]: row["pair"] for row in stored_groundings(database, name)}
    for scorer in planner.scorers:
        if not scorer.scores:
            raise InputError(
                f"This run scores options by their log-probabilities, which model '{scorer.name}' does not give. "
                "It can still answer questions (`seerdb run qa`) and write SEER's boxes (--grounder)."
            )
    settings = as_stored(planner.settings, earlier) | model_settings
    run = Run(name, spec.method, dataset.name, model.info.name, n_samples, settings, provenance)
    if stored:
        run = continued(kept or stored, run, given, afresh)
    return Setup(run, stored, dataset, planner, model, grounder, afresh)


def run_images(database: Database, setup: Setup) -> ImageFiles:
    images = check_images(database, setup.dataset, setup.run.n_samples)
    if setup.run.rules < RULES:
        images, warning = images_as_seen(database, setup.run, images)
        if warning:
            log.warning(warning)
    return images


def _provenance(spec: RunSpec, models: Mapping[str, Model], runs: Collection[Run]) -> dict[str, Any]:
    labels = {role: spec.recompute or newest_label(runs, model.info) for role, model in models.items()}
    optional = {
        "answers": {role: label for role, label in labels.items() if label},
        "recomputed": spec.recompute,
        "object": spec.instance is not None and {"arguments": recipe(spec.instance)},
    }
    return {
        **{role: model.info.identity for role, model in models.items()},
        "device": models["model"].info.device,
        "versions": _versions(),
        "rules": RULES,
        **{key: value for key, value in optional.items() if value},
    }


def _find(name: str, settings: Settings, stored: Run | None, role: str, instance: Any = None) -> Model:
    """A run goes on with the Hub commit and the family that it began with, even if either has moved since."""
    kept = None
    if stored:
        stored_name, prefix = (stored.model, "") if role == "model" else (stored.settings.get(role), GROUNDER_PREFIX)
        is_same_revision = stored.settings.get(f"{prefix}revision") == getattr(settings, "revision", None)
        kept = stored.provenance.get(role) if stored_name == full_name(name) and is_same_revision else None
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


def resume_spec(run: Run, overrides: Mapping[str, Any], limit: int | None = None, instance: Any = None) -> RunSpec:
    """The command that goes on with a run. A model object that is not given is made again from its arguments."""
    _refuse_if_loaded(run)
    spec = RunSpec(run.method, run.dataset, run.model, run.name, limit or run.n_samples, dict(run.settings), instance)
    identity = run.identity("model")
    had_arguments = identity.get("arguments", {}) != run.settings.get("params", {})
    if instance is not None:
        spec.model = reference_to(instance)
    elif "object" in run.provenance or had_arguments:
        spec.instance = make_again(run.name, identity, run.provenance.get("object", {}).get("arguments", {}))
    if grounder := transfer_grounder(spec):
        # An override reaches the grounder too, as it would on a first run, so the grounder's stored value must give way.
        inherited = inherited_by_grounder(run.model, grounder)
        stale = inherited & overrides.keys()
        has_models_address = run.settings.get("base_url") == run.settings.get("grounder.base_url")
        if run.rules == 1 and has_models_address and "base_url" not in inherited:
            stale.add("base_url")  # the first release gave the model's address to a grounder of any service
        for key in stale:
            spec.settings.pop(GROUNDER_PREFIX + key, None)
    spec.settings |= overrides
    return spec
