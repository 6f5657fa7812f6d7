"""Tables as LaTeX floats that fit a column or a page, in type of 7 or 8 points."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, zip_longest
from math import ceil
from typing import Any

from seerdb.core.errors import InputError
from seerdb.reports.render.latex_text import OTHER_SCRIPTS, escaped, number, paragraph, raised, spelt, width, wrapped
from seerdb.reports.render.printed import Cell, Grid, Span, condensed, group_rows, printed
from seerdb.reports.render.table import Table

# Fitting a grid to a width in points: the type's size, wrapped text, and parts where it is still too wide.

_BOLD = 1.16  # how much wider bold type is
_SIGN = 0.55  # ems
_SPREAD = 0.95  # how much narrower the small type of a spread is
_LONGEST_HEADING_WORD = 8  # ems
_LABELS_SHARE = 0.55  # of the width, at most, in a table that is split


@dataclass(frozen=True)
class _Style:
    size: int  # of the type, in points
    gap: int  # on either side of a column, in points
    heading: float  # the ems beyond which a heading wraps, if its column is narrower
    text: float  # the ems beyond which a cell wraps

    @property
    def em(self) -> float:
        return {8: 8.0, 7: 7.5}[self.size]  # the smaller design is wider for its size


_STYLES = (_Style(8, 5, 8, 40), _Style(8, 4, 0, 22), _Style(8, 3, 0, 16), _Style(7, 3, 0, 16), _Style(7, 2, 0, 11))


def _with_marks(cell: Cell) -> str:
    return f"{cell.text} ({cell.marks})" if cell.marks else cell.text


@dataclass(frozen=True)
class _Fit:
    """A grid in a style. Widths are in ems."""

    grid: Grid
    style: _Style

    def lines(self, cell: Cell, place: int) -> list[str]:
        if self.grid.columns[place].is_numeric:
            return wrapped(cell.text, max(self.style.text, 14))
        whole = _with_marks(cell)
        if cell.marks and width(whole) > self.style.text:
            return wrapped(cell.text, self.style.text) + wrapped(f"({cell.marks})", self.style.text)
        return wrapped(whole, self.style.text)

    @cached_property
    def signs(self) -> list[float]:
        """The room behind each column for its spreads and raised signs."""
        return [
            max((_SPREAD * width(cell.spread) + _SIGN * len(cell.signs) for cell in cells), default=0)
            for cells in self._cells
        ]

    @cached_property
    def _cells(self) -> list[set[Cell]]:
        rows = self.grid.rows
        return [{row[place] for row in rows} for place in range(len(self.grid.columns))]

    @cached_property
    def _bodies(self) -> list[float]:
        return [
            max(
                (width(line) * (_BOLD if cell.is_bold else 1) for cell in cells for line in self.lines(cell, place)),
                default=0,
            )
            for place, cells in enumerate(self._cells)
        ]

    def _heading(self, text: str, room: float) -> list[str]:
        longest = max(map(width, re.findall(r"[^-_/\s]+[-_/]?", text)), default=0)
        return wrapped(text, max(room, self.style.heading, min(longest, _LONGEST_HEADING_WORD, self.style.text)))

    @cached_property
    def headings(self) -> list[list[str]]:
        return [self._heading(c.heading[-1], body) for c, body in zip(self.grid.columns, self._bodies, strict=True)]

    @cached_property
    def _widths(self) -> list[float]:
        return [
            max([body, *map(width, heading)]) + signs
            for body, heading, signs in zip(self._bodies, self.headings, self.signs, strict=True)
        ]

    def _across(self, widths: list[float]) -> float:
        return sum(widths) + (len(widths) - 1) * 2 * self.style.gap / self.style.em

    def group(self, span: Span) -> list[str]:
        return self._heading(span.text, self._across(self._widths[span.start : span.start + span.count]))

    @cached_property
    def ems(self) -> float:
        widths = list(self._widths)
        for span in (span for spans in group_rows(self.grid.columns) for span in spans):
            room = self._across(widths[span.start : span.start + span.count])
            widths[span.start + span.count - 1] += max(0, max(map(width, self.group(span))) - room)
        return self._across(widths)

    @property
    def points(self) -> float:
        return self.ems * self.style.em


def _unsplit(grid: Grid, room: float, squeezed: bool = True) -> _Fit | None:
    """In the roomiest style that fits. The tightest is only for a table that would otherwise be split."""
    fits = (_Fit(grid, style) for style in (_STYLES if squeezed else _STYLES[:-1]))
    return next((fit for fit in fits if fit.points <= room), None)


def _parts(grid: Grid, room: float) -> list[_Fit]:
    """As few as fit, each with the row labels. A group of columns is parted only if it is too wide alone."""
    if fit := _unsplit(grid, room):
        return [fit]
    labels = list(range(grid.labels))
    style = _Style(7, 3, 0, min(16, max(_LABELS_SHARE * room / 7.5 / max(grid.labels, 1) - 1, 3), room / 7.5 * 0.4))

    def part(places: list[int]) -> _Fit:
        return _Fit(grid.only(labels + places), style)

    def packed(limit: float) -> list[list[int]]:
        found: list[list[int]] = [[]]
        for unit in units:
            if found[-1] and part(found[-1] + unit).points > limit:
                found.append([])
            found[-1] += unit
        return found

    units = []
    for _, alike in groupby(range(grid.labels, len(grid.columns)), key=lambda place: grid.columns[place].heading[0]):
        group = list(alike)
        units += [group] if part(group).points <= room else [[place] for place in group]
    fewest = packed(room)
    # A narrower limit that needs no further part shares the columns out more evenly.
    even = next((each for share in (0.7, 0.85) if len(each := packed(room * share)) == len(fewest)), fewest)
    return [part(places) for places in even]


# Writing the floats.

LATEX_OPENING = r"% Needs \usepackage{booktabs}."
# In points, of the standard article, whose text is a little smaller than CVPR's in every direction.
_COLUMN, _ONE_COLUMN_PAGE, _PAGE, _HEIGHT = 229, 345, 469, 535
_LINE, _RULE, _NOTE_LINE, _CAPTION_LINE = 9.5, 5.5, 8.5, 12
_FLOATS_AT_ONCE = 8  # LaTeX holds only so many waiting floats
_PRIVATE = 0xF0000  # the first of Unicode's characters for private use
_NOT_IN_A_LABEL = r"[^A-Za-z0-9:._/+-]"
# Widths are estimated, so a wider font or a narrower page is met by scaling.
_FITTED = (
    r"\ifdim\wd0>\linewidth\ifdefined\resizebox\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi\else\usebox0\fi"
)


@dataclass(frozen=True)
class _Piece:
    """Lines of LaTeX, and the points of height that they print."""

    lines: list[str]
    height: float


def latex(table: Table) -> str:
    """While it is laid out, each citation is one private character, so that no line breaks within it."""
    letters = {key: chr(_PRIVATE + place) for place, key in enumerate(table.citations)}
    text = _latex(_with_letters(table, letters))
    for key, letter in letters.items():
        text = text.replace(escaped(letter), rf"\cite{{{key}}}")
    return text


def _with_letters(table: Table, letters: dict[str, str]) -> Table:
    def short(text: Any) -> Any:
        if not isinstance(text, str):
            return text
        return re.sub(r"\[@([^]]+)]", lambda found: letters.get(found[1], found[0]), text)

    if not letters:
        return table
    headings = {name: tuple(map(short, heading)) for name, heading in table.headings.items()}
    rows = [list(map(short, row)) for row in table.rows]
    return replace(table, rows=rows, notes=list(map(short, table.notes)), headings=headings)


def _latex(table: Table) -> str:
    grid, label = condensed(printed(table)), _label(table)
    is_wide = table.layout.width == "page" if table.layout.width else not _unsplit(grid, _COLUMN, squeezed=False)
    room = _PAGE if is_wide else _COLUMN
    snug = _unsplit(grid, min(room, _ONE_COLUMN_PAGE))  # one form for every page, unless that needs the smaller type
    fits = [snug] if snug and snug.style.size == 8 else _parts(grid, room)
    lines = _floats(grid, fits, label, room)
    if (needed := max(fit.points for fit in fits)) > _ONE_COLUMN_PAGE:
        narrow = _floats(grid, _parts(grid, _ONE_COLUMN_PAGE), label, _ONE_COLUMN_PAGE)
        opening = rf"\ifdim\textwidth>{needed - 1:.0f}pt"
        lines = [opening, *lines, r"\else % the same table, for a narrower page", *narrow, r"\fi"]
    macros = [OTHER_SCRIPTS] if any(r"\seerdbtext" in line for line in lines) else []
    return "\n".join([f"{LATEX_OPENING} With graphicx too, a table never passes the margin.", *macros, *lines]) + "\n"


def _label(table: Table) -> str:
    label = table.layout.label
    if label and (found := re.search(_NOT_IN_A_LABEL, label)):
        raise InputError(
            f"The label {label!r} holds {found[0]!r}. Use letters, digits and : . _ / + -, as in tab:main."
        )
    return label or "tab:" + re.sub(_NOT_IN_A_LABEL, lambda match: f"-{ord(match[0]):x}", table.name)


def _floats(grid: Grid, fits: Sequence[_Fit], label: str, room: float) -> list[str]:
    """A float cannot break across pages, so a tall table goes on in further ones, under the same number."""
    title = grid.title if grid.title.endswith((".", "?", "!")) or not grid.title else f"{grid.title}."
    height = max(_HEIGHT - _CAPTION_LINE * (2 + ceil(width(title) * 10 / min(room, _ONE_COLUMN_PAGE))), _HEIGHT / 3)
    notes = list(_notes(grid, fits, room))
    # The notes stay with the last rows, unless they are a page by themselves.
    reserved = sum(note.height for note in notes)
    for_rows = height - reserved if reserved < height / 2 else height
    pieces = [piece for fit in fits for piece in _tabulars(fit, for_rows)]
    pages: list[list[_Piece]] = [[]]
    for piece in [*pieces, *notes]:
        if pages[-1] and sum(each.height for each in pages[-1]) + piece.height > height:
            pages.append([])
        pages[-1].append(piece)

    kind, places = ("table", "htbp") if room == _COLUMN else ("table*", "tp")
    style, lines = fits[0].style, []
    for count, page in enumerate(pages):
        if count and count % _FLOATS_AT_ONCE == 0:
            lines.append(r"\clearpage")
        lines += [rf"\begin{{{kind}}}[{places}]", r"\centering"]
        if count:
            lines.append(r"\addtocounter{table}{-1}" + _caption(f"{title.removesuffix('.')} (continued)."))
        else:
            lines += [_caption(title), rf"\label{{{label}}}"]
        lines.append(
            rf"\smallskip\fontsize{{{style.size}}}{{{_LINE}}}\selectfont\setlength{{\tabcolsep}}{{{style.gap}pt}}"
        )
        lines += [*(line for piece in page for line in piece.lines), rf"\end{{{kind}}}"]
    return lines


def _caption(title: str) -> str:
    """A list of tables may come before the macro for other scripts is defined, so it gets one line, spelt out."""
    listed = f"[{{{escaped(wrapped(spelt(title), 22)[0])}}}]" if spelt(title) != title else ""
    return rf"\caption{listed}{{{paragraph(title)}}}"


def _notes(grid: Grid, fits: Sequence[_Fit], room: float) -> Iterator[_Piece]:
    """As wide as the table, but no narrower than a column."""
    points = round(min(room, max(_COLUMN, *(fit.points for fit in fits))))
    box = r"\linewidth" if room == _COLUMN else f"{points}pt"
    for note in grid.notes:
        lines = wrapped(note, points / 7.5)
        texts = [note] if len(lines) <= 30 else [" ".join(lines[at : at + 30]) for at in range(0, len(lines), 30)]
        for text in texts:
            line = rf"\parbox[t]{{{box}}}{{\fontsize{{7}}{{{_NOTE_LINE}}}\selectfont\raggedright\strut {paragraph(text)}\strut}}\par"
            yield _Piece([line], _NOTE_LINE * min(len(lines), 30) + 1)


def _row(texts: Sequence[str]) -> str:
    return " & ".join(texts) + r" \\"


def _header(fit: _Fit) -> _Piece:
    lines, height = [], 3 * _RULE
    for spans in group_rows(fit.grid.columns):
        for texts in reversed(list(zip_longest(*(fit.group(span)[::-1] for span in spans), fillvalue=""))):
            cells = zip(spans, texts, strict=True)
            lines.append(_row([rf"\multicolumn{{{span.count}}}{{c}}{{{escaped(text)}}}" for span, text in cells]))
            height += _LINE
        lines.append(" ".join(_rule_under(span, len(fit.grid.columns)) for span in spans if span.text))
        height += _RULE
    rows = list(zip_longest(*(heading[::-1] for heading in fit.headings), fillvalue=""))
    return _Piece([*lines, *(_row(list(map(escaped, row))) for row in reversed(rows))], height + _LINE * len(rows))


def _rule_under(span: Span, columns: int) -> str:
    first, last = span.start + 1, span.start + span.count
    trim = ("l" if first > 1 else "") + ("r" if last < columns else "")
    return rf"\cmidrule({trim}){{{first}-{last}}}"


def _cell(fit: _Fit, cell: Cell, place: int) -> list[str]:
    lines = list(map(number if fit.grid.columns[place].is_numeric else escaped, fit.lines(cell, place)))
    lines = [rf"\textbf{{{line}}}" for line in lines] if cell.is_bold else lines
    tail = rf"{{\fontsize{{6}}{{7}}\selectfont\,{escaped(cell.spread)}}}" if cell.spread else ""
    tail += raised(cell.signs) if cell.signs else ""
    return [*lines[:-1], lines[-1] + (rf"\rlap{{{tail}}}" if tail else "")]


def _body(fit: _Fit, row: list[Cell]) -> list[str]:
    cells = [_cell(fit, cell, place) for place, cell in enumerate(row)]
    return [_row(texts) for texts in zip_longest(*cells, fillvalue="")]


def _title(fit: _Fit, title: Cell | None) -> list[str]:
    lines = wrapped(_with_marks(title), max(fit.ems, _COLUMN / 8) / _BOLD) if title else []
    return [rf"\multicolumn{{{len(fit.grid.columns)}}}{{@{{}}l@{{}}}}{{\textbf{{{escaped(t)}}}}} \\" for t in lines]


def _tabulars(fit: _Fit, height: float) -> Iterator[_Piece]:
    """A block stays whole where it can; one that goes on says again what it is."""
    header, bodies = _header(fit), list[list[str]]([[]])
    most = max(int((height - header.height) / _LINE), 5)

    def used(lines: list[str]) -> float:
        return sum(_RULE / _LINE if line == r"\midrule" else 1 for line in lines)

    for block in fit.grid.blocks:
        title = _title(fit, block.title)
        needed = 1 + len(title) + sum(len(_body(fit, row)) for row in block.rows)
        if bodies[-1] and used(bodies[-1]) + (needed if needed <= most / 2 else len(title) + 3) > most:
            bodies.append([])
        bodies[-1] += [r"\midrule", *title] if bodies[-1] else title
        for count, row in enumerate(block.rows):
            lines = _body(fit, [Cell(""), *row[1:]] if count and fit.grid.names_blocks else row)
            if count and used(bodies[-1]) + len(lines) > most:
                bodies.append(list(title))
                lines = _body(fit, row)
            for line in lines:  # one row may be taller than a page
                if used(bodies[-1]) >= most:
                    bodies.append([])
                bodies[-1].append(line)
    for body in bodies:
        lines = [rf"\sbox0{{\begin{{tabular}}{{{_alignment(fit)}}}", r"\toprule", *header.lines, r"\midrule", *body]
        lines += [r"\bottomrule", r"\end{tabular}}%", _FITTED + r"\par\smallskip"]
        yield _Piece(lines, header.height + _LINE * used(body) + 3)


def _alignment(fit: _Fit) -> str:
    """Signs hang into room of their own, so that digits stay in line."""
    specs = ["@{}"]
    for place, (column, signs) in enumerate(zip(fit.grid.columns, fit.signs, strict=True), start=1):
        is_last = place == len(fit.grid.columns)
        room = signs * fit.style.em + (0 if is_last else 2 * fit.style.gap)
        specs.append("r" if column.is_numeric else "l")
        if signs:
            specs.append(rf"@{{\hspace{{{room:.0f}pt}}}}")
        elif is_last:
            specs.append("@{}")
    return "".join(specs)
