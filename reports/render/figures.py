"""Drawing plots from a report's tables, so that the two cannot disagree."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from seerdb.reports.render.table import Table

Records = list[dict[str, Any]]
Plot = tuple[str, Callable[[Records], Figure]]  # the table that it is drawn from, and how

# Names are users' text, never mathematics; TrueType fonts are what publishers accept.
_STYLE = {
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_NO_DATES = {"pdf": {"CreationDate": None, "Producer": None, "Creator": None}, "png": {"Software": None}}


def by_run(records: Records) -> dict[str, Records]:
    """Rows under each run's label, which carries its marks."""
    groups = defaultdict(list)
    for record in records:
        groups[record["run"] + (f" ({record['marks']})" if record["marks"] else "")].append(record)
    return groups


def series(records: Records, column: str) -> np.ndarray:
    return np.array([record[column] for record in records], dtype=float)


def panel_grid(count: int, width: float, height: float) -> tuple[Figure, list[Any]]:
    """A grid with fixed margins: a layout engine would take seconds on a dozen panels."""
    columns = min(count, 4)
    rows = -(-count // columns)
    figure = Figure(figsize=(columns * width, rows * height))
    places = [((index % columns + 0.27) / columns, 1 - (index // columns + 0.76) / rows) for index in range(count)]
    return figure, [figure.add_axes((*place, 0.68 / columns, 0.6 / rows)) for place in places]


def write_plots(
    tables: Sequence[Table], plots: Mapping[str, Plot], folder: Path, formats: Sequence[str] = ("pdf", "png")
) -> Iterator[Path]:
    by_name = {table.name: table for table in tables if table.rows}
    with matplotlib.style.context(["default", _STYLE]):
        for name, (table, plot) in plots.items():
            if table in by_name:
                figure = plot(by_name[table].records())
                for suffix in formats:
                    figure.savefig(path := folder / f"{name}.{suffix}", dpi=130, metadata=_NO_DATES[suffix])
                    figure.set_layout_engine("none")  # the first save has placed everything
                    yield path


def plot_png(plot: Plot, table: Table) -> bytes:
    buffer = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]):
        plot[1](table.records()).savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
