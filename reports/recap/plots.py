"""RECAP's plot."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from seerdb.reports.plots.figures import DASHES, Drawing, Plot, Records, Sheet, series
from seerdb.reports.plots.panels import Frame, grey_key, lay_out, paper_width, run_panels
from seerdb.reports.recap.selective import COVERAGE

_MARKERS = ("", "x", "+", "1")  # once the dashes run out


def _risk_coverage(records: Records, sheet: Sheet) -> Figure:
    """A panel has one model, whose risks are what is compared. The selector is the solid line."""
    risks = sorted(dict.fromkeys(record["risk"] for record in records), key=lambda risk: risk != "recap_selector")
    styles: dict[str, dict[str, Any]] = {
        risk: {"linestyle": DASHES[number % len(DASHES)], "marker": _MARKERS[number // len(DASHES) % len(_MARKERS)]}
        for number, risk in enumerate(risks)
    }
    if "confidence" in styles:
        styles["confidence"] = {"linestyle": (0, (1, 1.3))}
    width = paper_width(sheet.width, len({record["run"] for record in records}))
    titles, panels, columns = run_panels(records, sheet, int(width / 1.5))
    frame = Frame("Coverage", "Selective error", tick_width=0.3, shares_ticks=True)
    keys = [grey_key(sheet.name(risk), **style) for risk, style in styles.items()]
    coverage = (sheet.choices.coverage or COVERAGE) if sheet.choices else None
    bounds = [
        row
        for row in sheet.tables.get("recap_intervals", [])
        if row["metric"] == "selective_accuracy" and row["low"] is not None
    ]
    if coverage and bounds:
        keys.append(grey_key(f"95% interval at {coverage:g}", marker="|", markersize=8, linestyle="none"))
    figure, grid = lay_out(width, titles, columns, 1.3, frame, keys)
    for axes, (model, rows) in zip(grid, panels, strict=True):
        for risk, style in styles.items():
            own = [row for row in rows if row["risk"] == risk]
            axes.plot(series(own, "coverage"), series(own, "selective_error"), color=model.colour, **style)
        if coverage:
            _add_intervals(axes, bounds, rows[0]["run"], risks, coverage, model.colour)
        axes.set_xlim(0, 1)
        axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    highest = max(0.05, *(axes.get_ylim()[1] for axes in grid))
    for axes in grid:
        axes.set_ylim(-highest / 50, highest)
    return figure


def _add_intervals(axes: Axes, bounds: Records, run: str, risks: list[str], coverage: float, colour: str) -> None:
    """Side by side, in the legend's order."""
    for row in bounds:
        if row["run"] == run and row["risk"] in risks:
            place = coverage + 0.02 * (risks.index(row["risk"]) - (len(risks) - 1) / 2)
            axes.vlines(place, 1 - row["high"], 1 - row["low"], color=colour, alpha=0.5, linewidth=0.8, clip_on=False)


PLOTS: dict[str, Plot] = {"risk_coverage": ("recap_curves", Drawing(_risk_coverage, ["recap_intervals"]))}
