"""A table as people save it: CSV, Excel, Parquet and JSON, in their encodings."""

import codecs
import csv
import io
import json
import re

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seerdb
from seerdb.core.errors import InputError
from seerdb.datasets.files.text import read_lines
from tests.datasets.building import build
from tests.support.tables import write_image

HEADER = ["id", "image", "subject", "object", "options", "relation", "question", "answer", "subject_bbox", "note"]
NOTE, SIDES = 'says "hi", twice; ok', ("left_of", "right_of")
ROWS = [
    ["007", "pics/a.png", "café table", "dog", "left|right", "", "", "left", "[1, 2, 30.5, 40]", NOTE],
    ["008", "pics/b.png", "cup", "shelf", "", "on top of", "", "yes", "", ""],
    ["009", "pics/a.png", "", "", "", "", "Is it raining?", "no", "", "=1+1"],
]
EXPECTED = [
    ("007", "choice", "pics/a.png", "café table", "left_of", SIDES, "left_of", (1, 2, 30.5, 40), {"note": NOTE}),
    ("008", "statement", "pics/b.png", "cup", "above", ("yes", "no"), "yes", None, None),
    ("009", "question", "pics/a.png", None, None, ("yes", "no"), "no", None, {"note": "=1+1"}),
]
TYPED_HEADER = " ID,Image Path,SUBJECT,Object ,Options,Target Relation,Question,Answer,subject-bbox,Note".split(",")
RECORDS = [{name: cell or None for name, cell in zip(HEADER, row, strict=True)} for row in ROWS]


def sheet(rows=ROWS, header=HEADER, **options):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **options}).writerows([header, *rows])
    return out.getvalue()


def changed(**cells):
    """ROWS, with a column's cells replaced."""
    return [
        [cells[name][i] if name in cells else cell for name, cell in zip(HEADER, row, strict=True)]
        for i, row in enumerate(ROWS)
    ]


def workbook():
    book, data = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Read me first"])
    table = book.create_sheet("data")
    for row in (["My questions"], [], HEADER, *changed(id=[7, 8, "009"], answer=["left", True, False])):
        table.append(row)
    table["A4"].number_format = table["A5"].number_format = "000"
    table["J6"].data_type = "s"
    book.save(data)
    return data.getvalue()


def parquet():
    data = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(RECORDS), data)
    return data.getvalue()


