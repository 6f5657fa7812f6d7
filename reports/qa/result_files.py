"""Visual Reasoning Bench's result files."""

import json

from seerdb.reports.marks import as_text, stored_marks
from seerdb.store.database import Database


def result_file(database: Database, run: str, with_samples: bool = True) -> str:
    """A run in the shape of Visual Reasoning Bench's results, where metrics are shares of the answered samples."""
    [about] = database.rows(
        "SELECT model, dataset, settings, complete FROM runs JOIN _completion USING (run) WHERE run = ?", [run]
    )
    [totals] = database.rows("SELECT * EXCLUDE (run, model, dataset) FROM qa_main WHERE run = ?", [run])
    samples = database.rows(
        """
        SELECT sample_id AS id, coalesce(question, prompt) AS question, prediction, reply AS raw_output,
            answer AS ground_truth, correct, status
        FROM _qa_answers WHERE run = ? ORDER BY position
        """,
        [run],
    )
    with database.reading() as connection:
        marks = as_text(stored_marks(connection)[run])
    if not about["complete"]:
        totals |= database.rows("SELECT failed, pending FROM _unfinished_samples WHERE run = ?", [run])[0]
    size = totals.pop("n")
    shares = {name: totals[name] and totals[name] / 100 for name in ("accuracy", "f1", "yes_rate")}
    counts = {
        "correct": sum(sample["correct"] is True for sample in samples),
        "total": totals["answered"],
        "complete": about["complete"],
    }
    result = {
        "model": {"name": about["model"], "run": run, "settings": json.loads(about["settings"])},
        "dataset": about["dataset"],
        "dataset_size": size,
        "marks": marks,
        "metrics": totals | shares | counts,
        "sample_results": samples if with_samples else [],
    }
    return json.dumps(result, indent=2, ensure_ascii=False) + "\n"
