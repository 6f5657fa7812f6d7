"""Asking a model afresh. The answers go under keys of their own, so every other run keeps the ones that it has."""

import logging
from collections.abc import Collection, Iterable, Mapping
from uuid import uuid4

from seerdb.core.models import Model, ModelInfo, reply_identity
from seerdb.core.plans import Run, now
from seerdb.runs.naming import run_name
from seerdb.runs.spec import RunSpec
from seerdb.store.database import Database
from seerdb.store.flush import flush_if_free
from seerdb.store.runs import all_runs, is_interrupted

log = logging.getLogger("seerdb")

OWN = "own"  # begins the label of answers that no other run may take


def ask_afresh(database: Database, specs: Collection[RunSpec]) -> None:
    """Give the runs of one command the same label, so that they share its fresh answers."""
    label = _label(database, [run_name(database, spec) for spec in specs])
    for spec in specs:
        spec.recompute = label


def _label(database: Database, names: Collection[str]) -> str:
    """The time, unless one of the runs was stopped while recomputing."""
    flush_if_free(database)
    for run in all_runs(database).values():
        if run.name in names and "recomputed" in run.provenance and is_interrupted(database, run):
            label = run.provenance["recomputed"]
            log.info(
                f"Run '{run.name}' was stopped while recomputing, and goes on with the answers since {label[:19]} UTC."
            )
            return label
    return new_label()


def new_label() -> str:
    return f"{now():%Y-%m-%d %H:%M:%S.%f}"


def answer_labels(runs: Collection[Run], models: Mapping[str, Model], recompute: str | None) -> dict[str, str]:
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
