"""Writing a whole report: every table in every format, and the plots."""

from collections.abc import Sequence
from pathlib import Path

from seerdb.reports.formats import SUFFIXES, render
from seerdb.reports.plots import write_plots
from seerdb.reports.table import Table


def write_text(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def write_folder(tables: Sequence[Table], folder: Path, formats: Sequence[str]) -> list[Path]:
    written = [
        write_text(folder / f"{table.name}{SUFFIXES[format]}", render([table], format, fit_window=False))
        for table in tables
        for format in formats
    ]
    if "html" in formats and len(tables) > 1:
        written.append(write_text(folder / "index.html", render(tables, "html")))
    return [*written, *write_plots(tables, folder)]
