"""Asking the database in SQL: plain rows, statistics, and SQLAlchemy."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seerdb.api.arguments import Names, PathLike, Tags, listed
from seerdb.api.base import FrameOrText, Subject, checked_format, frame_or_text, write_tables
from seerdb.core.tags import tag_filters
from seerdb.reports.render.table import Table
from seerdb.store.database import as_frame, run_query
from seerdb.store.flush import caught_up
from seerdb.store.querying import warn_of_loose_join

if TYPE_CHECKING:
    import sqlalchemy as sa


class Queries(Subject):
    def sql(
        self, query: str, parameters: Sequence[Any] | dict[str, Any] = (), *, format: str | None = None
    ) -> FrameOrText:
        """Run a read-only query, as `seerdb sql` does.

        Args:
            query: A SELECT statement.
            parameters: The values of each `?` or `$name` in it.
            format: Return text in this format, such as "csv", and not a DataFrame.

        Returns:
            Its rows.

        Example:
            db.sql("SELECT sample_id, prediction FROM run_samples WHERE run = ? AND NOT correct", ["first"])
        """
        checked_format(format)
        with caught_up(self._database).open_to_read() as connection:
            rows = run_query(connection, query, parameters)
            warn_of_loose_join(connection, query)
            if format is None:
                return as_frame(connection, rows)
        return frame_or_text([Table.of("query", "", rows, rounds=False)], format)

    def stats(
        self,
        query: PathLike,
        runs: Names = (),
        *,
        value: str | None = None,
        by: Names = (),
        against: str | None = None,
        tags: Tags = (),
        format: str | None = None,
        out: PathLike | None = None,
    ) -> FrameOrText:
        """Turn a row per run and sample into means with intervals and paired tests, as `seerdb stats` does.

        Args:
            query: A query, or a .sql file, that gives `run`, `sample_id` and a value.
            runs: Only these runs, by name or glob.
            value: The value's column. Default: `correct`, `value`, or the last.
            by: The columns to group by. Default: all others.
            against: What to test against: the rows with "COLUMN=VALUE", or another "COLUMN" of each row.
            tags: Only runs with these tags.
            format: Return text in this format, such as "latex", and not a DataFrame.
            out: Write the table to this file, by default in the format of its suffix.

        Returns:
            A row for each group. With `out`, the file's path.

        Example:
            db.stats("SELECT run, sample_id, policy, correct FROM decisions", against="policy=full")
        """
        from seerdb.reports.tables import catalog
        from seerdb.reports.tables.own import statistics_table

        file = Path(out) if out else None
        format = checked_format(format, file)
        with catalog.reporting(caught_up(self._database), listed(runs), tags=tag_filters(tags)) as context:
            table = statistics_table(context, os.fspath(query), value, listed(by), against)
        return write_tables([table], format, file) if file else frame_or_text([table], format)

    def engine(self) -> "sa.Engine":
        """A way in for SQLAlchemy, pandas and BI tools.

        Returns:
            A read-only engine with no pool, so that it holds no lock between queries.

        Example:
            pd.read_sql("SELECT * FROM runs", db.engine())
        """
        from seerdb.store.querying import read_only_engine

        return read_only_engine(self._database)

    def views(self) -> "dict[str, sa.Table]":
        """The public views, reflected for SQLAlchemy Core.

        Returns:
            Each view by its name.

        Example:
            sa.select(db.views()["run_samples"].c.prediction)
        """
        from seerdb.store.querying import reflected_views

        return reflected_views(self._database)
