"""The question-answering tables."""

from seerdb.reports.benchmarks import official_score_notes
from seerdb.reports.context import Context, NotApplicable, TableSpec
from seerdb.reports.gains import add_interval, drop_if_zero, image_counts
from seerdb.reports.graders import grader_notes, reply_notes
from seerdb.reports.metrics import add_own_metrics, answers_of, field_to_split_by, name_the_slices
from seerdb.reports.page_names import label_runs
from seerdb.reports.render.table import Table
from seerdb.store.sql import literal

_NOTE = (
    "In percent; cost in US dollars. The 95% interval is a modified Wilson's, which allows for samples that share an image. "
    "An unparsed or refused reply is wrong. F1 and the yes-rate are over yes/no questions."
)


def _with_interval(context: Context, table: Table, field: str = "NULL::VARCHAR") -> Table:
    counts = image_counts(context, f"_qa_slices({field})", "slice", "correct::INTEGER")
    whole = "slice" not in table.columns
    if whole:
        table.add_column("slice", ["all"] * len(table.rows))
    add_interval(table, counts, ("run", "slice"), "accuracy")
    columns = "coalesce(prediction, '') AS prediction, graded_answer AS answer"
    add_own_metrics(
        context, table, lambda row: answers_of(f"_qa_slices({field})", row, "run", "slice", columns=columns)
    )
    drop_if_zero(table, "refused")
    table.notes += reply_notes(context) + grader_notes(context) + official_score_notes(context)
    if whole:
        table.drop_columns("slice")
    return table


def _main(context: Context) -> Table:
    return _by(context) if context.by else _with_interval(context, context.view("qa_main", method="qa"))


def _by(context: Context) -> Table:
    if not context.by:
        raise NotApplicable("This table needs --by FIELD: a metadata column, or answer, relation or family.")
    field = field_to_split_by(context, "qa")
    table = _with_interval(context, context.view(f"qa_by({literal(field)})", "slice", "qa"), literal(field))
    name_the_slices(table, field)
    return table


TABLES = [
    TableSpec(
        name,
        title,
        "qa",
        build,
        r"accuracy.*|f1|yes_rate",
        (_NOTE,),
        finish=label_runs,
        across_runs=name != "qa_main",
    )
    for name, title, build in (
        ("qa_main", "Question answering", _main),
        ("qa_by", "Question answering by a field", _by),
    )
]
