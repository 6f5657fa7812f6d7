"""The main table's layout: what its rows and columns are, and which score stands in which cell."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any

from seerdb.core.errors import InputError, first_few, unknown
from seerdb.core.paths import is_local_path, short_names
from seerdb.core.tags import assigned
from seerdb.methods.registry import METHODS, settings_as_run
from seerdb.reports.context import Choices, RunFacts
from seerdb.reports.names import NONE, as_number, model_labels, natural_key, value_text
from seerdb.reports.statistics import Estimate
from seerdb.reports.tables import pairing
from seerdb.reports.tables.scores import Score, ScoreSource
from seerdb.store.quotes import stored_quotes

OWN_FIELDS = ("model", "dataset", "method", "policy", "run", "name")
_KINDS = ("tag.", "setting.")

Key = tuple[str, ...]  # a value of each field: those of the rows, then those of the columns


class Crowded(InputError):
    """Several scores fall into one cell. Any of `fields`, added to `rows`, tells some of them apart."""

    def __init__(self, problem: str, advice: str = "", rows: Sequence[str] = (), fields: Sequence[str] = ()) -> None:
        super().__init__(f"{problem} {advice}".rstrip())
        self.problem, self.rows, self.fields = problem, rows, fields


def bare(field: str) -> str:
    """A tag's key or a setting's name."""
    return field.partition(".")[2] or field


class Fields:
    """A field is known by its full name, such as `tag.size`. Values are texts."""

    def __init__(self, runs: Sequence[RunFacts], of_scores: Iterable[str] = ()) -> None:
        self._runs = {run.run: run for run in runs}
        self.of_scores = tuple(of_scores)
        self._whole = {run.run: _values_of(run) for run in runs}
        self.names = [
            *OWN_FIELDS,
            *self.of_scores,
            *sorted({name for own in self._whole.values() for name in own} - {*OWN_FIELDS}),
        ]
        self._short = short_names(
            (text for own in self._whole.values() for name, text in own.items() if name.startswith("setting.")),
            is_local_path,
        )
        self.twins: dict[str, str] = {}  # by dataset, the name of the column that it shares with another
        self.label_models(self._runs, ())

    def label_models(self, runs: Iterable[str], shown: Sequence[str]) -> None:
        """Among these runs, in a table that also has the `shown` fields."""
        further = [field for field in shown if _can_name_a_checkpoint(field)]
        self._models = model_labels(
            [self._runs[run] for run in runs], lambda run: tuple(self.value(field, run.run) for field in further)
        )

    def find(self, given: str) -> str:
        name = given.strip()
        name = "name" if name in ("display_name", "display-name", "display name") else name
        if name in self.names:
            return name
        found = [kind + name for kind in _KINDS if kind + name in self.names]
        if len(found) > 1:
            raise InputError(f"'{name}' is both a tag and a setting. Write {found[0]} or {found[1]}.")
        if not found:
            has_kind = name.startswith(_KINDS)
            offered = {each if has_kind else bare(each) for each in self.names if "prompts." not in each}
            raise unknown("field", name, offered)
        return found[0]

    def value(self, field: str, run: str, policy: str = NONE) -> str:
        if field in ("policy", "model"):
            return policy if field == "policy" else self._models[run]
        text = self._whole[run].get(field, NONE)
        if field == "dataset":
            return self.twins.get(text, text)
        return self._short.get(text, text) if field.startswith("setting.") else text

    def whole(self, field: str, run: str, policy: str = NONE) -> str:
        """The value before it was shortened."""
        return policy if field == "policy" else self._whole[run].get(field, NONE)

    def is_called(self, given: str, field: str, run: str, policy: str = NONE) -> bool:
        """By its short text, its whole one, or as the same number."""
        text = self.value(field, run, policy)
        is_that_number = field.startswith("setting.") and as_number(given) is not None
        if is_that_number and as_number(given) == as_number(text):
            return True
        is_switch = text in ("true", "false") and given.lower() == text
        return is_switch or given in (text, self.whole(field, run, policy))


def _can_name_a_checkpoint(field: str) -> bool:
    """A method's setting cannot: other weights beside it would pass for its effect."""
    of_methods = {name for entry in METHODS.values() for name in entry.settings.model_fields}
    if field.startswith("setting."):
        return bare(field).partition(".")[0] not in {*of_methods, "prompts"}
    return field in ("run", "name") or field.startswith("tag.")


def _values_of(run: RunFacts) -> dict[str, str]:
    return {
        "model": run.model,
        "dataset": run.benchmark or run.dataset,
        "method": run.method,
        "run": run.run,
        "name": run.display_name or run.run,
        **{f"tag.{key}": value for key, value in run.tags.items()},
        # A model object's arguments are what `params` gives a class.
        **_flat(json.loads(run.identity or "{}").get("arguments") or {}, "setting.params."),
        **_flat(settings_as_run(run.reference, run.model, run.settings), "setting."),
    }


