"""The Python API: import, run and query in a few lines. Nothing here holds the file between calls."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from seerdb.core.errors import SeerdbError
from seerdb.core.extensions import reference_to
from seerdb.core.relations import parse_families
from seerdb.datasets.collector import Source
from seerdb.datasets.importing import build_dataset
from seerdb.engine.loop import execute
from seerdb.engine.models import model_slot
from seerdb.reports import catalog
from seerdb.runs.recompute import ask_afresh
from seerdb.runs.setup import resume_spec
from seerdb.runs.spec import RunSpec
from seerdb.store.database import Database
from seerdb.store.datasets import save_dataset
from seerdb.store.flush import flush_if_free
from seerdb.store.runs import get_run

if TYPE_CHECKING:
    import pandas as pd
    import sqlalchemy as sa

PathLike = str | os.PathLike[str]


class SeerDB:
    """A seerdb file. The first import creates it."""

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
        **params: Any,
    ) -> dict[str, Any]:
        """As `seerdb import`, and returns the summary. `format` may also be any object that yields samples."""
        label = format if isinstance(format, str) else reference_to(format)
        chosen = None if families is None else parse_families(families)
        source = Source(
            label, Path(path), Path(images) if images else None, chosen, seed, max_per_relation, limit, skip_missing
        )
        source.shuffle_options, source.download, source.params = shuffle_options, download, params
        source.rows, source.encoding = None if isinstance(format, str) else format, encoding
        dataset = build_dataset(name, source, self._database.beside("images"))
        save_dataset(self._database, dataset)
        return dataset.summary

    def run(
        self,
        method: str,
        dataset: str,
        model: PathLike | Any,
        *,
        name: str | None = None,
        limit: int | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        quiet: bool = False,
        recompute: bool = False,
        **settings: Any,
    ) -> str:
        """As `seerdb run`, and returns the run's name. `model` may also be an object with `predict`.

        If requests fail, it raises SeerdbError once the rest are stored; the same call retries them.
        """
        named = isinstance(model, str | os.PathLike)
        instance = None if named else model() if isinstance(model, type) else model
        spec = RunSpec(
            method, dataset, os.fspath(model) if named else reference_to(model), name, limit, settings, instance
        )
        return self._carry_out(spec, workers, scheduler, quiet, recompute)

    def resume(
        self,
        run: str,
        *,
        limit: int | None = None,
        quiet: bool = False,
        model: Any = None,
        recompute: bool = False,
        **settings: Any,
    ) -> str:
        """As `seerdb resume`. A run's model object is made again from its arguments, unless it is given as `model`."""
        stored, known = get_run(self._database, run), self._objects.get(run)
        if model is None and known is not None and reference_to(known) == stored.model:
            model = known
        return self._carry_out(resume_spec(stored, settings, limit, model), None, None, quiet, recompute)

    def _carry_out(
        self, spec: RunSpec, workers: int | None, scheduler: str | None, quiet: bool, recompute: bool
    ) -> str:
        if recompute:
            ask_afresh(self._database, [spec])
        with model_slot(workers, scheduler) as slot:
            outcome = execute(self._database, spec, slot, quiet)
        with suppress(TypeError):  # None, and an object with __slots__, take no weak reference
            self._objects[outcome.run] = spec.instance
        if outcome.problems:
            raise SeerdbError("\n".join(outcome.problems))
        return outcome.run

    def sql(self, query: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> "pd.DataFrame":
        """A read-only query. Pass values as `parameters`, for `?` or `$name` in it."""
        flush_if_free(self._database)
        return self._database.frame(query, parameters)

    def report(
        self,
        table: str | None = None,
        runs: str | Sequence[str] = (),
        *,
        by: str | None = None,
        risks: Sequence[str] = (),
        metrics: Mapping[str, Callable[..., Any]] | None = None,
    ) -> "pd.DataFrame":
        """A table of `seerdb report`. Each of `metrics` takes the predictions and the answers, and adds a column."""
        import pandas as pd

        flush_if_free(self._database)
        with catalog.reporting(
            self._database, [runs] if isinstance(runs, str) else runs, by, risks, metrics
        ) as context:
            tables = catalog.named_tables(context, table)
        return pd.concat([pd.DataFrame(each.rows, columns=each.columns) for each in tables], ignore_index=True)

    def engine(self) -> "sa.Engine":
        """A read-only SQLAlchemy engine with no pool, so that it holds no lock between queries."""
        from seerdb.store.alchemy import read_only_engine

        return read_only_engine(self._database)

    def views(self) -> "dict[str, sa.Table]":
        """The public views by name, reflected for SQLAlchemy Core."""
        from seerdb.store.alchemy import reflected_views

        return reflected_views(self._database)
