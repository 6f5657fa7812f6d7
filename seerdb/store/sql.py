"""The text of seerdb's views and macros, and small helpers for writing SQL."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import takewhile
from typing import Any

import duckdb
import pyarrow as pa

from seerdb.core.relations import FAMILIES, INVERSE
from seerdb.queries import DECISIONS, MUCH_READ, ORDER, QUERIES

Connection = duckdb.DuckDBPyConnection
# The public views need neither setting. They are for private views, and for what users' own SQL adds.
# DuckDB 1.5 can wait for ever on a UNION ALL whose result fills this buffer. It is a limit, and reserves nothing.
FETCH_WHOLE = "SET streaming_buffer_size = '1TB'"
# In 1.5 this optimizer crashes on `QUALIFY row_number() OVER (...) = 1` above a BETWEEN, and has given wrong rows.
SAFE_SETTINGS = f"{FETCH_WHOLE}; SET disabled_optimizers = 'top_n_window_elimination'"


@cache
def queries() -> dict[str, str]:
    """The scripts by name, in the order to run them."""
    scripts = {"relations": _relations()}
    for name in ORDER:
        text = (QUERIES / f"{name}.sql").read_text(encoding="utf-8")
        scripts[name] = _decision_views(_view_of(name), text) if name in DECISIONS else text
        if name == DECISIONS[-1]:
            union = " UNION ALL BY NAME ".join(f"FROM _all{_view_of(each)}" for each in DECISIONS)
            scripts[name] += _private_view("_all_built_in_decisions", union)
    return scripts


def _view_of(name: str) -> str:
    return "_" + name.replace("/", "_")


def _decision_views(view: str, query: str) -> str:
    return _private_view(f"_all{view}", query) + _private_view(view, f"FROM _kept('_all{view}')")


def _private_view(name: str, query: str) -> str:
    return f"CREATE OR REPLACE VIEW {name} AS\n{query};\nCOMMENT ON VIEW {name} IS 'Private. Decisions of built-in methods.';\n"


def defined_in(scripts: Iterable[str]) -> set[str]:
    """The names of the views and macros."""
    return set(re.findall(r"CREATE OR REPLACE (?:VIEW|MACRO) (\w+)", "".join(scripts)))


def _relations() -> str:
    inverses = " ".join(f"WHEN {literal(relation)} THEN {literal(inverse)}" for relation, inverse in INVERSE.items())
    return (
        f"CREATE OR REPLACE MACRO inverse_relation(relation) AS CASE relation {inverses} END;\n"
        f"CREATE OR REPLACE MACRO _is_family(family) AS family IN ({', '.join(map(literal, FAMILIES))});\n"
    )


def literal(text: str) -> str:
    """Text as a SQL string, for the few places that take no parameter."""
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def runs_hidden(connection: Connection, names: Iterable[str]) -> Iterator[None]:
    """Within it, this connection's views lack these runs: a temporary view comes before the table of its name."""
    [(catalog,)] = connection.execute("SELECT current_database()").fetchall()
    table = f"{identifier(catalog)}.main._runs"
    connection.execute(f"CREATE TEMP VIEW _runs AS FROM {table} WHERE run NOT IN ({', '.join(map(literal, names))})")
    try:
        yield
    finally:
        connection.execute("DROP VIEW temp._runs")


@contextmanager
def computed_once(connection: Connection) -> Iterator[None]:
    """Within it, temporary tables stand for the views that are read most. So `runs_hidden` must not be used."""
    for view in MUCH_READ:
        connection.execute(f"CREATE TEMP TABLE {view} AS FROM {view}")
    yield
    for view in MUCH_READ:
        connection.execute(f"DROP TABLE temp.{view}")


@cache
def _connection() -> Connection:
    """A private in-memory DuckDB with seerdb's macros."""
    connection = duckdb.connect()
    for script in takewhile(lambda script: " VIEW " not in script, queries().values()):
        connection.execute(script)
    return connection


def query_tables(
    sql: str, parameters: Sequence[Any] | dict[str, Any], tables: Mapping[str, pa.Table] | None = None
) -> pa.Table:
    """Run SQL over values that are already at hand, with no database."""
    with _connection().cursor() as cursor:  # its own, since callers may be on several threads
        for name, table in (tables or {}).items():
            cursor.register(name, table)
        return cursor.execute(sql, parameters).to_arrow_table()
