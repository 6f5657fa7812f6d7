"""Drawing plots from a report's tables, so that the two cannot disagree."""

import io
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from seerdb.reports.context import Context
from seerdb.reports.render.lettering import FONT, LARGE, SMALL, add_fallback_fonts
from seerdb.reports.render.sheet import Records, Sheet
from seerdb.reports.render.table import Table

Plot = tuple[str, Callable[[Records], Figure]]  # the table that it is drawn from, and how

# Names are users' text, never mathematics; TrueType fonts are what publishers accept.
_STYLE = {
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "seerdb",
    "font.family": FONT,
    "font.size": LARGE,
    "axes.titlesize": LARGE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "lines.markeredgewidth": 0.7,
    "legend.fontsize": SMALL,
    "legend.frameon": False,
    "legend.labelspacing": 0.3,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 2.6,
    "legend.handletextpad": 0.5,
    **{f"{axis}tick.labelsize": SMALL for axis in "xy"},
    **{f"{axis}tick.major.{key}": value for axis in "xy" for key, value in (("size", 2), ("width", 0.6), ("pad", 2))},
}
NO_DATES: dict[str, dict[str, None]] = {
    "pdf": {"CreationDate": None, "Producer": None, "Creator": None},
    "png": {"Software": None},
    "svg": {"Date": None, "Creator": None},
}
_SCREEN_DPI = 160
_ONE_AT_A_TIME = threading.RLock()  # matplotlib has one style for all of the explorer's threads


@dataclass(frozen=True)
class Drawing:
    """A plot's function that also takes a `Sheet`. Called with rows alone, it draws what those hold."""

    draw: Callable[[Records, Sheet], Figure]
    beside: Sequence[str] = ()  # further tables that it shows
    bands: Callable[[Context], Records] | None = None  # intervals that no table has; the sheet's table "bands"
    sheet: Sheet = field(default_factory=Sheet)

    def __call__(self, records: Records) -> Figure:
        return self.draw(records, self.sheet)

    def with_tables(self, tables: Mapping[str, Table]) -> "Drawing":
        shown = {name: tables[name].records() for name in self.beside if name in tables}
        return replace(self, sheet=replace(self.sheet, tables={**self.sheet.tables, **shown}))


def by_run(records: Records) -> dict[str, Records]:
    """Rows under each run's label, which carries its marks."""
    groups = defaultdict(list)
    for record in records:
        groups[record["run"] + (f" ({record['marks']})" if record["marks"] else "")].append(record)
    return groups


def series(records: Records, column: str) -> np.ndarray:
    return np.array([record[column] for record in records], dtype=float)


def drawn(plot: Plot, tables: Mapping[str, Table]) -> Figure:
    table, draw = plot
    return styled(lambda: (draw.with_tables(tables) if isinstance(draw, Drawing) else draw)(tables[table].records()))


def styled(make: Callable[[], Figure]) -> Figure:
    with _ONE_AT_A_TIME, matplotlib.style.context(["default", _STYLE]):
        figure = make()
        add_fallback_fonts(figure)
    return figure


def saved(figure: Figure, suffix: str, dpi: int = _SCREEN_DPI) -> bytes:
    buffer = io.BytesIO()
    with _ONE_AT_A_TIME, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # said once already
        figure.savefig(buffer, format=suffix, dpi=dpi, metadata=NO_DATES[suffix])
    figure.set_layout_engine("none")  # the first save has placed everything
    return buffer.getvalue()


def write_plots(
    tables: Sequence[Table], plots: Mapping[str, Plot], folder: Path, formats: Sequence[str] = ("pdf", "png")
) -> Iterator[Path]:
    by_name = {table.name: table for table in tables if table.rows}
    for name, plot in plots.items():
        if plot[0] in by_name:
            figure = drawn(plot, by_name)
            for suffix in formats:
                (path := folder / f"{name}.{suffix}").write_bytes(saved(figure, suffix))
                yield path
