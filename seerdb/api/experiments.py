"""Running an experiment's grid, with each model loaded once."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from seerdb.api.datasets import read_dataset
from seerdb.api.splits import make_partition, make_split
from seerdb.core.datasets import content_sha256
from seerdb.core.errors import InputError
from seerdb.datasets.importing import build_dataset
from seerdb.datasets.splits import DEV_SHARE, SIDES
from seerdb.engine.loop import Outcome, execute
from seerdb.engine.models import ModelLoader
from seerdb.experiments.experiment import Experiment
from seerdb.runs.naming import run_name
from seerdb.runs.reuse import ask_afresh
from seerdb.runs.setup import set_up
from seerdb.runs.spec import RunSpec, WorkersDtype, development_of, other_models
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_info, save_dataset

log = logging.getLogger("seerdb")


def prepare(
    database: Database,
    experiment: Experiment,
    recompute: bool = False,
    allow_upgrade: bool = False,
    workers_dtype: WorkersDtype | None = None,
) -> list[RunSpec]:
    """Import the datasets, and check every run against its dataset, its model and any stored run of its name."""
    names = {}
    for entry, source in experiment.datasets:
        if source:
            dataset = (
                build_dataset(entry.name, source, database.beside("images"))  # its content will give it a free name
                if experiment.names_by_content
                else read_dataset(database, entry.name, source)
            )
        elif entry.split in SIDES and entry.source:
            share = entry.dev_share or DEV_SHARE
            dataset = make_partition(database, entry.source, "", share, entry.seed, entry.allow_short)[entry.split]
            dataset.name = entry.name
        elif entry.split and entry.source:
            dataset = make_split(
                database,
                entry.split,
                entry.source,
                entry.name,
                entry.seed,
                entry.per_relation,
                entry.exclude,
                entry.allow_short,
            )
        else:
            dataset_info(database, entry.name)
            continue
        if experiment.names_by_content:
            names[entry.name] = dataset.name = f"{entry.name}-{content_sha256(dataset.samples)[:6]}"
        saved = save_dataset(database, dataset, may_extend=source is not None)
        log.info(f"Dataset '{dataset.name}': {len(dataset.samples):,} samples ({saved})")

    specs: dict[str, RunSpec] = {}
    for written in experiment.runs:
        spec = replace(written, dataset=names.get(written.dataset, written.dataset))
        spec.allow_upgrade, spec.named_by_default = allow_upgrade, written.name is None
        spec.name = run_name(database, spec, taken={name: other.model for name, other in specs.items()})
        if specs.setdefault(spec.name, spec) != spec:
            raise InputError(
                f"Two entries of the experiment would both be run '{spec.name}'. Merge them into one, or give each a `name`."
            )
    if recompute:
        ask_afresh(database, specs.values())
    planned = {*specs, *(spec.dataset for spec in specs.values() if not development_of(spec))}
    for name, spec in specs.items():
        spec.awaits_development = development_of(spec) in planned
        set_up(database, spec, name, workers_dtype)
    return list(specs.values())


def run_all(
    database: Database, specs: list[RunSpec], loader: ModelLoader, quiet: bool = False
) -> Iterator[tuple[RunSpec, Outcome]]:
    """Runs whose settings are chosen on others go last."""
    yield from _by_model(database, [spec for spec in specs if not spec.awaits_development], loader, quiet)
    tuned = [replace(spec, awaits_development=False) for spec in specs if spec.awaits_development]
    yield from _by_model(database, tuned, loader, quiet)


def _by_model(
    database: Database, specs: list[RunSpec], loader: ModelLoader, quiet: bool
) -> Iterator[tuple[RunSpec, Outcome]]:
    """A model that others' runs begin with, as with a borrowed grounder, does that first, then its own runs."""
    helpers = [next(iter(other_models(spec).values()), None) for spec in specs]
    for model in dict.fromkeys([*filter(None, helpers), *(spec.model for spec in specs)]):
        for spec, helper in zip(specs, helpers, strict=True):
            if helper == model:
                execute(database, spec, loader, quiet, first_pass_only=True)
        for spec in specs:
            if spec.model == model:
                yield spec, execute(database, spec, loader, quiet)
