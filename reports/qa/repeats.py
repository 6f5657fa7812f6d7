"""The table of a run's repeats."""

from seerdb.reports.context import Context, TableSpec
from seerdb.reports.gains import add_interval, drop_if_zero, image_counts
from seerdb.reports.page_names import label_runs
from seerdb.reports.render.table import Table


def has_repeats(context: Context) -> bool:
    return any(run.settings.get("repeats", 1) > 1 for run in context.of_method("qa"))


def _repeats(context: Context) -> Table:
    table = context.view("qa_repeats", method="qa")
    drop_if_zero(table, "refused_replies")
    counts = image_counts(context, "_qa_repeats", "repeats", "accuracy::INTEGER")
    return add_interval(table, counts, ("run", "repeats"), "mean_accuracy")


TABLE = TableSpec(
    "qa_repeats",
    "Repeats",
    "qa",
    _repeats,
    r".*accuracy.*|repeat_sd",
    (
        "In percent. The 95% interval of the mean allows for replies that share a question or an image. repeat_sd is the "
        "standard deviation of the repeats' accuracies. In the vote an unparsed reply has no say, and a tie goes to the earliest.",
    ),
    finish=label_runs,
    is_wanted=has_repeats,
)
