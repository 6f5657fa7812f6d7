"""A run's models: finding them, keying their requests as the run does, and going on after their libraries have changed.

After such an upgrade a run keeps its answers under the keys of the libraries that computed them, and new answers get the
new libraries' keys. So only this run is mixed, and its provenance says so.
"""

import platform
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from typing import Any
from uuid import uuid4

import seerdb
from seerdb.core.errors import InputError
from seerdb.core.models import OWN, Model, ModelInfo, reply_identity, request_keys, unstored_limit
from seerdb.core.plans import Run, now
from seerdb.core.requests import RULES, Generate, Request, Score
from seerdb.core.settings import Settings
from seerdb.methods.registry import find_method
from seerdb.runners.custom import CustomModel, recipe
from seerdb.runners.local.checkpoint import LocalSettings
from seerdb.runners.registry import find_local_model, find_model, full_name
from seerdb.runs.spec import RunSpec, SortedSettings, WorkersDtype, other_models, prefix_of
from seerdb.store.database import Database
from seerdb.store.runs import answered_requests, unfinished_samples

ON_WORKERS = "dask workers"  # as a run's device
# Parts of an identity. The processor's files are in another; this one is what transformers makes of them.
OF_THE_LIBRARIES = ("libraries", "processor")
_RECORDED_LIBRARIES = "duckdb transformers torch torchvision pillow qwen-vl-utils accelerate peft".split()


def find_models(
    spec: RunSpec, given: SortedSettings, stored: Run | None, afresh: bool, workers_dtype: WorkersDtype | None
) -> dict[str, Model]:
    """Under `model`, and under the role of each further model that the command names."""
    detector_roles = find_method(spec.method).kind.takes_detectors

    def find(role: str, name: str, settings: Settings, instance: Any = None) -> Model:
        identity = _stored_identity(stored, role, name, settings) if stored and not afresh else None
        if not isinstance(settings, LocalSettings):
            return find_model(name, settings, identity, instance)
        settings = _with_workers_dtype(settings, stored, role, workers_dtype)
        found = find_local_model(name, settings, identity, runs_here=not workers_dtype, instance=instance)
        if found.info.detects and role not in detector_roles:
            places = "".join(f" It can be this method's {each}." for each in detector_roles)
            raise InputError(
                f"Model '{name}' is an object detector, which answers no questions. As the {role}, give a vision-language model.{places}"
            )
        return found

    models = {"model": find("model", spec.model, given.model, spec.instance)}
    return models | {role: find(role, name, given.others[role]) for role, name in other_models(spec).items()}


def _stored_identity(stored: Run, role: str, name: str, settings: Settings) -> dict[str, Any] | None:
    """A run goes on with the Hub commit and the family that it began with, even if either has moved since."""
    stored_name = stored.model if role == "model" else stored.settings.get(role)
    is_same_revision = stored.settings.get(f"{prefix_of(role)}revision") == getattr(settings, "revision", None)
    if stored_name != full_name(name) or not is_same_revision:
        return None
    return latest_identity(stored, role) if stored.provenance.get("upgrades") else stored.provenance.get(role)


def _with_workers_dtype(
    settings: LocalSettings, stored: Run | None, role: str, ask: WorkersDtype | None
) -> LocalSettings:
    """A checkpoint that runs on other machines takes its default dtype from them, not from the one that coordinates.

    A stored run keeps its own, whichever workers there are now, and also when its command is run without any.
    """
    if settings.dtype != "auto":
        return settings
    dtype = None
    if stored and (ask or stored.provenance.get("device") == ON_WORKERS):
        dtype = stored.settings.get(f"{prefix_of(role)}dtype")
    return settings.model_copy(update={"dtype": dtype or (ask(settings.device) if ask else "auto")})


def provenance_of(spec: RunSpec, models: Mapping[str, Model], stored_runs: Collection[Run]) -> dict[str, Any]:
    """What a new run records of its models and of the software that asks them."""
    provenance: dict[str, Any] = {role: model.info.identity for role, model in models.items()}
    provenance |= {"device": models["model"].info.device, "versions": _versions(models), "rules": RULES}
    if labels := _answer_labels(stored_runs, models, spec.recompute):
        provenance["answers"] = labels
    if spec.recompute:
        provenance["recomputed"] = spec.recompute
    if spec.instance is not None and isinstance(models["model"], CustomModel):
        provenance["object"] = {"arguments": recipe(spec.instance, models["model"].info.has_version)}
    return provenance


def _versions(models: Mapping[str, Model]) -> dict[str, str]:
    versions = {"seerdb": seerdb.__version__, "python": platform.python_version()}
    for model in models.values():
        versions |= model.info.identity.get("libraries", {})  # vLLM may be in another environment
    for library in _RECORDED_LIBRARIES:
        with suppress(PackageNotFoundError):  # a machine that only calls hosted models needs no PyTorch
            versions[library] = version(library)
    return versions


def _answer_labels(runs: Collection[Run], models: Mapping[str, Model], recompute: str | None) -> dict[str, str]:
    """By role, what keeps a run's answers apart from others of the same model, where anything does."""
    own = f"{OWN} {uuid4().hex}"  # not of its name, which a later run may take
    labels = {
        role: (recompute or _newest_label(runs, model.info)) if model.info.shares_answers else own
        for role, model in models.items()
    }
    return {role: label for role, label in labels.items() if label}


