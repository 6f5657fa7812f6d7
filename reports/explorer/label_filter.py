"""The gallery's filter `label`: KEY=VALUE, KEY for any value, or KEY= for the samples that lack it."""

from collections import Counter, defaultdict

import flask
import pyarrow as pa
import pyarrow.compute as pc

from seerdb.core.errors import unknown
from seerdb.reports.explorer.data import Data
from seerdb.store.sample_labels import EXCLUDED, NOTE, SampleLabel, labels_of
from seerdb.store.spool import Spool


def labels_on(data: Data, run: str) -> list[SampleLabel]:
    """Those of its dataset, stored or spooled."""
    dataset, spooled = data.listed(run)["dataset"], Spool(data.database).files()
    waiting = [file.name for file in spooled if ".sample_labels." in file.name]
    return data.cached(("labels", dataset, *waiting), lambda: labels_of(data.database, dataset))


def by_sample(data: Data, run: str) -> dict[str, list[str]]:
    """Each sample's labels in words. A note is too long for a card, which says only that there is one."""
    found = defaultdict(list)
    for label in labels_on(data, run):
        if label.key != EXCLUDED:
            found[label.sample_id].append("has a note" if label.key == NOTE else f"{label.key}: {label.value}")
    return dict(found)


def having(data: Data, run: str, rows: pa.Table, wanted: str) -> pa.Table:
    """The sample whose page is open stays, so that stepping goes on after its label has changed."""
    key, equals, value = wanted.partition("=")
    labels, open_id = labels_on(data, run), flask.request.args.get("id")
    if key not in (keys := {label.key for label in labels}) and open_id is None:
        raise unknown("label", key, keys, "Give one on a sample's page.")
    ids = [label.sample_id for label in labels if label.key == key and value in ("", label.value)]
    has_it = pc.is_in(rows["sample_id"], pa.array(ids, pa.string()))
    chosen = pc.invert(has_it) if equals and not value else has_it
    return rows.filter(chosen if open_id is None else pc.or_(chosen, pc.equal(rows["sample_id"], open_id)))


def counts(data: Data, run: str, rows: pa.Table) -> dict[str, int]:
    """By value of the filter, how many of these samples it keeps."""
    ids, labels = set(rows["sample_id"].to_pylist()), labels_on(data, run)
    found = Counter((label.key, label.value) for label in labels if label.sample_id in ids)
    offered: dict[str, int] = {}
    for key in sorted({label.key for label in labels} - {EXCLUDED}):
        own = {value: found[key, value] for value in sorted({label.value for label in labels if label.key == key})}
        if key != NOTE:
            offered |= {f"{key}={value}": n for value, n in own.items()}
        offered |= {key: sum(own.values()), f"{key}=": len(ids) - sum(own.values())}
    return offered


def label_words(wanted: str) -> str:
    key, equals, value = wanted.partition("=")
    return f"{key}: {value}" if value else f"no {key}" if equals else f"any {key}"
