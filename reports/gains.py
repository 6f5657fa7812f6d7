"""Adding image-clustered intervals and p-values to a table's rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from seerdb.reports.context import Context
from seerdb.reports.statistics import DRAWS, Images, mean_interval, sign_flip_p
from seerdb.reports.table import Table

_FEW_IMAGES = 10
SEER_GAIN = "seer_correct::INTEGER - full_correct::INTEGER"
GAIN_NOTE = (
    f"Accuracy in percent, gains in points. Gains are paired by sample; the 95% interval resamples images ({DRAWS:,} "
    "seeded draws), and p is an exact sign-flip test over images."
)


def image_counts(context: Context, source: str, slice: str, value: str) -> list[dict[str, Any]]:
    """Images counted by their size and their sum of a whole-number value; those that agree in both are interchangeable."""
    return context.rows(
        f"SELECT run, slice, n, net, count(*) AS images FROM (SELECT run, {slice} AS slice, count(*) AS n, sum({value})::BIGINT AS net "
        f"FROM {source} WHERE {context.chosen()} GROUP BY run, {slice}, image_id) GROUP BY ALL"
    )


def add_interval(
    table: Table, counts: Iterable[dict[str, Any]], keys: Sequence[str], column: str = "gain", tested: bool = True
) -> Table:
    """`counts` is from image_counts, and `keys` name the table's columns for its run and slice."""
    groups = defaultdict(list)
    for row in counts:
        groups[row["run"], row["slice"]].append(Images(row["n"], row["net"], row["images"]))
    members = [groups.get((record[keys[0]], record[keys[1]])) for record in table.records()]
    intervals = [images and mean_interval(images) for images in members]
    if any(images and 1 < sum(kind.count for kind in images) < _FEW_IMAGES for images in members):
        table.notes.append(f"Some intervals rest on fewer than {_FEW_IMAGES} images, and are too narrow.")
    if tested:
        table.add_column("p", [sign_flip_p(images) if images else None for images in members], after=column)
    for side, name in ((1, "high"), (0, "low")):
        table.add_column(f"{column}_{name}", [100 * ends[side] if ends else None for ends in intervals], after=column)
    return table
