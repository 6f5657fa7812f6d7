"""Adding and removing users' SQL, and setting aside any that fails, so that the rest of the file stays usable."""

from typing import TYPE_CHECKING

from seerdb.core.errors import InputError, unknown
from seerdb.store.plugin_sql import (
    Plugin,
    problem_of,
    rebuild_plugin_views,
    remedy,
    set_problem,
    stored_plugins,
)

if TYPE_CHECKING:
    from seerdb.store.database import Database


def save_plugin(database: "Database", plugin: Plugin) -> str:
    """Try it, then store it in place of any of its name. Returns `added`, `replaced` or `unchanged`."""
    with database.open_to_read() as connection:
        if problem := problem_of(connection, plugin):
            raise InputError(f"{plugin.label}: {problem} Nothing was changed.")
        earlier = [each for each in stored_plugins(connection) if (each.kind, each.name) == (plugin.kind, plugin.name)]
    if earlier == [plugin]:
        return "unchanged"
    with database.open_to_write(recount=False) as connection:
        connection.execute("DELETE FROM _plugins WHERE kind = ? AND name = ?", [plugin.kind, plugin.name])
        connection.execute(
            "INSERT INTO _plugins VALUES (?, ?, ?, ?, NULL)", [plugin.kind, plugin.name, plugin.digest, plugin.sql]
        )
        rebuild_plugin_views(connection)
    return "replaced" if earlier else "added"


def delete_plugin(database: "Database", kind: str, name: str) -> None:
    names = [row["name"] for row in database.rows("SELECT name FROM _plugins WHERE kind = ?", [kind])]
    if name not in names:
        raise unknown(kind, name, names, f"None has been added with `seerdb add {kind}`.")
    with database.open_to_write(recount=False) as connection:
        connection.execute("DELETE FROM _plugins WHERE kind = ? AND name = ?", [kind, name])
        rebuild_plugin_views(connection)


def settle(database: "Database") -> list[Plugin]:
    """Try each plug-in on what is stored now. Returns those that are set aside."""
    for kinds in (["method"], ["policy", "risk"]):  # the others read the methods' rows
        with database.open_to_read() as connection:
            if not (plugins := stored_plugins(connection)):
                return []
            found = [(each, problem_of(connection, each)) for each in plugins if each.kind in kinds]
        if changed := [(each, problem) for each, problem in found if bool(problem) != bool(each.problem)]:
            with database.open_to_write(recount=False) as connection:
                for each, problem in changed:
                    set_problem(connection, each, problem)
                rebuild_plugin_views(connection)
    with database.open_to_read() as connection:
        return [each for each in stored_plugins(connection) if each.problem]


def set_aside_message(plugin: Plugin) -> str:
    return f"{plugin.label} is set aside: {plugin.problem} {remedy(plugin)}"
