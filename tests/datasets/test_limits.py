"""Each input past a limit is refused by name, and a sparse workbook is read, in one process with little memory."""

import json
import os
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import openpyxl
import pytest

from tests.support.project import ROOT, TALKER
from tests.support.tables import write_image, write_jsonl

_CAPPED = """
import resource, sys, psutil, seerdb

def say(work):
    try:
        print(work())
    except seerdb.InputError as error:
        print(*str(error).split())

model, *files = sys.argv[1:]
db = seerdb.connect("test.duckdb")
db.import_dataset("table", "options.jsonl", name="many")
cap = psutil.Process().memory_info().vms + (800 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
say(lambda: db.run("qa", "many", model, controls="circular"))
for file in files:
    source = [file] if file.endswith(".yaml") else ["table", file]
    say(lambda: f"{file} kept {db.import_dataset(*source, name=file.replace('.', '_'))['kept']}")
"""
HEADER, ROW = ["id", "image", "question", "answer"], ["1", "a.png", "What?", "x"]


def png(width, height):
    """Only its header, which is all that may be read."""
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0), b"IDAT")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def write_workbook(path, cell, value=None):
    book = openpyxl.Workbook()
    book.active.append(HEADER)
    book.active.append(ROW)
    book.active[cell] = value
    book.active[cell].number_format = "0.00"
    book.save(path)


def write_document(path, last):
    """LibreOffice's own file, with this cell far below and to the right."""
    far = (
        '<table:table-row table:number-rows-repeated="6000"><table:table-cell/></table:table-row><table:table-row>'
        f'<table:table-cell table:number-columns-repeated="16383"/>{last}</table:table-row></table:table>'
    )
    with zipfile.ZipFile(ROOT / "tests/reports/libreoffice/document.ods") as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"</table:table>", far.encode()))


def write_cases():
    """What each file's import says."""
    write_image(Path("a.png"))
    write_workbook("below.xlsx", "D1048576")
    write_workbook("last.xlsx", "XFD1048576")
    write_workbook("stray.xlsx", "XFD1048576", "a note")
    write_document("stray.ods", '<table:table-cell office:value-type="float" office:value="1"/>')
    with zipfile.ZipFile("packed.xlsx", "w") as archive:
        archive.writestr("xl/sharedStrings.xml", "")
        archive.infolist()[0].file_size = 1_000_000_001
    Path("tall.png").write_bytes(png(1, 140_000_000))
    Path("vast.png").write_bytes(png(13_000, 13_000))
    Path("film.png").touch()
    os.truncate("film.png", 1_000_000_001)
    for name in ("tall", "vast", "film"):
        write_jsonl(Path(f"{name}.jsonl"), [dict(zip(HEADER, ROW, strict=True)) | {"image": f"{name}.png"}])
    options = [f"option {number}" for number in range(5000)]
    write_jsonl(Path("options.jsonl"), [{"image": "a.png", "question": "?", "options": options, "answer": options[7]}])
    write_jsonl(Path("marks.jsonl"), [{"image": "a.png", "question": "A. x " * 100_000, "answer": "A"}])
    texts = {
        "deep.json": "[" * 100_000,
        "deep.jsonl": json.dumps(dict(zip(HEADER, ROW, strict=True))) + "\n" + '{"a":' * 101 + "1" + "}" * 101,
        "cell.csv": f"image,question,answer\n{'[' * 700}{']' * 700},What?,x",
        "deep.yaml": "title: " + "[" * 200 + "]" * 200,
        "deeper.yaml": "title: " + "{a: " * 50_000,
        "chain.yaml": "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)),
        "laughs.yaml": "a0: &a0 {x: y}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)),
        "loop.yaml": "title: &a [*a]",
    }
    for name, text in texts.items():
        Path(name).write_text(text)
    return {
        "below.xlsx": "kept 1",
        "last.xlsx": "kept 1",
        "marks.jsonl": "kept 1",
        "stray.xlsx": "row 1048576: 16384 cells under 4 columns",
        "stray.ods": "limit of 20,000,000 cells",
        "packed.xlsx": "limit of 1,000,000,000 bytes",
        "tall.jsonl": "limit of 65,535 pixels",
        "vast.jsonl": "limit of 150,000,000 pixels",
        "film.jsonl": "limit of 1,000,000,000 bytes",
        **dict.fromkeys(texts, "limit of 100 levels"),
        **dict.fromkeys(["laughs.yaml", "loop.yaml"], "limit of 1,000,000 characters"),
    }


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_limits_hold_in_little_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = write_cases()
    environment = os.environ | {"PYTHONPATH": str(ROOT), "SLURM_CPUS_ON_NODE": "1", "MALLOC_ARENA_MAX": "1"}
    command = [sys.executable, "-c", _CAPPED, TALKER, *expected]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr
    circular, *imports = ended.stdout.splitlines()
    assert "5,000 options, and the circular control has a limit of 100" in circular
    for (name, message), said in zip(expected.items(), imports, strict=True):
        assert message in said and name in said


def test_a_line_has_a_limit(project, monkeypatch):
    monkeypatch.setattr("seerdb.datasets.files.text.MAX_LINE", 100_000)
    (file := project.folder / "long.jsonl").write_text("{}\n" + "x" * 100_001)
    assert "line 2: longer than the limit of 100,000" in project.refused("import", "table", file, "--name", "d")
