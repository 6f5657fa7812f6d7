"""Option letters in Chinese and Japanese tables."""

import pytest

from tests.datasets.test_table_answers import read

TEXTS = ("左边（１号）", "Ｔ恤，x²")  # which NFKC would alter
STYLES = ["{}、", "{}．", "{}：", "{}）", "（{}）", "（{}） ", "{}. "]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("letters", ["AB", "ＡＢ"])
def test_letters_go_and_the_text_stays(tmp_path, style, letters):
    options = [style.format(letter) + text for letter, text in zip(letters, TEXTS, strict=True)]
    answers = ("B", "Ｂ", "B。", style.format(letters[1]), options[1], TEXTS[1])
    rows = [{"question": "在哪里？", "options": options, "answer": answer} for answer in answers]
    rows += [{"question": gap.join(["在哪里？", *options]), "answer": "（B）"} for gap in " \n"]
    samples = read(tmp_path, *rows)
    assert {(s.options, s.answer, s.lettered) for s in samples} == {(TEXTS, TEXTS[1], True)}
    assert [sample.question for sample in samples] == [row["question"] for row in rows]


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ({"Ａ": "左边", "Ｂ": "右边"}, ("左边", "右边")),
        ({"options": "A.左边|B.20世纪"}, ("左边", "20世纪")),
        ({"options": "A、A点|B、B点"}, ("A点", "B点")),
        ({"options": "A、B两点|B、C两点"}, ("A、B两点", "B、C两点")),
        ({"options": "A、左边|右边"}, ("A、左边", "右边")),
        ({"options": "A.M.|B.C."}, ("A.M.", "B.C.")),
        ({"question": "在哪里（A）左边；（B）右边。"}, ("左边", "右边")),
        ({"question": "A、B、C三点中哪个最近？"}, None),
        ({"question": "A、B两点在哪里？\nA、左边\nB、右边"}, ("左边", "右边")),
    ],
    ids=str,
)
def test_what_is_an_options_letter(tmp_path, row, options):
    [sample] = read(tmp_path, row | {"answer": "B"})
    assert (sample.options, sample.answer) == (options, options[1] if options else "B")
