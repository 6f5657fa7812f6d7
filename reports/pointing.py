"""A sample's points or box beside its gold region, as a table and as shapes to draw."""

from typing import TYPE_CHECKING, Any

from PIL import Image, ImageDraw

from seerdb.core.boxes import Box
from seerdb.evidence.masks import FULL_CREDIT, INSIDE, pixels_inside, stretches_inside
from seerdb.reports.render.table import Table

if TYPE_CHECKING:
    from seerdb.reports.sample import SampleTrace

_GOLD, _HIT, _MISS = "#00c8ff", "#12a150", "#ff3b30"  # as on the sample's page


def _answers(trace: "SampleTrace") -> list[dict[str, Any]]:
    has_region = trace.sample["mask"] or trace.sample["answer_box"]
    return trace.rows("point_scores").to_pylist() if has_region else []


def points_table(trace: "SampleTrace") -> Table:
    """A row for each point, or for each policy's box."""
    answers = _answers(trace)
    if not trace.sample["mask"]:
        rows = [[row["policy"], *row["box"], row["iou"]] for row in answers if row["iou"] is not None]
        return Table("points", "", ["policy", "x1", "y1", "x2", "y2", "iou"], rows, percent=r"[xy][12]")
    rows = [
        [row["policy"], _plain(point["x"]), _plain(point["y"]), point["credit"], row["sample_score"]]
        for row in answers
        for point in row["points"] or ()
    ]
    return Table("points", "", ["policy", "x", "y", "credit", "sample_score"], rows)


def score_of(trace: "SampleTrace", policy: str) -> str:
    """To stand before points, since a cross alone would hide that some are inside."""
    scores = [row["sample_score"] for row in _answers(trace) if row["policy"] == policy and row["points"]]
    return f"scores {scores[0]:.2f}: " if scores else ""


def _plain(number: float | None) -> float | None:
    return int(number) if number is not None and number.is_integer() else number


def region_overlay(trace: "SampleTrace", policy: str) -> dict[str, Any] | None:
    """The gold region as an SVG path or a box, and the policy's answer."""
    sample, answer = trace.sample, next((row for row in _answers(trace) if row["policy"] == policy), None)
    if not answer:
        return None
    stretches = stretches_inside(sample["mask"], sample["width"], sample["height"]) if sample["mask"] else ()
    boxes = [("object annotated", sample["answer_box"]), ("subject", answer["iou"] is not None and answer["box"])]
    points = [point for point in answer["points"] or () if None not in point.values()]
    return answer | {
        "path": "".join(f"M{x} {y}h{length}v1h-{length}z" for x, y, length in stretches),
        "boxes": [(classes, box) for classes, box in boxes if box],
        "points": [point | {"is_inside": point["credit"] * FULL_CREDIT >= INSIDE} for point in points],
    }


def with_region(image: Image.Image, trace: "SampleTrace", policy: str) -> Image.Image:
    """For a figure: the sample's image, at any size, with its gold region tinted and the policy's answer on it."""
    sample, drawn, answer = trace.sample, image.copy(), region_overlay(trace, policy) or {}
    scale, unit = image.width / sample["width"], max(image.size) / 60
    if sample["mask"]:
        inside = Image.fromarray(pixels_inside(sample["mask"], sample["width"], sample["height"])).resize(image.size)
    else:
        inside = Image.new("1", image.size)
        ImageDraw.Draw(inside).rectangle(Box(*sample["answer_box"]).scaled(scale, scale), fill=1)
    drawn.paste(Image.blend(image, Image.new("RGB", image.size, _GOLD), 0.45), mask=inside)
    pen, weight = ImageDraw.Draw(drawn), max(1, round(unit / 3))
    if answer.get("iou") is not None and Box(*answer["box"]).area:
        box = Box(*answer["box"]).clipped(sample["width"], sample["height"]).scaled(scale, scale)
        pen.rectangle(box, outline=_HIT if answer["sample_score"] else _MISS, width=weight)
    for point in answer.get("points", ()):
        x, y = (point["x"] + 0.5) * scale, (point["y"] + 0.5) * scale
        if 0 < x < image.width and 0 < y < image.height:
            fill, outline = (_HIT, "white") if point["is_inside"] else (None, _MISS)
            pen.ellipse((x - unit, y - unit, x + unit, y + unit), fill, outline, weight)
    return drawn
