"""Reads that come close together share one opening of the file, and never keep a writer out for long."""

import duckdb
import pytest

from seerdb.store import lingering
from seerdb.store.database import DatabaseBusy

COUNT = "SELECT count(*) FROM _failures"


def test_the_file_is_let_go_for_a_write_at_the_end_and_after_a_moment(project, monkeypatch):
    def open_as_a_notebook(patience):
        project.db.when_free(lambda: duckdb.connect(project.db.path), patience).close()

    monkeypatch.setattr(lingering, "SECONDS", 600)
    with lingering.lingering():
        assert project.value(COUNT) == 0
        with pytest.raises(DatabaseBusy):
            open_as_a_notebook(0)
        with project.db.writing(patience=0) as connection:
            connection.execute("INSERT INTO _failures VALUES (uuid(), 'no', now())")
        with project.db.reading() as connection:
            lingering.let_go()
            assert connection.execute(COUNT).fetchall() == [(1,)]  # a read outlasts the hold
        assert project.value(COUNT) == 1
    open_as_a_notebook(0)

    monkeypatch.setattr(lingering, "SECONDS", 0.01)
    with lingering.lingering():
        assert project.value(COUNT) == 1
        open_as_a_notebook(60)