def _newest_label(runs: Iterable[Run], model: ModelInfo) -> str | None:
    """A new run takes a model's most recently recomputed answers, not those that they replaced."""
    labels = [
        label
        for run in runs
        for role, label in run.provenance.get("answers", {}).items()
        if not label.startswith(OWN) and reply_identity(run.provenance.get(role, {})) == reply_identity(model.identity)
    ]
    return max(labels, default=None)


def with_watched_identities(stored: Run, models: Mapping[str, Model]) -> Run:
    """Let a run go on under the identity that the first release gave a user's class. From now on the whole one is watched."""
    watched = dict(stored.provenance.get("watched", {}))
    for role, model in models.items():
        if stored.rules > 1 or role in watched or not isinstance(model, CustomModel):
            continue
        if stored.provenance.get(role) == model.first_release_identity() != model.info.identity:
            watched[role] = model.info.identity
    return replace(stored, provenance=stored.provenance | {"watched": watched}) if watched else stored


def key_as_the_run_does(models: Mapping[str, Model], provenance: Mapping[str, Any]) -> None:
    """Set each model's part of its requests' keys, by the run's labels and the rules that it began under."""
    rules = provenance.get("rules", 1)
    for role, model in models.items():
        info = model.info
        identity = provenance[role] if role in provenance.get("watched", {}) else info.identity
        info.key, info.score_key = request_keys(identity, provenance.get("answers", {}).get(role), rules)
        if rules < 3 and "plugin" in provenance and info.device != "custom":
            info.reply_tokens = unstored_limit(info)  # a user's method has no setting that holds its limit


def latest_identity(run: Run, role: str) -> dict[str, Any]:
    upgrades = run.provenance.get("upgrades")
    return upgrades[-1]["identities"].get(role, {}) if upgrades else run.identity(role)


def _latest_versions(run: Run) -> dict[str, str]:
    upgrades = run.provenance.get("upgrades")
    return upgrades[-1]["to"] if upgrades else run.provenance.get("versions", {})


def is_only_upgraded(stored: Run, run: Run, roles: Collection[str]) -> bool:
    """Whether all that differs between their models came with other libraries."""
    is_patched = _latest_versions(stored).get("transformers") != _latest_versions(run).get("transformers")
    for role in roles:
        before, after = latest_identity(stored, role), run.identity(role)
        changed = {key for key in {*before, *after} if before.get(key) != after.get(key)}
        if changed - set(OF_THE_LIBRARIES) or (changed == {"processor"} and not is_patched):
            return False
    return True


def upgrade_record(stored: Run, run: Run, roles: Collection[str], changes: list[str]) -> dict[str, Any]:
    return {
        "at": f"{now():%Y-%m-%dT%H:%M:%SZ}",
        "from": _latest_versions(stored),
        "to": _latest_versions(run),
        "changes": changes,
        "identities": {role: run.identity(role) for role in roles},
    }


def marked_if_mixed(database: Database, run: Run) -> Run:
    """A finished run that only passes through new libraries, as in an experiment, has none of their answers."""
    upgrades = run.provenance.get("upgrades")
    if not upgrades or not unfinished_samples(database, run).num_rows:
        return run
    first, last = upgrades[0]["from"], upgrades[-1]["to"]
    shaping = {"transformers"} | {
        name for each in upgrades[-1]["identities"].values() for name in each.get("libraries", ())
    }
    moved = [
        f"{name} {first.get(name)} to {last[name]}"
        for name in sorted(shaping & last.keys())
        if first.get(name) != last[name]
    ]
    return replace(run, provenance=run.provenance | {"mixed_libraries": ", ".join(moved) or "changed and changed back"})


@dataclass(frozen=True)
class EarlierAnswers:
    """Those that a run got before its upgrades."""

    former_models: Mapping[tuple[type, str], list[str]]  # by a kind of request and a model's key, the keys that it had
    answered: frozenset[str]

    def claim(self, request: Request) -> None:
        """Give the request the key of the run's earlier answer to it, if there is one."""
        for model in self.former_models.get((type(request), request.model), ()):
            if (key := replace(request, model=model).key) in self.answered:
                request.key = key
                return


def earlier_answers_of(database: Database, run: Run, models: Mapping[str, Model]) -> EarlierAnswers | None:
    upgrades = run.provenance.get("upgrades")
    if not upgrades:
        return None
    former: dict[tuple[type, str], list[str]] = {}
    for role in upgrades[-1]["identities"]:
        identities = [run.identity(role), *(upgrade["identities"][role] for upgrade in upgrades[:-1])]
        info, label = models[role].info, run.provenance.get("answers", {}).get(role)
        keys = [request_keys(identity, label, run.rules) for identity in identities if identity != info.identity]
        former[Generate, info.key] = [of_replies for of_replies, _ in keys]
        former[Score, info.score_key] = [of_scores for _, of_scores in keys]
    return EarlierAnswers(former, answered_requests(database, run))
