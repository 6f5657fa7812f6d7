"""All that can be asked of one table. The command, Python and a paper's file ask in the same words."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import Field, PrivateAttr, field_validator

from seerdb.core.errors import InputError, unknown
from seerdb.core.paths import last_part
from seerdb.core.settings import Settings, parse_settings
from seerdb.core.tags import tag_filters
from seerdb.reports.context import Choices, Context, Metrics
from seerdb.reports.names import label_runs
from seerdb.reports.render.formats import FORMATS
from seerdb.reports.render.table import Layout, Table, Width
from seerdb.reports.tables import catalog
from seerdb.reports.tables.benchmarks import is_built_in, own_metrics
from seerdb.reports.tables.catalog import PIVOT
from seerdb.reports.tables.own import function_table
from seerdb.store.database import Database

MOST_SAMPLES = 48  # in a figure
INDEX = "index"  # a folder's page, as a format
_NAMED = ("model", "dataset", "policy")
_OF_PIVOT = ("rows", "baseline", "where", "over", "mean", "chance", "quoted", "cells")


def _formats_with(option: str) -> str:
    *others, last = (name for name, format in FORMATS.items() if option in format.options)
    return f"the formats {', '.join(others)} and {last}" if others else f"the format {last}"


_USES = {  # what each option is for, if a table may pass it over
    "by": "--by splits a method's main table, `policies` and `qa_by`, and no other",
    "metric": f"A metric of your own is for a method's main table, `policies`, `leaderboard` and `{PIVOT}`",
    "risks": f"--risk is for RECAP's tables of risks, and {PIVOT} with the field risk",
    "coverage": "--coverage is for RECAP's tables of selective accuracy",
    "draws": "--draws is for a bootstrap, and these figures have none",
    "seed": "--seed is for a bootstrap, and these figures have none",
    **{
        option: f"`{option}` is for the table {PIVOT}, as in: seerdb report {PIVOT} --rows model"
        for option in _OF_PIVOT
    },
    "cell_metric": f"A metric of seerdb's is for the table {PIVOT}, as in: seerdb report {PIVOT} --metric f1",
    **{option: f"--{option} is for {_formats_with(option)}" for option in ("caption", "decimals", "label")},
    "width": f"--width is for figures and {_formats_with('width')}",
    "names": f"Nothing here prints the name '{{}}'. Names are for {PIVOT}, figures, and the runs of a LaTeX table",
    "runs": "Run '{}' {}",
}


class _Names(dict[str, str]):
    """Printed names, which note that they have been used."""

    def __init__(self, names: dict[str, str], used: set[str]) -> None:
        super().__init__(names)
        self._used = used

    def __getitem__(self, stored: str) -> str:
        self._used.add(f"names.{stored}")
        return super().__getitem__(stored)

    def get(self, stored: str, default: Any = None) -> Any:
        return self[stored] if stored in self else default  # noqa: SIM401


class Request(Settings):
    """Every option that is given is used or refused. One name or run is an option of its own, as in `names.coco`."""

    names: dict[str, str] = Field(default_factory=dict)
    width: Width | None = None
    _used: set[str] = PrivateAttr(default_factory=set)
    _shared: set[str] = PrivateAttr(default_factory=set)

    def model_post_init(self, _context: Any) -> None:
        self.names = _Names(self.names, self._used)

    def given(self) -> list[str]:
        options = []
        for name, value in self.model_dump(include=set(_USES), exclude_defaults=True).items():
            if name in ("names", "runs"):
                options += [f"{name}.{each}" for each in value]
            else:
                options.append("cell_metric" if name == "metric" else name)  # "metric" stands for a user's own
        return options

    def share(self, options: Iterable[str]) -> None:
        """Others may use these in its place, so only `refuse_unused_by_all` refuses them."""
        self._shared.update(options)

    def inherit(self, defaults: "Request", own: dict[str, Any]) -> None:
        """Share those of a paper's defaults that its `own` entry does not replace."""
        replaced = {*own.keys() - {"names"}, *(f"names.{old}" for old in own.get("names", ()))}
        self.share(option for option in defaults.given() if replaced.isdisjoint([option, option.partition(".")[0]]))

    def refuse_unused(self, used: Iterable[str] = (), context: Context | None = None) -> None:
        self._used.update(used)
        _refuse((option for option in self.given() if option not in self._used | self._shared), context)

    def refuse_unused_by_all(self, others: Iterable["Request"] = ()) -> None:
        """But for shared runs, which are only those that each may choose from."""
        used = {option for request in (self, *others) for option in request._shared & request._used}
        _refuse(option for option in sorted(self._shared - used) if not option.startswith("runs."))


