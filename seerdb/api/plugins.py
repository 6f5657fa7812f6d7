"""Adding a user's policy, risk or table to a database, which then holds for every run there, or numbers quoted from papers."""

import difflib
import logging
import os
import re
from pathlib import Path

from seerdb.api.arguments import PathLike
from seerdb.api.base import Subject
from seerdb.core.errors import InputError, first_few, unknown
from seerdb.core.extensions import is_extension, load_extension
from seerdb.core.hashing import digest
from seerdb.core.quotes import Quote, citation_key, comparable
from seerdb.core.tags import checked_text
from seerdb.datasets.files.text import read_text, with_encoding
from seerdb.store.database import Database
from seerdb.store.flush import caught_up
from seerdb.store.plugins import Plugin, oracle_note, save_plugin
from seerdb.store.quotes import save_quotes

log = logging.getLogger("seerdb")

KINDS = ("policy", "risk", "table")
_RUNS_WITH = {
    "policy": "SELECT DISTINCT run FROM decisions WHERE policy = ? AND prediction IS NOT NULL ORDER BY run",
    "risk": "SELECT DISTINCT run FROM risks WHERE risk = ? ORDER BY run",
}
_DATASET_NAMES = "SELECT unnest([dataset, summary ->> '$.benchmark.title']) AS name FROM _datasets"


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

    def add_reported(
        self, file: PathLike, *, name: str | None = None, shares: bool = False, encoding: str | None = None
    ) -> AddedName:
        """Store or replace numbers quoted from papers, for the main table, as `seerdb add reported` does.

        Args:
            file: A table with the columns model, dataset, score and source, and optionally metric. A source of one
                word is a citation key.
            name: What its numbers are replaced and deleted by. Default: the file's name, without its suffix.
            shares: The scores are between 0 and 1, and not in percent.
            encoding: Of a file that is not Unicode, such as "cp1252".

        Returns:
            Its name.

        Example:
            Path("papers.csv").write_text("model,dataset,score,source\\nGPT-4o,demo,61.2,hurst2024gpt\\n")
            db.add_reported("papers.csv")
        """
        from seerdb.datasets.quoted_scores import read_quotes

        with with_encoding(encoding):
            quotes = read_quotes(Path(file), shares)
        added, database = AddedName(checked_text("name", name or Path(file).stem)), self._database
        added.message = f"Reported numbers '{added}': {_changes(save_quotes(database, str(added), quotes), quotes)}."
        if keys := list(dict.fromkeys(filter(None, (citation_key(quote.source) for quote in quotes)))):
            added.message += f" LaTeX will cite {first_few(keys, 6)}."
        _tell_of_absent_datasets(database, quotes)
        return added


def _changes(earlier: list[Quote], quotes: list[Quote]) -> str:
    before, after = ({quote.subject: quote.score for quote in own} for own in (earlier, quotes))
    counts = {
        "added": len(after.keys() - before.keys()),
        "corrected": sum(before[each] != after[each] for each in before.keys() & after.keys()),
        "removed": len(before.keys() - after.keys()),
        "unchanged": len(before.items() & after.items()),
    }
    return ", ".join(f"{count:,} {change}" for change, count in counts.items() if count)


def _tell_of_absent_datasets(database: Database, quotes: list[Quote]) -> None:
    names = [row["name"] for row in database.rows(_DATASET_NAMES) if row["name"]]
    known = set(map(comparable, names))
    for dataset in dict.fromkeys(quote.dataset for quote in quotes if comparable(quote.dataset) not in known):
        nearest = "".join(f" Did you mean '{name}'?" for name in difflib.get_close_matches(dataset, names, n=1))
        log.warning(f"No dataset is called '{dataset}'. Its numbers are kept, and show once it has a run.{nearest}")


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
