"""Answers of 1 and 0, which may be numbers or labels."""

import pytest

from seerdb.core.errors import InputError
from seerdb.core.samples import YES_NO
from seerdb.datasets.collector import Source
from seerdb.datasets.importing import build_dataset
from seerdb.datasets.relation_rows import converted
from tests.datasets.test_cases import CASES
from tests.support.tables import write_jsonl


def read(tmp_path, *rows, format="table", **params):
    file = write_jsonl(tmp_path / "t.jsonl", [{"image": "x.png", "question": "Is it lit?", **row} for row in rows])
    return build_dataset("d", Source(format, file, CASES, params=params), tmp_path).samples


@pytest.mark.parametrize(
    ("answers", "right"),
    [
        ([1, "0.0", "1,0", "０"], ["1|yes", "0|no", "1,0|1|yes", "０|0|no"]),
        ([1, "No", "Y"], ["1|yes", "no", "yes"]),
        ([1, 0, 2, "Y"], ["1", "0", "2", "Y"]),
        (["1,000", 0], ["1,000", "0"]),
        ([True, False], ["yes", "no"]),
    ],
    ids=str,
)
@pytest.mark.parametrize("question", ["Is it lit?", "How many are lit?"])
def test_the_question_plays_no_part(tmp_path, question, answers, right):
    samples = read(tmp_path, *({"question": question, "answer": answer} for answer in answers))
    assert ["|".join(sample.accepted or [sample.answer]) for sample in samples] == right
    assert [sample.options for sample in samples] == [YES_NO if answer in YES_NO else None for answer in right]


def test_rows_that_can_only_be_yes_or_no(tmp_path):
    statement = {"subject": "cup", "object": "cat", "relation": "on", "answer": 1}
    samples = read(tmp_path, statement, {"options": "No|Yes", "answer": 0})
    (tmp_path / "annotations.txt").write_text("1\tx.png\tJoined?\t1\n2\ty.png\tJoined?\t0\n")
    samples += build_dataset("d", Source("pathfinder", tmp_path, CASES), tmp_path).samples
    assert [(s.options, s.answer, s.accepted) for s in samples] == [(YES_NO, word, None) for word in YES_NO * 2]


def test_a_setting_or_an_entry_says_that_they_are_labels(tmp_path):
    rows = [{"answer": 1}, {"answer": "0.0"}]
    (entry := tmp_path / "entry.yaml").write_text("answers: yes_no\nofficial: {metric: f1}")
    for samples in (read(tmp_path, *rows, answers="yes_no"), read(tmp_path, *rows, format=str(entry))):
        assert [(s.options, s.answer, s.accepted) for s in samples] == [(YES_NO, word, None) for word in YES_NO]
    with pytest.raises(InputError, match=r"t\.jsonl, line 3: answer '2' is not yes/no"):
        read(tmp_path, *rows, {"answer": 2}, answers="yes_no")


def test_recap_takes_those_that_make_a_claim(tmp_path):
    questions = ("Is the cup to the left of the plate?", "How many cups are to the left of the plate?")
    [claim], _ = converted(read(tmp_path, *({"question": text, "answer": 0} for text in questions)), "statements")
    assert (claim.subject, claim.relation, claim.options, claim.answer) == ("cup", "left_of", YES_NO, "no")


def test_the_number_is_a_right_reply(project):
    rows = [{"image": str(CASES / "x.png"), "question": f"Floor:{n // 2}", "answer": n % 2} for n in range(4)]
    imported = project.cli("import", "table", write_jsonl(project.folder / "t.jsonl", rows), "--name", "d")
    assert "--set answers=yes_no" in imported.stderr
    project.run(method="qa", model="tests.support.fakes:Parrot")
    assert project.value("SELECT list(correct ORDER BY sample_id) FROM answers") == [True, False, False, True]
