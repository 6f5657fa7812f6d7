"""Choosing samples, by the filters in a URL or by the table's cell that counts them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import flask
import pyarrow as pa
import pyarrow.compute as pc

from seerdb.core.errors import InputError, unknown
from seerdb.reports.base import Report
from seerdb.reports.explorer import facets, gold_filter, label_filter, search
from seerdb.reports.explorer.cells import EQUAL, cell_of
from seerdb.reports.explorer.data import Data, chosen_run, current_data
from seerdb.reports.names import as_number
from seerdb.reports.sample import RowsOf
from seerdb.store.sql import query_tables

_NO_FILTERS = ("run", "id", "page", "beside", "view", "field")  # what else an address may hold
# Conditions on the flags that tables of policies count.
_OUTCOMES = {
    "right": "accuracy",
    "wrong": "NOT accuracy",
    "fixed": "fixed",
    "broken": "broken",
    "invalid": "NOT valid",
    "valid": "valid",
    "answered": "answered",
    "unfinished": "NOT answered",
    "failed": "failed",
    "pending": "pending",
    "unparsed": "unparsed",
    "refused": "refused",
    "undecided": "undecided",
    "unanswered": "prediction IS NULL",
}
# With no policy chosen, these are about all of a sample's steps.
_OF_ANY_STEP = {"unfinished": "state <> 'done'", "failed": "state = 'failed'", "pending": "state = 'pending'"}
_STATES = "SELECT sample_id, state FROM _sample_states WHERE run = $run"
_AGAINST = {"fixed": "accuracy AND NOT against_accuracy", "broken": "against_accuracy AND NOT accuracy"}
OTHER_RUNS = ("differs", "against")
# An answer that tables cannot count yet is not shown.
_COUNTED = """
    SELECT * EXCLUDE (reason) REPLACE (_if_answered(status, prediction) AS prediction, _if_answered(status, source) AS source)
    FROM _flagged('decided')
"""
_STOOD_IN = """
    SELECT d.* REPLACE (s.source AS source, s.prediction AS prediction, s.correct AS correct, coalesce(s.status, 'done') AS status)
    FROM decided d JOIN stand_in s USING (sample_id)
"""
_COMMON = "SELECT sample_id, baseline_sample_id FROM _same_samples([[$other, $run]])"
_THEIRS = """
    SELECT
        common.sample_id, prediction AS {name}_prediction, coalesce(prediction, status) AS {name}_says,
        accuracy AS {name}_accuracy, status AS {name}_status
    FROM theirs JOIN common ON theirs.sample_id = baseline_sample_id
"""
_DIFFERS = """
    'pending' NOT IN (status, differs_status)
    AND (prediction IS DISTINCT FROM differs_prediction OR (prediction IS NULL AND status <> differs_status))
"""
_ACCEPTED = "QUALIFY row_number() OVER (ORDER BY risk, position) <= accepted_count(count(*) OVER (), ?)"
_SHOWN = """
    position, sample_id, subject, object, question, relation, answer, source, prediction, correct, status, valid,
    image_sha256, images, n_frames
"""


def _filters_in(arguments: Mapping[str, str], report: Report, of_facets: Sequence[str]) -> dict[str, str]:
    cell = ("cell", "row") if arguments.get("cell") else ()
    own = (*_ranges(report), *report.choices, *report.parameters)
    names = (
        *cell,
        *EQUAL,
        *search.FILTERS,
        *of_facets,
        "label",
        "gold",
        "outcome",
        "policy",
        *own,
        "risk",
        "coverage",
        *OTHER_RUNS,
    )
    if stray := [name for name, value in arguments.items() if value and name not in (*names, *_NO_FILTERS)]:
        raise unknown("filter", stray[0], {*names, "cell"})
    if arguments.get("coverage") and not arguments.get("risk"):
        raise InputError("The filter coverage keeps the samples that a risk accepts, so choose a risk too.")
    return {name: arguments[name] for name in names if arguments.get(name)}


def chosen_filters() -> dict[str, str]:
    data, run = current_data(), chosen_run()["run"]
    filters = _filters_in(flask.request.args, data.report(run), facets.names(data, run))
    for name, value in filters.items():
        if (known := _known_values(data, run, name, filters)) is not None and value not in known:
            raise unknown(name, value, known, "This run has none.")
    return filters


def _known_values(data: Data, run: str, name: str, filters: Mapping[str, str]) -> Sequence[str] | None:
    """Those that a filter may take, where they can be listed. Another policy's count, since a form changes one filter at a time."""
    if name in ("source", "prediction"):
        under = [decisions_under(data, run, filters), *(data.decisions(run, each) for each in data.policies(run))]
        answers = values_of(data.samples(run), "answer") if name == "prediction" else []
        return [*{*answers, *(value for rows in under for value in values_of(rows, name))}]
    if name in facets.names(data, run):
        return values_of(facets.all_values(data, run, name), "value")
    if name in ("search_in", "gold"):
        return search.PLACES if name == "search_in" else gold_filter.VALUES
    if name in EQUAL:
        return values_of(data.samples(run), name)
    if name in ("policy", "risk"):
        return data.policies(run) if name == "policy" else data.risks(run)
    return data.report(run).choices.get(name)


