"""Synthetic sheets as LibreOffice saved them, and what a cell may hold."""

import shutil

import pytest
from bs4 import BeautifulSoup

from seerdb.datasets.collector import BadRow
from seerdb.reports.audits.sheets import read_label
from tests.reports.libreoffice import keep


@pytest.fixture(scope="module")
def built(new_project):
    project = new_project()
    return project, *keep.build(project)


def test_sheets_that_libreoffice_saved_load_and_two_files_must_agree(built):
    project, folder, cards = built
    expected = [
        (card, question, label, label)
        for card, (*_, answer) in sorted(cards.items())
        for question, label in (("another_valid", "no"), ("pair_correct", "yes"), ("supported_answer", answer))
    ]
    shutil.copy(keep.FOLDER / "document.ods", folder / "sheet_A.ods")  # beside the blank CSV
    for name in keep.FILTERS:
        encoding = ["--encoding", "cp1252"] if "1252" in name else []
        load = ["audit", "load", folder, "--sheet-b", keep.FOLDER / name, *encoding]
        assert "as a copy would" in project.refused(*load)
        told = project.cli(*load, "--allow-identical").stderr
        assert f"Sheet A: {folder / 'sheet_A.ods'}\nSheet B: {keep.FOLDER / name}\n" in told
        assert project.tuples("SELECT card, question, label_a, label_b FROM audit_labels ORDER BY ALL") == expected
    assert "for both annotators" in project.refused("audit", "load", folder, "--sheet-b", folder / "sheet_A.ods")
    assert "give --check B" in project.refused("audit", "load", folder, "--sheet-b", "x.csv", "--check", "A")
    project.cli("delete", "audit", folder.name)
    assert not project.rows("FROM audit_labels") and "Unknown audit" in project.refused("delete", "audit", folder.name)

    copy = shutil.copy(keep.FOLDER / "workbook.xlsx", folder / "Copy of sheet_B.xlsx")
    (folder / "~$Copy of sheet_B.xlsx").write_bytes(b"Excel's lock")
    assert f"Sheet B: {copy}" in project.cli("audit", "load", folder, "--check", "B").stderr
    saved = (keep.FOLDER / "utf8-commas.csv").read_bytes()
    (folder / "sheet_B.csv").write_bytes(saved)
    project.cli("audit", "load", folder, "--check", "B")
    (folder / "sheet_B.csv").write_bytes(saved.replace(b",Left of,", b",right of,"))
    [card] = [card for card, (*_, label) in cards.items() if label == "left_of"]
    message = project.refused("audit", "load", folder)
    assert f"{copy} and {folder / 'sheet_B.csv'} hold different labels, for {card}." in message
    (folder / "sheet_A.ods").write_bytes((keep.FOLDER / "document.ods").read_bytes()[:900])
    assert "not an OpenDocument sheet" in project.refused("audit", "load", folder, "--check", "A")


def test_the_page_has_the_instructions_the_names_and_answers_that_load(built):
    _, folder, cards = built
    page = BeautifulSoup((folder / "cards.html").read_text("utf-8"), "html.parser")
    assert "red frame: the subject" in page.nav.text and "A loose box" in page.header.text
    for section, (subject, options, *_) in zip(page("section"), cards.values(), strict=True):
        assert [name.text for name in section.h2("bdi")] == [subject, "dog"]
        assert [(folder / image["src"]).is_file() for image in section("img")] == [True] * 4
        own = ["left_of", "right_of"] if "left" in options else options
        listed = [read_label(code.text, "supported_answer", own) for code in section("p")[1]("code")]
        assert sorted(listed) == sorted([*own, "none", "cannot_tell"])


@pytest.mark.parametrize(
    ("written", "options", "label"),
    [
        ("To the left.", "left_of|right_of", "left_of"),
        ("in-front", "in_front_of|behind", "in_front_of"),
        ("WAHR", "yes|no", "yes"),
        ("0", "yes|no", "no"),
        ("3,5", "3.50|4", "3.50"),
        ("0.5", "50%|5%", "50%"),
        ("-1", "-1|1", "-1"),
        ("СЛЕВА", "слева|справа", "слева"),
        ("左", "左|右", "左"),
        ("cannot tell", "cannot tell|near", "cannot tell"),
        ("on top of", "above|below|on", None),
        ("in", "inside|contains", None),
        ("left of", "above|below", None),
        ("yes", "above|below", None),
        ("TRUE", "1|2", None),
        ("1", "yes|no|partly", None),
        ("7", "007|7", None),
        ("1,000", "1|2", None),
        ("01/02/26", "1/2|3/4", None),
    ],
)
def test_only_a_cards_own_options_are_taken(written, options, label):
    if label:
        assert read_label(written, "supported_answer", options.split("|")) == label
    else:
        with pytest.raises(BadRow, match="Write one of"):
            read_label(written, "supported_answer", options.split("|"))