def _refuse(options: Iterable[str], context: Context | None = None) -> None:
    reasons = [
        _USES[name].format(value, context.why_not_shown(value) if context and name == "runs" else "")
        for name, _, value in (option.partition(".") for option in options)
    ]
    if reasons:
        raise InputError(f"{'. '.join(reasons)}. Leave {'it' if len(reasons) == 1 else 'them'} out.")


class Selection(Request):
    """Which runs, and how their figures are computed."""

    runs: list[str] = Field(default_factory=list)
    tags: list[str] = Field(default_factory=list)
    by: str | None = None
    risks: list[str] = Field(default_factory=list)
    draws: int | None = Field(None, ge=10, le=1_000_000)
    seed: int | None = Field(None, ge=0)
    coverage: float | None = Field(None, gt=0, le=1)
    _own_metrics: list[str] = PrivateAttr(default_factory=list)  # by reference

    @field_validator("runs", "risks", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @field_validator("tags", mode="before")
    @classmethod
    def _tag_texts(cls, given: Any) -> Any:
        return tag_filters(given) if isinstance(given, dict | str) else given

    @contextmanager
    def opened(self, database: Database, metrics: Metrics | None = None) -> Iterator[Context]:
        metrics = {**own_metrics(self._own_metrics), **(metrics or {})}
        with catalog.reporting(database, self.runs, self.by, self.risks, metrics, self.tags) as context:
            context.used = self._used
            context.choices = Choices(self._used, **dict(self))  # with `names` itself, which notes its use
            yield context
            _refuse(["metric"] if metrics and "metric" not in self._used else [])
            self.refuse_unused((f"runs.{glob}" for glob in self.runs if glob not in context.every_run), context)


class TableRequest(Selection):
    """One table or a whole report, and its looks."""

    table: str | None = None
    rows: list[str] = Field(default_factory=list)
    columns: list[str] = Field(default_factory=list)  # the main table's fields; of any other, those to show
    baseline: str | None = None
    where: list[str] = Field(default_factory=list)
    over: str | None = None
    mean: bool | None = None
    chance: bool = False
    quoted: bool | None = None
    cells: bool = False
    metric: str | None = None  # once it is read, only one that seerdb has. A user's comes with the context
    caption: str | None = None
    label: str | None = Field(None, pattern=r"^[A-Za-z0-9:._/+-]+$")
    decimals: int | None = Field(None, ge=0, le=10)

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if self.metric and not is_built_in(self.metric):
            self._own_metrics, self.metric = [self.metric], None

    @field_validator("rows", "columns", mode="before")
    @classmethod
    def _between_commas(cls, given: Any) -> Any:
        texts = [given] if isinstance(given, str) else given
        is_texts = isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts)
        return [part.strip() for text in texts for part in text.split(",") if part.strip()] if is_texts else given

    @field_validator("metric", mode="before")
    @classmethod
    def _metric_text(cls, given: Any) -> Any:
        return ",".join(map(str, given)) if isinstance(given, list | tuple) else given

    @field_validator("where", mode="before")
    @classmethod
    def _where_texts(cls, given: Any) -> Any:
        return _assignments(given)

    @field_validator("baseline", mode="before")
    @classmethod
    def _baseline_text(cls, given: Any) -> Any:
        return _assignments(given)[0] if isinstance(given, dict) and len(given) == 1 else given

    def tables(
        self, context: Context, formats: Collection[str] = ("latex",), function: Callable[..., Any] | None = None
    ) -> list[Table]:
        """From the context that it `opened`, for these formats. A user's function may stand in for the table's name."""
        if function:
            tables = [context.build(function_table(function))]
        elif self.caption or self.label or self.columns:
            tables = [catalog.one_table(context, self.table)]
        else:
            tables = catalog.named_tables(context, self.table)
        return [self._laid_out(context, table, formats) for table in tables]

    def in_full(self, context: Context) -> Table:
        """One table with every column, and with a row for each cell if it has that form."""
        context.choices = context.choices.including(cells=True)
        table = catalog.one_table(context, self.table)
        return self.model_copy(update={"columns": []})._laid_out(context, table, ["latex"])

    def every_table(self, context: Context, formats: Collection[str]) -> list[Table]:
        if self.caption or self.label or self.columns:
            raise InputError("A caption, a label and columns are for one table. Name it, or use `seerdb paper`.")
        return [self._laid_out(context, table, formats) for table in catalog.every_table(context)]

    def refuse_what_no_figure_takes(self) -> None:
        if given := list(self.model_dump(exclude={*Selection.model_fields, "table"}, exclude_defaults=True)):
            raise InputError(f"`{given[0]}` is for a table, and this is a figure. Leave it out.")

    def _laid_out(self, context: Context, table: Table, formats: Collection[str]) -> Table:
        options = {option for format in formats if format != INDEX for option in FORMATS[format].options}
        self._used.update(options)
        if table.is_laid_out:
            table.layout = Layout(self.caption, self.label, self.decimals, self.width)
            return table
        table = _with_columns(table, self.columns, self.names)
        for each in filter(None, [table, table.summary]):
            each.layout = Layout(self.caption, self.label, self.decimals, self.width, bool(self.columns))
            label_runs(context, each, self.names if "names" in options or INDEX in formats else {})
        return table


