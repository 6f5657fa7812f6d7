"""Settings that are chosen on a development run, and the record of where they came from."""

import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from seerdb.core.errors import InputError, one_per_line, unknown
from seerdb.core.models import OWN
from seerdb.core.paths import portable
from seerdb.core.plans import Run
from seerdb.methods.base import Method
from seerdb.runs.continuing import changes
from seerdb.runs.identities import OF_THE_LIBRARIES
from seerdb.runs.spec import SortedSettings
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_info
from seerdb.store.runs import all_runs

log = logging.getLogger("seerdb")


def tuning_record(
    database: Database, method: Method, given: SortedSettings, run: Run, stored: Run | None, afresh: bool
) -> dict[str, Any]:
    """For a run's provenance. A run keeps its choice with its answers, whatever has become of the development run."""
    record: dict[str, Any] = stored.provenance.get("tuned", {}) if stored else {}
    chosen_before = record.get("settings", {})
    with database.open_to_read():
        if record and not afresh:
            _warn_if_outdated(database, method, given, run, record)
        else:
            dev = _development_run(database, method, given, run)
            record = {"settings": dict(method.tune(database, dev)), "run": dev.name, "dataset": dev.dataset}
            record |= {"model": dev.model, "n": dev.n_samples, "of": dataset_info(database, dev.dataset).n}
            differences = _differences(method, given, dev, run) or _other_answers(dev, run)
            record |= {"differences": differences, "shared_images": 0}
        shared = max(record["shared_images"], _shared_images(database, run.dataset, record["dataset"]))
    if shared and (afresh or not chosen_before):
        raise InputError(
            f"Dataset '{run.dataset}' shares {shared:,} images with '{record['dataset']}', so a setting chosen there would "
            "flatter it. `seerdb split partition` makes halves that share none."
        )
    for name, value in record["settings"].items():
        if getattr(given.method, name) not in (None, value, chosen_before.get(name)):
            raise InputError(
                f"Setting {name}={getattr(given.method, name)} does not go with {method.tuned_from}, which gives {value}. Leave one out."
            )
    return record | {"shared_images": shared}


def tell_of_tuning(run: Run) -> None:
    if record := run.provenance.get("tuned"):
        log.info(
            f"Run '{run.name}' has {_listed(record['settings'])}, chosen on run '{record['run']}' ({record['n']:,} samples)."
        )
        if record["n"] < record["of"]:
            log.warning(f"That run has only {record['n']:,} of the {record['of']:,} samples of '{record['dataset']}'.")
        if record["differences"]:
            log.warning(
                f"Run '{record['run']}' differs, so its choice may not suit:{one_per_line(record['differences'])}"
            )


def _listed(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in settings.items())


def _development_run(database: Database, method: Method, given: SortedSettings, run: Run) -> Run:
    """The name is a dataset's if that has a run like this one, and else a run's."""
    name, runs = run.settings[str(method.tuned_from)], all_runs(database)
    own = [other for other in runs.values() if other.method == run.method and other.name != run.name]
    on_dataset = [other for other in own if other.dataset in (name, f"{name}:{method.needs}")]
    complete = {row["run"] for row in database.rows("SELECT run FROM run_progress WHERE complete")}
    about = f"Setting {method.tuned_from}={name}"
    if alike := [other for other in on_dataset if not _differences(method, given, other, run)]:
        current = [other for other in alike if not _other_answers(other, run)] or alike
        dev = min(current, key=lambda other: (-other.n_samples, other.name not in complete, other.name))
    elif named := [other for other in own if other.name == name]:
        [dev] = named
    elif name in runs:
        raise InputError(f"{about} must name another run of {run.method}, or the dataset of one.")
    elif name in (datasets := [row["dataset"] for row in database.rows("SELECT dataset FROM _datasets")]):
        differences = {other.name: _differences(method, given, other, run) for other in on_dataset}
        nearest = min(differences, key=lambda other: len(differences[other]), default=None)
        raise InputError(
            f"{about}: that dataset has no run with this model and these settings. Run this command on it first, without "
            f"{method.tuned_from}; or name a run."
            + (f" The nearest, '{nearest}', differs in:{one_per_line(differences[nearest])}" if nearest else "")
        )
    else:
        raise InputError(f"{about}: {unknown('run or dataset', name, [*runs, *datasets])}")
    if dev.name not in complete:
        raise InputError(f"{about}: run '{dev.name}' is incomplete. Finish it first, with `seerdb resume`.")
    return dev


def _differences(method: Method, given: SortedSettings, dev: Run, run: Run) -> list[str]:
    """In what could move the choice: the settings or, where those are alike, the models themselves."""
    there, here = ({**given.as_it_ran(each.settings), "model": each.model} for each in (dev, run))
    arguments = ["params", *(f"{role}.params" for role in given.others)]  # an identity has them, and an object's too
    return _compared(there, here, {str(method.tuned_from), *method.tuned, *given.free(), *arguments}) or [
        f"{role}'s {line}"
        for role in ("model", *given.others)
        for line in _compared(dev.identity(role), run.identity(role), OF_THE_LIBRARIES)
    ]


def _compared(there: Mapping[str, Any], here: Mapping[str, Any], ignored: Collection[str]) -> list[str]:
    """A key that only one of the two has came with another release, or another kind of model."""
    keys = sorted(key for key in there if key in here and key not in ignored)
    found = changes({key: there[key] for key in keys}, {key: here[key] for key in keys})
    return [
        f"{name}: {before!r} there, {after!r} here"
        for name, before, after in found
        if before != portable(after)  # as a bundle cuts a path
    ]


def _other_answers(dev: Run, run: Run) -> list[str]:
    """After `--recompute`, one model has several generations of answers. A run's own label tells nothing of its model."""
    there, here = (each.provenance.get("answers", {}) for each in (dev, run))

    def told(label: str | None) -> str:
        return f"recomputed at {label[:19]}" if label else "the first"

    return [
        f"{role}'s answers: {told(there.get(role))} there, {told(here.get(role))} here"
        for role in {**there, **here}
        if there.get(role) != here.get(role) and not any(each.get(role, "").startswith(OWN) for each in (there, here))
    ]


def _warn_if_outdated(
    database: Database, method: Method, given: SortedSettings, run: Run, record: dict[str, Any]
) -> None:
    with suppress(InputError):  # it may have been deleted, renamed, or be growing
        dev = _development_run(database, method, given, run)
        if (now := dict(method.tune(database, dev))) != record["settings"]:
            log.warning(
                f"Run '{run.name}' keeps {_listed(record['settings'])}, though run '{dev.name}' would now give {_listed(now)}. "
                "To choose again, give a new --name; its results are reused."
            )


def _shared_images(database: Database, test: str, dev: str) -> int:
    if test == dev:
        query = "SELECT count(DISTINCT sha256) AS n FROM _sample_images JOIN _datasets USING (dataset_id) WHERE dataset IN (?, ?)"
    else:
        query = "SELECT count(*) AS n FROM _shared_images WHERE dataset = ? AND other_dataset = ?"
    return int(database.rows(query, [test, dev])[0]["n"])
