"""What every figure shares: its width, names, colours and lettering, and drawing it from a table."""

import io
import logging
import threading
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from seerdb.core.errors import first_few, unknown
from seerdb.core.paths import last_part
from seerdb.reports.context import Choices, Context, RunFacts
from seerdb.reports.names import checkpoint_of, folder_names, natural_key, variants
from seerdb.reports.render.table import Table, Width

log = logging.getLogger("seerdb")

# What a figure needs beyond its table's rows: its width, printed names, and each model's colour.

Records = list[dict[str, Any]]

# Okabe and Ito's colours for colour-blind readers, less the yellow, which is faint on paper.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", (0, (4, 1.5)), (0, (4, 1.2, 1, 1.2)), (0, (8, 2)), (0, (2, 2)), (0, (4, 1, 1, 1, 1, 1)))
_MARKERS = "os^DvPX*"
_FILLS = ("full", "none", "left", "bottom", "right", "top")


@dataclass(frozen=True)
class Series:
    """One entry of the legend: a model, or one of several runs of it, on each dataset."""

    name: str
    marks: str
    model_number: int
    run_number: int
    runs: frozenset[str]

    @property
    def colour(self) -> str:
        return COLOURS[self.model_number % len(COLOURS)]

    @property
    def label(self) -> str:
        return f"{self.name} ({self.marks})" if self.marks else self.name

    @property
    def point(self) -> dict[str, Any]:
        """There is one marker more than colours, so a pair of the two comes back only after 56 models."""
        return {
            "color": self.colour,
            "marker": _MARKERS[(self.model_number + self.run_number // len(_FILLS)) % len(_MARKERS)],
            "fillstyle": _FILLS[self.run_number % len(_FILLS)],
            "linestyle": "none",
        }

    @property
    def line(self) -> dict[str, Any]:
        return self.point | {"linestyle": DASHES[self.run_number % len(DASHES)]}

    def own(self, records: Records) -> Records:
        return [record for record in records if record["run"] in self.runs]

    def key(self, has_line: bool = True) -> Line2D:
        return Line2D([], [], label=self.label, **(self.line if has_line else self.point))


@dataclass(frozen=True)
class Sheet:
    width: Width | None = None
    names: Mapping[str, str] = field(default_factory=dict)  # to print, by stored name
    facts: Mapping[str, RunFacts] = field(default_factory=dict)  # by run
    models: Sequence[str] = ()  # all of the database's, from the first that ran
    choices: Choices | None = None  # under which the tables were made, if that is known
    tables: Mapping[str, Records] = field(default_factory=dict)  # those that a figure shows beside its own

    def name(self, stored: str) -> str:
        return self.names.get(stored, stored)

    def panels(self, records: Records) -> dict[str, Records]:
        """By title: a dataset, with the marks that all of its runs have."""
        panels = {}
        for dataset in sorted({record["dataset"] for record in records}):
            own = [record for record in records if record["dataset"] == dataset]
            title = self.name(dataset) + (f" ({marks})" if (marks := _shared_marks(own)) else "")
            panels[f"{title}, {dataset}" if title in panels else title] = own
        return panels

    def series(self, records: Records, names: Mapping[str, str] | None = None) -> list[Series]:
        """`names` has each run's, where that is not to be its model's."""
        rows = {record["run"]: record for record in records}
        models = {
            run: self.facts[run].model if run in self.facts else row.get("model", run) for run, row in rows.items()
        }
        datasets = {run: row["dataset"] for run, row in rows.items()}
        called = names or self._run_names(datasets, models)
        every = called if names or not rows.keys() <= self.facts.keys() else self._names_of_all()
        looks = self._looks(every, {run: self.facts[run].model for run in every if run in self.facts} | models)
        shared = {
            d: _shared_marks(row for row in rows.values() if row["dataset"] == d) for d in _datasets(rows.values())
        }
        groups = {
            look: [run for run in called if looks[run] == look] for look in sorted({looks[run] for run in called})
        }
        # Fewer runs may need shorter names.
        is_alike = len({(called[run], looks[run]) for run in called}) == len(groups) == len(set(called.values()))
        printed = called if is_alike else every
        return [
            Series(printed[runs[0]], self._marks([rows[run] for run in runs], shared), *look, frozenset(runs))
            for look, runs in groups.items()
        ]

    def _names_of_all(self) -> dict[str, str]:
        """Among all chosen runs, so that each looks the same in a plot that has only some of them."""
        unrecorded = replace(self, names=dict(self.names))  # none of these need be printed
        return unrecorded._run_names(
            {run: facts.dataset for run, facts in self.facts.items()},
            {run: facts.model for run, facts in self.facts.items()},
        )

    def _looks(self, names: Mapping[str, str], models: Mapping[str, str]) -> dict[str, tuple[int, int]]:
        """By run: the number of its model, and that of its name among the model's."""
        # All checkpoints of one training have its colour.
        order = list(dict.fromkeys(checkpoint_of(model)[0] for model in (*self.models, *sorted(models.values()))))
        places = {run: order.index(checkpoint_of(model)[0]) for run, model in models.items()}
        tags = {run: facts.tags["training"] for run, facts in self.facts.items() if facts.tags.get("training")}
        of_trainings = {tags[run]: places[run] for run in sorted(tags.keys() & places.keys(), key=places.__getitem__)}
        numbers = defaultdict[str, int](int)
        for run, name in names.items():
            numbers[name] = max(numbers[name], of_trainings[tags[run]] if run in tags else places[run])
        looks, earlier = {}, Counter[int]()
        for name, number in sorted(numbers.items(), key=lambda item: natural_key(item[0])):
            looks[name] = number, earlier[number]
            earlier[number] += 1
        return {run: looks[name] for run, name in names.items()}

    def _run_names(self, datasets: Mapping[str, str], models: Mapping[str, str]) -> dict[str, str]:
        called = {run: self.facts[run].model_label if run in self.facts else models[run] for run in datasets}
        short, names = folder_names(called.values()), {}
        for model in short:
            runs = [run for run in datasets if called[run] == model]
            differences = variants([self.facts[run] for run in runs if run in self.facts])
            for run in runs:
                known_as = (model, short[model], last_part(model), models[run])
                printed = next(filter(None, map(self.names.get, known_as)), short[model])
                chosen = self.names.get(run) or (self.facts[run].display_name if run in self.facts else None)
                names[run] = chosen or ", ".join(filter(None, [printed, differences.get(run)]))
        # One name is one model, and one run in a panel.
        owners = {name: {called[run] for run in names if names[run] == name} for name in names.values()}
        names = {run: f"{name}, {short[called[run]]}" if len(owners[name]) > 1 else name for run, name in names.items()}
        uses = Counter((name, datasets[run]) for run, name in names.items())
        return {run: f"{name}, {run}" if uses[name, datasets[run]] > 1 else name for run, name in names.items()}

    def _marks(self, rows: Records, in_titles: Mapping[str, str]) -> str:
        """Each says where it holds, unless it does everywhere."""
        marked = [row for row in rows if row["marks"] and not in_titles[row["dataset"]]]
        if len(marked) == len(rows) and _shared_marks(rows):
            return rows[0]["marks"]
        parts = {}
        for row in marked:
            is_whole = _shared_marks(other for other in rows if other["dataset"] == row["dataset"])
            parts[self.name(row["dataset"]) + ("" if is_whole else f" at step {row.get('step')}")] = row["marks"]
        return "; ".join(f"{place}: {marks}" for place, marks in parts.items())


def _datasets(records: Iterable[dict[str, Any]]) -> set[str]:
    return {record["dataset"] for record in records}


def _shared_marks(records: Iterable[dict[str, Any]]) -> str:
    marks = {record["marks"] or "" for record in records}
    return marks.pop() if len(marks) == 1 else ""


# Text in figures: its width, its wrapping, and fonts for the scripts that the default one lacks.

_FONT = "DejaVu Sans"  # which comes with matplotlib, so that every machine draws the same
SMALL, LARGE = 7, 8  # points
LINE = 1.25 * LARGE / 72  # inches


@cache
def _default_characters() -> frozenset[str]:
    return frozenset(map(chr, FT2Font(font_manager.findfont(_FONT)).get_charmap()))


@cache
def _ems(character: str) -> float:
    if character not in _default_characters():
        return 1.15  # the box that stands for a character in no font, which is wider than an ideograph
    font = font_manager.FontProperties(family=[_FONT], size=1)
    between, bars = (text_to_path.get_text_width_height_descent(t, font, False)[0] for t in (f"|{character}|", "||"))
    return between - bars


def inches(text: str, size: float = SMALL) -> float:
    """The width of its longest line."""
    return max(sum(map(_ems, line)) for line in text.split("\n")) * size / 72


def wrapped(text: str, width: float, size: float = SMALL, separators: str = " -_/:") -> str:
    """Broken after a space or a separator where there is one. By inches, since scripts differ in their letters' width."""
    lines, line = [], ""
    for character in " ".join("".join(c if c.isprintable() else " " for c in text).split()):
        if line and character != " " and inches(line + character, size) > width:
            cut = max(line.rfind(separator) for separator in separators) + 1
            cut = cut if cut > len(line) // 3 else len(line)
            lines.append(line[:cut].rstrip())
            line = line[cut:]
        line += character
    return "\n".join([*lines, line])


def _add_fallback_fonts(figure: Figure) -> None:
    for axes in figure.axes:
        axes.get_xticklabels()  # labels are empty until they are asked for
        axes.get_yticklabels()
    texts = [text for text in figure.findobj(Text) if _lacking(text.get_text())]
    families = _families_for(_lacking("".join(text.get_text() for text in texts)))
    for text in texts:
        text.set_fontfamily([*text.get_fontfamily(), *families])


def _lacking(text: str) -> frozenset[str]:
    return frozenset(character for character in text if character.isprintable()) - _default_characters()


_warned_of: set[str] = set()


def _families_for(characters: frozenset[str]) -> list[str]:
    families, lacking = [], set(map(ord, characters))
    while lacking:
        fonts = _installed_fonts()
        path = max(fonts, key=lambda path: len(fonts[path] & lacking), default=None)
        if path is None or not fonts[path] & lacking:
            break
        families.append(_registered(path))
        lacking -= fonts[path]
    if new := set(map(chr, lacking)) - _warned_of:
        _warned_of.update(new)
        log.warning(
            f"No installed font has {first_few(sorted(new), 8)}, so figures show boxes in their place. "
            "Install a font for that script, such as Noto Sans, or print another name with --name-as."
        )
    return families


@cache
def _installed_fonts() -> dict[str, frozenset[int]]:
    """Looked for afresh, since matplotlib's own list misses later installs. Plain TrueType faces come first."""
    found = []
    for path in font_manager.findSystemFonts():
        with suppress(OSError, RuntimeError, ValueError):
            font = FT2Font(path)
            if font.scalable and "Last" not in font.family_name:
                is_plain = font.style_name in ("Regular", "Book", "Medium")
                found.append((not is_plain, path.lower().endswith(".otf"), path, frozenset(font.get_charmap())))
    return {path: codes for _, _, path, codes in sorted(found)}


@cache
def _registered(path: str) -> str:
    """Under a family of its own, so that no other face of its real family is taken for it."""
    family = f"fallback {len(font_manager.fontManager.ttflist)}"
    entry = font_manager.FontEntry(fname=path, name=family, weight=400, size="scalable")
    font_manager.fontManager.ttflist.append(entry)
    return family


# Drawing plots from a report's tables, so that the two cannot disagree.

Plot = tuple[str, Callable[[Records], Figure]]  # the table that it is drawn from, and how

# Names are users' text, never mathematics; TrueType fonts are what publishers accept.
_STYLE = {
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "seerdb",
    "font.family": _FONT,
    "font.size": LARGE,
    "axes.titlesize": LARGE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "lines.markeredgewidth": 0.7,
    "legend.fontsize": SMALL,
    "legend.frameon": False,
    "legend.labelspacing": 0.3,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 2.6,
    "legend.handletextpad": 0.5,
    **{f"{axis}tick.labelsize": SMALL for axis in "xy"},
    **{f"{axis}tick.major.{key}": value for axis in "xy" for key, value in (("size", 2), ("width", 0.6), ("pad", 2))},
}
_NO_DATES: dict[str, dict[str, None]] = {
    "pdf": {"CreationDate": None, "Producer": None, "Creator": None},
    "png": {"Software": None},
    "svg": {"Date": None, "Creator": None},
}
_SCREEN_DPI = 160
PRINT_DPI = 400  # at which both of a paper's widths are whole pixels
_ONE_AT_A_TIME = threading.RLock()  # matplotlib has one style for all of the explorer's threads


@dataclass(frozen=True)
class Drawing:
    """A plot's function that also takes a `Sheet`. Called with rows alone, it draws what those hold."""

    draw: Callable[[Records, Sheet], Figure]
    beside: Sequence[str] = ()  # further tables that it shows
    bands: Callable[[Context], Records] | None = None  # intervals that no table has; the sheet's table "bands"
    sheet: Sheet = field(default_factory=Sheet)

    def __call__(self, records: Records) -> Figure:
        return self.draw(records, self.sheet)

    def with_tables(self, tables: Mapping[str, Table]) -> "Drawing":
        shown = {name: tables[name].records() for name in self.beside if name in tables}
        return replace(self, sheet=replace(self.sheet, tables={**self.sheet.tables, **shown}))


def series(records: Records, column: str) -> np.ndarray:
    return np.array([record[column] for record in records], dtype=float)


def drawn(plot: Plot, tables: Mapping[str, Table]) -> Figure:
    table, draw = plot
    return styled(lambda: (draw.with_tables(tables) if isinstance(draw, Drawing) else draw)(tables[table].records()))


def styled(make: Callable[[], Figure]) -> Figure:
    with _ONE_AT_A_TIME, matplotlib.style.context(["default", _STYLE]):
        figure = make()
        _add_fallback_fonts(figure)
    return figure


def check_figure_format(suffix: str) -> None:
    if suffix not in _NO_DATES:
        raise unknown("figure format", suffix, _NO_DATES)


def saved(figure: Figure, suffix: str, dpi: int = _SCREEN_DPI) -> bytes:
    buffer = io.BytesIO()
    with _ONE_AT_A_TIME, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # said once already
        figure.savefig(buffer, format=suffix, dpi=dpi, metadata=_NO_DATES[suffix])
    figure.set_layout_engine("none")  # the first save has placed everything
    return buffer.getvalue()


def plot_files(tables: Sequence[Table], plots: Mapping[str, Plot]) -> Iterator[tuple[str, bytes]]:
    """The name and content of each, as PDF and PNG, for the plots whose tables have rows."""
    by_name = {table.name: table for table in tables if table.rows}
    for name, plot in plots.items():
        if plot[0] in by_name:
            figure = drawn(plot, by_name)
            for suffix in ("pdf", "png"):
                yield f"{name}.{suffix}", saved(figure, suffix)
