"""Which option a table's answer means: by its letter in any script, by its text, or as a 1 or 0."""

import pytest

from seerdb.core.errors import InputError
from seerdb.core.samples import YES_NO
from seerdb.datasets.collector import Source
from seerdb.datasets.importing import build_dataset
from seerdb.datasets.splits import converted
from tests.datasets.building import CASES, build, from_rows
from tests.support.project import TALKER
from tests.support.tables import write_jsonl

PARROT = "tests.support.fakes:Parrot"
SECOND_OF_TWO = [(("left", "right"), ("right",), True)]
RIGHT = {  # each sample's options, right answers, and whether it is lettered
    "letter-columns.tsv": SECOND_OF_TWO,
    "choices.jsonl": SECOND_OF_TWO,
    "index.tsv": SECOND_OF_TWO,
    "base64.tsv": SECOND_OF_TWO,
    "letter-answer.csv": SECOND_OF_TWO,
    "numpy-answers.csv": [(None, ("sofa", "couch"), None)],
    "numpy-options.csv": [(("left", "right", "above"), ("left",), True)],
    "binary-count.jsonl": [(None, ("1", "yes"), None), (None, ("0", "no"), None)],
    "fullwidth-options.jsonl": [(("左边", "右边"), ("右边",), True)],
    "fullwidth-answer.jsonl": [(("左边", "右边"), ("右边",), True)],
    "circular-rows.csv": [(("left", "right", "above"), ("left",), True), (("up", "down", "front"), ("up",), True)],
    "case.csv": [(("Aa", "AA", "aa"), ("Aa",), None)],
}


def read(folder, *rows, format="table", **params):
    return from_rows(folder, *rows, format=format, params=params).samples


@pytest.mark.parametrize("name", RIGHT)
def test_small_files_that_other_tools_have_misread(name, tmp_path):
    samples = build_dataset("d", Source("table", CASES / name), tmp_path).samples
    assert [(s.options, s.accepted or (s.answer,), s.lettered) for s in samples] == RIGHT[name]


@pytest.mark.parametrize(
    ("row", "options", "answers", "lettered"),
    [
        ({"options": "left|right", "answer": "B"}, "left|right", "right", True),
        ({"choices": ["left", "right"], "answer": "(B)"}, "left|right", "right", True),
        ({"choices": ["left", "right"], "answer": "b."}, "left|right", "right", True),
        ({"choices": ["left", "right"], "answer": "B. right"}, "left|right", "right", True),
        ({"choices": ["left", "right"], "answer": "Right"}, "left|right", "right", None),
        ({"options": {"A": "left", "B": "right"}, "answer": "B"}, "left|right", "right", True),
        ({"A": "None", "B": "NA", "C": "nan", "D": None, "answer": "C", "x": 1}, "None|NA|nan", "nan", True),
        ({"A": "left", "B": "right", "answer": "right"}, "left|right", "right", True),
        ({"A": "up", "B": "", "C": "down", "D": "in", "answer": "C"}, "up|down|in", "down", True),
        ({"A": "B", "B": "A", "answer": "A"}, "B|A", "B", True),
        ({"options": "B|A", "answer": "B. A"}, "B|A", "A", True),
        ({"A": "up", "B": "in", "C": "nan", "D": "nan", "answer": "B"}, "up|in", "in", True),
        ({"A": "1.0", "B": "nan", "C": "3.0", "answer": "C"}, "1|3", "3", True),
        ({"options": "0|inf|nan", "answer": "inf"}, "0|inf|nan", "inf", None),
        ({"options": "Aa|AA|aa", "answer": "AA"}, "Aa|AA|aa", "AA", None),
        ({"options": "*|+|*.", "answer": "*"}, "*|+|*.", "*", None),
        ({"options": "cat|dog|cat", "answer": "C"}, "cat|dog|cat", "cat", True),
        ({"options": ["(A) cat", "(B) dog"], "answer": "(B)"}, "cat|dog", "dog", True),
        ({"options": ["A. cat", "B. dog"], "answer": "A"}, "cat|dog", "cat", True),
        ({"options": ["A. thaliana", "E. coli"], "answer": "B"}, "A. thaliana|E. coli", "E. coli", True),
        ({"options": ["(A)", "(B)"], "answer": "B"}, "(A)|(B)", "(B)", True),
        ({"options": "No|Yes", "answer": "A"}, "No|Yes", "No", True),
        ({"options": "No|Yes", "answer": True}, "yes|no", "yes", None),
        ({"options": "a1|a2|a3", "answer": ["C", "A"]}, "a1|a2|a3", "a3|a1", True),
        ({"options": "a1|a2|a3", "answer": "['a3', 'a1']"}, "a1|a2|a3", "a3|a1", None),
        ({"options": "a1|a2|a3", "answer": "A|B"}, "a1|a2|a3", "a1|a2", True),
        ({"options": "1|2|3.0", "answer": "2.0"}, "1|2|3", "2", None),
        ({"options": "1.5|2.0", "answer": 2}, "1.5|2.0", "2.0", None),
        ({"answer": "2.0"}, "", "2", None),
        ({"answer": ["007", "3.50", "007"]}, "", "007|3.50", None),
        ({"answer": "['sofa', 'couch']"}, "", "sofa|couch", None),
        ({"answer": "[1, 2]"}, "", "[1, 2]", None),
    ],
    ids=str,
)
def test_what_an_answer_means(folder, row, options, answers, lettered):
    [sample] = from_rows(folder, row).samples
    assert ("|".join(sample.options or ()), "|".join(sample.accepted or [sample.answer])) == (options, answers)
    assert (sample.sample_id, sample.lettered, sample.answer) == ("1", lettered, answers.split("|")[0])


