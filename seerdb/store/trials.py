"""Trying a user's SQL on all that is stored, to find what would make its numbers wrong."""

import duckdb

from seerdb.core.errors import InputError, first_few
from seerdb.store.plugin_sql import SLOTS, Plugin, cause, check, rows_query
from seerdb.store.slots import slot_query, stored_plugins
from seerdb.store.sql import Connection, runs_hidden


def problem_of(connection: Connection, plugin: Plugin) -> str | None:
    """Run it on all that is stored. A failure would end a transaction, so the connection must be in none."""
    try:
        check(connection, plugin)
        if plugin.kind in SLOTS:
            connection.execute(
                f"SELECT count(COLUMNS(*)) FROM ({slot_query(connection, plugin.kind, [plugin])})"
            ).fetchall()
            return _undeclared(connection, plugin) or _rests_on_other_runs(connection, plugin)
    except InputError as error:
        return str(error).removeprefix(f"{plugin.label}: ")
    except duckdb.Error as error:
        return f"its SQL fails ({cause(error)}). Correct it."
    return None


def _undeclared(connection: Connection, plugin: Plugin) -> str | None:
    """A misspelt baseline would be wrong on every sample, and make any gain look large."""
    query = f"""
        WITH given AS (
            SELECT run_id, list(DISTINCT policy ORDER BY policy) AS policies FROM ({rows_query(connection, plugin)}) GROUP BY ALL
        )
        SELECT run, unnest([provenance ->> '$.plugin.policy', provenance ->> '$.plugin.baseline']), coalesce(policies, [])
        FROM _runs LEFT JOIN given USING (run_id) SEMI JOIN (FROM _completion WHERE finished > 0) USING (run_id)
        WHERE (provenance ->> '$.plugin.digest') = ? ORDER BY run
    """
    for run, declared, policies in (
        connection.execute(query, [plugin.digest]).fetchall() if plugin.kind == "method" else []
    ):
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
        FROM (SELECT run_id, ({number})::DOUBLE * (1 + hash(position) % 997)::DOUBLE AS term FROM ({rows_query(connection, plugin)}))
        JOIN _runs USING (run_id) GROUP BY run, created_at ORDER BY created_at, run
    """

    def totals() -> dict[str, tuple[float, float]]:
        return {run: (total, size) for run, total, size in connection.execute(query).fetchall()}

    together, every = totals(), {run for (run,) in connection.execute("SELECT run FROM _runs").fetchall()}
    runs = tuple(together)
    for kept in dict.fromkeys((runs[-1:], runs[:1], runs[::2], runs[1::2])):
        if kept and every - set(kept):
            with runs_hidden(connection, every - set(kept)):
                apart = totals()
            for run in kept:
                if run not in apart or abs(apart[run][0] - together[run][0]) > 1e-10 * together[run][1]:
                    return (
                        f"its SQL gives other rows for run '{run}' when other runs are left out. Take each average, rank "
                        "and join within a run (PARTITION BY run, GROUP BY run, USING (run, sample_id)), and break every tie."
                    )
    return None


def remedy(plugin: Plugin) -> str:
    if plugin.kind == "method":
        return "Then resume its runs, which computes nothing again; or delete them."
    return f"Then add it again; or `seerdb delete {plugin.kind} {plugin.name}`."


def culprit(connection: Connection) -> str | None:
    """After a query has failed: the message for a plug-in that fails on rows stored since it was last tried."""
    try:
        plugins = stored_plugins(connection)
    except duckdb.Error:
        return None
    for plugin in plugins:
        if not plugin.problem and (problem := problem_of(connection, plugin)):
            return f"{plugin.label}: {problem} {remedy(plugin)} `seerdb check` sets it aside meanwhile."
    return None
