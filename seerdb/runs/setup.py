"""From a RunSpec to a run that is ready to go: identified, and checked against the stored run of its name."""

import logging
import platform
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import seerdb
from seerdb.core.errors import InputError
from seerdb.core.extensions import in_users_code, reference_to
from seerdb.core.fingerprints import fingerprint
from seerdb.core.hashing import digest
from seerdb.core.models import Model, ModelInfo, request_keys
from seerdb.core.plans import Run
from seerdb.core.requests import RULES
from seerdb.core.settings import Settings
from seerdb.evidence.recipes import look_again
from seerdb.methods.asking import check_rotations
from seerdb.methods.base import Method
from seerdb.methods.registry import MethodEntry, find_method
from seerdb.runners.custom import make_again, recipe
from seerdb.runners.local.checkpoint import LocalSettings
from seerdb.runners.registry import find_local_model, find_model, full_name
from seerdb.runs.continuing import (
    AnotherRun,
    EarlierAnswers,
    as_stored,
    continued,
    earlier_answers_of,
    keep_identity,
    marked_if_mixed,
    settings_of,
    with_stored_values,
)
from seerdb.runs.naming import possible_names, run_name
from seerdb.runs.prompting import (
    other_form,
    refuse_idle_settings,
    refuse_unused_wording,
    with_protocol,
    with_required_control,
)
from seerdb.runs.qualifying import dataset_of_run, remove_unless_run, store_qualifying, tell_how_many
from seerdb.runs.reuse import OtherLimits, answer_labels, unstored_limit
from seerdb.runs.samples import ImageFiles, check_images, mark_dark_images
from seerdb.runs.spec import (
    RunSpec,
    SortedSettings,
    WorkersDtype,
    development_of,
    inherited_settings,
    other_models,
    sort_settings,
    with_workers_dtype,
)
from seerdb.runs.tuning import tuning_record
from seerdb.store.database import Database, id_of
from seerdb.store.datasets import DatasetInfo, dataset_info, dataset_profile
from seerdb.store.plugin_sql import Plugin, check
from seerdb.store.runs import all_runs, kinds_asked
from seerdb.store.sql import literal
from seerdb.store.tags import all_annotations

# What a run keeps of a user's method, so that it is decided and reported where the method is not installed.


def plugin_record(database: Database, entry: MethodEntry, method: Method) -> dict[str, Any]:
    policy, baseline = method.policy, method.baseline or method.policy
    roles = f"{literal(policy)}, {literal(baseline)}"
    by_role = (
        f"SELECT run, sample_id, role AS policy, role AS source, prediction FROM step_answers WHERE role IN ({roles})"
    )
    sql = entry.queries() or [by_role]
    is_circular = entry.is_rotated_for and method.settings.controls
    if is_circular:
        check_rotations(method.data)
    circular = {"rotations": max(method.data.most_options - 1, 0)} if is_circular else {}
    plugin = Plugin(
        "method", entry.reference, digest([entry.kind.name, policy, baseline, sql, *circular.values()]), sql
    )
    with database.open_to_read() as connection:
        check(connection, plugin)
    return {
        "reference": entry.reference if ":" in entry.reference else reference_to(entry.kind),  # an entry point may go
        "digest": plugin.digest,
        "sql": sql,
        "policy": policy,
        "baseline": baseline,
        "oracle": bool(method.reads_annotations),
        **circular,
    }


# From a RunSpec to a run that is ready to go: identified, and checked against the stored run of its name.

log = logging.getLogger("seerdb")

_RECORDED_LIBRARIES = (
    "duckdb",
    "transformers",
    "torch",
    "torchvision",
    "pillow",
    "qwen-vl-utils",
    "accelerate",
    "peft",
)


@dataclass
class Setup:
    run: Run
    stored: Run | None  # as it was before this command
    dataset: DatasetInfo
    label: str  # of its method, for messages
    method: Method
    new_method: Callable[[], Method]  # another like it, with none of the state that planning leaves
    models: dict[str, Model]  # under `model` and each of the method's `other_models`, where one may stand twice
    afresh: bool  # whether a stored run gives up its answers
    other_limits: OtherLimits
    earlier_answers: EarlierAnswers | None = None  # from before its libraries changed


def set_up(database: Database, spec: RunSpec, name: str, workers_dtype: WorkersDtype | None = None) -> Setup:
    look_again()
    given = sort_settings(spec)
    with database.open_to_read():  # opening the file costs more than these queries
        dataset, runs = dataset_info(database, spec.dataset), all_runs(database)
        own = dataset_of_run(database, spec, name)
    with ExitStack() as on_refusal:
        if own != spec.dataset:
            if store_qualifying(database, spec.dataset, own):
                on_refusal.callback(remove_unless_run, database, own)
            dataset = dataset_info(database, own)
        setup = _set_up_on(database, spec, name, given, dataset, runs, workers_dtype)
        on_refusal.pop_all()
    tell_how_many(dataset)
    return setup


