"""Keeping `_waiting` and `_tallies` true to the steps and results, in the transaction that changes those."""

from collections.abc import Sequence

from seerdb.store.sql import Connection

# What each table must hold. These read every step and result.
_COUNTED = {
    "_waiting": "SELECT run_id, position, role, request FROM _steps ANTI JOIN _results USING (request)",
    "_tallies": """
        SELECT
            run_id, count(*), count(r.request), count(CASE WHEN paid_by = run_id THEN 1 END), count(bad),
            sum(if(is_scan, 0, coalesce(low, 0))), sum(if(is_scan, coalesce(low, 0), 0))
        FROM (SELECT run_id, request, bool_or(_is_scan(role)) AS is_scan FROM _steps GROUP BY ALL) t
        LEFT JOIN (
            SELECT
                request, paid_by, CASE WHEN _is_impossible(nll) THEN 1 END AS bad,
                _low_vote(_option_mass(logprobs, option_logprobs)) AS low
            FROM _results
        ) r ON r.request = t.request
        GROUP BY run_id
    """,
}
TABLES = tuple(_COUNTED)


def recount(connection: Connection, run_ids: Sequence[int] | None = None) -> None:
    """From the rows themselves: of these runs, or else of all."""
    chosen = "true" if run_ids is None else f"run_id IN ({', '.join(map(str, run_ids))})"
    for table, query in _COUNTED.items():
        connection.execute(f"DELETE FROM {table} WHERE {chosen}; INSERT INTO {table} FROM ({query}) WHERE {chosen}")


def has_drifted(connection: Connection) -> bool:
    """As after rows were changed with plain DuckDB."""
    differences = """
        WITH stored AS (FROM {}), counted AS ({})
        FROM ((FROM stored EXCEPT ALL FROM counted) UNION ALL (FROM counted EXCEPT ALL FROM stored)) LIMIT 1
    """
    pairs = {"_waiting": _COUNTED["_waiting"], "_run_tallies": _COUNTED["_tallies"]}
    return any(connection.execute(differences.format(*pair)).fetchall() for pair in pairs.items())


def follow_flush(connection: Connection, has_answered: bool) -> None:
    """From the flush's temporary tables: `moved` steps, `new_results`, and results that were `answered` before.

    The steps of a request that had no result are all in `_waiting`, so new work never reads `_steps`.
    """
    connection.execute("""
        CREATE OR REPLACE TEMP TABLE waited AS
        SELECT rowid AS place, * FROM _waiting
        WHERE request IN (SELECT request FROM moved UNION ALL SELECT request FROM new_results)
    """)
    connection.execute(_NEW_WORK)
    if has_answered:
        connection.execute(_REUSED_WORK)
    connection.execute("""
        DELETE FROM _waiting WHERE rowid IN (
            SELECT place FROM waited SEMI JOIN new_results USING (request)
            UNION ALL
            SELECT place FROM waited SEMI JOIN moved USING (run_id, position, role, request)
        );
        INSERT INTO _waiting
        SELECT run_id, position, role, request FROM moved
        ANTI JOIN (SELECT request FROM answered UNION ALL SELECT request FROM new_results) USING (request)
        WHERE change > 0 ORDER BY run_id, position;
    """)


_NEW_WORK = """
    INSERT INTO _tallies
    SELECT
        run_id, sum(is_used::INTEGER - was_used::INTEGER), count(r.request),
        count(CASE WHEN paid_by = run_id THEN 1 END), count(CASE WHEN _is_impossible(nll) THEN 1 END),
        sum(if(is_scan, 0, _low_vote(mass))), sum(if(is_scan, _low_vote(mass), 0))
    FROM (
        SELECT run_id, request, bool_or(is_old) AS was_used, sum(change) > 0 AS is_used, bool_or(_is_scan(role)) AS is_scan
        FROM (
            SELECT run_id, request, role, 1 AS change, true AS is_old FROM waited
            UNION ALL
            SELECT run_id, request, role, change, false FROM moved ANTI JOIN answered USING (request)
        )
        GROUP BY ALL
    ) t
    LEFT JOIN new_results r ON r.request = CASE WHEN is_used THEN t.request END
    GROUP BY run_id
"""

_REUSED_WORK = """
    INSERT INTO _tallies
    WITH changes AS (
        SELECT run_id, request, sum(change) AS change, bool_or(_is_scan(role)) AS is_scan
        FROM moved SEMI JOIN answered USING (request) GROUP BY ALL
    ),
    uses AS (SELECT run_id, request, count(*) AS steps FROM _steps SEMI JOIN changes USING (run_id, request) GROUP BY ALL),
    differences AS (
        SELECT run_id, request, is_scan, sign(coalesce(steps, 0)) - sign(coalesce(steps, 0) - change) AS difference
        FROM changes LEFT JOIN uses USING (run_id, request)
    )
    SELECT
        run_id, sum(difference), sum(difference),
        sum(if(paid_by = run_id, difference, 0)), sum(if(_is_impossible(nll), difference, 0)),
        sum(if(is_scan, 0, difference * _low_vote(mass))), sum(if(is_scan, difference * _low_vote(mass), 0))
    FROM differences JOIN answered USING (request)
    GROUP BY run_id
"""
