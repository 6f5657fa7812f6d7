"""SEER's plots."""

import textwrap

import numpy as np
from matplotlib.figure import Figure

from seerdb.reports.render.figures import Plot, Records, by_run, panel_grid, series

_LINES = ("-", "--", ":", "-.")


def _sweep(records: Records) -> Figure:
    runs = by_run(records)
    figure = Figure(figsize=(10, 3.2 + 0.2 * len(runs)), layout="constrained")
    titles = {
        "accuracy": "SEER's accuracy",
        "geometry_coverage": "Geometry's coverage",
        "geometry_precision": "Geometry's precision",
    }
    for axes, (column, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        lines = [
            axes.plot(series(rows, "tau"), series(rows, column), _LINES[index // 10 % len(_LINES)])[0]
            for index, rows in enumerate(runs.values())
        ]
        axes.set(title=title, xlabel="tau", ylabel="percent", xlim=(0, 1), ylim=(-2, 102))
    figure.legend(lines, list(runs), loc="outside lower center", frameon=False)
    return figure


def _gains(records: Records) -> Figure:
    rows = [
        (label, row) for label, own in by_run(records).items() for row in own if len(own) > 2 or row["family"] == "all"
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
    runs = by_run([record for record in records if record["policy"] == "seer"])
    figure, panels = panel_grid(len(runs), 4, 4)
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


PLOTS: dict[str, Plot] = {"sweep": ("sweep", _sweep), "gains": ("main", _gains), "confusion": ("confusion", _confusion)}
