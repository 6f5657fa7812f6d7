"""Laying out panels and one legend at a paper's width. Margins are reckoned here: a layout engine takes seconds."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from seerdb.reports.plots.figures import LARGE, LINE, SMALL, Records, Series, Sheet, inches, wrapped
from seerdb.reports.render.table import Width

# All lengths are in inches.
WIDTHS: dict[str, float] = {"column": 3.25, "page": 6.875}
PAGE_HEIGHT = 8.25  # which leaves room for a caption
GREY = "0.35"
_EDGE, _KEY_WIDTH = 0.04, 0.48


class Frame(NamedTuple):
    """What stands around each panel."""

    x_label: str
    y_label: str = ""
    tick_width: float = 0.27
    tick_height: float = 0.17
    shares_ticks: bool = False  # whether only a row's first panel has labels on its left
    right: float = 0.12
    lowest: float = 0.6  # the height under which a panel cannot be read


def paper_width(width: Width | None, panels: int) -> float:
    return WIDTHS[width or ("column" if panels == 1 else "page")]


def across(width: float, panels: int, narrowest: float = 1.7) -> int:
    """How many panels stand in a row, with the rows about equally full."""
    rows = -(-panels // max(1, int(width / narrowest)))
    return -(-panels // rows)


def line_height(columns: int, panels: int) -> float:
    """Of a panel of lines: flatter where several are stacked."""
    return 1.5 if columns == panels else 1.1


def panel_width(width: float, columns: int, frame: Frame) -> float:
    return (width - _left(frame) - frame.right - (columns - 1) * _gap(frame)) / columns


def _left(frame: Frame) -> float:
    return _EDGE + frame.tick_width + (LINE + 0.03 if frame.y_label else 0)


def _gap(frame: Frame) -> float:
    return 0.14 if frame.shares_ticks else frame.tick_width + 0.1


def grey_key(label: str, **style: object) -> Line2D:
    return Line2D([], [], color=GREY, label=label, **style)  # type: ignore[arg-type]


def lay_out(
    width: float, titles: Sequence[str | None], columns: int, height: float, frame: Frame, keys: Sequence[Artist] = ()
) -> tuple[Figure, list[Axes]]:
    """A panel for each title, row by row; None leaves a place empty. `height` is a panel's, if the page has room."""
    figure, rows, each = Figure(), -(-len(titles) // columns), panel_width(width, columns, frame)
    texts = [wrapped(title, each + 0.08, LARGE) if title else title for title in titles]
    heads = [
        0.07 + LINE * max((text or "").count("\n") + 1 for text in texts[row * columns : (row + 1) * columns])
        for row in range(rows)
    ]
    x_label = wrapped(frame.x_label, width - _left(frame) - frame.right, LARGE)
    legend = _add_legend(figure, keys, width) if keys else _EDGE
    foot = legend + LINE * (x_label.count("\n") + 1)
    margins = foot + sum(heads) + rows * frame.tick_height
    height = max(frame.lowest, min(height, (PAGE_HEIGHT - margins) / rows))
    total = margins + rows * height
    figure.set_size_inches(width, total)
    panels = []
    for index, text in enumerate(texts):
        if text is not None:
            row, column = divmod(index, columns)
            left = _left(frame) + column * (each + _gap(frame))
            bottom = total - sum(heads[: row + 1]) - (row + 1) * height - row * frame.tick_height
            panels.append(axes := figure.add_axes((left / width, bottom / total, each / width, height / total)))
            axes.set_title(text, y=1, pad=3)
            axes.tick_params(labelleft=not (frame.shares_ticks and column))
    middle = (_left(frame) + width - frame.right) / 2 / width
    figure.text(middle, legend / total, x_label, ha="center", va="bottom")
    middle = (foot + frame.tick_height + total - heads[0]) / 2 / total
    figure.text(_EDGE / width, middle, frame.y_label, ha="left", va="center", rotation=90)
    return figure, panels


def _add_legend(figure: Figure, keys: Sequence[Artist], width: float) -> float:
    """Under the panels. Returns its height."""
    labels = [wrapped(str(key.get_label()), WIDTHS["column"] - _KEY_WIDTH - 0.1) for key in keys]

    def split(columns: int) -> list[list[str]]:
        """As matplotlib does: the first columns take what is left over."""
        rows, more = divmod(len(labels), columns)
        starts = [column * rows + min(column, more) for column in range(columns + 1)]
        return [labels[start:end] for start, end in pairwise(starts)]

    def fits(columns: int) -> bool:
        return sum(_KEY_WIDTH + max(map(inches, stack)) for stack in split(columns)) <= width

    most = max(filter(fits, range(1, len(labels) + 1)), default=1)
    columns = min(count for count in range(1, most + 1) if len(split(count)[0]) == len(split(most)[0]))
    figure.legend(keys, labels, loc="lower center", ncols=columns, borderaxespad=0)
    lines = max(sum(1.25 * (label.count("\n") + 1) + 0.3 for label in stack) for stack in split(columns))
    return (lines + 0.9) * SMALL / 72


def run_panels(records: Records, sheet: Sheet, most: int) -> tuple[list[str | None], list[tuple[Series, Records]], int]:
    """For a figure with a panel a run, where each dataset starts a row: the titles, the panels' rows, and the columns."""
    models, datasets = sheet.series(records), sheet.panels(records)
    present = {title: [model for model in models if model.own(rows)] for title, rows in datasets.items()}
    columns = across(most, max(map(len, present.values())), 1)
    titles: list[str | None] = []
    panels = []
    for title, own in present.items():
        for model in own:
            rows = model.own(datasets[title])
            panels.append((model, rows))
            text, marks = f"{title}: {model.name}", rows[0]["marks"]
            if marks and not title.endswith(f"({marks})"):
                text += f" ({marks})"
            if progress := rows[0].get("run_answered"):
                text += f", {progress} answered"
            titles.append(text)
        titles += [None] * (-len(own) % columns)
    return titles, panels, columns
