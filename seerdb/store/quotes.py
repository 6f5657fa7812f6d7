"""Numbers quoted from other work. Those of one file stand under one name, and are replaced or deleted together."""

from collections.abc import Sequence

from seerdb.core.errors import unknown
from seerdb.core.quotes import Quote
from seerdb.store.database import Database
from seerdb.store.sql import Connection


def stored_quotes(connection: Connection, name: str | None = None) -> list[Quote]:
    query = f"SELECT {', '.join(Quote._fields)} FROM _reported WHERE name = coalesce(?, name) ORDER BY name, position"
    return [Quote(*row) for row in connection.execute(query, [name]).fetchall()]


def save_quotes(database: Database, name: str, quotes: Sequence[Quote]) -> list[Quote]:
    """Returns those that had the name before."""
    with database.open_to_write(recount=False) as connection:
        earlier = stored_quotes(connection, name)
        connection.execute("DELETE FROM _reported WHERE name = ?", [name])
        columns = [list(range(len(quotes))), *map(list, zip(*quotes, strict=True))]
        connection.execute(f"INSERT INTO _reported SELECT ?{', unnest(?)' * len(columns)}", [name, *columns])
    return earlier


def delete_quotes(database: Database, name: str) -> None:
    known = [row["name"] for row in database.rows("SELECT DISTINCT name FROM _reported")]
    if name not in known:
        raise unknown("file of reported numbers", name, known, "None has been added with `seerdb add reported`.")
    with database.open_to_write(recount=False) as connection:
        connection.execute("DELETE FROM _reported WHERE name = ?", [name])
