"""Reading stored pairs of boxes, and the replies that they were read from."""

from typing import Any

from seerdb.core.boxes import Box, Pair
from seerdb.store.database import Database, id_of


def stored_groundings(database: Database, run: str) -> list[dict[str, Any]]:
    """Each sample whose boxes came from a reply, with its `pair`."""
    rows = database.rows(
        """
        SELECT
            position, sample_id, subject, object, s.width, s.height, reply, cut_off, frame, p.subject_box, p.object_box, problem
        FROM _plans p JOIN _run_samples s USING (run_id, position)
        JOIN (SELECT run_id, position, request FROM _steps WHERE role = 'ground') USING (run_id, position) JOIN _results USING (request)
        WHERE run_id = ? AND valid IS NOT NULL ORDER BY position
        """,
        [id_of(run)],
    )
    for row in rows:
        subject, object = (row[box] and Box(**row[box]) for box in ("subject_box", "object_box"))
        row["pair"] = Pair(subject, object, row["problem"])
    return rows
