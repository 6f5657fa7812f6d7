"""SEER's confusion matrices."""

from collections.abc import Iterable

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from seerdb.core.relations import FAMILY_OF, canonical
from seerdb.reports.render.lettering import SMALL, inches, wrapped
from seerdb.reports.render.panels import Frame, lay_out, panel_width, paper_width, run_panels
from seerdb.reports.render.sheet import Records, Sheet

_UNANSWERED = "no answer"
_SHADES = "Blues"


def inverses_together(answers: Iterable[str]) -> list[str]:
    """In the order of the families, where each relation stands beside its inverse. Other answers follow."""
    known = [*FAMILY_OF, "yes", "no"]

    def place(answer: str) -> tuple[int, str]:
        relation = canonical(answer) or answer
        return known.index(relation) if relation in known else len(known), answer

    return sorted(set(answers), key=place)


def confusion(records: Records, sheet: Sheet) -> Figure:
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
    return inverses_together(row[side] for row in records for side in ("answer", "prediction") if row[side] is not None)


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
