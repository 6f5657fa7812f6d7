"""Users' SQL as a part of the database: what it may read, its views, checking its rows, and adding or setting it aside."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import duckdb

from seerdb.core.errors import InputError, first_few, first_line, unknown
from seerdb.store.sql import Connection, defined_in, literal, queries, runs_hidden

if TYPE_CHECKING:
    from seerdb.store.database import Database

# By kind, the private view that holds the rows of all such plug-ins.
_VIEWS = {"method": "_plugin_method_decisions", "policy": "_plugin_policy_decisions", "risk": "_plugin_risks"}
_DECISIONS_OF = {"method": "_decisions_of_methods", "policy": "_decisions_of_policies"}
_COLUMNS = {
    "method": ("run", "sample_id", "policy", "prediction"),
    "policy": ("run", "sample_id", "prediction"),
    "risk": ("run", "sample_id", "value"),
    "table": (),
}
_OF_ROLES = {"steps", "step_answers", "option_scores", "option_spellings", "evidence_views"}
_OF_ITS_OWN_RUNS = {"runs", "boxes", *_OF_ROLES}  # for a method
_WITHOUT_ADDITIONS = {"decisions", "risks", "run_samples"}  # for a policy or a risk
_LABELS = {"sample_labels", "audit_labels", "audit_agreement"}
_GENERATORS = {"unnest", "range", "generate_series", "json_each", "json_tree"}
_UNREPEATABLE = {"random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "now", "today", "current_date"}
_GOLD = {"answer", "correct", "baseline_correct", "subject_bbox", "object_bbox"}
_METHODS_IN_USE = """
    SELECT
        'method' AS kind, min(provenance ->> '$.plugin.reference') AS name, provenance ->> '$.plugin.digest' AS digest,
        any_value(provenance -> '$.plugin.sql')::VARCHAR[] AS sql
    FROM _runs WHERE digest IS NOT NULL GROUP BY digest
"""


@dataclass(frozen=True)
class Plugin:
    kind: str
    name: str
    digest: str
    sql: Sequence[str]
    problem: str | None = None

    @property
    def label(self) -> str:
        return f"{self.kind.capitalize()} '{self.name}'"


def check(connection: Connection, plugin: Plugin) -> None:
    """Refuse SQL that is wrong whatever rows it meets."""
    try:
        for sql in plugin.sql:
            _check_reads(connection, plugin, sql)
            described = connection.execute(f"DESCRIBE {_scoped(connection, plugin, sql)}").fetchall()
            if absent := [name for name in _COLUMNS[plugin.kind] if name not in {row[0].lower() for row in described}]:
                raise InputError(
                    f"its SQL gives no column `{absent[0]}`. It must give {', '.join(_COLUMNS[plugin.kind])}."
                )
    except duckdb.Error as error:
        raise InputError(f"{plugin.label}: its SQL is not valid ({_cause(error)}). Correct it.") from None
    except InputError as error:
        raise InputError(f"{plugin.label}: {error}") from None


def _cause(error: duckdb.Error) -> str:
    """Without the lines that quote the SQL, which seerdb has set within its own."""
    text = str(error).partition("\nLINE ")[0].removeprefix("Invalid Input Error: ")
    return " ".join(text.split()).rstrip(".") or first_line(error)


def _rows_query(connection: Connection, plugin: Plugin) -> str:
    """Its rows by `run_id` and `position`. Running it raises an error if they cannot be right."""
    if plugin.kind == "risk":
        rows = _scoped(connection, plugin, plugin.sql[0])
        given = f"SELECT run, sample_id::VARCHAR AS sample_id, {literal(plugin.name)} AS risk, value::DOUBLE AS value FROM ({rows})"
        return f"WITH _given AS ({given}) FROM _checked_risks('_given')"
    if (rotations := _rotations_of(connection, plugin)) is None:
        return f"WITH _given AS ({_answers(connection, plugin)}) FROM _checked_answers('_given')"
    each = (f"SELECT *, {by} AS rotation FROM ({_answers(connection, plugin, by)})" for by in range(rotations + 1))
    rotated = f"_rotated AS ({' UNION ALL '.join(each)}), _given AS (FROM _with_circular('_rotated'))"
    return f"WITH {rotated} FROM _checked_answers('_given')"


def _answers(connection: Connection, plugin: Plugin, rotation: int | None = None) -> str:
    parts = [f"({_scoped(connection, plugin, sql, rotation)})" for sql in plugin.sql]
    parts.append("(SELECT NULL::VARCHAR AS source, NULL::VARCHAR AS reason WHERE false)")
    policy, runs = ("policy::VARCHAR", _runs_of(plugin)) if plugin.kind == "method" else (literal(plugin.name), "true")
    columns = ", ".join(f"{name}::VARCHAR AS {name}" for name in ("run", "sample_id", "source", "prediction", "reason"))
    return f"SELECT {columns}, {policy} AS policy FROM ({' UNION ALL BY NAME '.join(parts)}) WHERE {runs}"


def _rotations_of(connection: Connection, plugin: Plugin) -> int | None:
    """None unless it is the method of runs with the circular control."""
    query = f"SELECT max((provenance ->> '$.plugin.rotations')::INTEGER) FROM _runs WHERE {_runs_of(plugin)}"
    return connection.execute(query).fetchall()[0][0]


def oracle_note(connection: Connection, plugin: Plugin) -> str | None:
    """If it names a column that gives the answer away. A choice's `relation` does, and a risk sees only statements."""
    gold = _GOLD | (set() if plugin.kind == "risk" else {"relation"})
    nodes = (node for sql in plugin.sql for node in _parts(connection, sql) if "column_names" in node)
    read = min(gold & {node["column_names"][-1].lower() for node in nodes}, default=None)
    if read is None:
        return None
    return f"{plugin.label} reads `{read}`, which can give the gold answer away, so it may be an oracle."


