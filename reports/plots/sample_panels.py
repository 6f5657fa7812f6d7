"""Drawing samples as a figure's panels. Every line of text is placed here, so that none can meet another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from PIL import Image

from seerdb.core.boxes import Box
from seerdb.reports.plots.figures import PRINT_DPI, SMALL, inches, wrapped
from seerdb.reports.plots.panels import GREY, PAGE_HEIGHT

SUBJECT, OBJECT, RIGHT, WRONG, INK = "#D40000", "#0033CC", "#00694B", "#A84300", "black"
SOLID, DASHED, DOTTED = "-", (0, (3, 1.5)), (0, (1, 1.5))

# All lengths are in inches.
_NARROWEST = 1.0  # of a panel
_LINE = 1.35 * SMALL / 72  # scripts with accents above and below need more than Latin does
_EDGE, _GAP, _TILE_GAP, _KEY = 0.03, 0.12, 0.04, 0.2
_USUAL_TILE, _SMALLEST_TILE = 1.45, 0.7
_MOST_READ = 1500  # characters at each end of a text, which is more than a paragraph can show


class Outline(NamedTuple):
    box: Box  # in shares of the image's width and height
    colour: str
    dashes: Any = SOLID


@dataclass(frozen=True)
class Tile:
    image: Image.Image | None  # None where the file is missing or has changed
    shape: float  # its height over its width
    outlines: Sequence[Outline] = ()
    caption: str = ""


class Paragraph(NamedTuple):
    text: str
    colour: str = INK
    most_lines: int = 3
    key: Any = None  # the dashes of a box that is drawn before it

    @property
    def indent(self) -> float:
        return 0 if self.key is None else _KEY


@dataclass(frozen=True)
class Panel:
    tiles: Sequence[Tile]
    paragraphs: Sequence[Paragraph]


def most_across(width: float) -> int:
    return int((width + _GAP) / (_NARROWEST + _GAP))


def draw_panels(panels: Sequence[Panel], legend: Sequence[Paragraph], width: float, across: int | None) -> Figure:
    """In the order given. Unless `across` says how many stand in a row, they shrink until they fit a page."""
    tiles = 2 if 2 * sum(len(panel.tiles) > 1 for panel in panels) >= len(panels) else 1  # in a row of most panels
    usual = max(1, int((width + _GAP) / (_USUAL_TILE + _GAP)) // tiles)
    rows = -(-len(panels) // usual)
    most = min(most_across(width), int(width / (tiles * _SMALLEST_TILE + _GAP)), len(panels))
    tried = [across] if across else range(-(-len(panels) // rows), most + 1)
    heights = {count: _Page(width).lay_out(panels, legend, count) for count in tried}
    count = next((n for n, height in heights.items() if height <= PAGE_HEIGHT), min(heights, key=heights.__getitem__))
    figure = Figure(figsize=(width, heights[count]))
    axes = figure.add_axes((0, 0, 1, 1))
    _Page(width, axes).lay_out(panels, legend, count)
    axes.set(xlim=(0, width), ylim=(heights[count], 0), aspect="auto")
    axes.set_axis_off()
    return figure


def _lines(paragraph: Paragraph, width: float) -> list[str]:
    room = 0.97 * (width - paragraph.indent)  # kerning can widen a line a little
    text = " ".join(paragraph.text.split())
    ends = text if len(text) <= 2 * _MOST_READ else text[:_MOST_READ] + text[-_MOST_READ:]
    lines = wrapped(ends, room, separators=" -_/:=").split("\n")
    if len(lines) <= paragraph.most_lines:
        return lines
    ending = lines[-2:] if paragraph.most_lines > 4 else []  # a long question often asks in its last words
    *lines, cut = lines[: paragraph.most_lines - len(ending)]
    while inches(f"{cut}…") > room:
        cut = cut[:-1]
    return [*lines, f"{cut.rstrip()}…", *ending]


@dataclass(frozen=True)
class _Page:
    """Each method takes a top edge and returns the bottom one. Without axes it only measures."""

    width: float
    axes: Axes | None = None

    def lay_out(self, panels: Sequence[Panel], legend: Sequence[Paragraph], across: int) -> float:
        width, top = (self.width - 2 * _EDGE + _GAP) / across - _GAP, _EDGE
        for start in range(0, len(panels), across):
            row = [(panel, _EDGE + place * (width + _GAP)) for place, panel in enumerate(panels[start:][:across])]
            # A row's images stand on one line, and its texts begin under it.
            heights = [_Page(self.width)._tiles(panel.tiles, 0, 0, width) for panel, _ in row]
            ground = top + max(heights)
            for (panel, left), height in zip(row, heights, strict=True):
                self._tiles(panel.tiles, left, ground - height, width)
            top = max(self._paragraphs(panel.paragraphs, left, ground, width) for panel, left in row) + _GAP
        return (self._legend(legend, top - _GAP / 3) if legend else top - _GAP) + _EDGE

    def _tiles(self, tiles: Sequence[Tile], left: float, top: float, width: float) -> float:
        if not tiles:
            return top
        most = max(min(len(tiles), 2), int((width + _TILE_GAP) / (_SMALLEST_TILE + _TILE_GAP)))
        across = -(-len(tiles) // -(-len(tiles) // most))
        side = (width + _TILE_GAP) / across - _TILE_GAP
        tallest = min(0.9 * side, 2.0)
        for start in range(0, len(tiles), across):
            row = tiles[start:][:across]
            sizes = [(min(side, tallest / tile.shape), min(side * tile.shape, tallest)) for tile in row]
            captions = [[Paragraph(tile.caption, GREY, 6)] if tile.caption else [] for tile in row]
            caption_heights = [_Page(self.width)._paragraphs(each, 0, 0, side) for each in captions]
            ground = top + max(size[1] + above for size, above in zip(sizes, caption_heights, strict=True))
            for place, (tile, (wide, high)) in enumerate(zip(row, sizes, strict=True)):
                x = left + place * (side + _TILE_GAP)
                self._paragraphs(captions[place], x, ground - high - caption_heights[place], side)
                self._tile(tile, Box.from_corner(x, ground - high, wide, high))
            top = ground + _TILE_GAP
        return top

    def _tile(self, tile: Tile, place: Box) -> None:
        if not self.axes:
            return
        if tile.image is None:
            self.axes.add_patch(Rectangle((place.x1, place.y1), place.width, place.height, color="0.9", linewidth=0))
            self._paragraphs([Paragraph(" no image", GREY, 1)], place.x1 + 0.03, place.y1 + 0.03, place.width - 0.03)
            return
        pixels = (max(1, round(place.width * PRINT_DPI)), max(1, round(place.height * PRINT_DPI)))
        image = np.asarray(tile.image.resize(pixels, Image.Resampling.LANCZOS))
        self.axes.imshow(image, extent=(place.x1, place.x2, place.y2, place.y1), interpolation="none")
        for outline in tile.outlines:
            box = outline.box.clipped(1, 1).scaled(place.width, place.height)
            box = Box.from_corner(place.x1 + box.x1, place.y1 + box.y1, box.width, box.height)
            self._outline(box, outline.colour, outline.dashes)

    def _outline(self, box: Box, colour: str, dashes: Any) -> None:
        """Edged in white, since no one colour shows on every photograph."""
        if self.axes:
            weight = 0.9 if dashes == SOLID else 0.6
            style = {"fill": False, "edgecolor": colour, "linewidth": weight, "linestyle": dashes}
            edge = withStroke(linewidth=weight + 0.7, foreground="white")
            self.axes.add_patch(Rectangle((box.x1, box.y1), box.width, box.height, path_effects=[edge], **style))

    def _paragraphs(self, paragraphs: Sequence[Paragraph], left: float, top: float, width: float) -> float:
        for paragraph in paragraphs:
            if paragraph.key is not None:
                self._outline(
                    Box.from_corner(left + 0.01, top + 0.03, _KEY - 0.06, 0.07), paragraph.colour, paragraph.key
                )
            for line in _lines(paragraph, width):
                if self.axes:
                    self.axes.text(
                        left + paragraph.indent, top + 0.75 * _LINE, line, size=SMALL, color=paragraph.colour
                    )
                top += _LINE
        return top

    def _legend(self, entries: Sequence[Paragraph], top: float) -> float:
        """As many in a line as fit."""
        whole = self.width - 2 * _EDGE
        left, bottom = 0.0, top
        for entry in entries:
            width = min(whole, inches(entry.text) / 0.96 + entry.indent + 0.01)
            if left + width > whole:
                left, top = 0.0, bottom
            bottom = max(bottom, self._paragraphs([entry], _EDGE + left, top, width))
            left += width + _GAP
        return bottom