def _flat(settings: Mapping[str, Any], prefix: str) -> dict[str, str]:
    flat: dict[str, str] = {}
    for name, value in settings.items():
        flat |= _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value_text(value)}
    return flat


@dataclass(frozen=True)
class Caveat:
    """What a reader of a cell must know: in a few words, and as a note. With no note it gets no letter."""

    text: str
    note: str
    is_of_its_test: bool = False  # and so says nothing of a mean
    is_unranked: bool = False


@dataclass(eq=False)
class Cell:
    score: Score | None = None  # of its first run
    status: str = "missing"  # or "unfinished", or "done"
    reason: str = "no run"  # why it has no value
    value: float | None = None
    members: "list[Cell]" = field(default_factory=list)  # of a mean
    seeds: dict[str, Score] = field(default_factory=dict)  # all of its runs', by their value of the field `over`
    sd: float | None = None  # of those
    source: str | None = None  # that it is quoted from
    against: dict[str, Score] = field(default_factory=dict)  # the seeds of the baseline that it was tested against
    gain: float | None = None
    paired: int | None = None  # the samples that it and its baseline both answered
    paired_value: float | None = None  # on those, as is the next
    baseline_value: float | None = None
    baselines: "list[Cell]" = field(default_factory=list)  # those of other runs that its gain is against
    test: Estimate | None = None
    p_holm: float | None = None
    sign_is_in_note: bool = False
    is_best: bool = False
    caveats: list[Caveat] = field(default_factory=list)

    @property
    def scores(self) -> list[Score]:
        """Those that its value rests on."""
        return [score for cell in self.members or [self] for score in cell.seeds.values()]

    @property
    def progress(self) -> str:
        return f"{sum(score.answered for score in self.scores):,} of {sum(score.n for score in self.scores):,}"

    @classmethod
    def of(cls, seeds: dict[str, Score]) -> "Cell":
        scores = list(seeds.values())
        cell, values = cls(scores[0], "done", "", seeds=seeds), [s.value for s in scores if s.value is not None]
        if len(values) == len(scores):
            cell.value, cell.sd = fmean(values), stdev(values) if len(values) > 1 else None
        if not all(score.is_finished for score in scores):
            cell.status, cell.reason = "unfinished", f"{cell.progress} samples are answered"
        elif lacking := next((score for score in scores if score.value is None), None):
            cell.status = "missing"
            cell.reason = f"its {lacking.metric} is not defined" if lacking.n else f"run {lacking.run} has no decisions"
        return cell


