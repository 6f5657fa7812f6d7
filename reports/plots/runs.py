"""Plots for runs of any method: the ablation, and the curve of a training."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.markers import MarkerStyle
from matplotlib.ticker import EngFormatter, MaxNLocator

from seerdb.reports.plots.figures import LINE, SMALL, Drawing, Plot, Records, Series, Sheet, inches, series, wrapped
from seerdb.reports.plots.panels import Frame, across, grey_key, lay_out, line_height, panel_width, paper_width

DOTTED: dict[str, Any] = {"linestyle": (0, (1, 1.3)), "linewidth": 1.0}
_DOT_PITCH = 0.065  # inches


def add_band(axes: Axes, rows: Records, x: str, colour: str, y: str = "accuracy") -> None:
    low, high = series(rows, f"{y}_low"), series(rows, f"{y}_high")
    if len(rows) == 1:
        axes.vlines(series(rows, x), low, high, color=colour, alpha=0.4)
    else:
        axes.fill_between(series(rows, x), low, high, color=colour, alpha=0.12, linewidth=0)


def add_counts(axes: Axes, rows: Records, xs: Iterable[float], ys: Iterable[float]) -> None:
    """Beside each point that rests on only some of its samples."""
    for row, x, y in zip(rows, xs, ys, strict=True):
        if row.get("answered", row["n"]) < row["n"]:
            text = f"{row['answered']:,} of {row['n']:,}"
            axes.annotate(text, (x, y), (0, 3), textcoords="offset points", ha="center", fontsize=SMALL)


def gain_plot(records: Records, sheet: Sheet, column: str, order: Sequence[str], x_label: str) -> Figure:
    """A row for each value of `column`, and in it a dot for each model's gain, with its interval."""
    panels, models = sheet.panels(records), sheet.series(records)
    width = paper_width(sheet.width, len(panels))
    labels = [wrapped(sheet.name(value), 1.1) for value in order]
    label_height = LINE * max(label.count("\n") + 1 for label in labels)
    has_counts = any(row.get("answered", row["n"]) < row["n"] for row in records)  # each over its dot
    pitch = max((_DOT_PITCH + LINE if has_counts else _DOT_PITCH) * (len(models) + 1), 1.2 * label_height)
    lowest = (pitch if has_counts else label_height) * len(order)
    frame = Frame(x_label, "", max(map(inches, labels)) + 0.08, shares_ticks=True, lowest=lowest)
    columns = across(width - frame.tick_width, len(panels), 0.75)
    keys = [model.key(has_line=False) for model in models]
    figure, grid = lay_out(width, list(panels), columns, max(0.5, pitch * len(order)), frame, keys)
    for axes, rows in zip(grid, panels.values(), strict=True):
        for number, model in enumerate(models):
            own = model.own(rows)
            places = [order.index(row[column]) - 0.5 + (number + 1) / (len(models) + 1) for row in own]
            axes.hlines(places, series(own, "gain_low"), series(own, "gain_high"), color=model.colour, linewidth=0.8)
            axes.plot(series(own, "gain"), places, **model.point)
            add_counts(axes, own, series(own, "gain"), places)
        for place in range(1, len(order), 2):
            axes.axhspan(place - 0.5, place + 0.5, color="0.95", linewidth=0, zorder=0)
        axes.axvline(0, color="black", linewidth=0.6, zorder=1)
        axes.set_yticks(range(len(order)), labels)
        axes.set_ylim(len(order) - 0.5, -0.5)
        axes.tick_params(left=False)
    _share_scale(grid, panel_width(width, columns, frame))
    return figure


def _share_scale(grid: Sequence[Axes], width: float) -> None:
    """With no tick so near a panel's edge that its label would meet the next panel's."""
    low, high = min(axes.get_xlim()[0] for axes in grid), max(axes.get_xlim()[1] for axes in grid)
    edge = (high - low) * 0.08 / width
    for bins in range(max(3, int(width / 0.3)), 30):
        offered = MaxNLocator(bins, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high)
        if len(ticks := [tick for tick in offered if low + edge <= tick <= high - edge or tick == 0]) > 1:
            break
    for axes in grid:
        axes.set_xticks(ticks)
        axes.set_xlim(low, high)