def _runs_of(method: Plugin) -> str:
    return f"run IN (SELECT run FROM _runs WHERE (provenance ->> '$.plugin.digest') = {literal(method.digest)})"


def _scoped(connection: Connection, plugin: Plugin, sql: str, rotation: int | None = None) -> str:
    """The query, with the views that it names standing for the rows that it is to see: of one `rotation`, if that is given."""
    read = {node["table_name"].lower() for node in _parts(connection, sql) if node.get("type") == "BASE_TABLE"}
    scopes = []
    if plugin.kind == "method":
        rows = {view: f"FROM main.{view} WHERE {_runs_of(plugin)}" for view in read & _OF_ITS_OWN_RUNS}
        if rotation is not None:
            for view in read & _OF_ROLES:
                rows[view] = (
                    f"SELECT * REPLACE (_unrotated(role) AS role) {rows[view]} AND _rotation_of(role) = {rotation}"
                )
            if "samples" in read:
                rotated = f"options[{rotation + 1}:] || options[:{rotation}]"
                rows["samples"] = f"SELECT * REPLACE ({rotated} AS options) FROM main.samples"
        scopes = [f"{view} AS ({query})" for view, query in sorted(rows.items())]
    elif plugin.kind != "table":
        scopes = [f"{view} AS (FROM _own_{view})" for view in sorted(read & _WITHOUT_ADDITIONS)]
    query = f"SELECT * FROM {_as_subquery(sql)}"
    return f"WITH {', '.join(scopes)} {query}" if scopes else query


def _as_subquery(sql: str) -> str:
    """One statement in brackets, less its closing semicolon."""
    data = sql.encode()
    for start, _ in reversed(duckdb.tokenize(sql)):
        if data[start : start + 1] != b";":
            break
        data = data[:start]
    return f"(\n{data.decode()}\n)"


def _check_reads(connection: Connection, plugin: Plugin, sql: str) -> None:
    """It must give the same rows on any machine and under any later seerdb, and must not read its own."""
    parts = list(_parts(connection, sql))
    allowed = _readable(plugin.kind)
    own = {entry["key"].lower() for node in parts for entry in node.get("cte_map", {}).get("map", [])}
    for node in parts:
        if node.get("type") == "BASE_TABLE":
            name = ".".join(filter(None, [node["catalog_name"], node["schema_name"], node["table_name"]])).lower()
            known = allowed | own
        elif node.get("type") == "TABLE_FUNCTION":
            name, known = node["function"]["function_name"].lower(), allowed | _GENERATORS
        elif node.get("function_name", "").lower() in _UNREPEATABLE:
            raise InputError(
                f"its SQL calls {node['function_name']}(), so its numbers would change. For chance, use hash(sample_id)."
            )
        else:
            continue
        if name not in known:
            views = connection.execute("SELECT view_name FROM duckdb_views() WHERE NOT internal").fetchall()
            choices = allowed & {view for (view,) in views}
            if name in _readable("table"):
                why = (
                    "whose labels can give the gold answer away"
                    if name in _LABELS
                    else "which is made from its own rows"
                )
                raise InputError(f"its SQL reads `{name}`, {why}. It may read {', '.join(sorted(choices))}.")
            raise InputError(f"its SQL may read only seerdb's public views. {unknown('view', name, choices)}")


