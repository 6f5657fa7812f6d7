"""Lists in a cell, as NumPy prints them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seerdb.core.errors import InputError
from seerdb.datasets.files.cells import written_list
from tests.datasets.building import CASES, build

PRINTERS = {"str": str, "repr": repr, "list": lambda array: str(list(array))}


def read(tmp_path, *rows):
    pd.DataFrame([{"image": "x.png", **row} for row in rows]).to_csv(tmp_path / "t.csv", index=False)
    return build(tmp_path / "t.csv", images=CASES).samples


@given(
    st.lists(st.text("a1 ,.'\"\\\n[]()猫", max_size=30), min_size=1, max_size=9)
    | st.lists(st.integers(-999, 999), min_size=1, max_size=40)
    | st.lists(st.sampled_from([0.5, -2.0, 1e9]), min_size=1, max_size=9),
    st.sampled_from([None, object]),
)
def test_what_numpy_prints_is_read_back(values, dtype):
    for printer in PRINTERS.values():
        assert written_list(printer(np.array(values, dtype))) == values


@pytest.mark.parametrize("printer", PRINTERS)
def test_every_column_that_takes_a_list(tmp_path, printer):
    def printed(*values):
        return PRINTERS[printer](np.array(values))

    texts = ("the cat's " + "long " * 20 + "tail", 'a "b" c', "so ... on")
    first, second, third = read(
        tmp_path,
        {"image": printed("x.png", "y.png"), "question": "?", "options": printed(*texts), "answer": printed("C", "A")},
        {"question": "?", "options": printed(1, 20, -3), "answer": printed(20, -3)},
        {"subject": "a", "object": "b", "relation": "on", "answer": 1, "subject_bbox": printed(1, 2, 30.5, 40)},
    )
    assert [image.path for image in first.images] == ["x.png", "y.png"]
    assert (first.options, first.accepted) == (texts, (texts[2], texts[0]))
    assert (second.options, second.accepted) == (("1", "20", "-3"), ("20", "-3"))
    assert third.subject_box == (1, 2, 30.5, 40)


def test_which_open_answers_are_lists(tmp_path):
    lists = {"[2 3]": ("2", "3"), "[3]": ("3",), "[np.int64(2), np.int64(3)]": ("2", "3"), "['a' nan]": ("a",)}
    lists['["[1 2]"]'] = ("[1 2]",)
    texts = ["[1, 2]", "[1, 2, ...]", "[...]", "[[1 2] [3 4]]", "[1 - 2]", "[a b]", "['it''s']", "[np.sqrt(2)]"]
    samples = read(tmp_path, *({"question": "?", "answer": answer} for answer in [*lists, *texts]))
    assert [s.accepted or (s.answer,) for s in samples] == [*lists.values(), *((text,) for text in texts)]


@pytest.mark.parametrize("column", ["options", "answer", "image"])
@pytest.mark.parametrize("printer", [str, repr])
def test_a_shortened_list_is_refused(tmp_path, column, printer):
    with pytest.raises(InputError, match=r"t\.csv, row 2: the list .* has '\.\.\.' in place of some values\. Save"):
        read(tmp_path, {"question": "?", "answer": "a", column: printer(np.array(["a"] * 2000))})


def test_a_users_dataset_may_give_arrays(tmp_path):
    row = {"question": "?", "options": np.array(["a", "b", "c"]), "answer": np.array(["c", "a"], object)}
    [sample] = build(tmp_path, format="mine", rows=[row]).samples
    assert (sample.options, sample.accepted) == (("a", "b", "c"), ("c", "a"))
