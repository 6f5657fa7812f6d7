"""RECAP's plot."""

import textwrap

from matplotlib.figure import Figure

from seerdb.reports.render.figures import Plot, Records, by_run, panel_grid, series


def _risk_coverage(records: Records) -> Figure:
    runs = by_run(records)
    figure, panels = panel_grid(len(runs), 5, 4)
    colours = {risk: f"C{index}" for index, risk in enumerate(dict.fromkeys(record["risk"] for record in records))}
    for axes, (label, rows) in zip(panels, runs.items(), strict=True):
        for risk, colour in colours.items():
            if own := [row for row in rows if row["risk"] == risk]:
                axes.plot(series(own, "coverage"), series(own, "selective_error"), color=colour, label=risk)
        axes.set(xlabel="coverage", ylabel="error among accepted answers", xlim=(0, 1), ylim=(-0.01, None))
        axes.set_title(textwrap.fill(label, 48), size=8)
        axes.legend(frameon=False, fontsize=7, loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=3)
    return figure


PLOTS: dict[str, Plot] = {"risk_coverage": ("recap_curves", _risk_coverage)}
