"""An audit's cards: what each kind asks, their pictures, and the page that annotators open."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

import numpy as np
from markdown_it import MarkdownIt
from PIL import Image, ImageDraw, ImageFont, ImageStat

from seerdb.core.boxes import Box
from seerdb.reports.render.formats import document

KEY_FIELD = "seerdb_private_audit_key"
GROUNDING_LABELS = ("intended", "duplicate", "role_swap", "wrong_object", "unjudgeable")
COLUMNS = {"semantic": ("pair_correct", "supported_answer", "another_valid"), "grounding": ("grounding",)}

_OPENING = """\
# {title}

You have one sheet, A or B. Fill it in on your own, without seeing the other or discussing any card.
Go through the cards in `cards.html`, and answer every column but `notes` for every card.
Save the sheet under the same name, as CSV, .xlsx or .ods.

Each card names a subject (S) and an object (O). **S has a red frame, and O a blue one.** A frame runs just outside its box, and
may break off where it meets the other box. The bars in the margin show where each box begins and ends. Each box is also shown
alone, enlarged, and brightened if it is dark. Click a picture to open it by itself.

**A loose box** still counts. A box is on a thing if it plainly points to that thing and to no other of its kind: it holds most of
the thing, or its middle lies on the thing. It need not fit, and other things may show in it.

**Do not guess.** Write `cannot tell` if a thing is too small, dark or covered to make out, or if you do not know what a name means.

"""
INSTRUCTIONS = {
    "semantic": _OPENING.format(title="Does the image support an answer?")
    + """\
| Column | Write |
| --- | --- |
| `pair_correct` | `yes` if the boxes are on the two things named (with no boxes: if both are in the image), else `no`; or `cannot tell` |
| `supported_answer` | The one listed answer that the image supports best, as it is written, with any square brackets; \
`none` if you can see that none is true; or `cannot tell` |
| `another_valid` | `yes` if a second listed answer would also be true, else `no`; or `cannot tell` |

Judge where the things are, not where their boxes are.

| Answer | Holds when |
| --- | --- |
| left of, right of | The middle of S is further left, or right, than the middle of O, as you see them |
| above, below | The middle of S is higher, or lower, **in the picture** than the middle of O. \
It need not be straight over or under it, nor higher off the ground |
| on | S rests on O, is fixed to it or is worn by it. Where `on` is listed and holds, `above` and `below` do not count as second answers |
| in front of, behind | S is nearer to the camera than O, or further from it |
| inside, contains | S is within O, or O within S, in the scene and not only in the picture |
""",
    "grounding": _OPENING.format(title="Are the boxes on the right things?")
    + """\
Judge the red box against the subject and the blue box against the object. Where a card has a second row of pictures, it shows
the instances that were meant. Write the first of these that applies in the column `grounding`.

| Write | When |
| --- | --- |
| `cannot tell` | The image or the boxes do not let you tell, as when a box holds several of the kind alike |
| `role_swap` | S is on the object and O on the subject |
| `wrong_object` | A box is on something of another kind, or on nothing |
| `duplicate` | A box is on the right kind of thing, but on another instance than was meant |
| `intended` | Both boxes are on the instances that were meant |
""",
}


def as_listed(option: str) -> str:
    """An option as a card lists it. In brackets, a spreadsheet makes no number, date or formula of it."""
    words = option.replace("_", " ")
    return f"[{words}]" if re.search(r"\d|^\W", words) else words


# A card's pictures. Frames are drawn after scaling and outside their boxes, so a small object stays clear.

COLOURS = {"S": (230, 0, 0), "O": (0, 90, 255)}
WHOLE, DETAIL = 720, 360  # the longer side of the photograph, in pixels
MARGIN, FRAME = 26, 5
_COLOURED = 3  # the rest of a frame is white, so that red shows on red
_SLIGHT = 0.05  # of a box's area; enough for two of scan's boxes to keep whole frames
_LARGEST = 2000
_DARK, _STRONGEST_GAMMA = 0.25, 0.55  # a detail darker than this share of white is lifted towards it
_LEAST_CONTEXT = 16  # pixels of the original on each side of a detail's box


def plain(image: Image.Image) -> Image.Image:
    """With the pixels of a large photograph, for an annotator who enlarges it."""
    return _scaled(image, Box(0, 0, *image.size), min(max(*image.size, WHOLE), _LARGEST))


def with_frames(image: Image.Image, boxes: Mapping[str, Box]) -> Image.Image:
    """The whole image, with the boxes of S and O. Their letters stand in the margin, on bars as long as the boxes' sides."""
    whole = Box(0, 0, *image.size)
    panel, places = _framed(_scaled(image, whole, WHOLE), whole, boxes, MARGIN)
    canvas, font = ImageDraw.Draw(panel), ImageFont.load_default(16)
    for role, place in places.items():
        x, y = (10, 10) if role == "S" else (panel.width - 11, panel.height - 11)
        canvas.rectangle((place.x1, y - 2, place.x2 - 1, y + 2), COLOURS[role])
        canvas.rectangle((x - 2, place.y1, x + 2, place.y2 - 1), COLOURS[role])
        for centre in ((place.centre[0], y), (x, place.centre[1])):
            canvas.circle(centre, 10, COLOURS[role])
            canvas.text(centre, role, "white", font, anchor="mm")
    return panel


