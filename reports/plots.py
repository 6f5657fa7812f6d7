"""The report's plots, drawn from its tables, so that the two cannot disagree."""

import io
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from seerdb.reports.render.table import Table

Records = list[dict[str, Any]]

# Names are users' text, never mathematics; TrueType fonts are what publishers accept.
_STYLE = {
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_NO_DATES = {"pdf": {"CreationDate": None, "Producer": None, "Creator": None}, "png": {"Software": None}}
_LINES = ("-", "--", ":", "-.")


def _by_run(records: Records) -> dict[str, Records]:
    """Rows under each run's label, which carries its marks."""
    groups = defaultdict(list)
    for record in records:
        groups[record["run"] + (f" ({record['marks']})" if record["marks"] else "")].append(record)
    return groups


def _series(records: Records, column: str) -> np.ndarray:
    return np.array([record[column] for record in records], dtype=float)


def _panels(count: int, width: float, height: float) -> tuple[Figure, list[Any]]:
    """A grid with fixed margins: a layout engine would take seconds on a dozen panels."""
    columns = min(count, 4)
    rows = -(-count // columns)
    figure = Figure(figsize=(columns * width, rows * height))
    places = [((index % columns + 0.27) / columns, 1 - (index // columns + 0.76) / rows) for index in range(count)]
    return figure, [figure.add_axes((*place, 0.68 / columns, 0.6 / rows)) for place in places]


def _sweep(records: Records) -> Figure:
    runs = _by_run(records)
    figure = Figure(figsize=(10, 3.2 + 0.2 * len(runs)), layout="constrained")
    titles = {
        "accuracy": "SEER's accuracy",
        "geometry_coverage": "Geometry's coverage",
        "geometry_precision": "Geometry's precision",
    }
    for axes, (column, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        lines = [
            axes.plot(_series(rows, "tau"), _series(rows, column), _LINES[index // 10 % len(_LINES)])[0]
            for index, rows in enumerate(runs.values())
        ]
        axes.set(title=title, xlabel="tau", ylabel="percent", xlim=(0, 1), ylim=(-2, 102))
    figure.legend(lines, list(runs), loc="outside lower center", frameon=False)
    return figure


def _gains(records: Records) -> Figure:
    rows = [
        (label, row) for label, own in _by_run(records).items() for row in own if len(own) > 2 or row["family"] == "all"
    ]
    figure = Figure(figsize=(8, 1.2 + 0.26 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, (_, row) in enumerate(rows):
        colour = "C0" if row["family"] == "all" else "0.55"
        if row["gain_low"] is not None:
            axes.plot([row["gain_low"], row["gain_high"]], [place, place], color=colour)
        axes.plot(row["gain"], place, "o", color=colour)
    labels = [f"{label if row['family'] == 'all' else row['family']}, n={row['n']:,}" for label, row in rows]
    axes.axvline(0, color="black", linewidth=0.7)
    axes.set_yticks(range(len(rows)), labels)
    axes.set(xlabel="SEER minus Full, in points, with 95% interval", ylim=(len(rows) - 0.5, -0.5))
    return figure


def _confusion(records: Records) -> Figure:
    runs = _by_run([record for record in records if record["policy"] == "seer"])
    figure, panels = _panels(len(runs), 4, 4)
    for axes, (label, rows) in zip(panels, runs.items(), strict=True):
        answers = sorted({row["answer"] for row in rows} | {row["prediction"] for row in rows if row["prediction"]})
        predictions = answers + ([None] if any(row["prediction"] is None for row in rows) else [])
        counts = np.zeros((len(answers), len(predictions)), dtype=int)
        for row in rows:
            counts[answers.index(row["answer"]), predictions.index(row["prediction"])] = row["n"]
        shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        for y, x in zip(*counts.nonzero(), strict=True):
            axes.text(
                x, y, counts[y, x], ha="center", va="center", size=7, color="white" if shares[y, x] > 0.55 else "black"
            )
        axes.set_xticks(range(len(predictions)), [name or "no answer" for name in predictions], rotation=45, ha="right")
        axes.set_yticks(range(len(answers)), answers)
        axes.set(xlabel="SEER's prediction", ylabel="gold answer")
        axes.set_title(textwrap.fill(label, 38), size=8)
    return figure


def _risk_coverage(records: Records) -> Figure:
    runs = _by_run(records)
    figure, panels = _panels(len(runs), 5, 4)
    colours = {risk: f"C{index}" for index, risk in enumerate(dict.fromkeys(record["risk"] for record in records))}
    for axes, (label, rows) in zip(panels, runs.items(), strict=True):
        for risk, colour in colours.items():
            if own := [row for row in rows if row["risk"] == risk]:
                axes.plot(_series(own, "coverage"), _series(own, "selective_error"), color=colour, label=risk)
        axes.set(xlabel="coverage", ylabel="error among accepted answers", xlim=(0, 1), ylim=(-0.01, None))
        axes.set_title(textwrap.fill(label, 48), size=8)
        axes.legend(frameon=False, fontsize=7, loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=3)
    return figure


# By plot: the table that it is drawn from.
PLOTS: dict[str, tuple[str, Callable[[Records], Figure]]] = {
    "sweep": ("sweep", _sweep),
    "gains": ("main", _gains),
    "confusion": ("confusion", _confusion),
    "risk_coverage": ("recap_curves", _risk_coverage),
}


def write_plots(tables: Sequence[Table], folder: Path, formats: Sequence[str] = ("pdf", "png")) -> Iterator[Path]:
    by_name = {table.name: table for table in tables if table.rows}
    with matplotlib.style.context(["default", _STYLE]):
        for name, (table, plot) in PLOTS.items():
            if table in by_name:
                figure = plot(by_name[table].records())
                for suffix in formats:
                    figure.savefig(path := folder / f"{name}.{suffix}", dpi=130, metadata=_NO_DATES[suffix])
                    figure.set_layout_engine("none")  # the first save has placed everything
                    yield path


def plot_png(name: str, table: Table) -> bytes:
    buffer = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]):
        PLOTS[name][1](table.records()).savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
