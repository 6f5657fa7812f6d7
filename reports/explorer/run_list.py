"""The list of runs, with its search, filters, order and ticks."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import flask
from flask import render_template, request

from seerdb.core.errors import SeerdbError, unknown
from seerdb.reports import tracking
from seerdb.reports.explorer.data import Data, current_data
from seerdb.reports.names import natural_key
from seerdb.reports.tables.headlines import Headline, headlines
from seerdb.store.spool import Spool

Row = dict[str, Any]

_PAGE = 50
_SAMPLES_TO_WAIT_FOR, _SAMPLES_TO_SCORE_AHEAD = 20_000, 300_000
_FILTERS = ("dataset", "model", "method", "state", "tag")
_ORDERS = ("run", "score", "dataset", "model", "method", "date", "state")
_NEWEST_FIRST = "-date"
_STATES = ("complete", "running", "stopped", "failed")  # known even while no run is in one
_STATE_WORDS = {"incomplete": "stopped"}


def states() -> dict[str, Row]:
    """By run: its progress, whether some process is working on it, and its state in a word."""
    found = {}
    for run, counts in current_data().progress().items():
        state = "running" if run in flask.g.live else tracking.state_of(counts)
        found[run] = counts | {"live": run in flask.g.live, "state": _STATE_WORDS.get(state, state)}
    return found


def scores(data: Data, runs: Sequence[str]) -> dict[str, Headline]:
    """A page that a browser is opening goes without those that would keep it waiting. Its script then asks again."""
    is_opening = request.headers.get("Sec-Fetch-Mode") == "navigate"
    found = data.cached_by_run("headline", runs, headlines, _SAMPLES_TO_WAIT_FOR if is_opening else math.inf)
    if len(found) < len(runs):
        flask.g.version = ""
    return found


def score_ahead(app: flask.Flask) -> None:
    """Prepares the list while its address is being opened. It holds the file, so it leaves a large study's scores."""
    app.test_client().get("/", headers={"Sec-Fetch-Mode": "navigate"})
    with app.test_request_context(), suppress(SeerdbError):  # which a page will tell of
        data = current_data()
        data.cached_by_run("headline", list(data.runs()), headlines, _SAMPLES_TO_SCORE_AHEAD)


def runs() -> str:
    data = current_data()
    every = _rows(data)
    asked = _asked(every)
    kept, order = [row for row in every if _is_kept(row, asked)], asked.get("sort", _NEWEST_FIRST)
    is_by_score = order.removeprefix("-") == "score"
    scored = scores(data, [row["run"] for row in kept]) if is_by_score else {}
    found = _ordered(kept, order, scored)
    last = max(1, -(-len(found) // _PAGE))
    page = min(max(request.args.get("page", 1, int), 1), last)
    rows, spool = found[(page - 1) * _PAGE : page * _PAGE], Spool(data.database)
    shown = [row["run"] for row in rows]
    return render_template(
        "runs.html",
        path=data.database.path.name,
        asked=asked,
        order=order,
        unordered=len(kept) - len(scored) if is_by_score else 0,
        ticked=[run for run in ticked_runs() if run in data.runs()],
        choices={name: _counts(every, asked, name) for name in _FILTERS},
        rows=rows,
        scores={run: scored[run] for run in shown if run in scored} if is_by_score else scores(data, shown),
        total=len(found),
        stored=len(every),
        only_spooled=sorted(set(spool.read(spool.files(), "runs")["run"].to_pylist()) - data.runs().keys()),
        page=page,
        last=last,
    )


def _asked(rows: Sequence[Row]) -> dict[str, str]:
    known = ("q", *_FILTERS, "sort")
    if strange := sorted(request.args.keys() - {*known, "page", "tick"}):
        raise unknown("filter", strange[0], known)
    asked = {name: request.args[name] for name in known if request.args.get(name)}
    if (order := asked.get("sort", _NEWEST_FIRST).removeprefix("-")) not in _ORDERS:
        raise unknown("order", order, _ORDERS)
    for name in (name for name in _FILTERS if name in asked):
        values = {value for row in rows for value in _values(row, name)} | set(_STATES if name == "state" else ())
        if asked[name] not in values:
            raise unknown(name, asked[name], values, f"No run has a {name}.")
    return asked


def ticked_runs() -> list[str]:
    return list(dict.fromkeys(request.args.getlist("tick")))


def _rows(data: Data) -> list[Row]:
    progress = states()
    return [
        run | {"progress": progress[name], "state": progress[name]["state"], "tag": _tag_texts(run["tags"])}
        for name, run in data.runs().items()
        if name in progress  # which may have been read a moment earlier
    ]


def _tag_texts(tags: Mapping[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in tags.items()]


def _values(row: Row, name: str) -> list[str]:
    return row[name] if name == "tag" else [row[name]]


def _is_kept(row: Row, asked: Mapping[str, str]) -> bool:
    if any(asked[name] not in _values(row, name) for name in _FILTERS if name in asked):
        return False
    if not (words := asked.get("q", "").casefold().split()):
        return True
    texts = [row["run"], row["display_name"] or "", *(value for name in _FILTERS for value in _values(row, name))]
    searched = " ".join(texts).casefold()
    return all(word in searched for word in words)


def _counts(rows: Sequence[Row], asked: Mapping[str, str], name: str) -> dict[str, int]:
    """By a filter's value: the runs that it would leave, given the other filters."""
    others = {key: value for key, value in asked.items() if key != name}
    counts = Counter(value for row in rows if _is_kept(row, others) for value in _values(row, name))
    offered = {*counts, *filter(None, [asked.get(name)])}
    return {value: counts[value] for value in sorted(offered, key=natural_key)}


def _ordered(rows: list[Row], order: str, scored: Mapping[str, Headline]) -> list[Row]:
    """Runs with no score come last, whichever way they are ordered by it."""
    name, last = order.removeprefix("-"), []
    keys: dict[str, Callable[[Row], Any]] = {"date": lambda row: row["created_at"]}
    if name == "score":
        values = {run: score.value for run, score in scored.items()}
        keys["score"] = lambda row: values[row["run"]]
        last = [row for row in rows if values.get(row["run"]) is None]
        rows = [row for row in rows if values.get(row["run"]) is not None]
    return sorted(rows, key=keys.get(name, lambda row: natural_key(row[name])), reverse=order != name) + last