def _with_own_gain(record: dict[str, Any]) -> dict[str, Any]:
    """A run that points has a gain in its score, and none in accuracy."""
    source = "gain" if record.get("gain") is not None else "score_gain"
    return record | {f"gain{end}": record.get(f"{source}{end}") for end in ("", "_low", "_high")}


def _ablation(records: Records, sheet: Sheet) -> Figure:
    baselines = {record["run"]: record["policy"] for record in reversed(records)}
    rows = [_with_own_gain(record) for record in records if record["policy"] != baselines[record["run"]]]
    against = " or ".join(sorted(map(sheet.name, set(baselines.values()))))
    order = list(dict.fromkeys(row["policy"] for row in rows))
    return gain_plot(rows, sheet, "policy", order, f"Gain over {against} (points, 95% interval)")


def _curve_names(records: Records, sheet: Sheet) -> dict[str, str]:
    """By run. A second run of one step starts another line."""
    names, seen = {}, Counter[tuple[str, str, int]]()
    for run, row in {record["run"]: record for record in records}.items():
        name = ", ".join(filter(None, [sheet.name(row["training"]), row.get("variant")]))
        place = (name, row["dataset"], row["step"])
        seen[place] += 1
        names[run] = name if seen[place] == 1 else f"{name}, run {seen[place]}"
    return names


def _curve(records: Records, sheet: Sheet) -> Figure:
    panels, trainings = sheet.panels(records), sheet.series(records, _curve_names(records, sheet))
    finals = {record["run"]: record["policy"] for record in reversed(records)}
    baselines = sorted({sheet.name(row["policy"]) for row in records if row["policy"] != finals[row["run"]]})
    looks = {run: each.point for each in sheet.series(records) for run in each.runs}
    keys = []
    for training in trainings:
        first = looks[training.own(records)[0]["run"]]
        keys.append(key := training.key())
        key.set(marker=first["marker"], fillstyle=first["fillstyle"])
    if baselines:
        keys.append(grey_key(" or ".join(sorted(map(sheet.name, set(finals.values()))))))
        keys.append(grey_key(" or ".join(baselines), **DOTTED))
    y = "score" if "score" in records[0] else "accuracy"
    width, frame = paper_width(sheet.width, len(panels)), Frame("Training step", f"{y.capitalize()} (%)", right=0.14)
    columns = across(width, len(panels))
    figure, grid = lay_out(width, list(panels), columns, line_height(columns, len(panels)), frame, keys)
    for axes, rows in zip(grid, panels.values(), strict=True):
        for training in trainings:
            _add_training(axes, training, training.own(rows), finals, y)
        _add_points(axes, rows, looks, finals, y)
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
        if axes.get_xlim()[1] >= 10_000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def _add_training(axes: Axes, training: Series, rows: Records, finals: dict[str, str], y: str) -> None:
    if final := [row for row in rows if row["policy"] == finals[row["run"]]]:
        add_band(axes, final, "step", training.colour, y)
        axes.plot(series(final, "step"), series(final, y), color=training.colour, linestyle=training.line["linestyle"])
        add_counts(axes, final, series(final, "step"), series(final, y))
    if baseline := [row for row in rows if row["policy"] != finals[row["run"]]]:
        axes.plot(series(baseline, "step"), series(baseline, y), color=training.colour, **DOTTED)


def _add_points(axes: Axes, rows: Records, looks: dict[str, dict[str, Any]], finals: dict[str, str], y: str) -> None:
    """A line is many runs, and each looks as it does in other plots."""
    for row in rows:
        look, size = looks[row["run"]], 3.5 if row["policy"] == finals[row["run"]] else 2
        marker = MarkerStyle(look["marker"], look["fillstyle"])
        axes.scatter(
            row["step"], series([row], y), size**2, color=look["color"], marker=marker, linewidths=0.7, zorder=3
        )


PLOTS: dict[str, Plot] = {"ablation": ("ablation", Drawing(_ablation)), "curve": ("curve", Drawing(_curve))}
