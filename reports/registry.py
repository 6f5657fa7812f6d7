"""Finding the Report of a run's method."""

import inspect
import logging
from functools import cache

from seerdb.core.errors import InputError
from seerdb.core.extensions import blamed, load_extension
from seerdb.methods.registry import METHODS, find_method
from seerdb.reports.base import Report

log = logging.getLogger("seerdb")


def report_of(reference: str) -> Report:
    """The default one where a user's method is absent: its runs hold all that their numbers need."""
    if reference in METHODS:
        return built_in_reports()[reference]
    try:
        declared = find_method(reference).kind.report
    except InputError:
        return Report()
    try:
        return _made(reference, declared)
    except InputError as error:
        log.warning(f"{error} Its runs are shown in the default way.")
        return Report()


@cache
def built_in_reports() -> dict[str, Report]:
    return {name: _made(name, entry.kind.report) for name, entry in METHODS.items()}


def _made(reference: str, declared: type | str | None) -> Report:
    kind = load_extension("report", declared) if isinstance(declared, str) else declared or Report
    if not (inspect.isclass(kind) and issubclass(kind, Report)):
        raise InputError(f"The `report` of method '{reference}' is not a subclass of seerdb.Report.")
    with blamed(f"Method '{reference}'", "while making its report"):
        return kind()
