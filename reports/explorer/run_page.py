"""A run's page: its headline, its settings in words, and one of its tables with its plots."""

import json
import re
import shlex
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from flask import render_template, request

from seerdb.methods.registry import METHODS, settings_as_run
from seerdb.reports.base import built_in_reports
from seerdb.reports.context import NotApplicable
from seerdb.reports.explorer.data import Data, chosen_run, current_data
from seerdb.reports.explorer.run_list import scores, states
from seerdb.reports.explorer.sample_words import meaning
from seerdb.reports.names import value_text
from seerdb.reports.plots.runs import PLOTS
from seerdb.reports.render.table import Table
from seerdb.reports.tables import catalog
from seerdb.reports.tables.own import BrokenTable
from seerdb.runners.custom import CustomSettings
from seerdb.runners.local.checkpoint import LocalSettings
from seerdb.runners.registry import is_remote, settings_class
from seerdb.store.runs import failures, spooled_answers

_COMMENTS = "SELECT table_name, column_name, comment FROM duckdb_columns() WHERE comment IS NOT NULL AND NOT internal"
_GROUPS = {"params": "An argument of the model's class.", "prompts": "The wording of a prompt."}
_CODED = ("rule", "blame", "policy", "risk", "against", "evidence", "variant", "template", "other_template", "metric")
_MOST_ERRORS = 3
_ENDS = {"low": "lower", "high": "upper"}


class Setting(NamedTuple):
    name: str
    value: str
    meaning: str
    is_folded: bool  # a default, or a prompt


def run() -> str:
    data, chosen = current_data(), chosen_run()["run"]
    report, state = data.report(chosen), states()[chosen]
    name = request.args.get("table") or report.main_table
    table, absent = None, None
    try:
        table = data.table(chosen, name)
    except (NotApplicable, BrokenTable) as error:
        absent = str(error)
    plots = [plot for plot, (source, _) in (PLOTS | dict(report.plots())).items() if source == name]
    return render_template(
        "run.html",
        run=data.run(chosen),
        report=report,
        state=state,
        errors=data.cached(("errors", chosen), lambda: failures(data.database, chosen)[:_MOST_ERRORS], [chosen])
        if state["failed"]
        else [],
        resume=shlex.join(["seerdb", "resume", chosen, "--db", str(data.database.path)]),
        score=scores(data, [chosen]).get(chosen),
        spooled=len(spooled_answers(data.database, chosen)),
        settings=list(settings_of(data.listed(chosen))),
        specs=data.tables(chosen).values(),
        name=name,
        table=table,
        meanings=_meanings(data, table, data.run(chosen)["method"]) if table else {},
        absent=absent,
        plots=plots if table and table.rows else [],
    )


def settings_of(run: dict[str, Any]) -> Iterator[Setting]:
    """No user's code is imported for this, so the settings of a user's method have no meanings."""
    of_model = [settings_class(run["model_id"])] if is_remote(run["model_id"]) else [LocalSettings, CustomSettings]
    of_method = [METHODS[run["reference"]].settings] if run["reference"] in METHODS else []
    fields = {name: field for kind in (*of_model, *of_method) for name, field in kind.model_fields.items()}
    settings = settings_as_run(run["reference"], run["model_id"], run["settings"])
    if arguments := json.loads(run["identity"] or "{}").get("arguments"):  # a model object's, in place of `params`
        settings["params"] = arguments
    for name, value in sorted(settings.items()):
        field = fields.get(name)
        if name in _GROUPS and isinstance(value, dict):
            for key, inner in value.items():
                yield Setting(f"{name}.{key}", value_text(inner), _GROUPS[name], name == "prompts")
        elif field is None:
            yield Setting(name, value_text(value), "", value is None)
        else:
            is_default = value_text(value) == value_text(field.get_default(call_default_factory=True))
            yield Setting(name, value_text(value), field.description or "", is_default)


@cache
def _comments(data: Data) -> list[dict[str, Any]]:
    return data.query(_COMMENTS).to_pylist()


def _meanings(data: Data, table: Table, method: str) -> dict[str, str]:
    """By column, from the views that the table reads. A user's table may mean anything by a name."""
    if table.name not in catalog.TABLES:
        return {}
    views = set(re.findall(r"FROM (\w+)", table.sql))
    found = {row["column_name"]: row["comment"] for row in _comments(data) if row["table_name"] in views}
    risks = own.meanings.get("risk", {}) if (own := built_in_reports().get(method)) else {}
    for column in table.columns:
        if (end := column.rpartition("_")[2]) in _ENDS and any("95%" in note for note in table.notes):
            found[column] = f"The {_ENDS[end]} end of the 95% interval."
        codes = dict.fromkeys(record[column] for record in table.records()) if column in _CODED else {}
        if said := [f"`{code}`: {words}" for code in codes if (words := meaning(column, code))]:
            found[column] = "\n".join([found.get(column, ""), *said]).strip()
        if column not in found and risks and (words := meaning("risk", column)):
            found[column] = f"For the risk `{column}`: {words}."
    found = {column: found[column] for column in found.keys() - {"run", "model", "dataset"}}  # the page's own
    return found | {"marks": "What a reader of the run's numbers must know."}