class Grid:
    """The scores that the options `rows`, `columns`, `over` and `where` choose, each in its cell."""

    def __init__(self, source: ScoreSource) -> None:
        choices = source.context.choices
        self.fields, self.scores = Fields(source.context.runs, source.fields), source.scores()
        self.rows, self.columns = _axes(choices, self.fields)
        self.over = _over(choices, self.fields, self.axes)
        self.quotes = stored_quotes(source.context.connection)
        self.kept: dict[str, list[str]] = {}  # by field, the values that `where` names
        finds_rows = bool(choices.read("finds_rows") and not choices.read("rows"))
        self.fields.twins = pairing.first_names(source.context)
        self._part_twins(self._wanted(choices.read("where", ())), finds_rows)
        wanted = self._wanted(choices.read("where", ()))
        if finds_rows:
            self.rows += self._telling_apart(wanted)
        for name, axis in source.fields.items():
            if name not in self.axes and len({score.fields[name] for score in wanted}) > 1:
                getattr(self, axis).append(name)
        self._in_given_order = ("policy", *source.fields)
        self._orders = dict(self.kept)
        source.measure(wanted)
        self.cells = self._placed(wanted)
        for name in self.axes:
            self._orders.setdefault(name, self._usual_order(name))
        self.mean: str | None = None  # what stands for the dataset in the means' keys

    @property
    def axes(self) -> list[str]:
        return [*self.rows, *self.columns]

    @property
    def rivalry(self) -> str | None:
        """The field of a method's own in which cells compete, if the table has one."""
        return next((name for name in self.fields.of_scores if name != "metric" and name in self.axes), None)

    def value(self, name: str, score: Score) -> str:
        return score.fields.get(name) or self.fields.value(name, score.run, score.policy)

    def values(self, name: str) -> list[str]:
        """Those that the table has of one of its fields, in order."""
        present = {key[self.axes.index(name)] for key in self.cells}
        return [value for value in self._orders[name] if value in present]

    def shown(self) -> list[Score]:
        return [score for cell in self.cells.values() for score in cell.seeds.values()]

    def called(self, given: str, name: str, scores: Iterable[Score]) -> list[str]:
        """The values of a field that a user's word stands for."""
        found = {
            self.value(name, s)
            for s in scores
            if (s.fields[name] == given if name in s.fields else self.fields.is_called(given, name, s.run, s.policy))
        }
        return [given] if given in found else sorted(found, key=natural_key)

    def changed(self, key: Key, name: str, value: str) -> Key:
        return tuple(value if axis == name else own for axis, own in zip(self.axes, key, strict=True))

    def add_mean_label(self) -> str:
        self.mean = "mean of all" if "mean" in self._orders["dataset"] else "mean"
        self._orders["dataset"].append(self.mean)
        return self.mean

    def put_first(self, name: str, cells: Mapping[Key, Cell]) -> None:
        """Cells of no run, whose values of this field come before the others."""
        if taken := sorted({key[self.axes.index(name)] for key in cells} & set(self.values(name))):
            raise InputError(f"A run's {bare(name)} is '{taken[0]}', as a row is that no run gives. Rename it.")
        self.cells |= cells
        for place, axis in enumerate(self.axes):
            own, order = [key[place] for key in cells], self._orders[axis]
            is_first = axis != "dataset" and (axis in self.rows) == (name in self.rows)
            self._orders[axis] = list(dict.fromkeys([*own, *order] if is_first else [*order, *own]))

    def row_keys(self) -> list[Key]:
        return self._sorted({key[: len(self.rows)] for key in self.cells}, self.rows)

    def column_keys(self) -> list[Key]:
        return self._sorted({key[len(self.rows) :] for key in self.cells}, self.columns)

    def at(self, key: Key) -> Cell:
        return self.cells.get(key) or Cell()

    def _sorted(self, keys: Iterable[Key], axis: Sequence[str]) -> list[Key]:
        def places(key: Key) -> list[int]:
            return [self._orders[name].index(value) for name, value in zip(axis, key, strict=True)]

        return sorted(keys, key=places)

    def _usual_order(self, name: str) -> list[str]:
        values = list(dict.fromkeys(self.value(name, score) for score in self.shown()))
        return values if name in self._in_given_order else sorted(values, key=natural_key)

    def _wanted(self, where: Sequence[str]) -> list[Score]:
        conditions = _conditions(where, self.fields)
        scores = offered = [score for score in self.scores if score.is_final or "policy" in (*self.axes, *conditions)]
        for name in (name for name in conditions if name != "model"):
            scores = self._having(name, conditions[name], scores, offered)
        if scores:
            # Only now is it known which checkpoints the table must tell apart.
            self.fields.label_models({score.run for score in scores}, [*self.axes, *filter(None, [self.over])])
            if "model" in conditions:
                scores = self._having("model", conditions["model"], scores, scores)
        if not scores:
            raise InputError(f"No run has all of {' and '.join(where)}. Keep more values.")
        return scores

    def _having(self, name: str, given: str, scores: list[Score], known: list[Score]) -> list[Score]:
        """Those with one of the given values of a field, whose order the table then has."""
        order = self.called(given, name, known)  # a value may itself hold a comma
        if not order:
            for word in map(str.strip, given.split(",")):
                quoted = [word] if any(word == quote.model for quote in self.quotes) else []
                if not (found := self.called(word, name, known) + quoted):
                    raise unknown(bare(name), word, {self.value(name, score) for score in known})
                order += found
        self.kept[name] = list(dict.fromkeys(order))
        return [score for score in scores if self.value(name, score) in order]

    def _part_twins(self, scores: Sequence[Score], finds_rows: bool) -> None:
        """One dataset's two names stay apart where a cell would have a run on each, as when the user compares them."""
        further = [name for name in self.fields.names if finds_rows and name not in ("run", "name")]
        telling, cells = [*self.axes, *further, *filter(None, [self.over])], defaultdict(set)
        for score in scores:
            cells[tuple(self.value(name, score) for name in telling)].add(self.fields.whole("dataset", score.run))
        crowded = {self.fields.twins.get(name) for names in cells.values() if len(names) > 1 for name in names}
        self.fields.twins = {name: first for name, first in self.fields.twins.items() if first not in crowded}

    def _telling_apart(self, scores: Sequence[Score]) -> list[str]:
        """The fewest further fields with which each score has a cell of its own."""
        method = ["method"] if len({self.value("method", score) for score in scores}) > 1 else []
        own = sorted((name for name in self.fields.names if "." in name and "prompts." not in name), key=_is_setting)
        for more in (method, *([*method, name] for name in own), ["name"]):
            fields = [*self.axes, *more, *filter(None, [self.over])]
            if len({tuple(self.value(name, score) for name in fields) for score in scores}) == len(scores):
                return more
        return ["run"]

    def _placed(self, scores: Sequence[Score]) -> dict[Key, Cell]:
        found = defaultdict(list)
        for score in scores:
            found[tuple(self.value(name, score) for name in self.axes)].append(score)
        return {key: Cell.of(self._seeds(key, together)) for key, together in found.items()}

    def _seeds(self, key: Key, scores: Sequence[Score]) -> dict[str, Score]:
        """The runs of a cell may differ in `over`, and not in what they measure."""
        seeds = defaultdict(list)
        for score in scores:
            seeds[self.value(self.over, score) if self.over else NONE].append(score)
        if crowd := next((own for own in seeds.values() if len(own) > 1), None):
            raise self._crowded(key, crowd)
        facts = {name: {self.value(name, score) for score in scores} for name in ("dataset", "method", "policy")}
        facts |= {"samples": {str(s.samples) for s in scores}, "metric": {s.metric + s.groups for s in scores}}
        unlike = [f"they differ in {name}" for name, values in facts.items() if len(values) > 1]
        if NONE in seeds and len(seeds) > 1:
            unlike.append(f"'{seeds[NONE][0].run}' has no {bare(self.over or '')}")
        if unlike:
            raise InputError(
                f"Runs {first_few((repr(score.run) for score in scores), 8)} fall into one cell ({self._named(key)}), "
                f"and cannot be averaged: {unlike[0]}. Add a field that tells them apart, or choose fewer runs."
            )
        return {seed: seeds[seed][0] for seed in sorted(seeds, key=natural_key)}

    def _named(self, key: Key) -> str:
        return ", ".join(f"{bare(name)}={value}" for name, value in zip(self.axes, key, strict=True))

    def differing(self, scores: Sequence[Score]) -> list[str]:
        """The fields in which they do."""
        return [name for name in self.fields.names if len({self.value(name, score) for score in scores}) > 1]

    def _crowded(self, key: Key, scores: Sequence[Score]) -> InputError:
        cell = self._named(key)
        runs = list(dict.fromkeys(score.run for score in scores))
        if len(runs) == 1:
            return Crowded(
                f"Policies {first_few((score.policy for score in scores), 6)} of run '{runs[0]}' fall into one cell "
                f"({cell}).",
                "Add policy to the rows or columns, or keep only one.",
                self.rows,
                ["policy"],
            )
        differing = self.differing(scores)
        if "method" in differing:  # then most settings do, which says nothing more
            differing = [name for name in differing if not _is_setting(name)]
        telling = [name for name in differing if name not in ("run", "name")] or ["run"]
        return Crowded(
            f"Runs {first_few((repr(run) for run in runs), 8)} fall into one cell ({cell}). "
            f"They differ in {first_few(telling, 8)}.",
            "Add such a field to the rows or columns, "
            f"{'' if self.over else 'take the mean over it with --over, '}"
            "or choose fewer runs with --run, --tag or --where.",
            self.rows,
            list(dict.fromkeys([*telling, "run"])),
        )


