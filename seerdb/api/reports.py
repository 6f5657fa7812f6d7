"""Reports: a table as numbers or text, the files of tables and figures, and a paper's files."""

import logging
import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seerdb.api.arguments import Function, Metrics, Names, PathLike, listed
from seerdb.api.base import (
    FIGURE_SUFFIXES,
    FrameOrText,
    Subject,
    checked_format,
    frame_or_text,
    write_file,
    write_tables,
)
from seerdb.core.errors import InputError, first_few
from seerdb.reports.render.formats import SUFFIXES
from seerdb.store.database import Database
from seerdb.store.flush import caught_up

if TYPE_CHECKING:
    import pandas as pd

    from seerdb.reports.tables.request import TableRequest

log = logging.getLogger("seerdb")


_OTHER_FILE_SUFFIXES = ".xlsx .xls .docx .tsv .parquet .jsonl .yaml .jpg .eps .zip .duckdb".split()


class Reports(Subject):
    def report(
        self,
        table: str | Function | None = None,
        runs: Names = (),
        *,
        by: str | None = None,
        risks: Sequence[str] = (),
        metrics: Metrics | None = None,
        format: str | None = None,
        show_sql: bool = False,
        **options: Any,
    ) -> FrameOrText:
        """A table of `seerdb report`. `tables` names them, and `write_report` writes them to files.

        Args:
            table: A table's name, a .sql file, "module:function" or a function. Default: each method's main table.
            runs: Only these runs, by name or glob.
            by: Split a method's main table by this column of the samples' metadata.
            risks: Only these risks, in RECAP's tables.
            metrics: Further columns by name, each a function of the predictions and the answers.
            format: Return text, and not a DataFrame: "table", "md", "latex", "csv", "json" or "html".
            show_sql: Return the queries behind the table, as text.
            **options: Those of a table in a paper's file: `tags`, `columns`, `metric`, `names`, `coverage`, `draws`
                and `seed`; for "pivot" also `rows`, `baseline`, `where`, `over`, `mean`, `chance`, `quoted` and `cells`;
                and with a `format`, `caption`, `label`, `decimals` and `width`.

        Returns:
            The table's rows.

        Example:
            db.report("ablation", runs="first")
            db.report("pivot", rows="model", columns="dataset", baseline="policy=full", cells=True)
            print(db.report("pivot", format="latex", caption="Accuracy"))
        """
        if show_sql and format:
            raise InputError("`format` has no effect with `show_sql`. Leave one of them out.")
        request, metrics = _request(table, runs, metrics, {"by": by, "risks": risks} | options)
        format = checked_format(format)
        with request.opened(caught_up(self._database), metrics) as context:
            tables = request.tables(context, [format] if format else [], table if callable(table) else None)
        if show_sql:
            return "\n".join(f"-- {each.name}\n{each.sql}" for each in tables)
        return frame_or_text(tables, format)

    def write_report(
        self,
        out: PathLike,
        table: str | Function | None = None,
        runs: Names = (),
        *,
        format: str | None = None,
        metrics: Metrics | None = None,
        **options: Any,
    ) -> list[Path]:
        """Write a table, a figure or the whole report, as `seerdb report --out` does.

        Args:
            out: A table's file, such as "main.tex"; a figure's .pdf, .png or .svg; or a folder, which gets every
                table in every format, the plots and an index page.
            table: The table or figure. Default: for a file each method's main table, and for a folder all.
            runs: Only these runs, by name or glob.
            format: "table", "md", "latex", "csv", "json" or "html". Default: that of the file's suffix.
            metrics: Further columns by name, each a function of the predictions and the answers.
            **options: As for `report`, with `by` and `risks`.

        Returns:
            The files that were written.

        Example:
            db.write_report("report/")
            db.write_report("tables/main.tex", "pivot", rows="model", caption="Accuracy")
            db.write_report("sweep.pdf", "sweep", runs="first")
        """
        request, metrics = _request(table, runs, metrics, options)
        database, path, function = caught_up(self._database), Path(out), table if callable(table) else None
        if _is_folder(os.fspath(out), is_one_table=bool(table or format)):
            return _write_folder(database, request, metrics, function, path, checked_format(format))
        if not format and path.suffix.lower() in FIGURE_SUFFIXES:
            return [_write_figure(database, request, metrics, path)]
        format = checked_format(format, path) or "table"
        with request.opened(database, metrics) as context:
            tables = request.tables(context, [format], function)
        return [write_tables(tables, format, path)]

    def tables(self) -> "pd.DataFrame":
        """The tables that `report` knows, as `seerdb report --list` names them.

        Returns:
            A row for each, with its `name`, the `method` whose runs it is about (or "any"), and its `title`.

        Example:
            db.tables().query("method == 'seer'")
        """
        import pandas as pd

        from seerdb.reports.tables import catalog

        with catalog.reporting(self._database) if self._database.exists() else nullcontext() as context:
            rows = [(spec.name, spec.method or "any", spec.title) for spec in catalog.all_tables(context).values()]
        return pd.DataFrame(rows, columns=["name", "method", "title"])

    def summary(self, runs: Names = (), experiment: PathLike | None = None) -> str:
        """What `seerdb run` prints at its end: the main table of each method among the runs.

        Args:
            runs: Names or globs. Default: all runs.
            experiment: An experiment file, whose `table` is given in their place if it has one.

        Returns:
            The tables with their notes, as text for a terminal.

        Example:
            print(db.summary("first"))
        """
        from seerdb.experiments.experiment_file import table_of
        from seerdb.reports.tables import catalog

        if experiment and (options := table_of(Path(experiment))):
            return self.report(runs=options.pop("runs", runs), format="table", **options)
        with catalog.reporting(caught_up(self._database), listed(runs)) as context:
            tables = catalog.main_tables(context)
        return frame_or_text(tables, "table")

    def paper(self, file: PathLike, *, out: PathLike | None = None) -> list[Path]:
        """Rebuild a paper's tables, figures and numbers.tex, as `seerdb paper` does.

        Args:
            file: A YAML file that names the tables, figures and numbers.
            out: A folder, in place of the file's `out`.

        Returns:
            All of the paper's files, changed or not.

        Example:
            db.paper("paper.yaml")
        """
        from seerdb.reports.paper import build_paper, read_paper

        paper = read_paper(Path(file))
        if out:
            paper = replace(paper, folder=Path(out))
        files = build_paper(caught_up(self._database), paper)
        changed = [path.name for path, has_changed in files.items() if has_changed]
        log.info(f"Built the paper's files in {paper.folder}. Changed: {first_few(changed, 10) or 'none'}.")
        return list(files)


