"""Numbers quoted from other work. Those of one file stand under one name, and are replaced or deleted together."""

from collections.abc import Sequence

from seerdb.core.errors import InputError, unknown
from seerdb.core.quotes import Quote
from seerdb.store.database import Database
from seerdb.store.sql import Connection


def stored_quotes(connection: Connection, name: str | None = None, table: str = "_reported") -> list[Quote]:
    query = f"SELECT {', '.join(Quote._fields)} FROM {table} WHERE name = coalesce(?, name) ORDER BY name, position"
    return [Quote(*row) for row in connection.execute(query, [name]).fetchall()]


def save_quotes(database: Database, name: str, quotes: Sequence[Quote]) -> list[Quote]:
    """Returns those that had the name before."""
    with database.open_to_write(recount=False) as connection:
        earlier = stored_quotes(connection, name)
        connection.execute("DELETE FROM _reported WHERE name = ?", [name])
        others = {quote.subject: quote.score for quote in stored_quotes(connection)}
        if clash := next((quote for quote in quotes if others.get(quote.subject, quote.score) != quote.score), None):
            raise InputError(
                f"{clash.source} is already quoted with {others[clash.subject]:g} for {clash.model} on {clash.dataset}, "
                "under another name, which `seerdb sql 'FROM reported'` shows. Give that --name to replace its numbers."
            )
        insert_quotes(connection, name, quotes)
    return earlier


def insert_quotes(connection: Connection, name: str, quotes: Sequence[Quote]) -> None:
    columns = [list(range(len(quotes))), *map(list, zip(*quotes, strict=True))]
    connection.execute(f"INSERT INTO _reported SELECT ?, {', '.join('unnest(?)' for _ in columns)}", [name, *columns])


def delete_quotes(database: Database, name: str) -> None:
    known = [row["name"] for row in database.rows("SELECT DISTINCT name FROM _reported")]
    if name not in known:
        raise unknown("file of reported numbers", name, known, "None has been added with `seerdb add reported`.")
    with database.open_to_write(recount=False) as connection:
        connection.execute("DELETE FROM _reported WHERE name = ?", [name])
