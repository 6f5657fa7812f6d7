"""What runs stored under earlier rules that would be done differently today. It stays as it is, and is named."""

import math
from collections.abc import Iterator
from dataclasses import replace

from seerdb.core.boxes import Pair
from seerdb.core.plans import RULES, Run
from seerdb.core.requests import Frame
from seerdb.methods.seer.box_replies import parse_pair
from seerdb.methods.seer.stored_boxes import stored_groundings
from seerdb.runs.image_files import ImageFiles
from seerdb.store.database import Database, id_of


def has_earlier_boxes(run: Run) -> bool:
    return run.rules < RULES and run.settings.get("grounding") == "boxes"


def misread_boxes(database: Database, run: Run) -> Iterator[list[str]]:
    """The id of each sample whose reply now gives another pair, its stored pair, and that other."""
    for row in stored_groundings(database, run.name) if has_earlier_boxes(run) else []:
        size = (row["width"], row["height"])
        frame = Frame(*row["frame"]) if row["frame"] else Frame.whole(*size)
        names = (row["subject"], row["object"])
        now = parse_pair(row["reply"] or "", names, run.settings["box_format"], frame, size, bool(row["cut_off"]))
        before, after = ([edge for box in pair.boxes() or () for edge in box] for pair in (row["pair"], now))
        if len(before) != len(after) or not all(map(math.isclose, before, after)):
            yield [row["sample_id"], _described(row["pair"]), _described(now)]


def _described(pair: Pair) -> str:
    boxes = pair.boxes()
    return f"{boxes[0].pixels()} {boxes[1].pixels()}" if boxes else f"invalid: {pair.problem}"


def images_as_seen(database: Database, run: Run, images: ImageFiles) -> tuple[ImageFiles, str | None]:
    """A run goes on with each image as it has seen it. Also a warning, if that was nearly black."""
    query = """
        SELECT image_sha256, count(DISTINCT position) AS n
        FROM _steps SEMI JOIN _results USING (request) JOIN _run_samples USING (run_id, position)
        WHERE run_id = ? AND image_sha256 IN (SELECT unnest(?)) AND NOT contains(recipe, '"white"') GROUP BY ALL
    """
    rows = database.rows(query, [id_of(run.name), list(images.white_levels)]) if images.white_levels else []
    dark = {row["image_sha256"]: row["n"] for row in rows}
    warning = (
        f"In {sum(dark.values()):,} samples of run '{run.name}', the model saw a nearly black image, as an earlier seerdb "
        "misread its range of values. Run its command with a new --name: only those samples are computed."
    )
    levels = {sha256: white for sha256, white in images.white_levels.items() if sha256 not in dark}
    return replace(images, white_levels=levels), warning if dark else None
