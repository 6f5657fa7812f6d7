"""A sample's points or box beside its gold region, as a table and as shapes to draw."""

from typing import TYPE_CHECKING, Any

from seerdb.evidence.masks import FULL_CREDIT, INSIDE, stretches_inside
from seerdb.reports.render.table import Table

if TYPE_CHECKING:
    from seerdb.reports.sample import SampleTrace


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