def _axes(choices: Choices, fields: Fields) -> tuple[list[str], list[str]]:
    rows, columns = ([fields.find(name) for name in choices.read(axis, ())] for axis in ("rows", "columns"))
    named = [*rows, *columns]
    for name in named:
        if named.count(name) > 1:
            raise InputError(f"The field {name} is given twice. Put it in either the rows or the columns, once.")
    for axis, usual in ((rows, ("model", "dataset")), (columns, ("dataset", "model"))):
        if not axis:
            axis += [name for name in usual if name not in (*rows, *columns)][:1]
    return rows, columns


def _over(choices: Choices, fields: Fields, axes: Sequence[str]) -> str | None:
    if not (given := choices.read("over")):
        return None
    if (name := fields.find(given)) in ("dataset", "method", "policy", *fields.of_scores):
        raise InputError(f"--over is for runs that repeat one another, which those of another {name} do not.")
    if name in axes:
        raise InputError(f"The field {name} is both in the table and in --over. Give --rows and --columns without it.")
    return name


def _is_setting(field: str) -> bool:
    return field.startswith("setting.")


def _conditions(where: Sequence[str], fields: Fields) -> dict[str, str]:
    wanted: dict[str, str] = {}
    for text in where:
        [(given, values)] = assigned("--where", [text], "FIELD=A,B, such as dataset=coco,gqa").items()
        name = fields.find(given)
        wanted[name] = f"{wanted[name]},{values}" if name in wanted else values.strip()
    return wanted