def _set_up_on(
    database: Database,
    spec: RunSpec,
    name: str,
    given: SortedSettings,
    dataset: DatasetInfo,
    runs: Mapping[str, Run],
    workers_dtype: WorkersDtype | None,
) -> Setup:
    entry, stored = find_method(spec.method), runs.get(name)
    if stored:
        _refuse_if_loaded(stored)
    n_samples = min(spec.limit or dataset.n, dataset.n)
    if stored and stored.dataset == dataset.name and stored.n_samples > n_samples:
        raise AnotherRun(
            f"Run '{name}' has {stored.n_samples:,} samples, and keeps them. Leave out the limit, or for the first "
            f"{n_samples:,} give a new --name."
        )
    afresh = bool(stored and spec.recompute not in (None, stored.provenance.get("recomputed")))
    kept = None if afresh else stored
    if kept and kept.rules == 1:
        _refuse_if_faulty(database, kept, other_models(spec))
    data = with_protocol(dataset_profile(database, dataset.name, n_samples), stored if spec.resumes else kept)
    if not spec.resumes:
        given.method = with_required_control(entry, given.method, data)
    with in_users_code(entry.label, "while checking the dataset"):
        entry.kind(given.method).check(data)
    if data.with_several_images and not entry.kind.takes_several_images:
        raise InputError(
            f"{entry.label} shows one image, and {data.with_several_images:,} samples of '{dataset.name}' have several. "
            "Let it show `item.pictures`, and give it `takes_several_images = True`."
        )

    earlier = stored.settings if stored and stored.method == entry.kind.name else None
    if stored and earlier:
        given = with_stored_values(given, stored, () if spec.resumes else kinds_asked(database, name))

    def find(role: str, name: str, settings: Settings, instance: Any = None) -> Model:
        identity = _kept_identity(name, settings, kept, role)
        if not isinstance(settings, LocalSettings):
            return find_model(name, settings, identity, instance)
        settings = with_workers_dtype(settings, stored, _prefix(role), workers_dtype)
        found = find_local_model(name, settings, identity, runs_here=not workers_dtype)
        if found.info.detects and role not in entry.kind.takes_detectors:
            places = "".join(f" It can be this method's {each}." for each in entry.kind.takes_detectors)
            raise InputError(
                f"Model '{name}' is an object detector, which answers no questions. As the {role}, give a vision-language model.{places}"
            )
        return found

    models = {"model": find("model", spec.model, given.model, spec.instance)}
    model_settings = as_stored(models["model"].settings, earlier)
    for role, other in other_models(spec).items():
        models[role] = find(role, other, given.others[role])
        own = as_stored(models[role].settings, earlier and settings_of(role, earlier))
        model_settings |= {f"{role}.{key}": value for key, value in own.items()}
        given.method = given.method.model_copy(update={role: models[role].info.name})
    provenance = _provenance(spec, models, runs.values())
    for role, each in models.items():
        kept = kept and keep_identity(kept, role, each.info)
        _key_as_the_run_does(each.info, role, kept.provenance if kept else provenance)
        if kept and kept.rules < 3 and entry.is_plugin and each.info.device != "custom":
            each.info.reply_tokens = unstored_limit(each.info)

    models = dict.fromkeys(entry.kind.other_models, models["model"]) | models

    def new_method() -> Method:
        with in_users_code(entry.label, "while preparing"):
            made = entry.kind(given.method.model_copy(deep=True))
            made.data = data
            made.models = {role: model.info for role, model in models.items()}
            made.prepare()
            if kept and earlier is not None:
                made.recall(database, kept)
            return made

    code = (
        {entry.kind.name: fingerprint(entry.kind)} if entry.is_plugin else {}
    )  # before `prepare` changes what it holds
    method = new_method()
    with in_users_code(entry.label, "while preparing"):
        code |= method.code()
        settings = as_stored(method.settings, earlier) | model_settings
    provenance |= {"code": code} if code else {}
    provenance |= {"protocol": data.protocol.model_dump()} if data.protocol else {}
    provenance |= {"plugin": plugin_record(database, entry, method)} if entry.is_plugin else {}
    run = Run(name, entry.kind.name, dataset.name, models["model"].info.name, n_samples, settings, provenance)
    is_waiting = spec.awaits_development and not (kept and "tuned" in kept.provenance)
    if development_of(spec) and not is_waiting:
        with in_users_code(entry.label, "while tuning"):
            provenance["tuned"] = record = tuning_record(database, method, given, run, stored, afresh)
        given.method = given.method.model_copy(update=record["settings"])
        method = new_method()
        run.settings = as_stored(method.settings, earlier) | model_settings
    if stored:
        reworded = other_form(kept, data) if kept and entry.kind._answer_role and not spec.resumes else []
        run = continued(database, kept or stored, run, given, spec, afresh, reworded)
        run = marked_if_mixed(database, run)
    else:
        refuse_idle_settings(given.method, method)
    if not spec.resumes:
        refuse_unused_wording(database, run, method)
    reused = OtherLimits(database, run, models, runs.values()), earlier_answers_of(database, run, models)
    return Setup(run, stored, dataset, entry.label, method, new_method, models, afresh, *reused)


