import pytest

from tests.support.tables import write_image


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("images")
    for number in range(5):
        write_image(made / f"{number}.png", (20 + number, 10), number)
    return made


@pytest.fixture(scope="module")
def study(new_project):
    return new_project()
