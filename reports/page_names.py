"""What a printed page calls a table's runs."""

from collections.abc import Mapping

from seerdb.core.paths import is_absolute_path
from seerdb.reports.context import Context
from seerdb.reports.render.table import RunLabel, Table
from seerdb.reports.run_labels import short_names, variants


def label_runs(context: Context, table: Table, names: Mapping[str, str] | None = None) -> None:
    """`names` has the user's own for runs, models and datasets."""
    runs, own = list(map(context.facts, table.runs)), names or {}
    folders, variant_of = short_names({run.model for run in runs if is_absolute_path(run.model)}), variants(runs)
    for run in runs:
        name = own.get(run.run) or run.display_name
        model = own.get(run.model_label) or own.get(run.model) or run.model_name or folders.get(run.model)
        table.run_labels[run.run] = RunLabel(
            run.model, own.get(run.dataset, run.dataset), variant_of[run.run], name, model
        )
