"""The figures of the chosen runs, with the colours and names of their database."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from matplotlib.figure import Figure

from seerdb.core.errors import InputError, unknown
from seerdb.core.extensions import in_users_code
from seerdb.reports.base import built_in_reports
from seerdb.reports.context import Context, NotApplicable, TableSpec
from seerdb.reports.plots.figures import PRINT_DPI, Drawing, Plot, Sheet, check_figure_format, drawn, saved
from seerdb.reports.plots.panels import PAGE_HEIGHT, WIDTHS
from seerdb.reports.plots.runs import PLOTS
from seerdb.reports.render.table import Width
from seerdb.reports.tables import catalog

log = logging.getLogger("seerdb")


def figure_names(context: Context) -> list[str]:
    return list(_plots(context))


def report_plots(
    context: Context, width: Width | None = None, names: Mapping[str, str] | None = None
) -> dict[str, Plot]:
    """For `write_folder`: every plot with all that it needs of the database, which may then be closed."""
    sheet, specs = _sheet(context, width, names), catalog.known_tables(context)
    return {name: _prepared(context, plot, sheet, specs) for name, plot in _plots(context).items()}


def figure_file(
    context: Context, name: str, suffix: str, width: Width | None = None, names: Mapping[str, str] | None = None
) -> bytes:
    check_figure_format(suffix)
    return saved(figure(context, name, width, names), suffix, PRINT_DPI)


def figure(context: Context, name: str, width: Width | None = None, names: Mapping[str, str] | None = None) -> Figure:
    if width is not None and width not in WIDTHS:
        raise unknown("width", width, WIDTHS)
    plots, specs = _plots(context), catalog.known_tables(context)
    if not (plot := plots.get(name) or plots.get(name.replace("-", "_"))):
        raise unknown("figure", name, plots)
    source, draw = plot
    if source not in specs:
        raise InputError(f"Figure '{name}' is drawn from a table that is absent. {unknown('table', source, specs)}")
    if not context.of_method(method := specs[source].method):
        raise NotApplicable(f"Figure '{name}' is about {f'{method} runs' if method else 'runs'}, and none is chosen.")
    tables = {source: context.build(specs[source])}
    if isinstance(draw, Drawing):
        for other in draw.beside:
            with suppress(NotApplicable):
                tables[other] = context.build(specs[other])
    if not tables[source].rows:
        raise NotApplicable(f"Figure '{name}' has nothing to show yet: table '{source}' has no rows for these runs.")
    if isinstance(draw, Drawing):
        made = drawn(_prepared(context, plot, _sheet(context, width, names), specs), tables)
    else:
        with in_users_code(f"Figure '{name}'", "while it was drawn"):
            made = drawn(plot, tables)
            if width:
                made.set_size_inches(WIDTHS[width], made.get_figheight() * WIDTHS[width] / made.get_figwidth())
    if made.get_figheight() > PAGE_HEIGHT + 0.01:
        log.warning(f"Figure '{name}' is {made.get_figheight():.1f} inches tall. Choose fewer runs to fit a page.")
    return made


def _plots(context: Context) -> dict[str, Plot]:
    """A user's plot keeps its name, even if seerdb has one of that name too."""
    reports = built_in_reports() | catalog.reports_of(context)
    return PLOTS | {name: plot for report in reports.values() for name, plot in report.plots().items()}


def _sheet(context: Context, width: Width | None, names: Mapping[str, str] | None) -> Sheet:
    """Models are numbered as they first ran, so neither a choice of runs nor a later run changes a colour."""
    context.used.add("width")
    query = "SELECT model FROM _runs GROUP BY model ORDER BY min(created_at), model"
    models = [row["model"] for row in context.rows(query)]
    return Sheet(width, names or {}, {run.run: run for run in context.runs}, models, context.choices)


def _prepared(context: Context, plot: Plot, sheet: Sheet, specs: Mapping[str, TableSpec]) -> Plot:
    source, draw = plot
    if not isinstance(draw, Drawing):
        return plot
    if draw.bands and context.of_method(specs[source].method):
        sheet = replace(sheet, tables={"bands": draw.bands(context)})
    return source, replace(draw, sheet=sheet)
