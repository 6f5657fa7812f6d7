"""Writing tables as terminal text, Markdown, LaTeX, CSV, JSON or HTML. Users' text stays text in each."""

import csv
import html
import io
import json
import re
import shutil
import sys
from collections.abc import Sequence
from typing import Any

from seerdb.core.errors import unknown
from seerdb.reports.render.cells import DASH, as_text, is_numeric, plain, printable, shown_rows
from seerdb.reports.render.latex import latex
from seerdb.reports.render.table import Table

SUFFIXES = {"table": ".txt", "md": ".md", "latex": ".tex", "csv": ".csv", "json": ".json", "html": ".html"}


def _terminal(table: Table, width: int | None = None) -> str:
    from rich.cells import cell_len

    lines = [[printable(name) for name in table.columns], *shown_rows(table, lambda text: text.replace("\n", "\\n"))]
    places = list(range(len(table.columns)))
    widths = [max(cell_len(line[place]) for line in lines) for place in places]
    above = [table.title] if table.title else []
    if width and table.rounds and table.rows and sum(widths) + 2 * len(widths) > width:
        # Too wide for the window: what is the same in every row is said once, above.
        same = [p for p in places if not is_numeric(table, p) and len({line[p] for line in lines[1:]}) == 1]
        above += [f"  {lines[0][p]}: {lines[1][p]}" for p in same if lines[1][p] not in ("", DASH)]
        places = [place for place in places if place not in same]
    right = [is_numeric(table, place) for place in range(len(table.columns))]
    lines.insert(1, ["-" * column_width for column_width in widths])

    def padded(text: str, place: int) -> str:
        space = " " * (widths[place] - cell_len(text))
        return space + text if right[place] else text + space

    body = ["  ".join(padded(line[place], place) for place in places).rstrip() for line in lines]
    return "\n".join([*above, *body, *([] if table.rows else ["(no rows)"]), *map(printable, table.notes)]) + "\n"


def _markdown_text(text: str) -> str:
    escaped = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", lambda match: "\\" + match[0], text)
    return html.escape(escaped, quote=False).replace("\n", "<br>")


def _markdown(table: Table) -> str:
    rule = ["---:" if is_numeric(table, place) else "---" for place in range(len(table.columns))]
    lines = [list(map(_markdown_text, table.columns)), rule, *shown_rows(table, _markdown_text)]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    title = [f"**{_markdown_text(table.title)}**"] if table.title else []
    return "\n\n".join([*title, body, *map(_markdown_text, table.notes)]) + "\n"


def sheet_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text."""
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _csv(table: Table) -> str:
    def cell(value: Any) -> str:
        if value is None or isinstance(value, bool):
            return "" if value is None else str(value).lower()
        return sheet_text(value) if isinstance(value, str) else as_text(value)

    out = io.StringIO()
    for row in [table.columns, *table.rows]:
        csv.writer(out).writerow(map(cell, row))  # with its own line ending, it also quotes a lone CR
        out.seek(out.tell() - 2)
        out.write("\n")
        out.truncate()
    return out.getvalue()


def _json(tables: Sequence[Table]) -> str:
    records = [plain(record) for table in tables for record in table.records()]
    return "[" + ",\n ".join(json.dumps(record, ensure_ascii=False) for record in records) + "]\n"


_STYLE = (
    "body{font:15px/1.4 system-ui,sans-serif;margin:2rem;color:#1a1a1a}table{border-collapse:collapse}"
    "th,td{padding:.25rem .7rem;text-align:left;border-bottom:1px solid #ddd}th{border-bottom:2px solid #444}"
    ".number{text-align:right;font-variant-numeric:tabular-nums}p{color:#555;max-width:60rem}"
)


def _html_table(table: Table) -> str:
    kinds = [' class="number"' if is_numeric(table, place) else "" for place in range(len(table.columns))]

    def line(tag: str, texts: list[str]) -> str:
        cells = (f"<{tag}{kind}>{html.escape(text)}</{tag}>" for kind, text in zip(kinds, texts, strict=True))
        return f"<tr>{''.join(cells)}</tr>"

    lines = [
        f"<h2>{html.escape(table.title)}</h2>",
        "<table>",
        f"<thead>{line('th', table.columns)}</thead>",
        "<tbody>",
    ]
    lines += [*(line("td", row) for row in shown_rows(table)), "</tbody>", "</table>"]
    return "\n".join([*lines, *(f"<p>{html.escape(note)}</p>" for note in table.notes)])


def _html(tables: Sequence[Table]) -> str:
    head = f'<meta charset="utf-8">\n<title>{html.escape(tables[0].title)}</title>\n<style>{_STYLE}</style>'
    body = "\n".join(map(_html_table, tables))
    return f'<!doctype html>\n<html lang="en">\n<head>\n{head}\n</head>\n<body>\n{body}\n</body>\n</html>\n'


def _joined(tables: Sequence[Table]) -> Table:
    """Several tables under one header, since a CSV file has only one."""
    if len(tables) == 1:
        return tables[0]
    columns = list(dict.fromkeys(column for table in tables for column in table.columns))
    return Table("", "", columns, [[record.get(c) for c in columns] for table in tables for record in table.records()])


def check_format(format: str) -> None:
    if format not in SUFFIXES:
        raise unknown("format", format, SUFFIXES)


def render(tables: Sequence[Table], format: str, fit_window: bool = True) -> str:
    check_format(format)
    if format == "table":
        width = shutil.get_terminal_size().columns if fit_window and sys.stdout.isatty() else None
        return "\n".join(_terminal(table, width) for table in tables)
    if format in ("md", "latex"):
        return "\n".join(map(_markdown if format == "md" else latex, tables))
    return _csv(_joined(tables)) if format == "csv" else _json(tables) if format == "json" else _html(tables)