def _readable(kind: str) -> set[str]:
    names: set[str] = set()
    for script in queries().values():
        if _VIEWS.get(kind) in defined_in([script]):
            break
        names |= defined_in([script])
    return {name for name in names if not name.startswith("_")} | (set() if kind == "method" else _WITHOUT_ADDITIONS)


def _parts(connection: Connection, sql: str) -> Iterator[dict[str, Any]]:
    """Every node of the query's syntax tree."""
    tree = json.loads(connection.execute("SELECT json_serialize_sql(?::VARCHAR)", [sql]).fetchall()[0][0])
    if tree.get("error_type") == "parser":
        line = sql.count("\n", 0, int(tree.get("position", 0))) + 1
        raise InputError(f"its SQL is not valid (line {line}: {tree['error_message']}). Correct it.")
    if len(tree.get("statements", ())) != 1:
        raise InputError("its SQL must be one SELECT. Name its parts with WITH, and give a PIVOT its IN list.")
    unvisited = [tree]
    while unvisited:
        if isinstance(node := unvisited.pop(), dict):
            yield node
            unvisited += node.values()
        elif isinstance(node, list):
            unvisited += node


def stored_plugins(connection: Connection) -> list[Plugin]:
    return [Plugin(*row) for row in connection.execute("FROM _plugins ORDER BY kind, name, digest").fetchall()]


def follow_runs(connection: Connection) -> None:
    """After runs were stored or deleted: hold the SQL of just those methods that they use."""
    statements = (
        f"DELETE FROM _plugins WHERE kind = 'method' AND digest NOT IN (SELECT digest FROM ({_METHODS_IN_USE}))",
        f"INSERT INTO _plugins BY NAME FROM ({_METHODS_IN_USE}) ANTI JOIN _plugins USING (digest)",
    )
    if sum(connection.execute(statement).fetchall()[0][0] for statement in statements):
        rebuild_plugin_views(connection)


def rebuild_plugin_views(connection: Connection) -> None:
    """From the SQL that the file holds, and never from a plug-in's code. What cannot be bound is set aside, and breaks no view."""
    for kind, view in _VIEWS.items():
        working = []
        for plugin in stored_plugins(connection):
            if plugin.kind == kind and not plugin.problem:
                try:
                    check(connection, plugin)
                    working.append(plugin)
                except InputError as error:
                    _set_problem(connection, plugin, str(error).removeprefix(f"{plugin.label}: "))
        if working:
            connection.execute(f"CREATE OR REPLACE VIEW {view} AS {_view_query(connection, kind, working)}")
            connection.execute(f"COMMENT ON VIEW {view} IS 'Private. The rows of users'' SQL.'")
        else:
            connection.execute(_when_empty(view))


def _when_empty(view: str) -> str:
    script = "".join(queries().values())
    start = script.index(f"CREATE OR REPLACE VIEW {view} AS")
    return script[start : script.index(";", script.index("COMMENT ON", start))]


def _view_query(connection: Connection, kind: str, plugins: Iterable[Plugin]) -> str:
    rows = " UNION ALL ".join(f"({_rows_query(connection, plugin)})" for plugin in plugins)
    return f"WITH _rows AS ({rows}) FROM {_DECISIONS_OF[kind]}('_rows')" if kind in _DECISIONS_OF else rows


def _set_problem(connection: Connection, plugin: Plugin, problem: str | None) -> None:
    connection.execute("UPDATE _plugins SET problem = ? WHERE digest = ?", [problem, plugin.digest])


def _problem_of(connection: Connection, plugin: Plugin) -> str | None:
    """Run it on all that is stored, to find what would make its numbers wrong.

    A failure would end a transaction, so the connection must be in none.
    """
    try:
        check(connection, plugin)
        if plugin.kind in _VIEWS:
            connection.execute(
                f"SELECT count(COLUMNS(*)) FROM ({_view_query(connection, plugin.kind, [plugin])})"
            ).fetchall()
            return _undeclared(connection, plugin) or _rests_on_other_runs(connection, plugin)
    except InputError as error:
        return str(error).removeprefix(f"{plugin.label}: ")
    except duckdb.Error as error:
        return f"its SQL fails ({_cause(error)}). Correct it."
    return None


