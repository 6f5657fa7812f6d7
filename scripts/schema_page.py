"""Print docs/schema.md from the comments in a new database."""

import tempfile
from pathlib import Path

from seerdb.store.database import Database

_INTRODUCTION = """\
# Schema

`make docs` generates this page from the `COMMENT`s in the database. These views and macros are stored in the file,
so plain `duckdb` can query them. Names that start with an underscore are private and may change.
"""
_MACROS = """
    SELECT function_name || '(' || array_to_string(parameters, ', ') || ')' AS call, comment FROM duckdb_functions()
    WHERE function_type = 'table_macro' AND comment IS NOT NULL AND NOT internal ORDER BY call
"""
_VIEWS = "SELECT view_name, comment FROM duckdb_views() WHERE NOT internal AND view_name[1] <> '_' ORDER BY view_name"
_COLUMNS = "SELECT column_name, data_type, comment FROM duckdb_columns() WHERE table_name = ? ORDER BY column_index"


def schema_page(database: Database) -> str:
    lines = [_INTRODUCTION, "## Table macros\n", "| Macro | Gives |", "| --- | --- |"]
    with database.open_to_read() as connection:
        lines += [f"| `{call}` | {comment} |" for call, comment in connection.execute(_MACROS).fetchall()]
        for view, comment in connection.execute(_VIEWS).fetchall():
            lines += [f"\n## `{view}`\n", f"{comment}\n", "| Column | Type | Meaning |", "| --- | --- | --- |"]
            lines += [
                f"| `{name}` | {kind} | {text} |"
                for name, kind, text in connection.execute(_COLUMNS, [view]).fetchall()
            ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        empty = Database(Path(folder) / "schema.duckdb")
        with empty.open_to_write():
            pass
        print(schema_page(empty), end="")
