"""SEER's plots."""

from itertools import product

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from seerdb.reports.context import Context
from seerdb.reports.gains import add_interval, image_counts
from seerdb.reports.plots import DOTTED, add_band, add_counts, gain_plot
from seerdb.reports.render.figures import Drawing, Plot, series
from seerdb.reports.render.panels import GREY, Frame, across, grey_key, lay_out, line_height, paper_width
from seerdb.reports.render.sheet import Records, Sheet
from seerdb.reports.render.table import Table
from seerdb.reports.seer.confusion_plot import confusion, inverses_together

_GAIN = "SEER minus Full (points, 95% interval)"
_TAU = "Threshold τ"
_SWEPT = """(
    SELECT
        run, image_id, step / 100 AS threshold,
        seer_source(valid, geometry_eligible(geometry_prediction, confidence, threshold), full_margin, marker_margin) AS chosen,
        _if_answered(status, source_prediction(chosen, geometry_prediction, full_prediction, marker_prediction) = answer) AS is_right
    FROM _seer_outcomes, range(101) grid(step)
)"""


def _sweep_bands(context: Context) -> Records:
    counts = image_counts(context, _SWEPT, "threshold", "is_right::INTEGER")
    places = sorted({(row["run"], row["slice"]) for row in counts})
    table = Table("", "", ["run", "tau", "accuracy"], [[run, tau, None] for run, tau in places])
    return add_interval(table, counts, ("run", "tau"), "accuracy").records()


def _sweep(records: Records, sheet: Sheet) -> Figure:
    panels, models = sheet.panels(records), sheet.series(records)
    overall = {row["run"]: row for row in sheet.tables.get("main", []) if row["family"] == "all" and row["answered"]}
    keys = [model.key() for model in models]
    if overall:
        keys += [grey_key("Full", **DOTTED), grey_key("chosen τ", marker="|", markersize=8, linestyle="none")]
    width, frame = paper_width(sheet.width, len(panels)), Frame(_TAU, "SEER's accuracy (%)")
    columns = across(width, len(panels))
    figure, grid = lay_out(width, list(panels), columns, line_height(columns, len(panels)), frame, keys)
    for axes, rows in zip(grid, panels.values(), strict=True):
        for model in models:
            if not (own := model.own(rows)):
                continue
            run = own[0]["run"]
            if band := [row for row in sheet.tables.get("bands", []) if row["run"] == run]:
                add_band(axes, band, "tau", model.colour)
            axes.plot(
                series(own, "tau"), series(own, "accuracy"), color=model.colour, linestyle=model.line["linestyle"]
            )
            if chosen := overall.get(run):
                axes.axhline(chosen["full"], color=model.colour, **DOTTED)
                axes.axvline(chosen["tau"], color=GREY, linewidth=0.5, zorder=1)
                axes.plot(chosen["tau"], chosen["seer"], **model.point, zorder=3, clip_on=False)
                add_counts(axes, [chosen], [chosen["tau"]], [chosen["seer"]])
        axes.set_xlim(0, 1)
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    return figure


def _geometry(records: Records, sheet: Sheet) -> Figure:
    datasets, models = sheet.panels(records), sheet.series(records)
    width, frame = paper_width(sheet.width, len(datasets)), Frame(_TAU, "Geometry (%)", shares_ticks=True)
    columns = across(width, max(2, len(datasets)), 1.3)
    places = list(product(datasets, ("coverage", "precision")))
    if columns == len(datasets):  # a column for each dataset, or else a row
        places.sort(key=lambda place: place[1])
    else:
        columns += columns % 2
    panels = {f"{title}: {measure}": (datasets[title], measure) for title, measure in places}
    figure, grid = lay_out(width, list(panels), columns, 1.1, frame, [model.key() for model in models])
    for axes, (rows, measure) in zip(grid, panels.values(), strict=True):
        for number, model in enumerate(models):
            own, every = model.own(rows), (5 + 6 * number % 25, 25)
            axes.plot(series(own, "tau"), series(own, f"geometry_{measure}"), **model.line, markevery=every)
        axes.set(xlim=(0, 1), ylim=(-3, 103))
        axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
    return figure


def _gains(records: Records, sheet: Sheet) -> Figure:
    families = sorted({record["family"] for record in records} - {"all"})
    order = ["all", *families] if len(families) > 1 else ["all"]
    return gain_plot([record for record in records if record["family"] in order], sheet, "family", order, _GAIN)


def _relation(records: Records, sheet: Sheet) -> Figure:
    rows = [record | {"relation": record["relation"] or "none"} for record in records]
    return gain_plot(rows, sheet, "relation", inverses_together(row["relation"] for row in rows), _GAIN)


PLOTS: dict[str, Plot] = {
    "sweep": ("sweep", Drawing(_sweep, ["main"], _sweep_bands)),
    "geometry": ("sweep", Drawing(_geometry)),
    "gains": ("main", Drawing(_gains)),
    "relation": ("relation", Drawing(_relation)),
    "confusion": ("confusion", Drawing(confusion)),
}
