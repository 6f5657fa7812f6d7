import pytest

from tests.support.tables import question_rows


@pytest.fixture
def asked(project):
    """A project with four questions."""
    project.add(rows=question_rows(project.folder, 4))
    return project
