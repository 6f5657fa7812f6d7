"""Reading a run's stored replies again. It needs neither the model nor the images."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from seerdb.core.datasets import without_collection
from seerdb.core.errors import InputError
from seerdb.core.plans import Run
from seerdb.core.requests import Result
from seerdb.core.settings import parse_settings
from seerdb.engine.scheduler import image_groups
from seerdb.methods.registry import METHODS
from seerdb.methods.regrading import Regrades
from seerdb.runs.image_files import ImageFiles
from seerdb.store.claims import claimed
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_profile
from seerdb.store.flush import flush
from seerdb.store.readings import ReadingRow, replace_readings, stored_replies
from seerdb.store.runs import get_run, unfinished_samples


@dataclass(frozen=True)
class Regrading:
    grader: str
    replies: int
    open_samples: int  # that still wait for a request


@without_collection()
def regrade(database: Database, name: str, grader: str | None = None) -> Regrading:
    get_run(database, name)  # before a lock makes a folder beside a database that is not there
    with claimed(database, name):
        flush(database)
        with database.reading():
            method, run = _with_grader(database, get_run(database, name), grader)
            samples, stored = unfinished_samples(database, run, everything=True), stored_replies(database, run)
        replies: dict[int, dict[str, Result]] = defaultdict(dict)
        for position, role, reply, cut_off in zip(*stored.to_pydict().values(), strict=True):
            replies[position][role] = Result("", reply=reply, cut_off=cut_off)
        rows: list[ReadingRow] = [
            (item.position, role, reading, is_settled)
            for item in chain.from_iterable(image_groups(samples, ImageFiles(Path(), {}, [])))
            for role, reading, is_settled in method.readings(item, replies[item.position])
        ]
        replace_readings(database, run, rows)
    return Regrading(run.settings["grader"], stored.num_rows, len({row[0] for row in rows if not row[-1]}))


def _with_grader(database: Database, run: Run, grader: str | None) -> tuple[Regrades, Run]:
    entry = METHODS.get(run.method_reference)
    if not entry or not issubclass(entry.kind, Regrades):
        raise InputError(f"Run '{run.name}' is of method '{run.method}', which has no grader to change.")
    stored = {key: value for key, value in run.settings.items() if key in entry.settings.model_fields}
    given = entry.settings.former_values() | stored | ({"grader": grader} if grader else {})
    method = entry.kind(parse_settings(entry.settings, given))
    method.data = dataset_profile(database, run.dataset, run.n_samples)
    try:
        settings = run.settings | {"grader": method.take_grader(grader)}
    except InputError as error:
        raise InputError(f"Run '{run.name}' cannot be regraded: {error}") from None
    provenance = {key: value for key, value in run.provenance.items() if key != "code"}
    provenance |= {"code": dict(code)} if (code := method.code()) else {}
    return method, replace(run, settings=settings, provenance=provenance)
