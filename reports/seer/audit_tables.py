"""The audits' tables."""

from collections.abc import Callable

from seerdb.reports.context import Context, TableSpec
from seerdb.reports.gains import GAIN_NOTE, add_interval, image_counts
from seerdb.reports.render.table import Table
from seerdb.reports.seer.tables import SEER_GAIN, finish


def _agreement(context: Context) -> Table:
    datasets = f"SELECT dataset FROM _run_settings WHERE {context.chosen('seer')}"
    return context.table(f"SELECT * FROM audit_agreement WHERE dataset IN ({datasets}) ORDER BY audit, question")


def _accuracy(kind: str) -> Callable[[Context], Table]:
    def build(context: Context) -> Table:
        table = context.view(f"audit_{kind}", "audit, consensus", "seer")
        counts = image_counts(context, "_audited", "audit || '/' || consensus", SEER_GAIN)
        table.add_column("slice", [f"{record['audit']}/{record['consensus']}" for record in table.records()])
        add_interval(table, counts, ("run", "slice")).drop_columns("slice")
        return table

    return build


_PERCENT = r"full|marker|seer|gain.*|agreement"
_STRICT = "Strict consensus: both annotators confirm the pair, choose the gold answer, and find no other valid."
TABLES = [
    TableSpec(
        "audit_agreement",
        "Agreement between annotators",
        "seer",
        _agreement,
        _PERCENT,
        ('Agreement in percent; Cohen\'s kappa. Both take "cannot tell" as a label like any other.',),
    ),
    TableSpec(
        "audit_semantic",
        "SEER on the semantically audited samples",
        "seer",
        _accuracy("semantic"),
        _PERCENT,
        (GAIN_NOTE, _STRICT),
        finish=finish,
    ),
    TableSpec(
        "audit_grounding",
        "Accuracy by grounding consensus",
        "seer",
        _accuracy("grounding"),
        _PERCENT,
        (GAIN_NOTE,),
        finish=finish,
    ),
]
