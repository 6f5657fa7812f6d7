"""What makes opening the file cheap never keeps others out for long, and never lets two writers in."""

import subprocess
import sys

import duckdb
import pytest
import sqlalchemy as sa

import seerdb
from seerdb.core.errors import InputError
from seerdb.store.database import Database, DatabaseBusy, let_go, shared_openings

COUNT = "SELECT count(*) FROM _failures"
INSERT = "INSERT INTO _failures VALUES (uuid(), 'no', now())"
LOCK = (sys.executable, "-Sc", "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)")


def test_the_file_is_let_go_for_a_write_at_the_end_and_after_a_moment(project, monkeypatch):
    def open_as_a_notebook(patience):
        project.db.when_free(lambda: duckdb.connect(project.db.path), patience).close()

    monkeypatch.setattr("seerdb.store.database.HOLD_SECONDS", 600)
    with shared_openings():
        assert project.value(COUNT) == 0
        with pytest.raises(DatabaseBusy):
            open_as_a_notebook(0)
        with project.db.open_to_write(patience=0) as connection:
            connection.execute(INSERT)
        with project.db.open_to_read() as connection:
            let_go()
            assert connection.execute(COUNT).fetchall() == [(1,)]  # a read outlasts the hold
        assert project.value(COUNT) == 1
    open_as_a_notebook(0)

    monkeypatch.setattr("seerdb.store.database.HOLD_SECONDS", 0.01)
    with shared_openings():
        assert project.value(COUNT) == 1
        open_as_a_notebook(60)


@pytest.mark.parametrize("name", ["memory.duckdb", "main.duckdb", "temp", 'it\'s a "study".v2.duckdb'])
def test_a_write_has_the_file_to_itself_and_leaves_nothing_behind(tmp_path, name):
    database = Database(tmp_path / name)
    for stored in range(2):
        with database.open_to_write() as connection:
            connection.execute(f"CREATE TEMP TABLE mine AS FROM _failures; {INSERT}")
            [(catalog,)] = connection.execute("SELECT current_database()").fetchall()
            for again in (database.open_to_read, database.open_to_write):
                with pytest.raises(DatabaseBusy), again(patience=0):
                    pass
        with duckdb.connect(database.path, read_only=True) as notebook:
            seen = notebook.execute("SELECT current_database(), count(*) FROM _failures").fetchall()
        assert seen == [(catalog, stored + 1)]
    with duckdb.connect(database.path, read_only=True), pytest.raises(DatabaseBusy), database.open_to_write(patience=0):
        pass
    with pytest.raises(ZeroDivisionError) as kept, database.open_to_write() as connection:  # noqa: F841  (with its frames)
        connection.execute("DELETE FROM _failures")
        raise ZeroDivisionError
    assert len(database.rows("FROM _failures")) == 2


@pytest.mark.parametrize(
    ("open_plainly", "may_write"),
    [
        (lambda path: duckdb.connect(path), True),
        (lambda path: duckdb.connect(path, read_only=True), False),
        (lambda path: duckdb.connect(path, read_only=True, config={"threads": 1}), False),
        (lambda path: duckdb.connect().execute(f"ATTACH '{path}' AS study; USE study"), True),
    ],
    ids=["writable", "read-only", "configured", "attached"],
)
def test_the_engine_reads_while_this_process_has_the_file_open(project, open_plainly, may_write):
    def count(engine):
        with engine.connect() as connection:
            return connection.scalar(sa.text(COUNT))

    db = seerdb.connect(project.db.path)
    earlier = db.engine()
    with open_plainly(db.path) as notebook:
        assert count(db.engine()) == 0
        if may_write:
            notebook.execute(INSERT)
        assert count(earlier) == db.sql(COUNT).iloc[0, 0] == int(may_write)
        with earlier.connect() as connection, pytest.raises(sa.exc.DBAPIError, match="read-only"):
            connection.execute(sa.text("DELETE FROM _failures"))
        with pytest.raises(InputError, match="read-only"):
            db.sql("DELETE FROM _failures")
        if may_write:
            assert b"BlockingIOError" in subprocess.run([*LOCK, db.path], capture_output=True).stderr
    with earlier.connect(), duckdb.connect(db.path, read_only=True) as notebook:
        assert notebook.execute(COUNT).fetchall() == [(int(may_write),)]
