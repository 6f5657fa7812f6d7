"""Tables as LaTeX floats that fit a page."""

import re
from itertools import groupby

from seerdb.reports.render.cells import DASH, is_numeric, printable, shown_rows
from seerdb.reports.render.table import Table

LATEX_OPENING = r"% Needs \usepackage{booktabs}."
_HEADING = ("run", "model", "dataset", "marks")  # long, and the same for many rows, so they head those rows
_MOST_LINES = 44  # in one float, which cannot break across pages
_FITTED = (
    r"\ifdim\wd0>\linewidth\ifdefined\resizebox\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi\else\usebox0\fi"
)
_LATEX_ESCAPES = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", "`": r"\`{}"}
)


def _escaped(text: str) -> str:
    if text == DASH:
        return "--"
    if re.fullmatch(r"-\d+(\.\d+)?", text):
        return f"$-${text[1:]}"
    return re.sub(r"-(?=-)", "-{}", text.translate(_LATEX_ESCAPES))


def _stacked(column: str) -> str:
    words = column.split("_")
    return words[0] if len(words) == 1 else r"\begin{tabular}[b]{@{}r@{}}" + r" \\ ".join(words) + r"\end{tabular}"


def latex(table: Table) -> str:
    headed = {"run", "marks"} <= set(table.columns) and len(table.columns) > len(_HEADING)
    above = [table.columns.index(name) for name in _HEADING if headed and name in table.columns]
    places = [place for place in range(len(table.columns)) if place not in above]
    names = [table.columns[place] for place in places]
    header = " & ".join(
        _stacked(name) if headed and re.fullmatch(r"[a-z_]+", name) else _escaped(name) for name in names
    )
    alignment = "".join("r" if is_numeric(table, place) else "l" for place in places)

    floats: list[list[str]] = [[]]
    for heading, rows in groupby(
        shown_rows(table, _escaped), key=lambda row: [row[place] for place in above if row[place]]
    ):
        for number, row in enumerate(rows):
            if len(floats[-1]) >= _MOST_LINES:
                floats.append([])
            if heading and not (number and floats[-1]):
                text = r"\textbf{" + heading[0] + "}" + "".join(f", {part}" for part in heading[1:])
                rule = r"\midrule " if floats[-1] else ""
                floats[-1].append(rf"{rule}\multicolumn{{{len(places)}}}{{l}}{{{text}}} \\")
            floats[-1].append(" & ".join(row[place] for place in places) + r" \\")

    lines = [f"{LATEX_OPENING} With graphicx too, a wide table is scaled to fit."]
    for number, body in enumerate(floats):
        caption = (
            f"{table.title} (continued)." if number else " ".join([f"{table.title}.", *map(printable, table.notes)])
        )
        lines += [r"\clearpage"] * (number > 0 and number % 8 == 0)  # LaTeX holds only so many waiting floats
        lines += [
            r"\begin{table}[htbp]",
            r"\centering",
            rf"\caption{{{_escaped(caption)}}}",
            r"\footnotesize\setlength{\tabcolsep}{3pt}",
        ]
        lines += [rf"\sbox0{{\begin{{tabular}}{{{alignment}}}", r"\toprule", header + r" \\", r"\midrule", *body]
        lines += [r"\bottomrule", r"\end{tabular}}", _FITTED, r"\end{table}"]
    return "\n".join(lines) + "\n"