def values_of(rows: pa.Table, column: str) -> list[str]:
    return sorted(map(str, rows[column].drop_null().unique().to_pylist()))


def _ranges(report: Report) -> dict[str, str]:
    return {
        f"{column}_{end}": f"{column} {sign}"
        for column in report.ranges
        for end, sign in (("from", ">="), ("below", "<"))
    }


def outcomes(report: Report) -> list[str]:
    return [*_OUTCOMES, *report.outcomes, *report.filters]


def number(filters: Mapping[str, str], name: str) -> float:
    if (value := as_number(filters.get(name, ""))) is None:
        raise InputError(f"{name} must be a number.")
    return value


def _numbers(filters: Mapping[str, str]) -> Callable[[str], float | None]:
    return lambda name: number(filters, name) if name in filters else None


def in_force(data: Data, run: str, filters: Mapping[str, str]) -> dict[str, str]:
    """The filters, less the method's parameters under any policy but the final one, which alone they move."""
    is_final = filters.get("policy") in (None, *data.policies(run)[:1])
    return {name: value for name, value in filters.items() if is_final or name not in data.report(run).parameters}


def idle_parameters(data: Data, run: str, filters: Mapping[str, str]) -> Iterator[str]:
    """A remark on each that is not in force."""
    for name in sorted(filters.keys() - in_force(data, run, filters)):
        yield f"Policy {filters['policy']} is at the run's own {name}, not at {filters[name]}."


def rows_under(data: Data, filters: Mapping[str, str]) -> RowsOf:
    """A sample's rows of a view, with the method's parameters as the filters set them."""

    def rows_of(view: str, run: str, sample_id: str) -> pa.Table:
        views = data.report(run).views_at(_numbers(in_force(data, run, filters)))
        if view not in views:
            return data.rows_of(view, run, sample_id)
        whole = data.query(views[view][0], run=run, **views[view][1])
        return whole.filter(pc.equal(whole["sample_id"], sample_id))

    return rows_of


def remarks(data: Data, run: str, filters: Mapping[str, str]) -> Iterator[str]:
    """What the filters compare with."""
    for other in dict.fromkeys(filters[name] for name in OTHER_RUNS if name in filters):
        marks = data.run(other)["marks"]
        yield f"Run '{other}'{f' ({marks})' if marks else ''} asks {_common_samples(data, run, other).num_rows:,} of the same questions."
        paired = _their_policy(data, run, other, filters.get("policy"))
        if paired and paired not in data.policies(other):
            yield f"It lacks the control {paired}, so there is nothing to compare under that policy."
        elif "policy" in filters:
            yield f"Its answers are those of {f'its policy {paired}' if paired else 'its final policy'}."
    yield from idle_parameters(data, run, filters)
    report, active = data.report(run), in_force(data, run, filters).keys()
    for choice, parameter in product(active & report.choices, active & report.parameters):
        yield f"Here {choice} is at the run's own {parameter}, and the answers at {filters[parameter]}."
    if (outcome := filters.get("outcome")) in _AGAINST:
        if against := _baseline_run(data, run, filters):
            yield f"Here {outcome} is against run '{against}'."
        elif _shows_baseline(data, run, filters):
            yield f"These answers are the run's own baseline, so none is {outcome}. Choose a run under “against”."
        else:
            yield f"Here {outcome} is against this run's own baseline policy."


