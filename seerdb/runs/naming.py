"""A run's name. The default one is made from its command, so that the same command finds the same run, also once renamed."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from seerdb.core.errors import InputError
from seerdb.core.hashing import digest
from seerdb.core.paths import last_word
from seerdb.core.settings import Settings
from seerdb.core.tags import checked_text
from seerdb.methods.registry import find_method
from seerdb.runners.custom import likely_settings, unseen_arguments
from seerdb.runners.local.in_memory import LoadedModel
from seerdb.runners.registry import find_model, full_name
from seerdb.runs.continuing import AnotherRun
from seerdb.runs.samples import dataset_for_run
from seerdb.runs.setup import set_up
from seerdb.runs.spec import RunSpec, SortedSettings, WorkersDtype, sort_settings
from seerdb.store.database import Database, id_of
from seerdb.store.datasets import dataset_info
from seerdb.store.labels import labels_by_run
from seerdb.store.runs import RunInUse, all_runs, claimed

log = logging.getLogger("seerdb")

_LONGEST_SUFFIX = 30


def run_name(database: Database, spec: RunSpec, taken: Mapping[str, str] | None = None) -> str:
    """The given name, or the default one. `taken` has the models of runs that are named but not stored yet."""
    given = sort_settings(spec)
    if spec.name is not None and not spec.named_by_default:
        if not spec.name.strip():
            raise InputError("A run's name cannot be empty. Give --name a value, or leave it out.")
        return checked_text("run's name", spec.name)
    model, (short, long) = full_name(spec.model), _default_names(spec, given)
    models = {**(taken or {}), **{run.name: run.model for run in all_runs(database).values()}}
    if short in models:
        return short if full_name(models[short]) == model else long
    return long if long in models else spec.name or short


def possible_names(spec: RunSpec) -> tuple[str, ...]:
    """All that `run_name` can give."""
    is_given = spec.name is not None and not spec.named_by_default
    return (str(spec.name),) if is_given else _default_names(spec, sort_settings(spec))


@contextmanager
def claimed_name(database: Database, spec: RunSpec) -> Iterator[str]:
    """Hold the run. Commands that start together, and have stored nothing yet, still get a default name each."""
    model, taken = full_name(spec.model), dict[str, str]()
    while True:
        with ExitStack() as stack:
            with database.open_to_read():  # opening the file costs more than these queries
                dataset_info(database, spec.dataset)  # before a lock makes a folder for a run that cannot start
                name = run_name(database, spec, taken)
                dataset = stack.enter_context(dataset_for_run(database, spec, name))
            try:
                stack.enter_context(claimed(database, name, model, dataset))
            except RunInUse as busy:
                if name in taken or busy.claim.model in (None, model):
                    raise
                taken[name] = busy.claim.model or ""
                continue
            if run_name(database, spec, taken) == name:  # or a sibling came and went meanwhile
                yield name
                return


def following_rename(database: Database, spec: RunSpec, workers_dtype: WorkersDtype | None = None) -> RunSpec:
    """The command under its run's present name, where it would otherwise make a twin of that run.

    A command that asks for something else, or for fresh answers, takes the freed name and leaves the renamed run alone.
    """
    if spec.recompute or not database.exists():
        return spec
    with database.open_to_read():  # opening the file costs more than these queries
        labels = labels_by_run(database)
        if not any(own.former_names for own in labels.values()):
            return spec
        runs = all_runs(database)
        if run_name(database, spec) in runs:
            return spec
    names = possible_names(spec)
    renamed = [
        (time, former, run.name)
        for run in runs.values()
        for former, time in labels[id_of(run.name)].former_names.items()
        if former in names and "loaded" not in run.provenance
    ]
    for _, former, present in sorted(renamed, reverse=True):
        following = replace(spec, name=present, named_by_default=False)
        with suppress(AnotherRun):
            with _unheard():
                attempt = set_up(database, following, present, workers_dtype)
            before, after = runs[present].settings, attempt.run.settings
            if any(before.get(key) != after.get(key) for key in attempt.method.settings.limits):
                continue  # a higher limit would replace its cut-off replies
            log.warning(f"Run '{former}' was renamed to '{present}', and goes on under that name.")
            return following
    return spec


@contextmanager
def _unheard() -> Iterator[None]:
    """An attempt would say all that the real set-up says again."""
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled


def _default_names(spec: RunSpec, given: SortedSettings) -> tuple[str, str]:
    """The second is for a model whose last part is another's too."""
    short = _short_name(spec, given)
    return short, f"{short}-{digest(full_name(spec.model))[:6]}"


def _short_name(spec: RunSpec, given: SortedSettings) -> str:
    chosen = _chosen(given.method) | _chosen(given.model)
    for role, settings in given.others.items():
        chosen |= {f"{role}.{key}": value for key, value in _chosen(settings).items()}
    method = find_method(spec.method).kind
    suffix = "-".join(f"{'' if key in method.other_models else key}{value}" for key, value in sorted(chosen.items()))
    if len(suffix) > _LONGEST_SUFFIX or not re.fullmatch(r"[\w.-]*", suffix):
        suffix = digest(chosen)[:6]
    if isinstance(spec.instance, LoadedModel):
        suffix = digest([chosen, spec.instance.identity])[:6]
    elif spec.instance is not None:
        model = find_model(spec.model, given.model, instance=spec.instance).info
        telling = [chosen, model.key]
        if not model.has_version and unseen_arguments(spec.instance):
            telling.append(likely_settings(spec.instance))
        suffix = digest(telling)[:6]
    return "-".join(filter(None, [method.name, spec.dataset, last_word(full_name(spec.model)), suffix]))


def _chosen(settings: Settings) -> dict[str, Any]:
    """The settings that differ from their defaults and make the run another one."""
    ignored = settings.operational | settings.additive
    fields = type(settings).model_fields
    chosen = {key: getattr(settings, key) for key in settings.model_fields_set - ignored}
    defaults = {key: fields[key].get_default(call_default_factory=True) for key in chosen}
    changed = {key: value for key, value in chosen.items() if value != defaults[key]}
    return settings.without_additions(changed) | {key: changed[key] for key in changed.keys() & settings.redefaulted}
