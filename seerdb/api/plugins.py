"""Adding a user's policy, risk or table to a database. It then holds for every run there, with no model."""

import logging
import os
import re
from pathlib import Path

from seerdb.core.errors import InputError, first_few, unknown
from seerdb.core.extensions import is_extension, load_extension
from seerdb.core.hashing import digest
from seerdb.datasets.files.encodings import read_text
from seerdb.reports.base import built_in_reports
from seerdb.reports.context import Context
from seerdb.reports.tables import catalog
from seerdb.reports.tables.own import stored_table
from seerdb.store.database import Database
from seerdb.store.plugin_sql import Plugin, oracle_note
from seerdb.store.plugins import save_plugin

log = logging.getLogger("seerdb")

KINDS = ("policy", "risk", "table")
_RUNS_WITH = {
    "policy": "SELECT DISTINCT run FROM decisions WHERE policy = ? AND prediction IS NOT NULL ORDER BY run",
    "risk": "SELECT DISTINCT run FROM risks WHERE risk = ? ORDER BY run",
}


def add_sql(database: Database, kind: str, source: str | os.PathLike[str], name: str | None = None) -> tuple[str, str]:
    """Returns its name, and a line that says what happened."""
    if kind not in KINDS:
        raise unknown("kind", kind, KINDS)
    default, sql = _found(kind, source)
    name = _checked_name(kind, name or default)
    plugin = Plugin(kind, name, digest([kind, name, sql]), [sql])
    with database.open_to_read() as connection:
        if kind == "table" and (context := Context(connection)).runs:
            context.build(stored_table(plugin))
    said = f"{plugin.label}: {save_plugin(database, plugin)}"
    if kind == "table":
        return name, f"{said}."
    with database.open_to_read() as connection:
        if note := oracle_note(connection, plugin):
            log.warning(note)
    runs = [row["run"] for row in database.rows(_RUNS_WITH[kind], [name])]
    if not runs:
        needs = "no value for a sample of a RECAP run" if kind == "risk" else "no prediction for any finished sample"
        log.warning(f"{plugin.label} gives {needs} yet.")
    return name, f"{said}; it applies to {first_few(runs)}." if runs else f"{said}."


def _found(kind: str, source: str | os.PathLike[str]) -> tuple[str | None, str]:
    """Its default name and its SQL: from a file, from the text itself, or from either of those under a name."""
    if isinstance(source, str) and not source.lower().endswith(".sql"):
        if re.search(r"\b(select|from)\s", source, re.IGNORECASE):
            return None, source
        if is_extension(kind, source):
            if not isinstance(found := load_extension(kind, source), str | os.PathLike):
                advice = f" A function needs no adding: seerdb report {source}" * (kind == "table")
                raise InputError(f"The {kind} '{source}' must be a query's text, or the path of a .sql file.{advice}")
            return re.split("[:.]", source)[-1].lower(), _found(kind, found)[1]
    return Path(source).stem.lower().replace("-", "_"), read_text(Path(source)).replace("\r\n", "\n")


def _checked_name(kind: str, name: str | None) -> str:
    if not name or not re.fullmatch(r"[a-z][a-z0-9_]{0,59}", name):
        raise InputError(
            f"Give the {kind} a --name of lower-case letters, digits and underscores, starting with a letter."
        )
    reports = built_in_reports().values()
    taken = {
        "policy": {policy for report in reports for policy in report.policies},
        "risk": {"rice_recap_selector", *(risk for report in reports for risk in report.risks)},
        "table": {"index", *catalog.TABLES},
    }
    if name in taken[kind]:
        raise InputError(f"seerdb has a {kind} named '{name}'. Give yours another --name.")
    return name
