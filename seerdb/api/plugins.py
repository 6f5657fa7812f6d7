"""Adding a user's policy, risk or table to a database. It then holds for every run there, with no model."""

import logging
import os
import re
from pathlib import Path

from seerdb.api.arguments import PathLike
from seerdb.api.base import Subject
from seerdb.core.errors import InputError, first_few, unknown
from seerdb.core.extensions import is_extension, load_extension
from seerdb.core.hashing import digest
from seerdb.datasets.files.text import read_text
from seerdb.store.database import Database
from seerdb.store.flush import caught_up
from seerdb.store.plugins import Plugin, oracle_note, save_plugin

log = logging.getLogger("seerdb")

KINDS = ("policy", "risk", "table")
_RUNS_WITH = {
    "policy": "SELECT DISTINCT run FROM decisions WHERE policy = ? AND prediction IS NOT NULL ORDER BY run",
    "risk": "SELECT DISTINCT run FROM risks WHERE risk = ? ORDER BY run",
}


class AddedName(str):
    """The name of what was added. Its `message` says what happened."""

    message: str


class Plugins(Subject):
    def add(self, kind: str, sql: PathLike, *, name: str | None = None) -> AddedName:
        """Store or replace a policy, a risk or a table of your own, as `seerdb add` does.

        Args:
            kind: "policy", whose SQL gives run, sample_id and prediction; "risk", whose SQL gives run, sample_id and
                value; or "table", with any SQL.
            sql: A .sql file, a query's text, or the "module:NAME" or entry point of either.
            name: Its name. Default: the file's.

        Returns:
            Its name.

        Example:
            db.add("policy", "SELECT run, sample_id, options[1] AS prediction FROM run_samples", name="first_option")
        """
        if kind not in KINDS:
            raise unknown("kind", kind, KINDS)
        default_name, text = _name_and_sql(kind, sql)
        name = _checked_name(kind, name or default_name)
        added = AddedName(name)
        added.message = _save(caught_up(self._database), Plugin(kind, name, digest([kind, name, text]), [text]))
        return added


def _save(database: Database, plugin: Plugin) -> str:
    """Returns a line that says what happened."""
    from seerdb.reports.context import Context
    from seerdb.reports.tables.own import stored_table

    with database.open_to_read() as connection:
        if plugin.kind == "table" and (context := Context(connection)).runs:
            context.build(stored_table(plugin))  # one that cannot be built is refused
    saved = f"{plugin.label}: {save_plugin(database, plugin)}"
    if plugin.kind == "table":
        return f"{saved}."
    with database.open_to_read() as connection:
        if note := oracle_note(connection, plugin):
            log.warning(note)
    if runs := [row["run"] for row in database.rows(_RUNS_WITH[plugin.kind], [plugin.name])]:
        return f"{saved}; it applies to {first_few(runs)}."
    lack = "no value for a sample of a RECAP run" if plugin.kind == "risk" else "no prediction for any finished sample"
    log.warning(f"{plugin.label} gives {lack} yet.")
    return f"{saved}."


def _name_and_sql(kind: str, source: PathLike) -> tuple[str | None, str]:
    """From a file, from the text itself, or from either of those under a name."""
    if isinstance(source, str) and not source.lower().endswith(".sql"):
        if re.search(r"\b(select|from)\s", source, re.IGNORECASE):
            return None, source
        if is_extension(kind, source):
            if not isinstance(found := load_extension(kind, source), str | os.PathLike):
                advice = f" A function needs no adding: seerdb report {source}" if kind == "table" else ""
                raise InputError(f"The {kind} '{source}' must be a query's text, or the path of a .sql file.{advice}")
            return re.split("[:.]", source)[-1].lower(), _name_and_sql(kind, found)[1]
    return Path(source).stem.lower().replace("-", "_"), read_text(Path(source)).replace("\r\n", "\n")


def _checked_name(kind: str, name: str | None) -> str:
    from seerdb.reports.base import built_in_reports
    from seerdb.reports.tables import catalog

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
