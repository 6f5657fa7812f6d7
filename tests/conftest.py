import gc
import os
import shutil
from functools import cache
from pathlib import Path

import pytest
import typer.testing
from hypothesis import settings

from seerdb.store import database, schema
from tests.support.plugins import user_folder
from tests.support.project import ROOT, Project

os.environ.pop("SEERDB_DB", None)  # or tests of the default file would write to a developer's own study
gc.set_threshold(50_000)  # at Python's 700, a twentieth of the suite's time went to looking for garbage

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def quick_commands(tmp_path_factory):
    """Each in-process command would otherwise build the whole command tree again, and each new database every view."""
    write_empty = database.write_empty

    @cache
    def empty(*_schema):  # which a test may have changed
        write_empty(path := tmp_path_factory.mktemp("empty") / "test.duckdb")
        return path

    def copy_empty(path):
        shutil.copy(empty(*schema.migrations(), schema.queries_digest()), path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(typer.testing, "_get_command", cache(typer.testing._get_command))
        patch.setattr(database, "write_empty", copy_empty)
        yield


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """So that no collection sweeps the libraries that have been imported so far."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def data():
    folder = ROOT / Path(os.environ.get("SEERDB_TEST_DATA", "../shared/data"))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no sample data at {folder}; set SEERDB_TEST_DATA")
    return folder.resolve()


@pytest.fixture(scope="session")
def new_project(tmp_path_factory):
    """Makes projects with an empty database."""

    def make():
        project = Project(tmp_path_factory.mktemp("project"))
        database.write_empty(project.db.path)
        return project

    return make


@pytest.fixture
def project(new_project, monkeypatch):
    made = new_project()
    monkeypatch.setenv("FAKE_LOG", str(made.log))
    return made


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a family's tiny checkpoint."""
    from tests.support.tiny_models import save_tiny

    return cache(lambda family, seed=0: save_tiny(family, tmp_path_factory.mktemp(family), seed))


@pytest.fixture
def user(tmp_path_factory, monkeypatch):
    """The current folder, which holds the examples."""
    with user_folder(tmp_path_factory.mktemp("user"), monkeypatch) as folder:
        yield folder
