"""The table of runs that another tool graded: its score beside seerdb's of the same replies."""

from seerdb.reports.context import Context, NotApplicable, TableSpec
from seerdb.reports.names import label_runs
from seerdb.reports.render.table import Table


def _has_tools(context: Context) -> bool:
    return bool(context.remembered(f"SELECT run FROM _tool_gradings WHERE {context.chosen()}"))


def _build(context: Context) -> Table:
    if not _has_tools(context):
        raise NotApplicable("No chosen run was graded by another tool. `seerdb load-logs` makes runs of its logs.")
    table = context.view("tool_scores", method="qa")
    records = table.records()
    table.drop_columns("published_scores", "direct_policy")
    table.notes += [f"{row['run']}'s direct is circular." for row in records if row["direct_policy"] == "circular"]
    repeated = (run.run for run in context.of_method("qa") if run.settings.get("repeats", 1) > 1)
    table.notes += [f"{run}'s direct is of its first repeat; qa_repeats has the mean of all." for run in repeated]
    standing = context.rows(f"SELECT run FROM _tool_gradings WHERE stands AND {context.chosen()} ORDER BY run")
    table.notes += [
        f"Only its tool's code can aggregate {row['run']}: logged is its score, and direct is in seerdb's own metric."
        for row in standing
    ]
    return table


TABLE = TableSpec(
    "tool_scores",
    "Other tools' grading",
    "qa",
    _build,
    "published|logged|direct",
    (
        "In percent where the score is a share. published is the tool's own figure, logged that of its verdicts on the "
        "samples, and direct that of seerdb's grading of the same replies. A dash: the log does not hold it.",
    ),
    finish=label_runs,
    passes_over="was graded by no other tool",
    is_wanted=_has_tools,
    over_all_samples=lambda context, run: True,  # as the tool's own figure is
)
