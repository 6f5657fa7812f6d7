"""Moving the spool into the database. Every statement is idempotent, so a crash at any point only repeats work."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from seerdb.core.errors import SeerdbError
from seerdb.store import tallies
from seerdb.store.database import PATIENCE, Database, private_copy
from seerdb.store.plugins import follow_runs
from seerdb.store.results import ResultIndex, stored_results
from seerdb.store.spool import Spool
from seerdb.store.sql import Connection

_MOST_BYTES = 8 << 20  # of spool files in one transaction, which bounds memory after a long lock-out


def flush(database: Database, patience: float = PATIENCE, index: ResultIndex | None = None) -> None:
    """Store all that any process has spooled. Raises DatabaseBusy while another connection holds the file.

    With `index`, new work is stored without reading the results that are there.
    """
    spool = Spool(database)
    more = bool(spool.files())
    while more:
        with database.open_to_write(patience, recount=False, is_small=index is not None) as connection:
            waiting = spool.files()
            files = _first_batch(waiting)
            runs, plans, results, labels, sample_labels = (
                spool.read(files, kind) for kind in ("runs", "plans", "results", "annotations", "sample_labels")
            )
            if runs:
                _store_runs(connection, runs)
            if plans or results:
                _store_work(connection, plans, results, index)
            if labels:
                _store_labels(connection, labels)
            if sample_labels:
                _store_sample_labels(connection, sample_labels)
            # Delete under the lock and oldest first, so that no process can replay an old plan over a newer one.
            connection.commit()
            for file in files:
                file.unlink(missing_ok=True)
            connection.begin()
        more = len(files) < len(waiting)


def _first_batch(waiting: list[Path]) -> list[Path]:
    size = 0
    for count, file in enumerate(waiting, 1):
        size += file.stat().st_size
        if size >= _MOST_BYTES:
            return waiting[:count]
    return waiting


def flush_if_free(database: Database) -> None:
    """Store what a stopped or locked-out run left, if the file can be written now."""
    if database.exists():
        with suppress(SeerdbError):
            flush(database, patience=0)


def caught_up(database: Database) -> Database:
    """For commands that read: the database with all that is spooled by now, even where that cannot be stored."""
    spooled = Spool(database).files()
    flush_if_free(database)
    return _WithSpool(database, spooled) if any(file.exists() for file in spooled) else database


class _WithSpool(Database):
    """In a read-only folder, or while another reader holds the file, the spool is flushed into a copy."""

    def __init__(self, database: Database, spooled: list[Path]) -> None:
        super().__init__(database.path)
        self._spooled = spooled

    @contextmanager
    def open_to_read(self, patience: float = PATIENCE) -> Iterator[Connection]:
        with super().open_to_read(patience) as connection:  # no flush can move a file while this is open
            if not (unstored := [file for file in self._spooled if file.exists()]):
                yield connection
                return
            copy = private_copy(self, unstored)
            flush(copy)
            with copy.open_to_read(patience) as complete:
                yield complete


def _newest(rows: pa.Table, *key: str) -> pa.Table:
    """The last row of each key."""
    identities = zip(*(rows[name].to_pylist() for name in key), strict=True)
    places = {identity: place for place, identity in enumerate(identities)}
    return rows.take(sorted(places.values()))


def _standing(results: pa.Table) -> pa.Table:
    """Each request's first answer, or else its last failure."""
    answers: dict[str, int] = {}
    failures: dict[str, int] = {}
    for place, (request, error) in enumerate(
        zip(results["request"].to_pylist(), results["error"].to_pylist(), strict=True)
    ):
        if error is None:
            answers.setdefault(request, place)
        else:
            failures[request] = place
    return results.take(sorted((failures | answers).values()))


def _store_runs(connection: Connection, runs: pa.Table) -> None:
    connection.register("spooled", _newest(runs, "run_id"))
    connection.execute("""
        DELETE FROM _runs WHERE run_id IN (SELECT run_id FROM spooled);
        INSERT INTO _runs BY NAME FROM spooled;
    """)
    follow_runs(connection)


def _store_work(connection: Connection, plans: pa.Table, results: pa.Table, index: ResultIndex | None) -> None:
    connection.execute("""
        CREATE TEMP TABLE moved (run_id BIGINT, position INTEGER, role VARCHAR, request UUID, change INTEGER);
        CREATE TEMP TABLE answered (request UUID, paid_by BIGINT, nll DOUBLE[], mass DOUBLE);
        CREATE TEMP TABLE new_results (request UUID, paid_by BIGINT, nll DOUBLE[], mass DOUBLE);
    """)
    keys = set(results["request"].to_pylist())
    if plans:
        _store_plans(connection, plans)
        moved = connection.execute("SELECT replace(request::VARCHAR, '-', '') FROM moved").fetchall()
        keys.update(key for (key,) in moved)
    has_answered = _find_answered(connection, keys, index)
    if results:
        _store_results(connection, results, has_answered)
    if keys:
        tallies.follow_flush(connection, has_answered)