FORMS = {
    "plain.csv": sheet(),
    "bom.csv": sheet().encode("utf-8-sig"),
    "crlf.csv": sheet(lineterminator="\r\n"),
    "cr.csv": sheet(lineterminator="\r"),
    "utf16.txt": sheet(delimiter="\t").encode("utf-16"),
    "utf16-big-endian.csv": codecs.BOM_UTF16_BE + sheet().encode("utf-16-be"),
    "doubled-returns.csv": sheet(lineterminator="\r\r\n"),
    "semicolons.csv": "sep=;\n" + sheet(changed(subject_bbox=["1; 2; 30,5; 40", "", ""]), delimiter=";"),
    "tabs.tsv": sheet(delimiter="\t"),
    "quoted.csv": sheet(quoting=csv.QUOTE_ALL),
    "headers.csv": sheet(header=TYPED_HEADER),
    "titles.csv": "Spatial questions, v2\n\n,,\n" + sheet(),
    "gaps.csv": sheet([ROWS[0], [], [""] * 10, *ROWS[1:], [" "]]),
    "joined.csv": sheet(ROWS[:1]) + "\ufeff" + sheet(ROWS[1:]) + "\x1a",
    "booleans.csv": sheet(changed(answer=["Left.", "TRUE", "False"])),
    "numbers.csv": sheet(changed(answer=["to the left of", "1.0", "no"])),
    "backslashes.csv": sheet(changed(image=[r"pics\a.png", r".\pics\b.png", "pics/a.png"])),
    "lists.csv": sheet(changed(options=["['left_of', 'right of']", "", ""], subject=["cafe\u0301  table", "cup", ""])),
    "book.xlsx": workbook(),
    "rows.parquet": parquet(),
    "rows.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"samples": RECORDS}),
    "rows.jsonl": codecs.BOM_UTF8 + "\r\n\r\n".join(map(json.dumps, RECORDS)).encode(),
    "lines.json": "\n".join(map(json.dumps, RECORDS)).encode("utf-16"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("table")
    for name in "ab":
        write_image(made / f"pics/{name}.png", seed=name)
    (made / "pics/cut.png").write_bytes((made / "pics/a.png").read_bytes()[:200])
    return made


def saved(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def read(path, **options):
    return build(path, **options).samples


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_dataset(folder, name):
    samples = read(saved(folder, name, FORMS[name]))
    fields = ("sample_id", "kind", "image_path", "subject", "relation", "options", "answer", "subject_box", "metadata")
    assert [tuple(getattr(sample, field) for field in fields) for sample in samples] == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (sheet(changed(id=["1", "2", "1"])), "x.csv, row 4: duplicate id '1', first used in row 2"),
        (
            sheet(changed(answer=["above", "yes", "no"])),
            "row 2: the answer 'above' is not among the options left|right",
        ),
        (sheet(changed(answer=["left", "maybe", "no"])), "row 3: answer 'maybe' is not yes/no"),
        (sheet(changed(options=["left|left of", "", ""])), "mean the same"),
        (sheet(changed(options=["left, right", "", ""])), "as in left|right"),
        (sheet(changed(object=["", "shelf", ""])), "row 2: 'object' is empty or missing"),
        (sheet(changed(subject_bbox=["[30, 30, 5, 5]", "", ""])), "[x, y, width, height]"),
        (sheet(changed(subject_bbox=["[0.1, 0.1, 0.5, 0.5]", "", ""])), "in pixels"),
        (sheet(changed(image=["gone.png", "pics/cut.png", "pics/a.png"])), "2 of 3 images are missing or unreadable"),
        (sheet(changed(image=["pics/a.png", "pics/cut.png", "pics/a.png"])), "cut.png is corrupt"),
        (sheet([[*ROWS[0], "extra"]]), "row 2: 11 cells under 10 columns"),
        (sheet() + '010,"open', "row 5: a quote is not closed"),
        (sheet(header=[*HEADER[:-1], "Answer"]), "two columns are named 'answer'"),
        (sheet().encode() + b"\n" * 70_000 + b"\x81", "line 70005: the text is not UTF-8"),
        (sheet().encode("utf-16-le"), "line 1: the text is not UTF-8"),
        (sheet().encode("utf-16")[:-1], "line 4: the text is not utf-16"),
        (
            "id,image,text,label,answer\n1,pics/a.png,What?,a,",
            "'question' and 'answer' are empty or missing; it has id, image, text, label",
        ),
        ("id,image,question,label\n1,pics/a.png,What?,a", "row 2: 'answer' is empty or missing"),
        ("a,b\n1,2\n", "no header row"),
        (sheet([]), "gives no samples"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_a_refusal_names_the_cause(folder, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(saved(folder, "x.csv", content))


def test_a_refused_import_stores_nothing(project, folder):
    for name, content, message in [
        ("x.jsonl", json.dumps(RECORDS[0]) + '\n{"id": "0', "line 2: cut off"),
        ("x.jsonl", '{"id": 1, "id": 2}', "'id' is given twice"),
        ("x.xlsx", b"PK\x03\x04 cut off", "not an Excel workbook"),
        ("x.parquet", parquet()[:300], "not a whole Parquet file"),
    ]:
        assert message in project.refused("import", "table", saved(folder, name, content), "--name", "d")
    assert not project.rows("FROM datasets") and not project.rows("FROM _samples")


def test_skip_missing_imports_the_rest_and_records_it(project, folder):
    file = saved(folder, "some.csv", sheet(changed(image=["gone.png", "pics/b.png", "pics/a.png"])))
    imported = project.cli("import", "table", file, "--name", "d", "--skip-missing")
    assert "left out  1: its image is missing" in imported.stdout
    assert project.tuples("SELECT n, summary ->> '$.skipped_images[0]' FROM datasets") == [(2, "gone.png")]


def test_importing_again_changes_nothing_and_other_content_is_refused(project, folder):
    project.cli("import", "table", saved(folder, "one.csv", sheet()), "--name", "d")
    before = project.rows("FROM datasets")
    same = saved(folder, "two.csv", FORMS["utf16.txt"])
    assert "nothing changed" in project.cli("import", "table", same, "--name", "d").stdout
    other = saved(folder, "three.csv", sheet(changed(answer=["right", "yes", "no"])))
    assert "already exists with other samples" in project.refused("import", "table", other, "--name", "d")
    assert project.rows("FROM datasets") == before


def test_options_can_be_shuffled(folder):
    file = saved(folder, "fixed.csv", sheet([[str(number), *ROWS[0][1:]] for number in range(40)]))
    assert 10 < sum(sample.options[0] == "left_of" for sample in read(file, shuffle_options=True)) < 30


@given(st.sampled_from(["plain.csv", "rows.json", "rows.jsonl", "utf16.txt"]), st.data())
def test_no_damage_crashes_the_reader(folder, name, data):
    content = FORMS[name].encode() if isinstance(FORMS[name], str) else FORMS[name]
    start = data.draw(st.integers(0, len(content)))
    damaged = content[:start] + data.draw(st.binary(max_size=3)) + content[start + data.draw(st.integers(0, 30)) :]
    try:
        assert all(sample.answer for sample in read(saved(folder, f"damaged-{name}", damaged)))
    except InputError as error:
        assert f"damaged-{name}" in str(error)


def test_text_that_is_not_unicode_is_refused_until_its_encoding_is_named(project, folder):
    db = seerdb.connect(project.db.path)
    for encoding, question in {"cp1251": "Где кошка?", "cp1252": "Wo ist der „Fuß“?", "sjis": "猫はどこ"}.items():
        file = saved(folder, "encoded.csv", f"id,image,question,answer\n1,pics/a.png,{question},x\n".encode(encoding))
        refusal = project.refused("import", "table", file, "--name", encoding)
        assert "encoded.csv, line 2: the text is not UTF-8" in refusal and "--encoding" in refusal
        db.import_dataset("table", file, name=encoding, encoding=encoding)
        assert project.value("SELECT question FROM samples WHERE dataset = ?", encoding) == question
    assert "Unknown encoding 'hex'" in project.refused("import", "table", file, "--name", "e", "--encoding", "hex")
    assert read(saved(folder, "marked.csv", FORMS["bom.csv"]), encoding="cp1251")[0].subject == "café table"
    entry = saved(folder, "entry.yaml", "licence: MIT\ntitle: Кошки".encode("cp1251"))
    refusal = project.refused("import", entry, file, "--encoding", "cp1251")
    assert refusal.endswith("entry.yaml, line 2: the text is not UTF-8, or has a NUL. Save the file as UTF-8.\n")


@settings(max_examples=50)
@given(st.text('ab" \t\n', min_size=1, max_size=8))
def test_a_tsv_cell_may_open_with_a_quoted_word_and_quoting_still_holds(folder, note):
    header, question = ["id", "image", "question", "answer", "note"], '"Open" is on which side of "Exit"?'
    quoted = sheet([["1", "pics/a.png", question, "left", f"x{note}x"]], header, delimiter="\t")
    first, second = read(saved(folder, "quote.tsv", f"{quoted}2\tpics/a.png\t{question}\tleft\n"))
    assert first.question == second.question == question
    assert first.metadata["note"].replace(" ", "") == f"x{note}x".replace(" ", "")


@given(st.text("aé猫\r\n", max_size=30), st.sampled_from(["utf-8-sig", "utf-16"]), st.integers(4, 9))
def test_lines_do_not_depend_on_where_blocks_end(folder, text, encoding, block):
    (folder / "lines.txt").write_bytes(text.encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("seerdb.datasets.files.text._BLOCK", block)
        lines = list(read_lines(folder / "lines.txt"))
    assert lines == io.StringIO(text, newline=None).read().split("\n")
