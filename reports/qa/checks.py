"""Tables that check a question-answering score: its controls, and the rules that read its replies."""

from seerdb.reports.context import Context, NotApplicable, TableSpec
from seerdb.reports.gains import GAIN_NOTE, add_interval, drop_if_zero, drop_repeated_baseline, image_counts
from seerdb.reports.page_names import label_runs
from seerdb.reports.render.table import Table

POLICIES = ("direct", "circular", "blind", "mirror", "majority")


def has_controls(context: Context) -> bool:
    return any(run.settings.get("controls") for run in context.of_method("qa"))


def _controls(context: Context) -> Table:
    if not has_controls(context):
        raise NotApplicable("No chosen run has a control. To add them: seerdb resume RUN --set controls=all")
    table = context.view("qa_controls", f"list_position({list(POLICIES)}, policy)", "qa")
    drop_if_zero(table, "refused")
    drop_repeated_baseline(table)
    controls = "(FROM _counted('_qa_decisions') WHERE NOT is_baseline)"
    counts = image_counts(context, controls, "policy", "correct::INTEGER - baseline_correct::INTEGER")
    return add_interval(table, counts, ("run", "policy"))


CONTROLS = TableSpec(
    "qa_controls",
    "Does the model look?",
    "qa",
    _controls,
    r".*accuracy|gain.*",
    (
        GAIN_NOTE,
        "circular is right only if every rotation of the options is, so its gain is at most 0, whatever its interval. "
        "`changed` counts the samples that a control asks differently; the others keep their direct answer.",
    ),
    finish=label_runs,
    passes_over="has no control",
    is_wanted=has_controls,
)
RULES = TableSpec(
    "qa_rules",
    "How replies were read",
    "qa",
    lambda context: context.view("qa_rules", "status, n DESC, rule", "qa"),
    "accuracy",
    ("For an unparsed reply, the rule says why.",),
    finish=label_runs,
    is_wanted=lambda context: any(run.settings.get("grader", "exact") != "exact" for run in context.of_method("qa")),
)
