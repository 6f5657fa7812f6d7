"""Filling the views' slots with the users' SQL that a file holds. Nothing here needs a plug-in's code."""

from collections.abc import Iterable

from seerdb.core.errors import InputError
from seerdb.store.plugin_sql import SLOTS, Plugin, check, rows_query
from seerdb.store.sql import Connection, queries

_DECISIONS_OF = {"method": "_decisions_of_methods", "policy": "_decisions_of_policies"}
_METHODS_IN_USE = """
    SELECT
        'method' AS kind, min(provenance ->> '$.plugin.reference') AS name, provenance ->> '$.plugin.digest' AS digest,
        any_value(provenance -> '$.plugin.sql')::VARCHAR[] AS sql
    FROM _runs WHERE digest IS NOT NULL GROUP BY digest
"""


def stored_plugins(connection: Connection) -> list[Plugin]:
    return [Plugin(*row) for row in connection.execute("FROM _plugins ORDER BY kind, name, digest").fetchall()]


def follow_runs(connection: Connection) -> None:
    """After runs were stored or deleted: hold the SQL of just those methods that they use."""
    statements = (
        f"DELETE FROM _plugins WHERE kind = 'method' AND digest NOT IN (SELECT digest FROM ({_METHODS_IN_USE}))",
        f"INSERT INTO _plugins BY NAME FROM ({_METHODS_IN_USE}) ANTI JOIN _plugins USING (digest)",
    )
    if sum(connection.execute(statement).fetchall()[0][0] for statement in statements):
        fill_slots(connection)


def fill_slots(connection: Connection) -> None:
    """SQL that this seerdb cannot bind is set aside, so that it breaks no view."""
    for kind, slot in SLOTS.items():
        working = []
        for plugin in stored_plugins(connection):
            if plugin.kind == kind and not plugin.problem:
                try:
                    check(connection, plugin)
                    working.append(plugin)
                except InputError as error:
                    set_problem(connection, plugin, str(error).removeprefix(f"{plugin.label}: "))
        if working:
            connection.execute(f"CREATE OR REPLACE VIEW {slot} AS {slot_query(connection, kind, working)}")
            connection.execute(f"COMMENT ON VIEW {slot} IS 'Private. The rows of users'' SQL.'")
        else:
            connection.execute(_when_empty(slot))


def _when_empty(slot: str) -> str:
    script = "".join(queries().values())
    start = script.index(f"CREATE OR REPLACE VIEW {slot} AS")
    return script[start : script.index(";", script.index("COMMENT ON", start))]


def slot_query(connection: Connection, kind: str, plugins: Iterable[Plugin]) -> str:
    rows = " UNION ALL ".join(f"({rows_query(connection, plugin)})" for plugin in plugins)
    return f"WITH _rows AS ({rows}) FROM {_DECISIONS_OF[kind]}('_rows')" if kind in _DECISIONS_OF else rows


def set_problem(connection: Connection, plugin: Plugin, problem: str | None) -> None:
    connection.execute("UPDATE _plugins SET problem = ? WHERE digest = ?", [problem, plugin.digest])
