"""Whose scores the main table shows: the runs' answers, or a method's own if one of its metrics or its field is named."""

from seerdb.core.errors import InputError, first_few, unknown
from seerdb.reports.base import scoring_reports
from seerdb.reports.context import Context
from seerdb.reports.tables.benchmarks import built_in_metrics, metric_names
from seerdb.reports.tables.measures import chosen_metric
from seerdb.reports.tables.scores import ScoreSource


def score_source(context: Context) -> ScoreSource:
    choices = context.choices
    metrics = metric_names(choices.read("metric"))
    if strange := [name for name in metrics if name not in built_in_metrics() and ":" not in name]:
        raise unknown("metric", strange[0], built_in_metrics())
    texts = [*choices.read("rows", ()), *choices.read("columns", ()), *choices.read("where", ())]
    fields = {text.partition("=")[0].strip() for text in texts}
    for method, report in scoring_reports().items():
        runs, others = context.of_method(method), [name for name in metrics if name not in report.cell_metrics]
        if len(others) == len(metrics) and not (runs and report.cell_field in fields):
            continue
        if others := [*others, *context.metrics]:
            raise InputError(
                f"A {report.cell_field} has no {others[0]}. Give one metric of answers, without the field "
                f"{report.cell_field}, or any of {', '.join(report.cell_metrics)}."
            )
        if not runs:
            raise InputError(f"The metric {first_few(metrics)} is for {method} runs, and none is chosen.")
        context.used.add("cell_metric")
        return report.cell_scores(context.with_runs(runs), metrics)
    if len(metrics) > 1:
        raise InputError("A cell of pivot has one metric. Give --metric once.")
    return ScoreSource(context, chosen_metric(context))