def _baseline_run(data: Data, run: str, filters: Mapping[str, str]) -> str | None:
    """That which `fixed` and `broken` are against. Answers that are their own baseline take the run that they differ from."""
    if "against" in filters or "differs" not in filters:
        return filters.get("against")
    return filters["differs"] if _shows_baseline(data, run, filters) else None


def _shows_baseline(data: Data, run: str, filters: Mapping[str, str]) -> bool:
    return bool(pc.any(data.decisions(run, filters.get("policy"))["is_baseline"]).as_py())


def _common_samples(data: Data, run: str, other: str) -> pa.Table:
    """Those that `compare` pairs."""
    return data.query(_COMMON, run=run, other=data.listed(other)["run"])


def matching(data: Data, run: str, filters: Mapping[str, str]) -> pa.Table:
    """In dataset order; with a risk, the riskiest first."""
    rest = {
        name: value
        for name, value in filters.items()
        if name not in ("cell", "row", "rule", "label", "gold", *search.FILTERS)
    }
    runs = [run, *(rest[name] for name in OTHER_RUNS if name in rest)]
    found = data.cached(("gallery", run, *sorted(rest.items())), lambda: _matching(data, run, rest), runs)
    found = gold_filter.having(data, run, found, filters)
    if "rule" in filters:
        found = facets.having(data, run, found, "rule", filters)
    if "label" in filters:
        found = label_filter.having(data, run, found, filters["label"])
    if "search" in filters:
        found = search.having(data, run, found, filters)
    cell = cell_of(data, run, filters)
    return found.filter(pc.is_in(found["position"], cell.positions)) if cell else found


def decisions_under(data: Data, run: str, filters: Mapping[str, str]) -> pa.Table:
    """Under the filters' policy and parameters, as tables count them."""
    policy, own = filters.get("policy"), data.report(run).decisions_query(_numbers(in_force(data, run, filters)))

    def counted() -> pa.Table:
        decided = data.decisions(run, policy)
        if own:
            stand_in = data.query(own[0], run=run, **own[1])
            decided = query_tables(_STOOD_IN, [], {"decided": decided, "stand_in": stand_in})
        return query_tables(_COUNTED, [], {"decided": decided})

    return data.cached(("counted", run, policy, repr(own)), counted, [run])


def _their_policy(data: Data, run: str, other: str, policy: str | None) -> str | None:
    """None is their final one. A control asks another question, so it pairs only with its namesake, even if there is none."""
    is_control = policy in (data.listed(run)["settings"].get("controls") or ())
    return policy if is_control or policy in {*data.policies(run)[1:]} & {*data.policies(other)} else None


def _theirs(data: Data, run: str, other: str, policy: str | None, name: str) -> pa.Table:
    common, paired = _common_samples(data, run, other), _their_policy(data, run, other, policy)
    alike = {"policy": paired} if paired else {}
    return query_tables(
        _THEIRS.format(name=name), [], {"theirs": decisions_under(data, other, alike), "common": common}
    )


def _matching(data: Data, run: str, filters: Mapping[str, str]) -> pa.Table:
    """What a sample is comes first: a coverage is cut among those, whatever their outcome."""
    joined = {"decisions": decisions_under(data, run, filters)}
    slices, parameters = _slices(data.report(run), filters)
    shown, order, cut = _SHOWN, "position", ""
    if risk := filters.get("risk"):
        risks = data.risk_values(run).filter(pc.field("risk") == risk)
        joined["risks"] = risks.select(["sample_id", "value"]).rename_columns(["sample_id", "risk"])
        shown, order = f"{shown}, risk", "risk DESC, position DESC"
        if "coverage" in filters:
            cut = _ACCEPTED
            parameters.append(number(filters, "coverage"))
    sliced = f"FROM samples {_joins(joined)} WHERE {' AND '.join(slices)} {cut}"
    later, conditions = _by_outcome(data, run, filters)
    if other := next((name for name in OTHER_RUNS if name in later), None):
        shown += f", {other}_says AS other"
    query = f"SELECT {shown} FROM ({sliced}) {_joins(later)} WHERE {' AND '.join(conditions)} ORDER BY {order}"
    return query_tables(query, parameters, {"samples": _samples(data, run, filters), **joined, **later})