def _request(
    table: str | Function | None, runs: Names, metrics: Metrics | None, options: dict[str, Any]
) -> tuple["TableRequest", Metrics]:
    """With all of the user's own metrics. `metric` may be a list: of seerdb's, or of the user's."""
    from seerdb.reports.tables.benchmarks import is_built_in, own_metrics
    from seerdb.reports.tables.request import table_request

    given = {"table": None if callable(table) else table, "runs": listed(runs)} | options
    metrics = metrics or {}
    if isinstance(named := given.get("metric"), list | tuple) and not any(map(is_built_in, named)):
        given["metric"], metrics = None, {**own_metrics(named), **metrics}
    return table_request(given), metrics


def _is_folder(out: str, is_one_table: bool) -> bool:
    """A whole report may go to a name such as paper.v2. One table's file may have any suffix, given its format."""
    suffix = Path(out).suffix.lower()
    if not suffix or out.endswith(("/", os.sep)) or Path(out).is_dir():
        return True
    return not is_one_table and suffix not in (*SUFFIXES.values(), *FIGURE_SUFFIXES, *_OTHER_FILE_SUFFIXES)


def _write_figure(database: Database, request: "TableRequest", metrics: Metrics, path: Path) -> Path:
    from seerdb.reports.plots.catalog import figure_file, figure_names

    with request.opened(database, metrics) as context:
        if not request.table:
            raise InputError(f"{path} holds one figure. Name it: {', '.join(figure_names(context))}.")
        request.refuse_what_no_figure_takes()
        content = figure_file(context, request.table, path.suffix.lower()[1:], request.width, request.names)
    return write_file(path, content)


def _write_folder(
    database: Database,
    request: "TableRequest",
    metrics: Metrics,
    function: Function | None,
    folder: Path,
    format: str | None,
) -> list[Path]:
    from seerdb.reports.folder import left_from_earlier, remove_outdated, write_folder
    from seerdb.reports.plots.catalog import report_plots
    from seerdb.reports.tables import catalog
    from seerdb.reports.tables.request import INDEX

    formats, is_whole = [format] if format else list(SUFFIXES), not request.table and not function
    request.share(f"names.{old}" for old in request.names)  # with the plots, which are drawn last
    with request.opened(database, metrics) as context:
        if is_whole:
            tables = request.every_table(context, [*formats, INDEX] if "html" in formats else formats)
        else:
            tables = request.tables(context, formats, function)
        methods = {name: spec.method for name, spec in catalog.known_tables(context).items()}
        plots = report_plots(context, request.width, request.names)

    # The database is free while the plots are drawn.
    written = write_folder(tables, folder, formats, plots, methods, once_drawn=request.refuse_unused_by_all)
    log.info(f"Wrote {len(written)} files to {folder}")
    if removed := remove_outdated(folder, context.every_run):
        log.info(f"Removed {len(removed)} that an earlier report wrote of runs since deleted: {first_few(removed)}")
    if is_whole and (left := left_from_earlier(folder, written, methods, plots)):
        log.warning(f"{len(left)} files in {folder} are not from this report, and may be outdated: {first_few(left)}")
    return written
