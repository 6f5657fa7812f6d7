"""The text of seerdb's views and macros."""

from functools import cache

import duckdb

from seerdb.core.relations import FAMILIES, INVERSE
from seerdb.queries import ORDER, QUERIES

Connection = duckdb.DuckDBPyConnection


@cache
def queries() -> dict[str, str]:
    """The scripts by name, in the order to run them."""
    return {"relations": _relations()} | {name: (QUERIES / f"{name}.sql").read_text(encoding="utf-8") for name in ORDER}


def _relations() -> str:
    inverses = " ".join(f"WHEN {literal(relation)} THEN {literal(inverse)}" for relation, inverse in INVERSE.items())
    return (
        f"CREATE OR REPLACE MACRO inverse_relation(relation) AS CASE relation {inverses} END;\n"
        f"CREATE OR REPLACE MACRO _is_family(family) AS family IN ({', '.join(map(literal, FAMILIES))});\n"
    )


def literal(text: str) -> str:
    """Text as a SQL string, for the few places that take no parameter."""
    return "'" + text.replace("'", "''") + "'"
