"""Telling the reader when the runs of a table were not graded alike."""

from seerdb.core.errors import first_few
from seerdb.reports.context import Context


def grader_notes(context: Context) -> list[str]:
    rows = context.remembered(
        "SELECT grader, list(run ORDER BY run) AS runs FROM _run_settings JOIN (SELECT run_id, settings FROM _runs) USING (run_id) "
        f"WHERE {context.chosen()} AND method = 'qa' AND (settings ->> 'answer') = 'generate' GROUP BY grader ORDER BY grader"
    )
    listed = "; ".join(f"'{row['grader']}' for {first_few(row['runs'])}" for row in rows)
    return [f"These runs have different graders: {listed}. `seerdb regrade` makes them alike."] * (len(rows) > 1)
