"""A whole report as a folder: every table in every format, the plots, and an index page."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from seerdb.core.hashing import file_sha256
from seerdb.reports.plots.figures import Plot, plot_files
from seerdb.reports.render.formats import SUFFIXES, document, html_notes, html_table, render
from seerdb.reports.render.printed import condensed, printed
from seerdb.reports.render.table import Table

_RECORD = ".seerdb-report"


def write_text(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def write_folder(
    tables: Sequence[Table],
    folder: Path,
    formats: Sequence[str],
    plots: Mapping[str, Plot],
    methods: Mapping[str, str | None] | None = None,
    once_drawn: Callable[[], None] = lambda: None,
) -> list[Path]:
    """Also records which runs each file shows, so that a later report can take away those of deleted runs.

    `methods` gives, by a table's name, the method in whose section of the index page it stands. Only the drawn plots
    tell which printed names are used, so `once_drawn` may still refuse the report, with nothing written.
    """
    drawn = {folder / name: content for name, content in plot_files(tables, plots)}
    once_drawn()
    folder.mkdir(parents=True, exist_ok=True)
    for file, content in drawn.items():
        file.write_bytes(content)
    runs_of: dict[Path, list[str]] = {}
    entries = []
    for table in tables:
        files = [
            write_text(folder / f"{table.name}{SUFFIXES[format]}", render([table], format, fit_window=False))
            for format in formats
        ]
        own = [file for file in drawn if plots[file.stem][0] == table.name]
        runs_of |= dict.fromkeys([*files, *own], table.runs)
        by_plot = {plot.stem: [file.name for file in own if file.stem == plot.stem] for plot in own}
        entries.append(_Entry(table, (methods or {}).get(table.name), [file.name for file in files], by_plot))
    if "html" in formats and len(tables) > 1:
        runs_of[write_text(folder / "index.html", _index_page(entries))] = sorted({r for t in tables for r in t.runs})
    written = {file.name: {"sha256": file_sha256(file), "runs": runs} for file, runs in runs_of.items()}
    _save_record(folder, _record(folder) | written)
    return list(runs_of)


def remove_outdated(folder: Path, runs: Collection[str]) -> list[str]:
    """Remove the files that a report wrote, that nobody has edited, and that show a run which is not among `runs`."""
    record = _record(folder)
    outdated = [name for name, about in record.items() if not set(about["runs"]) <= set(runs)]
    removed = [name for name in outdated if file_sha256(folder / name) == record[name]["sha256"]]
    for name in removed:
        (folder / name).unlink()
    _save_record(folder, {name: about for name, about in record.items() if name not in removed})
    return removed


def left_from_earlier(
    folder: Path, written: Collection[Path], tables: Collection[str], plots: Collection[str]
) -> list[str]:
    """Files with the name of a table or plot that this report did not write."""
    names = {f"{name}{suffix}" for name in tables for suffix in SUFFIXES.values()}
    names |= {f"{name}.{suffix}" for name in plots for suffix in ("pdf", "png")}
    return sorted(file.name for file in folder.iterdir() if file.name in names and file not in written)


def _record(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        record = json.loads((folder / _RECORD).read_bytes())
        return {file.name: record[file.name] for file in folder.iterdir() if file.name in record and file.is_file()}
    return {}


def _save_record(folder: Path, record: dict[str, Any]) -> None:
    write_text(folder / _RECORD, json.dumps(record, sort_keys=True) + "\n")


# The index page: the best runs and the main table, contents, a section a method, and each table with its plots and files.

_ANY_METHOD = "All methods"
_MOST_OPEN_ROWS = 12
_BEST_RANKS = 3
_MAIN, _LEADERBOARD = "pivot", "leaderboard"
_STYLE = """
nav{background:#f6f7f9;padding:.2rem 1rem .6rem;font-size:13px}
nav>div{display:grid;grid-template-columns:7rem 1fr;margin-top:.5rem}
nav ul{list-style:none;padding:0;margin:0;columns:18rem}
.top{position:fixed;right:1rem;bottom:.6rem;z-index:3;background:#f6f7f9;padding:.2rem .6rem;border:1px solid #ccc}
nav,h3,summary{overflow-wrap:anywhere}
a{color:#0b5cad;text-decoration:none}
a:hover{text-decoration:underline}
h2{border-bottom:2px solid #1a1a1a;margin:2rem 0 .5rem}
h3{display:inline;font-size:16px}
article{border-bottom:1px solid #e4e4e4;padding:.5rem 0}
small{color:#555;font-weight:400;margin-left:.5rem}
small a{margin-left:.3rem}
.beside{display:flex;flex-wrap:wrap;gap:1rem 1.5rem;align-items:flex-start;margin:.6rem 0}
.beside>*{flex:none;max-width:100%}
figure{margin:0}
img{max-width:100%}
"""


@dataclass(frozen=True)
class _Entry:
    table: Table
    method: str | None
    files: Sequence[str]
    plots: Mapping[str, Sequence[str]]  # by name, its files


def _index_page(entries: Sequence[_Entry]) -> str:
    by_name = {entry.table.name: entry for entry in entries}
    opening = [*_best_runs(by_name[_LEADERBOARD].table)] if _LEADERBOARD in by_name else []
    if main := by_name.pop(_MAIN, None):
        opening += ["<h2>Main table</h2>", *_article(main, is_main=True)]
    methods = sorted(dict.fromkeys(entry.method for entry in by_name.values()), key=lambda method: method is None)
    contents, sections = [], []
    for number, method in enumerate(methods):
        own, name = [entry for entry in by_name.values() if entry.method == method], escape(method or _ANY_METHOD)
        items = "".join(f'<li><a href="#{quote(e.table.name)}">{escape(_title(e.table))}</a></li>' for e in own)
        contents.append(f'<div><a href="#method-{number}"><b>{name}</b></a><ul>{items}</ul></div>')
        articles = (line for place, entry in enumerate(own) for line in _article(entry, is_main=not place))
        sections += [f'<section id="method-{number}"><h2>{name}</h2>', *articles, "</section>"]
    body = [
        "<h1>Report</h1>",
        *opening,
        "<h2>Contents</h2>",
        '<nav id="contents-list" aria-label="Contents">',
        *contents,
        "</nav>",
    ]
    body += ['<a class="top" href="#contents-list">Contents</a>', "<main>", *sections, "</main>"]
    return document("Report", "\n".join(body), _STYLE)


def _best_runs(leaderboard: Table) -> Iterator[str]:
    rank = leaderboard.columns.index("rank")
    if rows := [row for row in leaderboard.rows if row[rank] and row[rank] <= _BEST_RANKS]:
        grid = condensed(replace(leaderboard, rows=rows))
        yield f'<h2>Best runs on each dataset</h2><article id="best-runs">{html_table(grid)}'
        yield f'<p class="note">The first {_BEST_RANKS} ranks of <a href="#{_LEADERBOARD}">the leaderboard</a>, '
        yield f"which has every run.</p>{html_notes(grid.notes)}</article>"


def _title(table: Table) -> str:
    return table.title or table.name


def _links(files: Sequence[str]) -> str:
    return " ".join(f'<a href="{quote(file)}">{escape(PurePath(file).suffix[1:])}</a>' for file in files)


def _rows(table: Table) -> str:
    return "1 row" if len(table.rows) == 1 else f"{len(table.rows):,} rows"


def _article(entry: _Entry, is_main: bool) -> Iterator[str]:
    """A section's first table is open, as are the leaderboard, those with a plot and short ones that are no diagnostic's summary."""
    table, shown = entry.table, printed(entry.table)
    grid = condensed(shown)
    is_short = shown is table and len(table.rows) <= _MOST_OPEN_ROWS
    is_open = is_main or bool(entry.plots) or is_short or table.name == _LEADERBOARD
    yield f'<article id="{escape(table.name)}"><details{" open" if is_open else ""}>'
    yield f"<summary><h3>{escape(_title(table))}</h3><small>{escape(table.name)}, {_rows(table)}"
    yield f"{_links(entry.files)}</small></summary>"
    yield f'<div class="beside"><div>{html_table(grid)}</div>'
    yield from (_figure(*plot) for plot in entry.plots.items())
    yield f"</div>{html_notes(grid.notes)}"
    if shown is not table:
        full = condensed(table)
        yield f"<details><summary>All {_rows(table)}</summary>{html_table(full)}"
        yield html_notes([note for note in full.notes if note not in grid.notes]) + "</details>"
    yield "</details></article>"


def _figure(name: str, files: Sequence[str]) -> str:
    images = (quote(file) for file in files if file.endswith(".png"))
    shown = "".join(f'<a href="{image}"><img src="{image}" alt="Plot: {escape(name)}"></a>' for image in images)
    return f"<figure>{shown}<figcaption><small>{escape(name)} {_links(files)}</small></figcaption></figure>"
