"""Splitting a table by a field of the samples, and users' own metrics, for runs of any method."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from seerdb.core.errors import USER_CODE_FAULTS, InputError, described, unknown
from seerdb.core.extensions import installed, is_extension, load_extension
from seerdb.core.labels import assigned
from seerdb.reports.context import Context, Metrics
from seerdb.reports.render.table import Table
from seerdb.store.sql import literal

BUILT_IN = {
    "official": "the benchmark's own metric",
    "accuracy": "accuracy",
    "f1": "F1 of yes",
    "mra": "mean relative accuracy",
}
# For a user's metric, of decisions. The two are equal just where the sample is right, whichever accepted answer it gave.
PREDICTION_AND_ANSWER = (
    "coalesce(prediction, '') AS prediction, CASE WHEN correct THEN prediction ELSE answer END AS answer"
)


def is_built_in(name: str) -> bool:
    return name in BUILT_IN and not is_extension("metric", name)


def own_metrics(references: Sequence[str]) -> Metrics:
    named = assigned("--metric", [f"{name.rpartition(':')[2]}={name}" for name in references])
    for name in references:
        if not is_extension("metric", name):
            raise InputError(
                f"{unknown('metric', name, [*BUILT_IN, *installed('metric')])} Give your own as module:name."
            )
    return {column: load_extension("metric", name) for column, name in named.items()}


def field_to_split_by(context: Context, method: str | None = None) -> str:
    keys = context.rows(
        f"SELECT DISTINCT unnest(json_keys(metadata)) AS field FROM _run_samples WHERE {context.chosen(method)}"
    )
    if context.by not in (fields := {"answer", "relation", "family", *(row["field"] for row in keys)}):
        raise unknown("field", str(context.by), fields)
    context.heeded.add("by")
    return str(context.by)


def name_the_slices(table: Table, field: str) -> None:
    taken = field in (*table.columns, "marks")
    table.columns[table.columns.index("slice")] = f"{field} (field)" if taken else field


def answers_of(source: str, row: dict[str, Any], *keys: str, columns: str = PREDICTION_AND_ANSWER) -> str:
    """A query for the answered samples of a table's row, which those of the `keys` that it has pick."""
    same = "".join(f" AND {key} = {literal(row[key])}" for key in keys if key in row)
    return f"SELECT {columns} FROM {source} WHERE correct IS NOT NULL{same} ORDER BY position"


def add_own_metrics(context: Context, table: Table, query_of: Callable[[dict[str, Any]], str]) -> None:
    """`query_of` gives a row's samples, each with its `prediction` and `answer`."""
    context.heeded.add("metric")
    for name, metric in context.metrics.items():
        samples = (context.remembered(query_of(row)) for row in table.records())
        table.add_column(name, [measured(name, metric, own) if own else None for own in samples])


def measured(name: str, metric: Callable[..., Any], samples: Sequence[dict[str, Any]]) -> float:
    try:
        function: Any = metric() if inspect.isclass(metric) else metric
        return float(function([row["prediction"] for row in samples], [row["answer"] for row in samples]))
    except USER_CODE_FAULTS as error:
        raise InputError(
            f"Metric '{name}' failed ({described(error)}). It takes the predictions and the answers, and returns a number."
        ) from None