def test_other_rows_tell_whether_an_answer_is_a_letter_or_a_text(folder):
    doubtful, letter, text = ({"options": "B|A|up", "answer": answer} for answer in ("A", "C", "up"))
    assert [(s.answer, s.lettered) for s in from_rows(folder, doubtful, letter).samples] == [("B", True), ("up", True)]
    assert [(s.answer, s.lettered) for s in from_rows(folder, doubtful, text).samples] == [("A", None), ("up", None)]
    assert [s.lettered for s in from_rows(folder, letter, text, {"answer": "7"}).samples] == [True, True, None]
    for rows in ([doubtful], [doubtful, letter, text]):
        with pytest.raises(InputError, match=r" 1: its answer .* --set answers=letter"):
            from_rows(folder, *rows)


def test_nan_is_an_empty_cell_unless_it_is_ever_the_answer(folder):
    gap, word = ({"A": "0", "B": "inf", "C": "nan", "hint": "nan", "answer": answer} for answer in "AC")
    assert [(s.question, s.options) for s in from_rows(folder, gap).samples] == [("Which?", ("0", "inf"))]
    assert {s.options for s in from_rows(folder, gap, word).samples} == {("0", "inf", "nan")}


@pytest.mark.parametrize(
    ("params", "row", "answer", "lettered"),
    [
        ({"answers": "letter"}, {"options": "B|A", "answer": "A"}, "B", True),
        ({"answers": "text"}, {"A": "B", "B": "A", "answer": "A"}, "A", True),
        ({"answers": "index"}, {"options": "1|0", "answer": 0}, "1", None),
        ({"lettered": "true"}, {"options": "up|down", "answer": "up"}, "up", True),
        ({"lettered": "false"}, {"options": "up|down", "answer": "B"}, "down", None),
        (
            {},
            {"question": "", "subject": "a", "object": "b", "A": "left", "B": "right", "answer": "B"},
            "right_of",
            None,
        ),
    ],
)
def test_settings_say_how_answers_are_given_and_asked(folder, params, row, answer, lettered):
    [sample] = from_rows(folder, row, params=params).samples
    assert (sample.answer, sample.lettered) == (answer, lettered)


def test_shuffled_options_keep_their_answer(folder):
    samples = from_rows(folder, *[{"options": "a1|a2|a3", "answer": "B"}] * 20, shuffle_options=True).samples
    assert {s.answer for s in samples} == {"a2"} and {s.options.index("a2") for s in samples} == {0, 1, 2}


def test_options_in_the_questions_text_are_read_and_it_is_asked_as_written(project, folder):
    question = "Where is it?\nA. left\nB. right"
    write_jsonl(file := folder / "listed.jsonl", [{"image": "0.png", "question": question, "answer": "B"}])
    project.cli("import", "table", file, "--name", "d")
    project.cli("import", "table", file, "--name", "open", "--set", "lettered=false")
    stored = project.tuples("SELECT options, answer FROM samples ORDER BY dataset")
    assert stored == [(["left", "right"], "right"), (None, "B")]
    project.run(method="qa", model=TALKER)
    assert project.tuples("SELECT prompt FROM steps") == [(question,)]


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
def test_the_question_plays_no_part(folder, question, answers, right):
    samples = read(folder, *({"question": question, "answer": answer} for answer in answers))
    assert ["|".join(sample.accepted or [sample.answer]) for sample in samples] == right
    assert [sample.options for sample in samples] == [YES_NO if answer in YES_NO else None for answer in right]


