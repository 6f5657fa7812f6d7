"""Each run's one score: the cell that the main table gives it."""

from dataclasses import dataclass

from seerdb.reports.context import Choices, Context
from seerdb.reports.render.table import Origin
from seerdb.reports.tables.marks import as_text
from seerdb.reports.tables.pivot import origin_of
from seerdb.reports.tables.pivot_cells import add_caveats, metric_in_words, score_marks
from seerdb.reports.tables.pivot_layout import Cell, Grid
from seerdb.reports.tables.scores import ScoreSource


@dataclass(frozen=True)
class Headline:
    value: float | None  # in percent
    metric: str  # in words
    answered: int
    n: int
    origin: Origin
    marks: str  # its run's, and then its own caveats
    notes: list[str]  # which explain those


def headlines(context: Context) -> dict[str, Headline]:
    """By chosen run. Nothing is ranked, so each is the same whichever others are chosen."""
    context.choices = Choices(rows=["run"], columns=["dataset"])
    source = ScoreSource(context)
    source.only_final = True
    grid = Grid(source)
    add_caveats(grid, source)
    return {run: _headline(cell, source) for (run, _), cell in grid.cells.items()}


def _headline(cell: Cell, source: ScoreSource) -> Headline:
    [score] = cell.scores
    marks, caveats = score_marks(score, source.context), [each for each in cell.caveats if not each.is_unranked]
    further = [each.text for each in caveats if each.text not in {mark.text for mark in marks}]
    return Headline(
        cell.value,
        metric_in_words(score, source),
        score.answered,
        score.n,
        origin_of(cell),
        ", ".join(filter(None, [as_text(marks), *further])),
        [each.note for each in caveats if each.note.rstrip(".").lower() != each.text.lower()],
    )