def _samples(data: Data, run: str, filters: Mapping[str, str]) -> pa.Table:
    """Those with the filters' metadata; and with the method's further columns, if a filter needs one."""
    report, samples = data.report(run), data.samples(run)
    for name in filters:
        if name.startswith(facets.META):
            samples = facets.having(data, run, samples, name, filters)
    is_needed = {*_ranges(report), *report.choices} & filters.keys() or filters.get("outcome") in report.outcomes
    if not (report.sample_columns and is_needed):
        return samples
    tables = {"samples": samples, "further": data.query(report.sample_columns, run=run)}
    return query_tables("FROM samples JOIN further USING (position)", [], tables)


def _slices(report: Report, filters: Mapping[str, str]) -> tuple[list[str], list[Any]]:
    """The conditions on what a sample is, and their parameters."""
    slices, parameters, ranges = ["true"], list[Any](), _ranges(report)
    for name in filters:
        if name in (*EQUAL, *report.choices):
            slices.append(f"{name}::VARCHAR = ?")
            parameters.append(filters[name])
        elif name in ranges:
            slices.append(f"{ranges[name]} ?")
            parameters.append(number(filters, name))
    return slices, parameters


def _by_outcome(data: Data, run: str, filters: Mapping[str, str]) -> tuple[dict[str, pa.Table], list[str]]:
    """The tables to join and the conditions, for the outcome and for other runs' answers."""
    report, outcome, against = data.report(run), filters.get("outcome"), _baseline_run(data, run, filters)
    tables, conditions = {}, ["true"]
    for name, other in zip(OTHER_RUNS, (filters.get("differs"), against), strict=True):
        if other:
            tables[name] = _theirs(data, run, other, filters.get("policy"), name)
    if "differs" in tables:
        conditions.append(_DIFFERS)
    if outcome and outcome in report.filters:
        tables["wanted"] = _wanted(data, run, outcome)
    elif outcome in _OF_ANY_STEP and "policy" not in filters:
        tables["states"] = data.query(_STATES, run=run)
        conditions.append(_OF_ANY_STEP[outcome])
    elif outcome:
        known = {**_OUTCOMES, **(_AGAINST if against else {}), **report.outcomes}
        if outcome not in known:
            raise unknown("outcome", outcome, outcomes(report))
        conditions.append(f"({known[outcome]})")
    return tables, conditions


def outcome_counts(data: Data, run: str, filters: Mapping[str, str]) -> dict[str, int]:
    """Among the samples that the other filters keep. A method's own outcomes would each take a query, and have none."""
    kept = matching(data, run, {name: value for name, value in filters.items() if name != "outcome"})
    tables, conditions = {"decisions": decisions_under(data, run, filters)}, dict(_OUTCOMES)
    if against := _baseline_run(data, run, filters):
        tables["against"] = _theirs(data, run, against, filters.get("policy"), "against")
        conditions |= _AGAINST
    if "policy" not in filters:
        tables["states"] = data.query(_STATES, run=run)
        conditions |= _OF_ANY_STEP
    own = {*data.report(run).outcomes, *data.report(run).filters}
    counts = ", ".join(f'count(*) FILTER ({sql}) AS "{name}"' for name, sql in conditions.items() if name not in own)
    query = f"SELECT {counts} FROM kept {_joins(tables)}"
    return query_tables(query, [], {"kept": kept.select(["sample_id", "valid"]), **tables}).to_pylist()[0]


def _joins(tables: Mapping[str, pa.Table]) -> str:
    return " ".join(f"JOIN {name} USING (sample_id)" for name in tables)


def _wanted(data: Data, run: str, name: str) -> pa.Table:
    query = f"SELECT sample_id FROM run_samples WHERE run = $run AND ({data.report(run).filters[name]})"
    try:
        return data.query(query, run=run)
    except InputError as error:
        raise InputError(f"Method '{data.listed(run)['reference']}', filter '{name}': {error}") from None
