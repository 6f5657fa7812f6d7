"""The runs that evaluate each `checkpoint-N` of a training folder."""

import logging
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from seerdb.core.errors import InputError
from seerdb.core.hashing import digest
from seerdb.core.paths import file_name
from seerdb.core.plans import Run
from seerdb.methods.registry import find_method
from seerdb.runs.naming import possible_names, run_name
from seerdb.runs.spec import RunSpec
from seerdb.store.database import Database, id_of
from seerdb.store.datasets import dataset_info
from seerdb.store.labels import labels_by_run
from seerdb.store.runs import all_runs

log = logging.getLogger("seerdb")

_WRITTEN_LAST = "trainer_state.json"
_LONGEST_SAVE = 600  # seconds


@dataclass(frozen=True)
class _Checkpoint:
    step: int
    folder: Path


def _find_checkpoints(training: Path) -> list[_Checkpoint]:
    """In step order, less any that the trainer is still writing."""
    if not training.is_dir():
        raise InputError(f"{training} is no folder. Give the one in which the trainer writes checkpoint-N.")
    matches = (
        (re.fullmatch(r"checkpoint-([0-9]{1,18})", folder.name), folder) for folder in sorted(training.iterdir())
    )
    found = [_Checkpoint(int(match[1]), folder) for match, folder in matches if match and folder.is_dir()]
    if not found:
        remedy = "Give its parent" if training.name.startswith("checkpoint-") else "Give the trainer's output folder"
        raise InputError(f"{training} holds no folder named checkpoint-N. {remedy}, or use `seerdb run` for one model.")
    if any((each.folder / _WRITTEN_LAST).exists() for each in found):
        for each in [each for each in found if _is_being_written(each.folder)]:
            log.warning(f"{each.folder.name} has no {_WRITTEN_LAST} yet, so it is left for the next time.")
            found.remove(each)
    return sorted(found, key=lambda each: each.step)


def _is_being_written(folder: Path) -> bool:
    with suppress(OSError):  # the trainer may be renaming its files
        changed = max(path.stat().st_mtime for path in (folder, *folder.iterdir()))
        return not (folder / _WRITTEN_LAST).exists() and time.time() - changed < _LONGEST_SAVE
    return True


def checkpoint_runs(database: Database, training: Path, command: RunSpec, datasets: Sequence[str]) -> list[RunSpec]:
    """`command` for each checkpoint and dataset. Those of one checkpoint are neighbours, so that it loads once."""
    if "step" in command.tags:
        raise InputError("Each run is tagged with its checkpoint's step. Leave --tag step= out.")
    find_method(command.method)
    checkpoints, specs = _find_checkpoints(training), []
    with database.open_to_read():
        for dataset in datasets:
            dataset_info(database, dataset)
        stored = all_runs(database)
        stem, tag = _training_names(database, training, list(stored.values()))
        for checkpoint in checkpoints:
            for dataset in dict.fromkeys(datasets):
                tags = {"training": tag, "step": str(checkpoint.step)} | command.tags
                spec = replace(command, dataset=dataset, model=str(checkpoint.folder), tags=tags)
                usual = run_name(database, spec)  # which `seerdb run` may have made already
                spec.name = usual if usual in stored else _name(spec, stem)
                specs.append(spec)
    return specs


def _name(spec: RunSpec, stem: str) -> str:
    """The default name, with its settings, and with the training before the checkpoint."""
    start = f"{find_method(spec.method).kind.name}-{spec.dataset}-"
    return f"{start}{stem}-{possible_names(spec)[0].removeprefix(start)}"


def _training_names(database: Database, training: Path, runs: Sequence[Run]) -> tuple[str, str]:
    """Its part of runs' names, and its tag. It keeps those that it has, and takes none of another folder."""
    annotations = labels_by_run(database)
    own = [run for run in runs if _is_of(run, training)]
    others = [run for run in runs if not _is_of(run, training)]

    def tags(among: Sequence[Run]) -> list[str]:
        return [tag for run in among if (tag := annotations[id_of(run.name)].tags.get("training"))]

    def is_used(stem: str, among: Sequence[Run]) -> bool:
        names = ((run, name) for run in among for name in (run.name, *annotations[id_of(run.name)].former_names))
        return any(name.startswith(f"{run.method}-{run.dataset}-{stem}-checkpoint-") for run, name in names)

    name = file_name(training.name)
    stems = [name, f"{file_name(training.parent.name)}-{name}", f"{name}-{digest(str(training))[:6]}"]
    in_use = [stem for stem in stems if is_used(stem, own) or stem in tags(own)]
    free = [stem for stem in stems if not is_used(stem, others) and stem not in tags(others)]
    stem = [*in_use, *free, stems[-1]][0]
    return stem, [stem, *tags(own)][-1]


def _is_of(run: Run, training: Path) -> bool:
    """Also of a checkpoint that is a link to another place."""
    model = Path(run.model)
    return model.parent == training or (model.is_absolute() and (training / model.name).resolve() == model)


def runs_of_curve(database: Database, training: Path, evaluated: Sequence[str]) -> list[str]:
    """These, and the same method's on the same datasets whose checkpoints the trainer has since deleted."""
    runs = all_runs(database)
    kinds = {(runs[name].method, runs[name].dataset) for name in evaluated}
    return [
        run.name
        for run in runs.values()
        if run.name in evaluated or (_is_of(run, training) and (run.method, run.dataset) in kinds)
    ]
