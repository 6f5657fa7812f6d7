"""Labels in the explorer: giving them on a sample's page, filtering by them, and the table of their values."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import flask
import pyarrow as pa
import pyarrow.compute as pc
from flask import Response, render_template, request

from seerdb.core.errors import SeerdbError
from seerdb.reports.explorer import gallery, gold_filter
from seerdb.reports.explorer.data import chosen_run, current_data
from seerdb.reports.explorer.label_filter import label_words, labels_on
from seerdb.store.database import Database
from seerdb.store.flush import flush_if_free
from seerdb.store.sample_labels import EXCLUDED, NOTE, SampleLabel, label_samples
from seerdb.store.spool import Spool

_MOST_KEYS = 9  # the digits
_MOST_DISPUTED = 200

pages = flask.Blueprint("labels", __name__)
pages.add_app_template_global(label_words)


@pages.post("/label")
def write() -> tuple[str | Response, int]:
    """The explorer's one write. Any site's page can post here, but cannot choose the Origin that its browser sends."""
    if request.origin != f"{request.scheme}://{request.host}":
        return flask.jsonify(problem="Labels are taken only from the explorer's own pages."), 403
    form = request.form
    try:
        label_samples(
            current_data().database,
            form.get("dataset", ""),
            [form.get("id", "")],
            form.getlist("label"),
            form.getlist("remove"),
            form.get(NOTE),
            {"true": True, "false": False}.get(form.get("exclude", "")),
        )
    except SeerdbError as error:
        return flask.jsonify(problem=str(error)), 400
    return "", 204


def unstored_exclusions(database: Database) -> int:
    """The samples whose exclusion, or its taking back, is in no number yet. It is stored as soon as the file is free."""
    spool = Spool(database)

    def waiting() -> int:
        rows = spool.read(spool.files(), "sample_labels").to_pylist()
        return len({(row["dataset_id"], row["sample_id"]) for row in rows if row["key"] == EXCLUDED})

    if not waiting():
        return 0
    flush_if_free(database)
    return waiting()


@pages.app_template_global()
def label_bar(run: str, sample_id: str) -> dict[str, Any]:
    data = current_data()
    labels, dataset = labels_on(data, run), data.listed(run)["dataset"]
    own = {label.key: label.value for label in labels if label.sample_id == sample_id}
    used = list(dict.fromkeys((label.key, label.value) for label in labels if label.key not in (NOTE, EXCLUDED)))
    keyed = data.keyed_labels[dataset] = _keyed(data.keyed_labels.get(dataset, []), used)
    return {
        "note": own.pop(NOTE, ""),
        "is_excluded": bool(own.pop(EXCLUDED, "")),
        "own": own,
        "used": used,
        "shown": [*keyed, *(each for each in own.items() if each not in keyed)],
        "n_keyed": len(keyed),
    }


def _keyed(before: Sequence[tuple[str, str]], used: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """A label keeps its digit, even when no sample has it. Only then, and with no digit free, does another take it."""
    keyed = list(before)
    for label in (each for each in used if each not in before):
        if len(keyed) < _MOST_KEYS:
            keyed.append(label)
        elif idle := [each for each in keyed if each not in used]:
            keyed[keyed.index(idle[0])] = label
        else:
            break
    return keyed


@pages.get("/labels")
def table() -> str:
    data, run = current_data(), chosen_run()["run"]
    samples = gallery.matching(data, run, {})
    correct = dict(zip(samples["sample_id"].to_pylist(), samples["correct"].to_pylist(), strict=True))
    by_key = defaultdict(list)
    for label in labels_on(data, run):
        by_key[label.key].append(label)
    by_key.pop(EXCLUDED, None)
    notes = [label for label in by_key.pop(NOTE, []) if label.sample_id in correct]
    return render_template(
        "labels.html",
        run=data.run(run),
        counts={key: _counts(by_key[key], correct) for key in sorted(by_key)},
        n_wrong=Counter(correct.values())[False],
        notes=notes,
    )


def _counts(labels: Iterable[SampleLabel], correct: Mapping[str, bool | None]) -> list[tuple[str, Counter[Any]]]:
    """By value, how many samples are right, wrong or unanswered. The last, which is empty, has those with none."""
    values, counts = {label.sample_id: label.value for label in labels}, defaultdict[str, Counter[Any]](Counter)
    for sample_id, is_right in correct.items():
        counts[values.get(sample_id, "")][is_right] += 1
    return sorted(counts.items(), key=lambda row: (not row[0], -row[1][False], row[0]))


@pages.get("/disputed")
def disputed() -> str:
    data, chosen = gold_filter.page_data(always=True), chosen_run()
    rows = gold_filter.disputed(data, chosen["run"])
    samples = data.samples(chosen["run"])
    own: pa.Table = rows.filter(pc.is_in(rows["sample_id"], samples["sample_id"]))
    shown = own.slice(0, _MOST_DISPUTED)
    asked = samples.take(pc.index_in(shown["sample_id"], samples["sample_id"]))
    given = defaultdict(list)
    for label in labels_on(data, chosen["run"]):
        given[label.sample_id].append(label)
    return render_template(
        "disputed.html",
        run=data.run(chosen["run"]),
        rows=list(zip(shown.to_pylist(), asked.to_pylist(), strict=True)),
        total=own.num_rows,
        given=given,
    )
