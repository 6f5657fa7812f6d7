"""The official score of a run on a task of lmms-eval, which only that task's own functions can give."""

import json
import logging
import shlex
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from seerdb.core.errors import InputError
from seerdb.core.plans import Run
from seerdb.datasets.lmms.process import ask
from seerdb.logs.lmms_values import credit_of, implied_credit
from seerdb.methods.registry import METHODS
from seerdb.store.database import Database, id_of
from seerdb.store.verdicts import Grading, Verdict, save_verdicts

log = logging.getLogger("seerdb")

Record = dict[str, Any]

TOOL, POLICY = "lmms-eval", "task"
_ROUNDING = 6e-5  # tasks round a share to as few as four decimals
_BENCHMARK = (
    "SELECT summary -> 'benchmark' AS entry FROM _datasets WHERE dataset_id = ? AND (entry -> 'lmms_eval') IS NOT NULL"
)
_REPLIES = """
SELECT position, metadata -> 'lmms_eval' AS source, coalesce(reply, '') AS reply, answer, reading
FROM _steps JOIN _results USING (request) JOIN (FROM _samples WHERE dataset_id = ?) USING (position)
WHERE run_id = ? AND role = ? AND (reply IS NOT NULL OR refusal IS NOT NULL) ORDER BY position"""


def grade_by_task(database: Database, run: Run, again: bool = False) -> list[str]:
    """Once every sample has its reply; a flush drops the grading when any of those changes. Returns the problems."""
    role = METHODS[run.method].kind._answer_role if run.method in METHODS else None
    if role is None:  # no one reply is its answer
        return []
    dataset_id, run_id = id_of(run.dataset), id_of(run.name)
    with database.open_to_read():
        entries = database.rows(_BENCHMARK, [dataset_id])
        is_graded = database.rows("SELECT 1 FROM _gradings WHERE run_id = ? AND n = ?", [run_id, run.n_samples])
        rows = database.rows(_REPLIES, [dataset_id, run_id, role]) if entries and (again or not is_graded) else []
    if len(rows) < run.n_samples:
        return []
    benchmark = json.loads(entries[0]["entry"])
    task, about = benchmark["official"]["task"], benchmark["lmms_eval"]
    replies = [json.loads(row["source"]) | {"position": row["position"], "reply": row["reply"]} for row in rows]
    request = {"task": task["name"], "metric": task["metric"], "folder": about["folder"], "variant": about["variant"]}
    log.info(f"Run '{run.name}': lmms-eval grades its replies.")
    try:
        [answer] = ask(request | {"replies": replies}, f"Run '{run.name}' cannot be graded by {task['name']}")
    except InputError as error:
        command = shlex.join(["seerdb", "regrade", run.name, "--db", str(database.path)])
        return [f"{error} Its replies are stored. To try again: {command}"]
    graded = answer["done"]
    if task["metric"] not in graded["scores"]:
        why = graded["fault"] or "it gave no number"
        log.warning(
            f"Run '{run.name}' has no official score: {task['metric']} fails on its {len(rows):,} samples ({why})."
        )
        return []
    grading, verdicts = _as_stored(graded, rows, benchmark)
    with database.open_to_write(recount=False) as connection:
        save_verdicts(connection, run.name, grading, verdicts)
    return []


def _as_stored(graded: Record, rows: Sequence[Record], benchmark: Record) -> tuple[Grading, list[Verdict]]:
    """Where the score is the mean of the verdicts, SQL takes it, and so gives it an interval and tests."""
    metric, best = benchmark["official"]["task"]["metric"], benchmark["lmms_eval"]["best"]
    score, given = graded["scores"][metric], graded["verdicts"]
    stated = [credit_of(each["value"]) for each in given]
    verdicts = [
        Verdict(each["position"], _prediction(rows[each["position"]], each["said"], credit), credit, each["value"])
        for each, own in zip(given, stated, strict=True)
        if (credit := implied_credit(each["value"]) if own is None else own) is not None
    ]
    whole = None  # the score of all right answers, if it is such a mean
    if len(verdicts) == len(given):
        groups = [each["task"] if benchmark["official"]["mean_over"] else "" for each in given]
        credits = [(group, verdict.credit) for group, verdict in zip(groups, verdicts, strict=True)]
        means = [(_mean(credits), score), (_mean([credits[place] for place in graded["drawn"]]), graded["redrawn"])]
        whole = next((unit for unit in (1, 100) if all(_is_near(ours, theirs, unit) for ours, theirs in means)), None)
    if whole is None and None in stated:
        verdicts = []
    is_share = (whole or max(best or 0, score)) <= 1
    shown = 100 * score if is_share else score
    return Grading(TOOL, POLICY, metric, shown, graded["scores"], len(rows), stands=whole is None), verdicts


def _mean(credits: Sequence[tuple[str, float]]) -> float:
    by_group = defaultdict(list)
    for group, credit in credits:
        by_group[group].append(credit)
    return fmean(map(fmean, by_group.values()))


def _is_near(share: float, score: float | None, unit: int) -> bool:
    return score is not None and abs(share - score / unit) < _ROUNDING


def _prediction(row: Record, said: Any, credit: float) -> str:
    """A task does not say what it took a reply to mean, so a wrong one has seerdb's reading where that is wrong too."""
    if credit == 1:
        return row["answer"]
    return row["reading"] if row["reading"] not in (None, row["answer"]) else str(said).strip()