class SamplesRequest(Request):
    """A figure of chosen samples."""

    run: str
    samples: list[str]
    beside: str | None = None
    policies: list[str] = Field(default_factory=list)  # the first run's, with which the second's are paired
    at: dict[str, float] = Field(default_factory=dict)  # parameters, such as a threshold, at which to decide the first
    across: int | None = Field(None, ge=1)

    @field_validator("samples", "policies", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return [given] if isinstance(given, str | int) else given

    @field_validator("samples")
    @classmethod
    def _few_and_distinct(cls, given: list[str]) -> list[str]:
        if not 1 <= len(distinct := list(dict.fromkeys(given))) <= MOST_SAMPLES:
            raise ValueError(f"a figure has from 1 to {MOST_SAMPLES} samples")
        return distinct


def samples_request(given: dict[str, Any], prefix: str = "") -> SamplesRequest:
    """From arguments, of which None were not given."""
    return parse_settings(SamplesRequest, {name: value for name, value in given.items() if value is not None}, prefix)


def table_request(given: dict[str, Any], prefix: str = "") -> TableRequest:
    """From arguments, of which None were not given."""
    return parse_settings(TableRequest, {name: value for name, value in given.items() if value is not None}, prefix)


def _assignments(given: Any) -> Any:
    """KEY=VALUE texts, from one of them or from a mapping. A list of values stands between commas."""
    if not isinstance(given, dict):
        return [given] if isinstance(given, str) else given
    return [
        f"{key}={','.join(map(str, values)) if isinstance(values, list | tuple) else values}"
        for key, values in given.items()
    ]


def _with_columns(table: Table, wanted: list[str], names: dict[str, str]) -> Table:
    """Marks stay, and so does what tells the runs apart: a figure must not lose them by being chosen."""
    if not wanted:
        return table
    for name in wanted:
        if name not in table.columns:
            raise InputError(f"Table '{table.name}': {unknown('column', name, table.columns)}")
    records = table.records()
    telling = _telling_runs_apart(records, wanted)
    if "run" not in (*telling, *wanted):  # a run's heading would have the printed names
        given_as = {last_part(old): old for old in names} | {old: old for old in names}
        records = [r | {c: names[given_as[str(r[c])]] for c in _NAMED if str(r.get(c)) in given_as} for r in records]
    marks = ["marks"] if any(record.get("marks") for record in records) else []
    table.columns = list(dict.fromkeys([*telling, *wanted, *table.apart, *marks]))
    table.rows = [[record[name] for name in table.columns] for record in records]
    if summary := table.summary:
        is_in_summary = set(wanted) <= set(summary.columns)
        table.summary = _with_columns(summary, wanted, names) if is_in_summary else None
    return table


def _telling_runs_apart(records: list[dict[str, Any]], wanted: list[str]) -> list[str]:
    """The fewest further columns with which no two runs look alike."""
    runs = {record.get("run"): record for record in records}.values()
    for more in ([], ["model"], ["dataset"], ["model", "dataset"]):
        shown = [name for name in ("run", "display_name", "model", "dataset") if name in (*more, *wanted)]
        if len({tuple(str(run.get(name)) for name in shown) for run in runs}) == len(runs):
            return [name for name in more if name not in wanted and name in records[0]]
    return ["run"]
