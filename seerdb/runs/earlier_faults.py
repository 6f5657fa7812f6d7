"""Images that an earlier seerdb drew nearly black. A run goes on with them as they were, and says so."""

from dataclasses import replace

from seerdb.core.plans import Run
from seerdb.runs.image_files import ImageFiles
from seerdb.store.database import Database, id_of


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
