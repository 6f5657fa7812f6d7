"""SEER's plots."""

from collections.abc import Iterable
from itertools import product

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from seerdb.core.relations import FAMILY_OF, canonical
from seerdb.reports.context import Context
from seerdb.reports.plots.figures import SMALL, Drawing, Plot, Records, Sheet, inches, series, wrapped
from seerdb.reports.plots.panels import (
    GREY,
    Frame,
    across,
    grey_key,
    lay_out,
    line_height,
    panel_width,
    paper_width,
    run_panels,
)
from seerdb.reports.plots.runs import DOTTED, add_band, add_counts, gain_plot
from seerdb.reports.render.table import Table
from seerdb.reports.statistics import add_interval, image_counts

_UNANSWERED = "no answer"
_SHADES = "Blues"
_GAIN = "SEER minus Full (points, 95% interval)"
_TAU = "Threshold τ"
_SWEPT = """(
    SELECT
        run, image_id, step / 100 AS threshold,
        seer_source(valid, geometry_eligible(geometry_prediction, confidence, threshold), full_margin, marker_margin) AS chosen,
        _if_answered(status, source_prediction(chosen, geometry_prediction, full_prediction, marker_prediction) = answer) AS is_right
    FROM _seer_outcomes, range(101) grid(step)
)"""


def _inverses_together(answers: Iterable[str]) -> list[str]:
    """In the order of the families, where each relation stands beside its inverse. Other answers follow."""
    known = [*FAMILY_OF, "yes", "no"]

    def place(answer: str) -> tuple[int, str]:
        relation = canonical(answer) or answer
        return known.index(relation) if relation in known else len(known), answer

    return sorted(set(answers), key=place)


def _confusion(records: Records, sheet: Sheet) -> Figure:
    records = [record for record in records if record["policy"] == "seer"]
    width = paper_width(sheet.width, len({record["run"] for record in records}))
    labels = {answer: wrapped(sheet.name(answer), 0.9) for answer in _answers(records)} | {None: _UNANSWERED}
    longest = max(inches(labels[row[column]]) for row in records for column in ("answer", "prediction")) + 0.08
    most = 1 + max(len(_answers(rows)) for rows in sheet.panels(records).values())
    side = max(1.0, most * SMALL / 72 * max(label.count("\n") + 1 for label in labels.values()))
    frame = Frame("SEER's prediction", "Gold answer", longest, longest, shares_ticks=True, right=0.06, lowest=side)
    titles, panels, columns = run_panels(records, sheet, max(1, int((width - longest - 0.2) / (side + 0.12))))
    shades = colormaps[_SHADES]
    keys = [
        Patch(facecolor=shades(share / 100), edgecolor="0.6", linewidth=0.4, label=f"{share}%")
        for share in (0, 50, 100)
    ]
    keys[-1].set_label("100% of a row")
    each = panel_width(width, columns, frame)
    figure, grid = lay_out(width, titles, columns, min(each, 0.2 * most), frame, keys)
    for axes, (_, rows) in zip(grid, panels, strict=True):
        of_dataset = [record for record in records if record["dataset"] == rows[0]["dataset"]]
        answers = _answers(of_dataset)
        predictions = [*answers, *{row["prediction"] for row in of_dataset} & {None}]
        counts = np.zeros((len(answers), len(predictions)), dtype=int)
        for row in rows:
            counts[answers.index(row["answer"]), predictions.index(row["prediction"])] = row["n"]
        _add_matrix(axes, counts, len(answers), *(axes.get_position().size * figure.get_size_inches()))
        axes.set_xticks(np.arange(len(predictions)), [labels[name] for name in predictions], rotation=90)
        axes.set_yticks(np.arange(len(answers)), [labels[name] for name in answers])
        families = [FAMILY_OF.get(canonical(answer) or "") for answer in answers]
        for place in range(1, len(answers)):
            if families[place] != families[place - 1]:
                axes.axhline(place - 0.5, color="0.6", linewidth=0.4)
                axes.axvline(place - 0.5, color="0.6", linewidth=0.4)
    return figure


def _answers(records: Records) -> list[str]:
    return _inverses_together(
        row[side] for row in records for side in ("answer", "prediction") if row[side] is not None
    )


def _add_matrix(axes: Axes, counts: np.ndarray, n_answers: int, width: float, height: float) -> None:
    """With its counts, if all of them fit their cells. A column beyond the answers is of unanswered samples, and has no shade."""
    answered = np.where(np.arange(counts.shape[1]) < n_answers, counts, 0)
    shares = answered / answered.sum(axis=1, keepdims=True).clip(min=1)
    rows, columns = counts.shape
    axes.pcolormesh(np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5, shares, cmap=_SHADES, vmin=0, vmax=1)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set(visible=True, color="0.6", linewidth=0.4)
    if inches(str(counts.max())) <= width / columns and height / rows >= SMALL / 72:
        for y, x in zip(*counts.nonzero(), strict=True):
            colour = "white" if shares[y, x] > 0.55 else "black"
            axes.text(x, y, str(counts[y, x]), ha="center", va="center_baseline", size=SMALL, color=colour)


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
    return gain_plot(rows, sheet, "relation", _inverses_together(row["relation"] for row in rows), _GAIN)


PLOTS: dict[str, Plot] = {
    "sweep": ("sweep", Drawing(_sweep, ["main"], _sweep_bands)),
    "geometry": ("sweep", Drawing(_geometry)),
    "gains": ("main", Drawing(_gains)),
    "relation": ("relation", Drawing(_relation)),
    "confusion": ("confusion", Drawing(_confusion)),
}
