"""A sweep over a setting that only SQL reads, such as a threshold: one run is carried out, and the others are copies of it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from seerdb.core.hashing import canonical_json
from seerdb.core.plans import Run, now
from seerdb.engine.models import ModelLoader
from seerdb.methods.registry import find_method
from seerdb.runs.setup import set_up
from seerdb.runs.spec import RunSpec, development_of, sort_settings
from seerdb.store.database import Database, DatabaseBusy, id_of
from seerdb.store.flush import flush
from seerdb.store.labels import RunLabels, labels_by_run, launch_change
from seerdb.store.plugins import settle
from seerdb.store.runs import all_runs
from seerdb.store.spool import Spool
from seerdb.store.upkeep import copy_run


def check_runs(database: Database, specs: Sequence[RunSpec], loader: ModelLoader) -> None:
    """Set each up, which may refuse it, unless it can be a copy of an earlier one."""
    stored, originals = all_runs(database), dict[str, Run]()
    former_names = {name for own in labels_by_run(database).values() for name in own.former_names}
    for spec in specs:
        likeness = None if spec.name in former_names else _likeness(spec, stored.get(str(spec.name)))
        if likeness in originals:
            spec.copy_of = originals[likeness]
            continue
        setup = set_up(database, spec, str(spec.name), loader.workers_dtype)
        if likeness and all(model.info.shares_answers for model in setup.models.values()):
            originals[likeness] = setup.run


def store_copies(database: Database, name: str, specs: Sequence[RunSpec]) -> list[str]:
    """Those of this run, which is complete. Returns their names. One that is left out is carried out as any run is."""
    specs = [spec for spec in specs if spec.copy_of and spec.copy_of.name == name]
    if not specs or not (expected := specs[0].copy_of):
        return []
    with database.open_to_read():
        stored, labels = all_runs(database), labels_by_run(database)
        complete = {row["run"] for row in database.rows("SELECT run FROM _completion WHERE complete")}
    original = stored.get(name)
    if not original or (original.settings, original.n_samples) != (expected.settings, expected.n_samples):
        return []  # another process has changed it
    launch, new, finished = launch_change(RunLabels()), [], {}
    for spec in specs:
        run = replace(original, name=str(spec.name), settings=original.settings | _deciding(spec), created_at=now())
        changes = labels[id_of(run.name)].relabelled(run.name, spec.labels())
        if run.name not in stored:
            new.append((run, changes | launch))
        elif run.name in complete and _content(stored[run.name], {}) == _content(run, {}):
            finished[run.name] = changes
    Spool(database).add_labels(finished)
    with suppress(DatabaseBusy):
        flush(database)
        copied = copy_run(database, original, new) if new else []
        settle(database)
        return [*finished, *copied]
    return []


def _deciding(spec: RunSpec) -> dict[str, object]:
    settings = sort_settings(spec).method
    return settings.model_dump(mode="json", include=settings.only_deciding())


def _content(run: Run, less: Mapping[str, object]) -> list[object]:
    """`less` are settings to leave out, where the run has those values."""
    settings = {name: value for name, value in run.settings.items() if (name, value) not in less.items()}
    return [run.method, run.dataset, run.model, run.n_samples, settings, run.provenance]


def _likeness(spec: RunSpec, stored: Run | None) -> str | None:
    """The same for those runs of one command that plan the same steps, and that would be refused alike."""
    if find_method(spec.method).is_plugin or development_of(spec) or not (deciding := _deciding(spec)):
        return None
    others = {name: value for name, value in spec.settings.items() if name not in deciding}
    asked = [spec.method, spec.dataset, spec.model, spec.limit, others]
    return canonical_json([*asked, stored and _content(stored, deciding)])