def _store_plans(connection: Connection, plans: pa.Table) -> None:
    """A sample's newest plan replaces its stored one. Steps that stay the same are not written again."""
    connection.register("spooled", _newest(plans, "run_id", "position"))
    connection.execute("""
        CREATE TEMP TABLE new_plans AS FROM spooled SEMI JOIN _runs USING (run_id);

        CREATE TEMP TABLE new_steps AS
        SELECT * REPLACE (request::UUID AS request), hash(options, reading, rule) AS named  -- which may change while the request stays
        FROM (SELECT run_id, position, unnest(steps, max_depth := 2) FROM new_plans);

        CREATE TEMP TABLE old_steps AS
        SELECT _steps.rowid AS place, run_id, position, role, request, hash(options, reading, rule) AS named
        FROM _steps SEMI JOIN new_plans USING (run_id, position);

        INSERT INTO moved
        SELECT run_id, position, role, request, sum(change)
        FROM (SELECT *, 1 AS change FROM new_steps UNION ALL BY NAME SELECT *, -1 AS change FROM old_steps)
        GROUP BY ALL HAVING sum(change) <> 0;

        -- Another tool's grading was of the replies that the run had then.
        DELETE FROM _gradings WHERE run_id IN (SELECT run_id FROM moved WHERE role = 'answer');
        DELETE FROM _verdicts WHERE run_id IN (SELECT run_id FROM moved WHERE role = 'answer');

        DELETE FROM _steps
        WHERE rowid IN (SELECT place FROM old_steps ANTI JOIN new_steps USING (run_id, position, role, request, named));

        INSERT INTO _steps BY NAME
        SELECT * EXCLUDE (named) FROM new_steps ANTI JOIN old_steps USING (run_id, position, role, request, named)
        ORDER BY run_id, position, role;

        DELETE FROM _plans USING new_plans n WHERE _plans.run_id = n.run_id AND _plans.position = n.position;
        INSERT INTO _plans BY NAME SELECT * EXCLUDE (steps) FROM new_plans ORDER BY run_id, position;
    """)


def _find_answered(connection: Connection, keys: Collection[str], index: ResultIndex | None) -> bool:
    """Note those that have a result already, and say whether any has."""
    blocks: dict[str, int] = {}
    if index:
        index.catch_up(connection)
        keys = blocks = index.likely(keys)
    columns = "key, paid_by, nll, _option_mass(logprobs, option_logprobs)"
    if not keys or not (found := stored_results(connection, columns, keys, blocks.values())):
        return False
    connection.register("found", found).execute("INSERT INTO answered FROM found")
    return True


def _store_results(connection: Connection, results: pa.Table, has_answered: bool) -> None:
    """The first answer to a request stands. A failure is kept only until there is an answer."""
    connection.register("spooled", _standing(results))
    connection.execute("""
        CREATE TEMP TABLE attempts AS
        SELECT * REPLACE (request::UUID AS request), _option_nlls(logprobs, option_logprobs, option_lengths) AS nll FROM spooled;
        DELETE FROM _failures WHERE request IN (SELECT request FROM attempts);
    """)
    if has_answered:
        # Two processes answered one request differently. The loser's boxes rest on an answer that is not stored,
        # so its plans are made stale, and it plans again from the stored one.
        connection.execute("""
            UPDATE _runs SET plan_version = plan_version + 1
            WHERE run_id IN (
                SELECT a.paid_by FROM (FROM attempts SEMI JOIN answered USING (request)) a JOIN _results r USING (request)
                WHERE error IS NULL AND (a.logprobs IS DISTINCT FROM r.logprobs OR a.reply IS DISTINCT FROM r.reply)
            );
            DELETE FROM attempts WHERE request IN (SELECT request FROM answered);
        """)
    if results["error"].null_count < results.num_rows:
        connection.execute(
            "INSERT INTO _failures SELECT request, error, computed_at FROM attempts WHERE error IS NOT NULL"
        )
    connection.execute("""
        INSERT INTO _results BY NAME
        SELECT * EXCLUDE (error), best_option(nll) AS best, nll_margin(nll) AS margin FROM attempts WHERE error IS NULL;
        INSERT INTO new_results SELECT request, paid_by, nll, _option_mass(logprobs, option_logprobs) FROM attempts WHERE error IS NULL;
    """)


def _store_labels(connection: Connection, labels: pa.Table) -> None:
    connection.register("spooled", _newest(labels, "run_id", "kind", "key"))
    connection.execute("""
        CREATE TEMP TABLE new_annotations AS FROM spooled SEMI JOIN _runs USING (run_id);
        DELETE FROM _annotations a USING new_annotations n WHERE (a.run_id, a.kind, a.key) = (n.run_id, n.kind, n.key);
        INSERT INTO _annotations BY NAME FROM new_annotations WHERE value IS NOT NULL;
    """)


def _store_sample_labels(connection: Connection, labels: pa.Table) -> None:
    connection.register("spooled", _newest(labels, "dataset_id", "sample_id", "key"))
    connection.execute("""
        CREATE OR REPLACE TEMP TABLE passed AS FROM _passed_on('spooled');
        DELETE FROM _sample_labels l USING passed n WHERE l.dataset_id = n.dataset_id AND l.sample_id = n.sample_id AND l.key = n.key;
        INSERT INTO _sample_labels BY NAME FROM passed SEMI JOIN _samples USING (dataset_id, sample_id) WHERE value IS NOT NULL;
    """)
