"""What a figure needs beyond its table's rows: its width, printed names, and each model's colour."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.lines import Line2D

from seerdb.core.paths import last_part
from seerdb.reports.context import Choices, RunFacts
from seerdb.reports.render.table import Width
from seerdb.reports.run_labels import checkpoint_of, short_names, variants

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
        # All checkpoints of one training have its colour.
        order = list(dict.fromkeys(checkpoint_of(model)[0] for model in (*self.models, *sorted(models.values()))))
        numbers = {run: order.index(checkpoint_of(model)[0]) for run, model in models.items()}
        groups = defaultdict(list)
        for run, name in (names or self._run_names(rows, models)).items():
            groups[name].append(run)
        shared = {
            d: _shared_marks(row for row in rows.values() if row["dataset"] == d) for d in _datasets(rows.values())
        }
        found, earlier = [], Counter[int]()
        for name, runs in sorted(groups.items(), key=lambda group: (max(map(numbers.get, group[1])), group[0])):  # type: ignore[type-var]
            number = max(numbers[run] for run in runs)
            marks = self._marks([rows[run] for run in runs], shared)
            found.append(Series(name, marks, number, earlier[number], frozenset(runs)))
            earlier[number] += 1
        return found

    def _run_names(self, rows: Mapping[str, dict[str, Any]], models: Mapping[str, str]) -> dict[str, str]:
        called = {run: self.facts[run].model_label if run in self.facts else models[run] for run in rows}
        short, names = short_names(called.values()), {}
        for model in short:
            runs = [run for run in rows if called[run] == model]
            differences = variants([self.facts[run] for run in runs if run in self.facts])
            for run in runs:
                known_as = (model, short[model], last_part(model), models[run])
                printed = next(filter(None, map(self.names.get, known_as)), short[model])
                chosen = self.names.get(run) or (self.facts[run].display_name if run in self.facts else None)
                names[run] = chosen or ", ".join(filter(None, [printed, differences.get(run)]))
        # One name is one model, and one run in a panel.
        owners = {name: {called[run] for run in names if names[run] == name} for name in names.values()}
        names = {run: f"{name}, {short[called[run]]}" if len(owners[name]) > 1 else name for run, name in names.items()}
        uses = Counter((name, rows[run]["dataset"]) for run, name in names.items())
        return {run: f"{name}, {run}" if uses[name, rows[run]["dataset"]] > 1 else name for run, name in names.items()}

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
