"""A sweep over a setting that only SQL reads, such as tau: one run is carried out, and the others are copies of it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from seerdb.core.hashing import canonical_json
from seerdb.core.plans import Run, now
from seerdb.engine.models import ModelLoader
from seerdb.methods.registry import find_method
from seerdb.runs.setup import set_up
from seerdb.runs.spec import RunSpec, development_of, sort_settings
from seerdb.store.database import Database, DatabaseBusy
from seerdb.store.labels import RunLabels, labels_by_run, launch_change
from seerdb.store.plugins import settle
from seerdb.store.runs import all_runs
from seerdb.store.upkeep import copy_run


def check_runs(database: Database, specs: Sequence[RunSpec], loader: ModelLoader) -> None:
    """Set each up, which may refuse it, unless it can be a copy of an earlier one. Only new runs take part in that."""
    taken = {*all_runs(database), *(name for own in labels_by_run(database).values() for name in own.former_names)}
    originals: dict[str, Run] = {}
    for spec in specs:
        likeness = None if spec.name in taken else _likeness(spec)
        if likeness in originals:
            spec.copy_of = originals[likeness]
            continue
        setup = set_up(database, spec, str(spec.name), loader.workers_dtype)
        if likeness and all(model.info.shares_answers for model in setup.models.values()):
            originals[likeness] = setup.run


def store_copies(database: Database, original: str, specs: Sequence[RunSpec]) -> list[str]:
    """Those of this run, which is complete. Returns their names. One that is left out is carried out as any run is."""
    specs = [spec for spec in specs if spec.copy_of and spec.copy_of.name == original]
    stored = all_runs(database).get(original) if specs else None
    if not stored or not (expected := specs[0].copy_of):
        return []
    if (stored.settings, stored.n_samples) != (expected.settings, expected.n_samples):
        return []  # another process made it
    launch, copies = launch_change(RunLabels()), []
    for spec in specs:
        run = replace(stored, name=str(spec.name), settings=stored.settings | _deciding(spec), created_at=now())
        copies.append((run, RunLabels().relabelled(run.name, spec.labels()) | launch))
    names = []
    with suppress(DatabaseBusy):
        names = copy_run(database, stored, copies)
        settle(database)
    return names


def _deciding(spec: RunSpec) -> dict[str, object]:
    settings = sort_settings(spec).method
    return settings.model_dump(mode="json", include=settings.only_deciding())


def _likeness(spec: RunSpec) -> str | None:
    """The same for the runs of one command that plan the same steps."""
    if find_method(spec.method).is_plugin or development_of(spec) or not (deciding := _deciding(spec)):
        return None
    others = {name: value for name, value in spec.settings.items() if name not in deciding}
    return canonical_json([spec.method, spec.dataset, spec.model, spec.limit, others])
