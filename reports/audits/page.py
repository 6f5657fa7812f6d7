"""The annotators' page. The browser sets all text, so a name prints in any script that their computer has a font for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from markdown_it import MarkdownIt

from seerdb.reports.audits.drawing import COLOURS
from seerdb.reports.audits.questions import GROUNDING_LABELS, INSTRUCTIONS
from seerdb.reports.render.html import document

_STYLE = """
body{margin:0 1.5rem}
header{max-width:62rem}
header table{font-size:15px;margin-bottom:1rem}
header td{max-width:none;position:static}
code{background:#eef1f5;border-radius:3px;padding:0 .3rem;font-size:14px}
nav{position:sticky;top:0;z-index:3;background:#fff;padding:.4rem 0;border-bottom:1px solid #888}
section{padding:.5rem 0 1rem;border-bottom:1px solid #888;break-inside:avoid;scroll-margin-top:2.4rem;overflow-wrap:anywhere}
section h2{font-size:19px;margin:0}
section h2>span{margin-left:1.2rem}
section p{margin:.2rem 0}
.S,.O{color:#fff;border-radius:1em;padding:0 .45em;print-color-adjust:exact}
.row{display:grid;grid-template-columns:5fr 5fr 2.4fr;gap:0 .6rem;max-width:110rem}
.row+.row{margin-top:.5rem;padding-top:.3rem;border-top:1px dashed #bbb}
figure{margin:0;min-width:0}
figcaption{color:#555}
img{display:block;width:100%;max-height:75vh;object-fit:contain;object-position:left top}
.plain{grid-row:span 2}
.plain img{box-sizing:border-box;padding:3.4%}
.marked{grid-column:2;grid-row:span 2}
.detail{grid-column:3}
""" + "".join(f".{role}{{background:rgb{colour}}}" for role, colour in COLOURS.items())
_KEY = '<b class="S">S</b> red frame: the subject &emsp; <b class="O">O</b> blue frame: the object &emsp; <a href="#">Instructions</a>'
_YES_OR_NO = ("yes", "no", "cannot tell")


class Figure(NamedTuple):
    file: str
    style: str  # plain, marked or detail
    caption: str


@dataclass(frozen=True)
class Card:
    name: str
    subject: str
    object: str
    question: str
    answers: Sequence[str]
    rows: Sequence[Sequence[Figure]]


def cards_page(kind: str, cards: Iterable[Card]) -> str:
    instructions = MarkdownIt().enable("table").render(INSTRUCTIONS[kind])
    sections = "\n".join(_section(kind, card) for card in cards)
    return document("Cards", f"<nav>{_KEY}</nav>\n<header>{instructions}</header>\n{sections}", _STYLE)


def _section(kind: str, card: Card) -> str:
    names = "".join(
        f'<span><b class="{role}">{role}</b> <bdi>{escape(name)}</bdi></span>'
        for role, name in (("S", card.subject), ("O", card.object))
    )
    if kind == "grounding":
        labels = [label.replace("unjudgeable", "cannot tell") for label in GROUNDING_LABELS]
        asked = _asked("grounding", "What are the boxes on?", labels)
    else:
        asked = (
            _asked("pair_correct", "Are these the two things named?", _YES_OR_NO)
            + _asked("supported_answer", card.question, dict.fromkeys([*card.answers, "none", "cannot tell"]))
            + _asked("another_valid", "Is a second answer true too?", _YES_OR_NO)
        )
    rows = "".join(f'<div class="row">{"".join(map(_figure, row))}</div>' for row in card.rows)
    return f'<section id="{card.name}"><h2>{card.name}{names}</h2>{asked}{rows}</section>'


def _asked(column: str, question: str, labels: Iterable[str]) -> str:
    listed = " ".join(f"<code><bdi>{escape(label)}</bdi></code>" for label in labels)
    return f"<p><b>{column}</b>: {escape(question)} {listed}</p>"


def _figure(figure: Figure) -> str:
    image = f'<a href="{figure.file}" target="_blank"><img src="{figure.file}" alt="{figure.caption}"></a>'
    return f'<figure class="{figure.style}"><figcaption>{figure.caption}</figcaption>{image}</figure>'
