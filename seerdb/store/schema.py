"""Bringing a database's tables, views and comments up to this version."""

import hashlib
from functools import cache
from importlib import resources

import duckdb

from seerdb.store.plugins import rebuild_plugin_views
from seerdb.store.sql import Connection, defined_in, identifier, literal, queries
from seerdb.store.tallies import recount


@cache
def migrations() -> list[str]:
    """The scripts in order. A database at version N has had the first N."""
    files = sorted(resources.files("seerdb.migrations").iterdir(), key=lambda file: file.name)
    return [file.read_text(encoding="utf-8") for file in files if file.name.endswith(".sql")]


def _column_comments_text() -> str:
    return resources.files("seerdb.queries").joinpath("columns.yaml").read_text(encoding="utf-8")


def column_comments() -> dict[str, str]:
    import yaml

    return yaml.safe_load(_column_comments_text())


@cache
def queries_digest() -> str:
    return hashlib.sha256("".join([*queries().values(), _column_comments_text()]).encode()).hexdigest()


def stored_state(connection: Connection) -> tuple[int, str] | None:
    """The file's schema version and the digest of its views, or None if seerdb did not make it."""
    try:
        return next(iter(connection.execute("SELECT schema_version, queries_digest FROM _seerdb").fetchall()), None)
    except (duckdb.CatalogException, duckdb.BinderException):
        return None


def stored_version(connection: Connection) -> int:
    return connection.execute("SELECT schema_version FROM _seerdb").fetchall()[0][0]


def upgrade(connection: Connection, from_version: int) -> None:
    """Migrate and recreate the views in one transaction, so that a crash leaves the old version whole."""
    connection.begin()
    for script in migrations()[from_version:]:
        connection.execute(script)
    for script in queries().values():
        connection.execute(script)
    recount(connection)
    _drop_former_views(connection)
    rebuild_plugin_views(connection)
    _comment_columns(connection)
    connection.execute("CREATE TABLE IF NOT EXISTS _seerdb (schema_version INTEGER, queries_digest VARCHAR)")
    connection.execute("DELETE FROM _seerdb")
    connection.execute("INSERT INTO _seerdb VALUES (?, ?)", [len(migrations()), queries_digest()])
    connection.commit()
    connection.execute("CHECKPOINT")


def _drop_former_views(connection: Connection) -> None:
    """Only seerdb's private ones: a public view never goes, and users may have stored their own."""
    query = (
        "SELECT view_name FROM duckdb_views() WHERE starts_with(view_name, '_') AND starts_with(comment, 'Private. ')"
    )
    for view in {name for (name,) in connection.execute(query).fetchall()} - defined_in(queries().values()):
        connection.execute(f"DROP VIEW {identifier(view)}")


def _comment_columns(connection: Connection) -> None:
    comments = column_comments()
    ours = "".join(queries().values())
    columns = connection.execute(
        "SELECT table_name, column_name FROM duckdb_columns() WHERE NOT internal AND NOT starts_with(table_name, '_')"
    ).fetchall()
    for view, column in columns:
        comment = comments.get(f"{view}.{column}", comments.get(column))
        if comment and f"VIEW {view} AS" in ours:
            connection.execute(f"COMMENT ON COLUMN {view}.{identifier(column)} IS {literal(comment)}")
