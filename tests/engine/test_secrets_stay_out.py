"""A planted secret is in no file that a run writes."""

import pytest

import seerdb
from tests.support.project import TALKER
from tests.support.tables import question_rows

OF_ENVIRONMENT, OF_OBJECT, OF_URL = "lab-s3cr3t-one", "s3cr3t-two-given", "s3cr3t3"
SHAPED = "sk-proj-s3cr3t" + "4" * 20


class Client:
    def __init__(self, url, **kwargs):
        self.url, self.config = url, kwargs

    def predict(self, image_path, question, image_bytes):
        if "number 0" in question:
            return f"Error: {OF_ENVIRONMENT} and {SHAPED} are not valid"
        raise OSError(f"{self.url} refused {self.config['api_key']}, {OF_ENVIRONMENT} and {SHAPED}")


def test_errors_replies_and_arguments_are_stored_without_secrets(project, monkeypatch):
    monkeypatch.setenv("LAB_TOKEN", OF_ENVIRONMENT)
    project.add(rows=question_rows(project.folder, 2))
    with pytest.raises(seerdb.SeerdbError) as failure:
        seerdb.connect(project.db.path).run("qa", "d", Client(f"https://me:{OF_URL}@lab/v1", api_key=OF_OBJECT))
    assert "https://me:HIDDEN@lab/v1 refused HIDDEN, HIDDEN and HIDDEN" in str(failure.value)
    tables = [project.rows(f"FROM {table}") for table in ("_runs", "_steps", "_results", "_failures", "_annotations")]
    assert all(tables) and "s3cr3t" not in str(tables)


def grader_that_quotes_a_key(reply):
    raise OSError(f"{SHAPED} is not valid")


def test_a_graders_error_and_a_runs_name_bring_in_no_secret(project):
    project.add(rows=question_rows(project.folder, 1))
    db = seerdb.connect(project.db.path)
    with pytest.raises(seerdb.SeerdbError) as failure:
        db.run("qa", "d", TALKER, grader=grader_that_quotes_a_key)
    assert "HIDDEN" in str(steps := project.rows("FROM _steps")) and "s3cr3t" not in f"{steps} {failure.value}"
    with pytest.raises(seerdb.InputError, match="name holds an API key"):
        db.run("qa", "d", TALKER, name=f"run-{SHAPED}")


@pytest.mark.parametrize(
    ("model", "setting"),
    [
        (TALKER, f"params.key={SHAPED}"),
        (TALKER, f"params.url=https://me:{OF_URL}@lab/v1"),
        (TALKER, f"params.url=https://lab/v1?api_key={OF_URL}"),
        (TALKER, f"params.who={OF_ENVIRONMENT}"),
        (TALKER, f"version={OF_ENVIRONMENT}"),
        ("openrouter:a/b", 'extra_body={"keys": [{"api_key": "s3cr3t"}]}'),
    ],
)
def test_a_setting_that_holds_a_secret_is_refused(project, monkeypatch, model, setting):
    monkeypatch.setenv("LAB_TOKEN", OF_ENVIRONMENT)
    project.add(rows=question_rows(project.folder, 1))
    refusal = project.run("--set", setting, method="qa", model=model, name=None, code=2).stderr
    assert "holds a secret" in refusal and "s3cr3t" not in refusal