def test_rows_that_can_only_be_yes_or_no(folder):
    statement = {"subject": "cup", "object": "cat", "relation": "on", "answer": 1}
    samples = read(folder, statement, {"options": "No|Yes", "answer": 0})
    (folder / "annotations.txt").write_text("1\t0.png\tJoined?\t1\n2\t1.png\tJoined?\t0\n")
    samples += build(folder, format="pathfinder").samples
    assert [(s.options, s.answer, s.accepted) for s in samples] == [(YES_NO, word, None) for word in YES_NO * 2]


def test_a_setting_or_an_entry_says_that_they_are_labels(folder):
    rows = [{"answer": 1}, {"answer": "0.0"}]
    (entry := folder / "entry.yaml").write_text("answers: yes_no\nofficial: {metric: f1}")
    for samples in (read(folder, *rows, answers="yes_no"), read(folder, *rows, format=str(entry))):
        assert [(s.options, s.answer, s.accepted) for s in samples] == [(YES_NO, word, None) for word in YES_NO]
    with pytest.raises(InputError, match=r"rows\.jsonl, line 3: answer '2' is not yes/no"):
        read(folder, *rows, {"answer": 2}, answers="yes_no")


def test_recap_takes_those_that_make_a_claim(folder):
    questions = ("Is the cup to the left of the plate?", "How many cups are to the left of the plate?")
    [claim], _ = converted(read(folder, *({"question": text, "answer": 0} for text in questions)), "statements")
    assert (claim.subject, claim.relation, claim.options, claim.answer) == ("cup", "left_of", YES_NO, "no")


def test_the_number_is_a_right_reply(project):
    rows = [{"image": str(CASES / "x.png"), "question": f"Floor:{n // 2}", "answer": n % 2} for n in range(4)]
    imported = project.cli("import", "table", write_jsonl(project.folder / "t.jsonl", rows), "--name", "d")
    assert "--set answers=yes_no" in imported.stderr
    project.run(method="qa", model=PARROT)
    assert project.value("SELECT list(correct ORDER BY sample_id) FROM answers") == [True, False, False, True]


TEXTS = ("左边（１号）", "Ｔ恤，x²")  # which NFKC would alter
STYLES = ["{}、", "{}．", "{}：", "{}）", "（{}）", "（{}） ", "{}. "]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("letters", ["AB", "ＡＢ"])
def test_letters_go_and_the_text_stays(folder, style, letters):
    options = [style.format(letter) + text for letter, text in zip(letters, TEXTS, strict=True)]
    answers = ("B", "Ｂ", "B。", style.format(letters[1]), options[1], TEXTS[1])
    rows = [{"question": "在哪里？", "options": options, "answer": answer} for answer in answers]
    rows += [{"question": gap.join(["在哪里？", *options]), "answer": "（B）"} for gap in " \n"]
    samples = read(folder, *rows)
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
def test_what_is_an_options_letter(folder, row, options):
    [sample] = read(folder, row | {"answer": "B"})
    assert (sample.options, sample.answer) == (options, options[1] if options else "B")


def questions(*rows):
    """The model replies with what follows the colon."""
    return [{"id": n, "question": f"Say:{reply}", "answer": answer} for n, (reply, answer) in enumerate(rows)]


TEXTS_TO_MATCH = questions(("2.0", "2.0"), ("['a', 'b']", "['a', 'b']"), ("a", "['a', 'b']"), ("2", 2.0))
ONES_AND_ZEROS = questions(("1", 1), ("Yes.", 1), ("0", "0"), ("no", "0"), ("no", 1), ("1", 0))


@pytest.mark.parametrize(
    ("rows", "correct"), [("TEXTS_TO_MATCH", [True, True, False, True]), ("ONES_AND_ZEROS", [True] * 4 + [False] * 2)]
)
def test_a_visual_reasoning_bench_answer_is_its_text_and_one_or_zero_also_a_word(project, monkeypatch, rows, correct):
    monkeypatch.chdir(project.folder)
    config = {"dataset": {"name": f"{__name__}:{rows}", "data_dir": "."}, "model": {"name": PARROT}}
    project.cli("run", write_jsonl(project.folder / "config.yaml", [config]))
    assert project.value("SELECT list(correct ORDER BY sample_id) FROM answers") == correct