def detail(image: Image.Image, role: str, box: Box) -> Image.Image:
    """One box alone, enlarged, with enough around it to tell what it is on."""
    box = box.clipped(*image.size)
    longer = max(box.width, box.height)
    side = longer + 2 * max(longer / 4, max(image.size) / 20, _LEAST_CONTEXT)
    width, height = (min(side, limit) for limit in image.size)
    left = min(max(box.centre[0] - width / 2, 0), image.width - width)
    top = min(max(box.centre[1] - height / 2, 0), image.height - height)
    region = Box.from_corner(left, top, width, height).clipped(*image.size)
    return _framed(_brightened(_scaled(image, region, DETAIL)), region, {role: box}, FRAME)[0]


def _brightened(image: Image.Image) -> Image.Image:
    mean = max(ImageStat.Stat(image.convert("L")).mean[0], 1) / 255
    gamma = max(math.log(_DARK) / math.log(min(mean, _DARK)), _STRONGEST_GAMMA)
    return image.point(lambda value: round(255 * (value / 255) ** gamma))


def _scaled(image: Image.Image, region: Box, longer_side: int) -> Image.Image:
    scale = longer_side / max(region.width, region.height)
    size = (max(1, round(region.width * scale)), max(1, round(region.height * scale)))
    return image.resize(size, Image.Resampling.LANCZOS, region)


def _framed(
    photograph: Image.Image, region: Box, boxes: Mapping[str, Box], margin: int
) -> tuple[Image.Image, dict[str, Box]]:
    """A region's photograph within a white margin, which has room for a frame at the image's edge, and each box's place on it."""
    pixels = np.pad(np.asarray(photograph), ((margin, margin), (margin, margin), (0, 0)), constant_values=255)
    across, down = photograph.width / region.width, photograph.height / region.height
    places = {}
    for role, box in boxes.items():
        x1, y1, x2, y2 = box.clipped(region.x2, region.y2)
        left, top = math.floor((x1 - region.x1) * across), math.floor((y1 - region.y1) * down)
        right = min(math.ceil((x2 - region.x1) * across), photograph.width)
        bottom = min(math.ceil((y2 - region.y1) * down), photograph.height)
        edges = (left, top, max(right, left + 1), max(bottom, top + 1))
        places[role] = Box(*(margin + edge for edge in edges))

    def within(place: Box, reach: int = 0) -> np.ndarray:
        x1, y1, x2, y2 = place.pixels()
        mask = np.zeros(pixels.shape[:2], bool)
        mask[max(y1 - reach, 0) : y2 + reach, max(x1 - reach, 0) : x2 + reach] = True
        return mask

    clear = np.any([within(place) for place in places.values()], axis=0)
    by_size = sorted(places, key=lambda role: -places[role].area)
    for role, other in zip(by_size, by_size[::-1], strict=True):
        inside = within(places[role])
        frame = within(places[role], FRAME) & ~inside
        # A frame crosses the other box only if it hides next to nothing, or is the smaller's and would be mostly lost.
        crossing = (frame & clear).sum()
        if crossing > _SLIGHT * places[other].area and (role != by_size[-1] or crossing <= frame.sum() / 2):
            frame &= ~clear
        pixels[frame] = 255
        pixels[frame & within(places[role], _COLOURED)] = COLOURS[role]
    return Image.fromarray(pixels), places


# The annotators' page. The browser sets all text, so a name prints in any script that their computer has a font for.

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
img{display:block;width:100%;max-height:calc(var(--row) - 2.4rem);object-fit:contain;object-position:left top}
section{--rows:1;--row:calc(max(100vh - 12rem,24rem)/var(--rows))}
section:has(.row+.row){--rows:2}
section:has(.row+.row+.row){--rows:3}
.plain{grid-row:span 2}
.plain img{box-sizing:border-box;padding:3.4%}
.marked{grid-column:2;grid-row:span 2}
.detail{grid-column:3}
.detail img{max-height:calc(var(--row)/2 - 2rem)}
section:has(.row+.row) .row{grid-template-columns:5fr 5fr 2.8fr 2.8fr}
section:has(.row+.row) .detail+.detail{grid-column:4}
section:has(.row+.row) .detail img{max-height:calc(var(--row) - 2.4rem)}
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
