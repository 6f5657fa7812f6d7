"""Saves one synthetic sheet with LibreOffice Calc, in each of its formats: `python -m tests.reports.libreoffice.keep`."""

import csv
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.project import Project
from tests.support.tables import write_image

FOLDER = Path(__file__).parent
# A card's subject and options, what is typed for its answer, and the label that this means.
CARDS = [
    ("猫", ["left", "right"], "Left of", "left_of"),
    ("قطة", ["above", "below", "on"], "cannot tell", "cannot_tell"),
    ("बिल्ली", ["über", "unter"], "Über", "über"),
    ("кошка", ["1/2", "3/4"], "[1/2]", "1/2"),
    ("γάτα", ["007", "7"], "[007]", "007"),
    ("แมว", ["3.50", "4.50"], "3.50", "3.50"),
    ("חתול", ["true", "false", "partly"], "true", "true"),
    ("고양이", ["50%", "25%"], "50%", "50%"),
    ('café; "noir", 2', ["1e3", "010"], "010", "010"),
    ("=1+1", ["-x", "+x"], "[-x]", "-x"),
    ("<i>cat", ["may 1", "10:30"], "[10:30]", "10:30"),
]
_CSV = "csv:Text - txt - csv (StarCalc):"
FILTERS = {
    "workbook.xlsx": "xlsx",
    "document.ods": "ods",
    "utf8-commas.csv": f"{_CSV}44,34,76",
    "windows1252-semicolons.csv": f"{_CSV}59,34,1",
    "utf16-tabs-quoted.csv": f"{_CSV}9,34,65535,1,,0,true",
}


def build(project):
    """The audit's folder, and each card's entry of CARDS. Ids hash the image's bytes, so the key gets fixed ones."""
    write_image(project.folder / "0.png")
    shared = {"image": "0.png", "object": "dog", "subject_bbox": [0, 0, 3, 3], "object_bbox": [20, 10, 64, 48]}
    rows = [
        shared | {"id": str(number), "subject": subject, "options": options, "answer": options[0]}
        for number, (subject, options, *_) in enumerate(CARDS)
    ]
    project.add(rows=rows)
    project.run("--grounder", "annotated")
    folder, key = project.folder / "audit", project.folder / "audit.key.json"
    project.cli("audit", "build", "semantic", "--run", "r", "--out", folder)
    for file in (key, folder / "sheet_A.csv"):
        file.write_text(re.sub(r"\bs[0-9a-f]{4}-", "s1e10-", file.read_text("utf-8")), "utf-8")
    return folder, {
        card: CARDS[int(about["sample_id"])] for card, about in json.loads(key.read_text())["cards"].items()
    }


def keep(scratch):
    folder, cards = build(Project(scratch))
    header, *rows = csv.reader((folder / "sheet_A.csv").read_text("utf-8-sig").splitlines())
    with (typed := scratch / "typed.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *([*row[:2], "true", cards[row[0]][2], "no", "1/2"] for row in rows)])
    for name, output in FILTERS.items():
        # With special numbers detected, Calc converts a cell as it does one that is typed.
        options = ["--infilter=CSV:44,34,76,1,,1033,false,true", "--convert-to", output, "--outdir", scratch / "saved"]
        profile = f"-env:UserInstallation={(scratch / 'profile').as_uri()}"
        subprocess.run(["soffice", profile, "--headless", *options, typed], check=True)
        shutil.move(scratch / "saved" / f"typed{Path(name).suffix}", FOLDER / name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        keep(Path(scratch))