def run_images(database: Database, setup: Setup) -> ImageFiles:
    return check_images(database, setup.dataset, setup.run.n_samples)


def _refuse_if_faulty(database: Database, run: Run, others: Mapping[str, str]) -> None:
    """Of a run by the first release. To go on would mix what it misread with right readings, or send a key astray."""
    mark_dark_images(database, run)
    query = "SELECT mark FROM run_marks WHERE run = ? AND mark IN ('earlier boxes', 'dark images')"
    faults = [f"is marked '{row['mark']}'" for row in database.rows(query, [run.name])]
    for role, other in others.items():
        address = run.settings.get(f"{role}.base_url")
        if (
            address
            and address == run.settings.get("base_url")
            and "base_url" not in inherited_settings(run.model, other)
        ):
            faults.append(f"gave its {role} the base_url of another service")
    if faults:
        raise AnotherRun(
            f"Run '{run.name}' {' and '.join(faults)}, so it cannot go on. It still reports as it is. "
            "Run its command with a new --name, which reuses every answer that still holds."
        )


def _provenance(spec: RunSpec, models: Mapping[str, Model], runs: Collection[Run]) -> dict[str, Any]:
    optional = {
        "answers": answer_labels(runs, models, spec.recompute),
        "recomputed": spec.recompute,
        "object": spec.instance is not None and {"arguments": recipe(spec.instance, models["model"].info.has_version)},
    }
    return {
        **{role: model.info.identity for role, model in models.items()},
        "device": models["model"].info.device,
        "versions": _versions(),
        "rules": RULES,
        **{key: value for key, value in optional.items() if value},
    }


def _key_as_the_run_does(model: ModelInfo, role: str, provenance: Mapping[str, Any]) -> None:
    identity = provenance[role] if role in provenance.get("watched", {}) else model.identity
    label, rules = provenance.get("answers", {}).get(role), provenance.get("rules", 1)
    model.key, model.score_key = request_keys(identity, label, rules)


def _prefix(role: str) -> str:
    return "" if role == "model" else f"{role}."


def _kept_identity(name: str, settings: Settings, stored: Run | None, role: str) -> dict[str, Any] | None:
    """A run goes on with the Hub commit and the family that it began with, even if either has moved since."""
    if not stored:
        return None
    stored_name = stored.model if role == "model" else stored.settings.get(role)
    is_same_revision = stored.settings.get(f"{_prefix(role)}revision") == getattr(settings, "revision", None)
    return stored.provenance.get(role) if stored_name == full_name(name) and is_same_revision else None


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
    spec = RunSpec(
        run.method_reference, run.dataset, run.model, run.name, limit or run.n_samples, dict(run.settings), instance
    )
    spec.resumes, identity = True, run.identity("model")
    had_arguments = identity.get("arguments", {}) != run.settings.get("params", {})
    if instance is not None:
        spec.model = reference_to(instance)
    elif "object" in run.provenance or had_arguments:
        spec.instance = make_again(run.name, identity, run.provenance.get("object", {}).get("arguments", {}))
    for role, other in other_models(spec).items():
        # An override reaches the other model too, as it would on a first run, so that one's stored value must give way.
        inherited = inherited_settings(run.model, other, role == find_method(spec.method).kind.only_writer)
        stale = inherited & overrides.keys()
        for key in stale:
            spec.settings.pop(f"{role}.{key}", None)
    spec.settings |= overrides
    return spec


# Letting the command that made a run find it after it has been renamed.


def following_rename(database: Database, spec: RunSpec, workers_dtype: WorkersDtype | None = None) -> RunSpec:
    """The command under its run's present name, where it would otherwise make a twin of that run.

    A command that asks for something else, or for fresh answers, takes the freed name and leaves the renamed run alone.
    """
    if spec.recompute or not database.exists():
        return spec
    with database.open_to_read():  # opening the file costs more than these queries
        annotations = all_annotations(database)
        if not any(own.former_names for own in annotations.values()):
            return spec
        runs = all_runs(database)
        if run_name(database, spec) in runs:
            return spec
    names = possible_names(spec)
    renamed = [
        (time, former, run.name)
        for run in runs.values()
        for former, time in annotations[id_of(run.name)].former_names.items()
        if former in names and "loaded" not in run.provenance
    ]
    for _, former, present in sorted(renamed, reverse=True):
        following = replace(spec, name=present, named_by_default=False)
        with suppress(AnotherRun):
            with _unheard():
                trial = set_up(database, following, present, workers_dtype)
            before, after = runs[present].settings, trial.run.settings
            if any(before.get(key) != after.get(key) for key in trial.method.settings.limits):
                continue  # a higher limit would replace its cut-off replies
            log.warning(f"Run '{former}' was renamed to '{present}', and goes on under that name.")
            return following
    return spec


@contextmanager
def _unheard() -> Iterator[None]:
    """A trial would say all that the real set-up says again."""
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled
