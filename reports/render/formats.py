"""Writing tables as terminal text, Markdown, LaTeX, CSV, JSON or HTML. Users' text stays text in each."""

import csv
import io
import json
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from html import escape
from typing import Any, NamedTuple

from seerdb.core.errors import unknown
from seerdb.reports.render.latex import latex
from seerdb.reports.render.printed import Cell, Column, Grid, condensed, grid_of, group_rows
from seerdb.reports.render.table import DASH, Table, as_text, plain

# Terminal text and Markdown.

_GAP = "  "
_BRACKETS = "[Brackets] stand for bold."


def _terminal(table: Table, window: int | None = None) -> str:
    """`window` is the width of a real terminal, which can also show bold."""
    grid = grid_of(table)
    above = [grid.title] if grid.title else []
    body = _lines(grid, bool(window))
    if window and table.rounds and table.rows and not table.row_labels and _length(body[0]) + len(_GAP) > window:
        # Too wide for the window: what is the same in every row is said once, above.
        rows, places = grid.rows, range(len(grid.columns))
        same = [p for p in places if not grid.columns[p].is_numeric and len({row[p] for row in rows}) == 1]
        said = [p for p in same if rows[0][p].text not in ("", DASH)]
        above += [f"  {grid.columns[p].heading[-1]}: {_one_line(rows[0][p].text)}" for p in said]
        body = _lines(grid.only([place for place in places if place not in same]), True)
    below = [] if table.rows else ["(no rows)"]
    key = [_BRACKETS] if not window and any(cell.is_bold for row in grid.rows for cell in row) else []
    return "\n".join([*above, *(line.rstrip() for line in body), *below, *grid.notes, *key]) + "\n"


def _length(text: str) -> int:
    from rich.cells import cell_len

    return cell_len(re.sub(r"\x1b\[\dm", "", text))


def _one_line(text: str) -> str:
    return text.replace("\n", "\\n")


def _lines(grid: Grid, has_bold: bool) -> list[str]:
    places, rows = range(len(grid.columns)), grid.rows
    opening, closing = ("\x1b[1m", "\x1b[0m") if has_bold else ("[", "]")

    def tail(cell: Cell) -> str:
        return (closing if cell.is_bold else "") + cell.spread + cell.signs

    # Digits stay in line whatever follows them.
    tails = [max((_length(tail(row[place])) for row in rows), default=0) for place in places]

    def texts(row: list[Cell]) -> list[str]:
        return [
            (opening if cell.is_bold else "") + _one_line(cell.text) + tail(cell) + " " * (room - _length(tail(cell)))
            for cell, room in zip(row, tails, strict=True)
        ]

    header, blocks = texts([Cell(c.heading[-1]) for c in grid.columns]), [list(map(texts, b.rows)) for b in grid.blocks]
    widths = [max(_length(row[place]) for block in ([header], *blocks) for row in block) for place in places]

    def across(start: int, count: int) -> int:
        return sum(widths[start : start + count]) + len(_GAP) * (count - 1)

    groups = [[(_one_line(span.text), span.start, span.count) for span in spans] for spans in group_rows(grid.columns)]
    for text, start, count in (span for spans in reversed(groups) for span in spans):
        widths[start] += max(0, _length(text) - across(start, count))

    def line(row: list[str]) -> str:
        spaces = [" " * (width - _length(text)) for text, width in zip(row, widths, strict=True)]
        return _GAP.join(spaces[p] + row[p] if grid.columns[p].is_numeric else row[p] + spaces[p] for p in places)

    lines = []
    for spans in groups:
        lines.append(_GAP.join(text + " " * (across(*over) - _length(text)) for text, *over in spans))
        lines.append(_GAP.join(("-" if text else " ") * across(*over) for text, *over in spans))
    lines += [line(header), line(["-" * width for width in widths])]
    for number, block in enumerate(blocks):
        if number:
            lines.append("")
        lines += map(line, block)
    return lines


def _escaped(text: str) -> str:
    escaped = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", lambda match: "\\" + match[0], text)
    return escape(escaped, quote=False).replace("\n", "<br>")


def _markdown_cell(cell: Cell) -> str:
    text = f"**{_escaped(cell.text)}**" if cell.is_bold else _escaped(cell.text)
    return text + cell.spread + (f"<sup>{_escaped(cell.signs)}</sup>" if cell.signs else "")


def _markdown(table: Table) -> str:
    """Markdown has one row of headings, so each names its groups."""
    grid = grid_of(table)
    lines = [
        [" / ".join(map(_escaped, filter(None, column.heading))) for column in grid.columns],
        ["---:" if column.is_numeric else "---" for column in grid.columns],
    ]
    for block in grid.blocks:
        if block.title and len(grid.blocks) > 1:
            lines.append([f"**{_escaped(block.title.text)}**", *[""] * (len(grid.columns) - 1)])
        lines += [list(map(_markdown_cell, row)) for row in block.rows]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    title = [f"**{_escaped(grid.title)}**"] if grid.title else []
    return "\n\n".join([*title, body, *map(_escaped, grid.notes)]) + "\n"


# HTML, with a style of their own and no script.

_STYLE = """
body{font:15px/1.4 system-ui,sans-serif;margin:1.5rem 2rem;color:#1a1a1a;background:#fff}
.rows{width:fit-content}
details .rows{overflow-x:auto;max-width:100%}
summary{cursor:pointer;margin:.4rem 0}
table{border-collapse:separate;border-spacing:0;font-size:13px}
th,td{padding:.15rem .4rem;text-align:left;background:#fff;vertical-align:top;max-width:22rem;overflow-wrap:break-word}
td{border-bottom:1px solid #e4e4e4}
thead{position:sticky;top:0;z-index:2}
thead th{vertical-align:bottom}
thead tr:last-child th{border-bottom:2px solid #444}
th.group{text-align:center;background:linear-gradient(#888,#888) bottom/calc(100% - .8rem) 1px no-repeat #fff}
tbody th{background:#eef1f5;max-width:none}
tbody th>span{position:sticky;left:.45rem}
tbody+tbody tr:first-child>*{border-top:1px solid #888}
td:first-child,thead tr:last-child th:first-child{position:sticky;left:0;z-index:1}
.number{text-align:right;font-variant-numeric:tabular-nums}
td.number{white-space:nowrap}
.signed{padding-right:1.4rem}
.spread{padding-right:3.6rem}
.number small{display:inline-block;width:0;margin:0}
sup{line-height:0}
.number sup{display:inline-block;width:0}
.marks{position:sticky;right:0;min-width:8rem}
mark{background:#ffe9b3;border-radius:3px;padding:0 .3rem;font-size:12px;font-weight:400}
.note{color:#555;font-size:13px;max-width:60rem;margin:.35rem 0;overflow-wrap:anywhere}
"""


def document(title: str, body: str, style: str = "") -> str:
    head = (
        '<meta charset="utf-8">\n<meta name="viewport" content="width=device-width">\n'
        f"<title>{escape(title)}</title>\n<style>{_STYLE}{style}</style>"
    )
    return f'<!doctype html>\n<html lang="en">\n<head>\n{head}\n</head>\n<body>\n{body}\n</body>\n</html>\n'


def _html_file(tables: Sequence[Table]) -> str:
    return document(grid_of(tables[0]).title, "\n".join(line for table in tables for line in _html_section(table)))


def _html_section(table: Table) -> Iterator[str]:
    """Condensed, so that it fits the window, with the whole of it in a fold."""
    short, whole = condensed(table), grid_of(table)
    yield from (f"<h2>{escape(short.title)}</h2>", html_table(short), html_notes(short.notes))
    if len(short.columns) < len(whole.columns):
        yield f"<details><summary>Every column, and the runs' full names</summary>{html_table(whole)}</details>"


def html_notes(notes: Sequence[str]) -> str:
    return "\n".join(f'<p class="note">{escape(note)}</p>' for note in notes)


def html_table(grid: Grid) -> str:
    return "\n".join(['<div class="rows" tabindex="0"><table>', *_html_lines(grid), "</table></div>"])


def _content(cell: Cell) -> str:
    text = f"<b>{escape(cell.text)}</b>" if cell.is_bold else escape(cell.text)
    signs = f"<sup>{escape(cell.signs)}</sup>" if cell.signs else ""
    signs = f"<small>{cell.spread}{signs}</small>" if cell.spread else signs
    return text + signs + (f" <mark>{escape(cell.marks)}</mark>" if cell.marks else "")


def _kind(column: Column, cells: Sequence[Cell]) -> str:
    holds = {
        "number": column.is_numeric,
        "signed": any(cell.signs for cell in cells),
        "spread": any(cell.spread for cell in cells),
        "marks": column.name == "marks" and any(cell.text for cell in cells),
    }
    kinds = [kind for kind in holds if holds[kind]]
    return f' class="{" ".join(kinds)}"' if kinds else ""


def _html_lines(grid: Grid) -> Iterator[str]:
    rows = grid.rows
    kinds = [_kind(column, [row[place] for row in rows]) for place, column in enumerate(grid.columns)]

    def line(tag: str, cells: Sequence[Cell]) -> str:
        tagged = (f"<{tag}{kind}>{_content(cell)}</{tag}>" for kind, cell in zip(kinds, cells, strict=True))
        return f"<tr>{''.join(tagged)}</tr>"

    yield "<thead>"
    for spans in group_rows(grid.columns):
        groups = (
            f'<th colspan="{span.count}"' + (' class="group"' if span.text else "") + f">{escape(span.text)}</th>"
            for span in spans
        )
        yield f"<tr>{''.join(groups)}</tr>"
    yield line("th", [Cell(column.heading[-1]) for column in grid.columns]) + "</thead>"
    for block in grid.blocks:
        yield "<tbody>"
        if block.title:
            yield f'<tr><th colspan="{len(kinds)}" scope="rowgroup"><span>{_content(block.title)}</span></th></tr>'
        for count, row in enumerate(block.rows):
            yield line("td", [Cell(""), *row[1:]] if count and grid.names_blocks else row)
        yield "</tbody>"


# CSV and JSON.


def _sheet_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text."""
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _csv(tables: Sequence[Table]) -> str:
    def cell(value: Any) -> str:
        if value is None or isinstance(value, bool):
            return "" if value is None else str(value).lower()
        return _sheet_text(value) if isinstance(value, str) else as_text(value)

    table, out = _joined(tables), io.StringIO()
    for row in [table.columns, *table.rows]:
        csv.writer(out).writerow(map(cell, row))  # with its own line ending, it also quotes a lone CR
        out.seek(out.tell() - 2)
        out.write("\n")
        out.truncate()
    return out.getvalue()


def _json(tables: Sequence[Table]) -> str:
    records = [plain(record) for table in tables for record in table.records()]
    return "[" + ",\n ".join(json.dumps(record, ensure_ascii=False) for record in records) + "]\n"


def _joined(tables: Sequence[Table]) -> Table:
    """Several tables under one header, since a CSV file has only one."""
    if len(tables) == 1:
        return tables[0]
    columns = list(dict.fromkeys(column for table in tables for column in table.columns))
    return Table("", "", columns, [[record.get(c) for c in columns] for table in tables for record in table.records()])


# Every format. A new one needs its function, and a line here.


class Format(NamedTuple):
    suffix: str
    write: Callable[[Sequence[Table]], str]
    options: Sequence[str] = ()  # those of a table's looks that it heeds


def _in_turn(write: Callable[[Table], str]) -> Callable[[Sequence[Table]], str]:
    return lambda tables: "\n".join(map(write, tables))


FORMATS = {
    "table": Format(".txt", _in_turn(_terminal), ("caption", "decimals")),
    "md": Format(".md", _in_turn(_markdown), ("caption", "decimals")),
    "latex": Format(".tex", _in_turn(latex), ("caption", "decimals", "label", "width", "names")),
    "csv": Format(".csv", _csv),
    "json": Format(".json", _json),
    "html": Format(".html", _html_file, ("caption", "decimals")),
}
SUFFIXES = {name: format.suffix for name, format in FORMATS.items()}


def check_format(format: str) -> None:
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)


def render(tables: Sequence[Table], format: str, fit_window: bool = True) -> str:
    check_format(format)
    if format == "table" and fit_window and sys.stdout.isatty():
        return "\n".join(_terminal(table, shutil.get_terminal_size().columns) for table in tables)
    return FORMATS[format].write(tables)
