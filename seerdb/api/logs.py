"""Loading other tools' logs one by one, so that a bad one keeps no other out."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from seerdb.core.errors import InputError, one_per_line
from seerdb.core.plans import Run
from seerdb.core.tags import checked_text
from seerdb.logs.finding import find_logs
from seerdb.logs.loading import Wishes, load_log
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_info

log = logging.getLogger("seerdb")

_STATES = {
    "loaded": "loaded",
    "updated": "loaded again, with what is new",
    "unchanged": "already here; nothing changed",
}


def load_logs(database: Database, paths: Sequence[Path], wishes: Wishes) -> list[dict[str, Any]]:
    for option, value in vars(wishes).items():
        if value is not None and not checked_text(option, value).strip():
            raise InputError(f"--{option} is empty. Give it a value, or leave it out.")
    if wishes.dataset:
        dataset_info(database, wishes.dataset)
    found, problems = find_logs(paths)
    if wishes.name and len(found) > 1:
        raise InputError(f"--name is for one log, and these are {len(found):,}. Load them one by one, or leave it out.")
    loaded = []
    for each in found:
        try:
            run, state, notes = load_log(database, each, wishes)
        except InputError as error:
            problems[each.files[0]] = str(error)
            continue
        loaded.append(_outcome(each.files[0], run, state, notes))
    if not loaded:
        reasons = list(problems.values()) or ["No path is given. Give a log's file, or a folder."]
        raise InputError(reasons[0] if len(reasons) == 1 else f"No log was loaded:{one_per_line(reasons)}")
    for problem in problems.values():
        log.warning(problem)
    return loaded + [{"file": file, "state": "failed", "problem": problem} for file, problem in problems.items()]


def _outcome(file: Path, run: Run, state: str, notes: list[str]) -> dict[str, Any]:
    match = run.provenance["loaded"].get("matched", {})
    matched = f", {match['samples']:,} of them matched to '{match['dataset']}'" if match else ""
    log.info(f"Run '{run.name}' ({run.n_samples:,} samples{matched}): {_STATES[state]}.")
    for note in notes if state != "unchanged" else ():
        log.info(f"  {note}")
    counts = {"samples": run.n_samples, "matched": match.get("samples", 0), "benchmark": match.get("dataset")}
    return {"file": file, "state": state, "run": run.name, "dataset": run.dataset, "notes": notes, **counts}