def _undeclared(connection: Connection, plugin: Plugin) -> str | None:
    """A misspelt baseline would be wrong on every sample, and make any gain look large."""
    if plugin.kind != "method":
        return None
    query = f"""
        WITH given AS (
            SELECT run_id, list(DISTINCT policy ORDER BY policy) AS policies FROM ({_rows_query(connection, plugin)}) GROUP BY ALL
        )
        SELECT run, unnest([provenance ->> '$.plugin.policy', provenance ->> '$.plugin.baseline']), coalesce(policies, [])
        FROM _runs LEFT JOIN given USING (run_id) SEMI JOIN (FROM _completion WHERE finished > 0) USING (run_id)
        WHERE (provenance ->> '$.plugin.digest') = ? ORDER BY run
    """
    for run, declared, policies in connection.execute(query, [plugin.digest]).fetchall():
        if declared not in policies:
            return (
                f"it names '{declared}' as its `policy` or `baseline`, and run '{run}' has no row of that; it has "
                f"{first_few(policies, 8) or 'none'}. Name a policy of its SQL or, with no SQL, a role."
            )
    return None


def _rests_on_other_runs(connection: Connection, plugin: Plugin) -> str | None:
    """An average over all runs would move a run's numbers when another is made. A few subsets of the runs show it."""
    number = "value" if plugin.kind == "risk" else "hash(policy, prediction) % 1009"
    query = f"""
        SELECT run, fsum(term), fsum(abs(term))
        FROM (SELECT run_id, ({number})::DOUBLE * (1 + hash(position) % 997)::DOUBLE AS term FROM ({_rows_query(connection, plugin)}))
        JOIN _runs USING (run_id) GROUP BY run, created_at ORDER BY created_at, run
    """

    def totals() -> dict[str, tuple[float, float]]:
        return {run: (total, size) for run, total, size in connection.execute(query).fetchall()}

    together, every = totals(), {run for (run,) in connection.execute("SELECT run FROM _runs").fetchall()}
    runs = tuple(together)
    for subset in dict.fromkeys((runs[-1:], runs[:1], runs[::2], runs[1::2])):
        if subset and every - set(subset):
            with runs_hidden(connection, every - set(subset)):
                apart = totals()
            for run in subset:
                if run not in apart or abs(apart[run][0] - together[run][0]) > 1e-10 * together[run][1]:
                    return (
                        f"its SQL gives other rows for run '{run}' when other runs are left out. Take each average, rank "
                        "and join within a run (PARTITION BY run, GROUP BY run, USING (run, sample_id)), and break every tie."
                    )
    return None


def _remedy(plugin: Plugin) -> str:
    if plugin.kind == "method":
        return "Then resume its runs, which computes nothing again; or delete them."
    return f"Then add it again; or `seerdb delete {plugin.kind} {plugin.name}`."


def failing_plugin(connection: Connection) -> str | None:
    """After a query has failed: the message for a plug-in that fails on rows stored since it was last tried."""
    try:
        plugins = stored_plugins(connection)
    except duckdb.Error:
        return None
    for plugin in plugins:
        if not plugin.problem and (problem := _problem_of(connection, plugin)):
            return f"{plugin.label}: {problem} {_remedy(plugin)} `seerdb check` sets it aside meanwhile."
    return None


def save_plugin(database: "Database", plugin: Plugin) -> str:
    """Try it, then store it in place of any of its name. Returns `added`, `replaced` or `unchanged`."""
    with database.open_to_read() as connection:
        if problem := _problem_of(connection, plugin):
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
            found = [(each, _problem_of(connection, each)) for each in plugins if each.kind in kinds]
        if changed := [(each, problem) for each, problem in found if bool(problem) != bool(each.problem)]:
            with database.open_to_write(recount=False) as connection:
                for each, problem in changed:
                    _set_problem(connection, each, problem)
                rebuild_plugin_views(connection)
    with database.open_to_read() as connection:
        return [each for each in stored_plugins(connection) if each.problem]


def set_aside_message(plugin: Plugin) -> str:
    return f"{plugin.label} is set aside: {plugin.problem} {_remedy(plugin)}"
