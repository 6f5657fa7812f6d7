"""Adding image-clustered intervals and p-values to a table's rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from seerdb.reports.context import Context
from seerdb.reports.render.table import Table
from seerdb.reports.statistics import Images, accuracy_estimate, gain_estimate

_FEW_IMAGES = 10
GAIN_NOTE = (
    "Accuracy in percent, gains in points. Gains are paired by sample. The 95% interval and p come from one score test "
    "(Tango's), which allows for samples that share an image."
)


def image_counts(context: Context, source: str, slice: str, value: str) -> list[dict[str, Any]]:
    """Images counted by their size and by how often a value is 1 and -1; those that agree in all three are interchangeable.

    A sample whose value is NULL is unanswered, and is left out.
    """
    return context.rows(
        f"SELECT run, slice, n, ups, downs, count(*) AS images FROM (SELECT run, {slice} AS slice, count(*) AS n, "
        f"count(*) FILTER ({value} = 1) AS ups, count(*) FILTER ({value} = -1) AS downs "
        f"FROM {source} WHERE {context.chosen()} AND {value} IS NOT NULL GROUP BY run, {slice}, image_id) GROUP BY ALL"
    )


def add_interval(table: Table, counts: Iterable[dict[str, Any]], keys: Sequence[str], column: str = "gain") -> Table:
    """Of a `gain`, with its p-value, or of an `accuracy`. `keys` are the columns of the counts' run and slice, or slices."""
    groups = defaultdict(list)
    for row in counts:
        groups[(row["run"], *(row["slice"] if isinstance(row["slice"], list) else [row["slice"]]))].append(
            Images(row["n"], row["ups"], row["downs"], row["images"])
        )
    members = [groups.get(tuple(record[key] for key in keys)) for record in table.records()]
    estimate = gain_estimate if column == "gain" else accuracy_estimate
    found = [estimate(images) if images else None for images in members]
    note_few_images(table, (sum(kind.count for kind in images) for images in members if images))
    if column == "gain":
        table.add_column("p", [each and each.p for each in found], after=column)
    table.add_column(f"{column}_high", [each and 100 * each.high for each in found], after=column)
    table.add_column(f"{column}_low", [each and 100 * each.low for each in found], after=column)
    return table


def drop_if_zero(table: Table, *columns: str) -> None:
    if not any(record[column] for record in table.records() for column in columns):
        table.drop_columns(*columns)


def drop_repeated_baseline(table: Table) -> None:
    """Where every sample is answered, `baseline_accuracy` is that of the baseline's own row."""
    if all(record["answered"] == record["n"] for record in table.records()):
        table.drop_columns("baseline_accuracy")


def note_few_images(table: Table, images: Iterable[int]) -> None:
    note = f"Some intervals rest on fewer than {_FEW_IMAGES} images, and are rough."
    if any(1 < count < _FEW_IMAGES for count in images) and note not in table.notes:
        table.notes.append(note)
