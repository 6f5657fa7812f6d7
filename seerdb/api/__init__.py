"""The Python API: import, run and query in a few lines. Nothing here holds the file between calls."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from seerdb.api.datasets import read_dataset
from seerdb.api.plugins import KINDS, add_sql
from seerdb.api.regrading import refuse_if_ungraded, regrade
from seerdb.core.errors import SeerdbError, unknown
from seerdb.core.extensions import loadable_reference, reference_to
from seerdb.core.relations import parse_families
from seerdb.core.tags import checked_tags, tag_filters
from seerdb.datasets.collector import Source
from seerdb.datasets.formats.table_columns import parse_columns
from seerdb.datasets.importing import is_from_catalogue
from seerdb.engine.loop import execute
from seerdb.engine.models import model_loader
from seerdb.methods.base import Method
from seerdb.methods.registry import find_method
from seerdb.reports.paper import build_paper, read_paper
from seerdb.reports.render.table import Table
from seerdb.reports.tables import catalog
from seerdb.reports.tables.own import statistics_table
from seerdb.reports.tables.request import samples_request, table_request
from seerdb.reports.tracking import Filters, Moment, differences, list_runs
from seerdb.runs.reuse import ask_afresh
from seerdb.runs.setup import resume_spec
from seerdb.runs.spec import RunSpec
from seerdb.store.database import Database, as_frame, run_query
from seerdb.store.datasets import save_dataset
from seerdb.store.flush import caught_up
from seerdb.store.plugins import delete_plugin
from seerdb.store.querying import warn_of_loose_join
from seerdb.store.runs import choose_one, choose_runs, get_run
from seerdb.store.upkeep import label_runs, rename_run

if TYPE_CHECKING:
    import pandas as pd
    import sqlalchemy as sa

PathLike = str | os.PathLike[str]
Names = str | Sequence[str]
Tags = Mapping[str, Any] | Names  # a mapping, or KEY=VALUE texts
_NOT_GIVEN: Any = ...  # None could be a value of a user's setting


class SeerDB:
    """A seerdb file. The first import creates it.

    Example:
        db = seerdb.connect("study.duckdb")
    """

    def __init__(self, path: PathLike | None = None) -> None:
        self._database = Database(path)
        self.path = self._database.path
        # The model objects of its runs, for as long as the caller has them.
        self._objects = WeakValueDictionary[str, Any]()

    def import_dataset(
        self,
        format: str | Any,
        path: PathLike = "",
        *,
        name: str,
        images: PathLike | None = None,
        families: str | Iterable[str] | None = None,
        seed: int = 0,
        max_per_relation: int | None = None,
        limit: int | None = None,
        skip_missing: bool = False,
        shuffle_options: bool = False,
        download: bool = False,
        encoding: str | None = None,
        columns: Mapping[str, str | Sequence[str]] | None = None,
        **params: Any,
    ) -> dict[str, Any]:
        """As `seerdb import`, and returns the summary. `format` may also be any object that yields samples.

        Example:
            db.import_dataset("table", "questions.csv", name="mine", columns={"question": "text"})
            db.import_dataset("cvbench", name="cvbench")
        """
        label = format if isinstance(format, str) else reference_to(format)
        chosen = None if families is None else parse_families(families)
        source = Source(
            label, Path(path), Path(images) if images else None, chosen, seed, max_per_relation, limit, skip_missing
        )
        source.shuffle_options, source.download, source.params = shuffle_options, download, params
        source.rows, source.encoding = None if isinstance(format, str) else format, encoding
        source.has_path = path != ""
        if columns is not None and label != "table" and not is_from_catalogue(source):
            source.params = params | {"columns": columns}  # a user's own dataset may take an argument of this name
        else:
            source.columns = parse_columns(columns or {})
        dataset = read_dataset(self._database, name, source)
        save_dataset(self._database, dataset)
        return dataset.summary

    def run(
        self,
        method: str | type[Method],
        dataset: str,
        model: PathLike | Any,
        *,
        name: str | None = None,
        limit: int | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        quiet: bool = False,
        recompute: bool = False,
        allow_upgrade: bool = False,
        tags: Tags | None = _NOT_GIVEN,
        note: str | None = _NOT_GIVEN,
        display_name: str | None = _NOT_GIVEN,
        **settings: Any,
    ) -> str:
        """As `seerdb run`, and returns the run's name. `method` may also be a class, and `model` an object with `predict`.

        If requests fail, it raises SeerdbError once the rest are stored; the same call retries them.
        A method's own setting called `tags`, `note` or `display_name` takes that argument; label its run with `tag`.

        Example:
            run = db.run("seer", "mine", "HuggingFaceTB/SmolVLM-256M-Instruct", tau=0.4)
        """
        method = method if isinstance(method, str) else loadable_reference("method", method)
        named = isinstance(model, str | os.PathLike)
        instance = None if named else model() if isinstance(model, type) else model
        labels: dict[str, Any] = {"tags": tags, "note": note, "display_name": display_name}
        labels = {key: value for key, value in labels.items() if value is not _NOT_GIVEN}
        settings |= {key: labels.pop(key) for key in labels.keys() & find_method(method).settings.model_fields.keys()}
        spec = RunSpec(
            method, dataset, os.fspath(model) if named else reference_to(model), name, limit, settings, instance
        )
        spec.tags = checked_tags(labels.get("tags"))
        spec.note, spec.display_name = labels.get("note"), labels.get("display_name")
        return self._carry_out(spec, workers, scheduler, quiet, recompute, allow_upgrade)

    def resume(
        self,
        run: str,
        *,
        limit: int | None = None,
        quiet: bool = False,
        model: Any = None,
        recompute: bool = False,
        allow_upgrade: bool = False,
        **settings: Any,
    ) -> str:
        """As `seerdb resume`. A run's model object is made again from its arguments, unless it is given as `model`.

        Example:
            db.resume("first", limit=200, controls="auto_crop")
        """
        run = choose_one(self._database, run)
        stored, known = get_run(self._database, run), self._objects.get(run)
        if model is None and known is not None and reference_to(known) == stored.model:
            model = known
        return self._carry_out(resume_spec(stored, settings, limit, model), None, None, quiet, recompute, allow_upgrade)

    def regrade(self, run: str, grader: Any = None) -> None:
        """As `seerdb regrade`. A grader is a name, or a function that can be imported.

        Example:
            db.regrade("first", "standard")
        """
        names = choose_runs(self._database, [run])
        for name in names:
            refuse_if_ungraded(get_run(self._database, name))
        for name in names:
            regrade(self._database, name, loadable_reference("grader", grader) if callable(grader) else grader)

    def runs(
        self,
        runs: Names = (),
        *,
        tags: Tags = (),
        method: Names = (),
        model: Names = (),
        dataset: Names = (),
        state: Names = (),
        since: Moment = None,
        until: Moment = None,
        sort: str = "created_at",
        reverse: bool = False,
    ) -> "pd.DataFrame":
        """As `seerdb list`, with every column.

        Example:
            db.runs("seer-*", tags={"phase": "final"}, since="7d")
        """
        methods, models, datasets, states = map(_listed, (method, model, dataset, state))
        filters = Filters(_listed(runs), tag_filters(tags), methods, models, datasets, states, since, until)
        return _frame([list_runs(caught_up(self._database), filters, sort, reverse)])

    def tag(
        self,
        runs: Names,
        tags: Tags = (),
        *,
        remove: Names = (),
        note: str | None = None,
        display_name: str | None = None,
    ) -> list[str]:
        """As `seerdb tag`, and returns the names of the runs. Empty text removes a note or a display name.

        Example:
            db.tag("first", {"phase": "final"}, note="Used in Table 1.", display_name="SEER (ours)")
        """
        if not runs:
            return []  # and not every run
        return label_runs(self._database, _listed(runs), checked_tags(tags), _listed(remove), note, display_name)

    def rename(self, old: str, new: str) -> None:
        """As `seerdb rename run`.

        Example:
            db.rename("first", "baseline")
        """
        rename_run(self._database, old, new)
        if (instance := self._objects.pop(old, None)) is not None:
            self._objects[new] = instance

    def diff(self, *runs: Names, tags: Tags = (), all: bool = False) -> "pd.DataFrame":
        """As `seerdb diff`: a row for each thing that differs, and a column for each run.

        Example:
            db.diff("first", "second")
        """
        names = [name for each in runs for name in _listed(each)]
        return _frame([differences(caught_up(self._database), names, tag_filters(tags), all)])

    def _carry_out(
        self,
        spec: RunSpec,
        workers: int | None,
        scheduler: str | None,
        quiet: bool,
        recompute: bool,
        allow_upgrade: bool,
    ) -> str:
        spec.allow_upgrade = allow_upgrade
        if recompute:
            ask_afresh(self._database, [spec])
        with model_loader(workers, scheduler, [spec]) as loader:
            outcome = execute(self._database, spec, loader, quiet)
        with suppress(TypeError):  # None, and an object with __slots__, take no weak reference
            self._objects[outcome.run] = spec.instance
        if outcome.problems:
            raise SeerdbError("\n".join(outcome.problems))
        return outcome.run

    def sql(self, query: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> "pd.DataFrame":
        """A read-only query. Pass values as `parameters`, for `?` or `$name` in it.

        Example:
            db.sql("SELECT sample_id, prediction FROM run_samples WHERE run = ? AND NOT correct", ["first"])
        """
        with caught_up(self._database).open_to_read() as connection:
            rows = run_query(connection, query, parameters)
            warn_of_loose_join(connection, query)
            return as_frame(connection, rows)

    def stats(
        self,
        query: PathLike,
        runs: str | Sequence[str] = (),
        *,
        value: str | None = None,
        by: str | Sequence[str] = (),
        against: str | None = None,
        tags: Tags = (),
    ) -> "pd.DataFrame":
        """As `seerdb stats`: means with intervals and paired tests, from a query that gives a row per run and sample.

        Example:
            db.stats("SELECT run, sample_id, policy, correct FROM decisions", against="policy=full")
        """
        with catalog.reporting(caught_up(self._database), _listed(runs), tags=tag_filters(tags)) as context:
            return _frame([statistics_table(context, os.fspath(query), value, _listed(by), against)])

    def add(self, kind: str, sql: PathLike, *, name: str | None = None) -> str:
        """As `seerdb add`, and returns the name. `kind` is policy, risk or table; `sql` is a file, or a query's text.

        Example:
            db.add("policy", "SELECT run, sample_id, options[1] AS prediction FROM run_samples", name="first_option")
        """
        return add_sql(caught_up(self._database), kind, sql, name)[0]

    def remove(self, kind: str, name: str) -> None:
        """As `seerdb delete policy`, `risk` or `table`.

        Example:
            db.remove("policy", "first_option")
        """
        if kind not in KINDS:
            raise unknown("kind", kind, KINDS)
        delete_plugin(self._database, kind, name)

    def report(
        self,
        table: str | Callable[..., Any] | None = None,
        runs: str | Sequence[str] = (),
        *,
        by: str | None = None,
        risks: Sequence[str] = (),
        metrics: Mapping[str, Callable[..., Any]] | None = None,
        **options: Any,
    ) -> "pd.DataFrame":
        """A table of `seerdb report`. Each of `metrics` takes the predictions and the answers, and adds a column.

        `options` are those of a table in a paper's file, such as `tags`, `coverage`, `rows` and `baseline`.

        Example:
            db.report("ablation", runs="first")
            db.report("pivot", rows="model", columns="dataset", baseline="policy=full", cells=True)
        """
        given = {"table": None if callable(table) else table, "runs": list(_listed(runs)), "by": by, "risks": risks}
        request = table_request(given | options)
        with request.opened(caught_up(self._database), metrics) as context:
            return _frame(request.tables(context, (), table if callable(table) else None))

    def export_figure(self, run: str, samples: Names, out: PathLike, **options: Any) -> Path:
        """As `seerdb export figure`, and returns the file. `options` are those of such a figure in a paper's file.

        Example:
            db.export_figure("first", ["1", "2"], "examples.pdf", beside="second", width="column")
        """
        from seerdb.reports.plots.samples import sample_figure_file

        request = samples_request({"run": run, "samples": samples} | options)
        content = sample_figure_file(caught_up(self._database), request, (file := Path(out)).suffix.lower()[1:])
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        return file

    def paper(self, file: PathLike) -> list[Path]:
        """As `seerdb paper`, and returns the paper's files.

        Example:
            db.paper("paper.yaml")
        """
        return list(build_paper(caught_up(self._database), read_paper(Path(file))))

    def engine(self) -> "sa.Engine":
        """A read-only SQLAlchemy engine with no pool, so that it holds no lock between queries.

        Example:
            pd.read_sql("SELECT * FROM runs", db.engine())
        """
        from seerdb.store.alchemy import read_only_engine

        return read_only_engine(self._database)

    def views(self) -> "dict[str, sa.Table]":
        """The public views by name, reflected for SQLAlchemy Core.

        Example:
            sa.select(db.views()["run_samples"].c.prediction)
        """
        from seerdb.store.alchemy import reflected_views

        return reflected_views(self._database)


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _frame(tables: Sequence[Table]) -> "pd.DataFrame":
    import pandas as pd

    return pd.concat([pd.DataFrame(each.rows, columns=each.columns) for each in tables], ignore_index=True)
