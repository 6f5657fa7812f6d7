"""The readings that another grader gives a run's stored replies. Nothing here changes the database."""

from collections import defaultdict
from dataclasses import replace

import pyarrow as pa

from seerdb.core.datasets import without_collection
from seerdb.core.errors import InputError
from seerdb.core.plans import Run
from seerdb.core.requests import Frame, Result
from seerdb.core.settings import parse_settings
from seerdb.grading.graders import has_failed
from seerdb.methods.base import Regrades
from seerdb.methods.registry import METHODS
from seerdb.runs.samples import every_item
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_profile
from seerdb.store.results import reading_table


def with_grader(database: Database, run: Run, grader: str | None) -> tuple[Regrades, Run]:
    entry = METHODS[run.method_reference]
    assert issubclass(entry.kind, Regrades)
    stored = {key: value for key, value in run.settings.items() if key in entry.settings.model_fields}
    given = entry.settings.former_values() | stored | ({"grader": grader} if grader else {})
    method = entry.kind(parse_settings(entry.settings, given))
    method.data = replace(dataset_profile(database, run.dataset, run.n_samples), protocol=run.protocol)
    try:
        settings = run.settings | {"grader": method.take_grader(grader)}
    except InputError as error:
        raise InputError(f"Run '{run.name}' cannot be regraded: {error}") from None
    provenance = {key: value for key, value in run.provenance.items() if key != "code"}
    if code := method.code():
        provenance["code"] = dict(code)
    return method, replace(run, settings=settings, provenance=provenance)


@without_collection()
def read_again(method: Regrades, samples: pa.Table, stored: pa.Table) -> pa.Table:
    replies: dict[int, dict[str, Result]] = defaultdict(dict)
    for position, role, reply, cut_off, frame in zip(*stored.to_pydict().values(), strict=True):
        replies[position][role] = Result("", reply=reply, cut_off=cut_off, frame=Frame(*frame) if frame else None)
    rows = []
    for item in every_item(samples):
        for role, reading, is_settled in method.readings(item, replies[item.position]):
            if reading and has_failed(reading):  # the run's readings so far are worth more than a part of the new ones
                raise InputError(
                    f"On sample '{item.sample_id}' the grader {reading.rule}. Nothing was changed; mend it."
                )
            rows.append((item.position, role, reading, is_settled))
    return reading_table(rows)
