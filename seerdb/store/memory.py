"""A private in-memory DuckDB with seerdb's macros, for SQL over values that are already at hand."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import takewhile
from typing import Any

import duckdb
import pyarrow as pa

from seerdb.store.sql import Connection, queries


@cache
def _connection() -> Connection:
    connection = duckdb.connect()
    for script in takewhile(lambda script: " VIEW " not in script, queries().values()):
        connection.execute(script)
    return connection


def query_tables(
    sql: str, parameters: Sequence[Any] | dict[str, Any], tables: Mapping[str, pa.Table] | None = None
) -> pa.Table:
    with _connection().cursor() as cursor:  # its own, since callers may be on several threads
        for name, table in (tables or {}).items():
            cursor.register(name, table)
        return cursor.execute(sql, parameters).to_arrow_table()
