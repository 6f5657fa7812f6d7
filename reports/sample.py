"""All that a run knows of one sample: its trace, and the same sample in another run."""

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import groupby, product
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from seerdb.core.boxes import Box
from seerdb.core.errors import InputError, unknown
from seerdb.core.extensions import in_users_code
from seerdb.core.requests import View, shown_images
from seerdb.core.samples import LETTERS, Picture
from seerdb.evidence import recipes
from seerdb.reports.base import Report, report_of
from seerdb.reports.conversations import Conversation, conversations, with_further_pictures
from seerdb.reports.pointing import score_of
from seerdb.reports.render.table import Table
from seerdb.store.database import Database, run_query
from seerdb.store.datasets import dataset_info
from seerdb.store.labels import stored_labels
from seerdb.store.querying import WithExcluded
from seerdb.store.runs import get_run
from seerdb.store.sql import Connection, query_tables

_SUGGESTIONS = 5000  # sample ids searched for a near match
_SAMPLE = """
    SELECT *, (dataset, sample_id) IN (SELECT (dataset, sample_id) FROM _exclusions) AS is_excluded
    FROM _all_run_samples WHERE run = ? AND sample_id = ?
"""
_OVERLAPS = "SELECT iou, swapped_iou FROM boxes WHERE run = ? AND sample_id = ? ORDER BY entity = 'object'"
# `shown` may be at other parameters than the run's `own`.
_COUNTED = """
    WITH decided AS (
        SELECT policy, s.source, s.prediction, s.correct, s.status, o.sample_status, o.baseline_correct
        FROM shown s LEFT JOIN own o USING (policy)
    )
    SELECT policy, source, prediction, correct, status FROM _counted('decided') ORDER BY policy
"""
_STEPS = """
    WITH own AS (FROM _steps WHERE run_id = ? AND position = ?)
    SELECT role, recipe, width, height, prompt, options, continuations, nll, logprobs, option_lengths, reply, error, rule, cut_off, reading,
        refusal, messages, stop
    FROM own LEFT JOIN (FROM _results SEMI JOIN own USING (request)) USING (request) LEFT JOIN _failures USING (request)
"""
_UNFINISHED = ("failed", "pending")

RowsOf = Callable[[str, str, str], pa.Table]  # from a view, a run and a sample's id


class Answer(NamedTuple):
    policy: str
    sign: str  # ✓, ✗, or ? while there is none to judge
    text: str  # the prediction, or why there is none

    @property
    def with_sign(self) -> str:
        return f"{self.sign} {self.text}"


@dataclass
class SampleTrace:
    """All that a run knows of one sample, as `Report.explain` is given it.

    Attributes:
        sample: By column, its `run`, `sample_id`, `subject`, `object`, `question`, `options`, `answer` and so on.
        picture: Its first image, if it has one.
        steps: For each of its steps: the `role`, the `prompt`, and the `reply` or the options' `nll`.
        rows: `rows(VIEW)` gives its rows of any view that has `run` and `sample_id`, as an Arrow table.

    Example:
        return f"{trace.sample['subject']} was asked about {len(trace.steps)} times."
    """

    sample: dict[str, Any]
    picture: Picture | None
    steps: list[dict[str, Any]]
    boxes: Table
    scores: Table
    decisions: Table
    risks: Table
    rows: Callable[[str], pa.Table]
    report: Report
    reason: str = ""
    pictures: tuple[Picture, ...] = ()  # all, of which `picture` is the first
    model_name: str | None = None  # its experiment file's
    shown_pictures: tuple[Picture, ...] = ()  # those, and then any further files and examples' images

    def fold_of(self, role: str) -> str | None:
        """The title under which a role is folded away, if it is."""
        return next((title for title, prefix in self.report.folded_roles.items() if role.startswith(prefix)), None)

    def views(self) -> dict[str, View]:
        """By role."""
        return {
            s["role"]: recipes.stored(s["recipe"], s["width"], s["height"], self.shown_pictures)
            for s in self.steps
            if s["recipe"] and self.shown_pictures
        }

    def prompts_views(self) -> dict[str, View]:
        """Of the steps that are no conversation."""
        alone = {step["role"] for step in self.steps if not step["messages"]}
        return {role: view for role, view in self.views().items() if role in alone}

    def conversations(self) -> list[Conversation]:
        return conversations(self.steps, self.views())

    def videos(self) -> dict[str, View]:
        """The views of the sample's own video, each under the first role that has it."""
        first: dict[str, tuple[str, View]] = {}
        for role, view in self.views().items():
            for part in shown_images(view):
                if part.picture.n_frames and part.picture == self.picture:
                    first.setdefault(part.recipe, (role, part))
        return dict(first.values())

    def lettered_options(self) -> list[tuple[str, str]]:
        """Each option behind its published letter, if the sample has letters."""
        return list(zip(LETTERS, self.sample["options"] or (), strict=False)) if self.sample["lettered"] else []

    def right_answers(self) -> list[str]:
        """With their letters, if they have any."""
        right = self.sample["accepted"] or [self.sample["answer"]]
        return [f"{letter}. {option}" for letter, option in self.lettered_options() if option in right] or right

    def title(self) -> str:
        return f"{self.sample['run']} ({self.model_name or self.sample['model']})" + _whose_boxes(self.sample)

    def policies(self) -> list[str]:
        return [row["policy"] for row in self.decisions.records()]

    def main_policies(self) -> list[str]:
        """The method's baseline, and then its final policy if that is another."""
        rows = self.rows("_decisions").to_pylist()
        return list(dict.fromkeys(row["policy"] for kind in ("is_baseline", "is_final") for row in rows if row[kind]))

    def answer(self, policy: str | None = None, beside: "SampleTrace | None" = None) -> Answer:
        """By default the final policy's. Beside another run it has that one's letter, since their options may be shuffled."""
        policy = policy or next(reversed(self.main_policies()), "")
        row = next((row for row in self.decisions.records() if row["policy"] == policy), None)
        if row is None or row["status"] in _UNFINISHED:
            return Answer(policy, "?", row["status"] if row else "no answer")
        if row["prediction"] is None:
            unread = {step["reply"] for step in self.steps if step["rule"] and step["reading"] is None}
            reply = f" “{unread.pop()}”" if row["status"] == "unparsed" and len(unread) == 1 else ""
            return Answer(policy, "✗", row["status"] + reply)
        lettered = (beside or self).lettered_options()
        letter = next((f"{letter}. " for letter, option in lettered if option == row["prediction"]), "")
        return Answer(policy, "✓" if row["correct"] else "✗", score_of(self, policy) + letter + row["prediction"])

    def found_boxes(self) -> dict[str, Box]:
        """By entity."""
        rows = [row for row in self.boxes.records() if row["x1"] is not None]
        return {row["entity"]: Box(*(row[edge] for edge in Box._fields)) for row in rows}

    def prompts(self) -> dict[str, str | None]:
        return {step["role"]: step["prompt"] for step in self.steps}

    def bars(self, fold: str | None = None) -> list[tuple[str, list[dict[str, Any]]]]:
        """Each role's options with the softmax of their scores: those under a fold, or under none."""
        roles = []
        for role, group in groupby(self.scores.records(), key=lambda score: score["role"]):
            options = list(group)
            best = min(options, key=lambda option: option["nll"])
            weights = [math.exp(best["nll"] - option["nll"]) for option in options]
            shares = [
                option
                | {"share": w / sum(weights), "best": option is best, "letter": _letter_in(option["continuation"])}
                for option, w in zip(options, weights, strict=True)
            ]
            if self.fold_of(role) == fold:
                roles.append((role, shares))
        return roles


def _letter_in(continuation: str | None) -> str:
    """Where an option was scored by its letter, after any lead-in."""
    return "".join(re.findall(r"(?:^|[\s(*`>])([A-Z])$", continuation or ""))


def trace_sample(database: Database, run: str, sample_id: str, rows_of: RowsOf | None = None) -> SampleTrace:
    """`rows_of` gives a sample's rows of a view; the explorer has a quicker way than asking the database."""

    def query(view: str, run: str, sample_id: str) -> pa.Table:
        return database.query(f"FROM {view} WHERE run = ? AND sample_id = ?", [run, sample_id])

    @cache
    def rows(view: str) -> pa.Table:
        return (rows_of or query)(view, run, sample_id)

    with database.open_to_read() as connection:
        found = run_query(connection, _SAMPLE, [run, sample_id]).to_pylist()
        if found:
            [sample] = found
            report = report_of(sample["reference"])
            steps, boxes = _steps(connection, sample, report), _boxes(connection, sample)
            model_name = stored_labels(connection)[sample["run_id"]].model_name
    if not found:
        raise _unknown_sample(database, run, sample_id)
    if sample["is_excluded"]:  # so that no view has its rows
        database, rows_of = WithExcluded(database), None
    counted = query_tables(_COUNTED, [], {"shown": rows("decisions"), "own": rows("_decisions")})
    decisions, risks = Table.of("decisions", "", counted), Table("risks", "", [], [])
    if report.risks:
        risks = Table.of("risks", "", rows("risks").select(["risk", "value"]).sort_by("risk"))
    pictures = pictures_of(sample, dataset_info(database, sample["dataset"]).image_root)
    first = pictures[0] if pictures else None
    trace = SampleTrace(
        sample, first, steps, boxes, _scores(steps), decisions, risks, rows, report, "", pictures, model_name
    )
    trace.shown_pictures = with_further_pictures(database, run, pictures, (step["recipe"] for step in steps))
    with in_users_code(f"Method '{sample['reference']}'", f"while explaining sample '{sample_id}'"):
        trace.reason = str(report.explain(trace))
    if any(row["prediction"] is not None and row["status"] in _UNFINISHED for row in decisions.records()):
        trace.reason += " An answer counts as failed or pending until those that it is compared with are in."
    return trace


def _unknown_sample(database: Database, run: str, sample_id: str) -> InputError:
    get_run(database, run)
    ids = database.query("SELECT sample_id FROM _all_run_samples WHERE run = ? LIMIT ?", [run, _SUGGESTIONS])
    return unknown("sample", sample_id, ids["sample_id"].to_pylist())


def _steps(connection: Connection, sample: dict[str, Any], report: Report) -> list[dict[str, Any]]:
    steps = run_query(connection, _STEPS, [sample["run_id"], sample["position"]]).to_pylist()
    steps.sort(key=lambda step: _place_of(step["role"], report))
    return [step | _outcome_of(step) | {"remarks": _remarks_on(step)} for step in steps]


def _boxes(connection: Connection, sample: dict[str, Any]) -> Table:
    query = "FROM _plans WHERE run_id = ? AND position = ? AND valid IS NOT NULL"
    plans = run_query(connection, query, [sample["run_id"], sample["position"]]).to_pylist()
    boxes = Table("boxes", "", ["entity", "name", *Box._fields, "valid", "problem"], [], percent=r"[xy][12]")
    for plan, entity in product(plans, ("subject", "object")):
        edges = plan[f"{entity}_box"] or dict.fromkeys(Box._fields)
        boxes.rows.append([entity, sample[entity], *edges.values(), plan["valid"], plan["problem"]])
    if plans and (sample["subject_box"] or sample["object_box"]):
        overlaps = run_query(connection, _OVERLAPS, [sample["run"], sample["sample_id"]])
        for column, values in overlaps.to_pydict().items():
            boxes.add_column(column, values)
    return boxes


def _scores(steps: list[dict[str, Any]]) -> Table:
    scores = Table("scores", "", ["role", "option", "continuation", "nll", "n_tokens", "probability"], [])
    for step in steps:
        for index, nll in enumerate(step["nll"] or []):
            text, tokens = None, None  # a loaded cache has neither
            if step["logprobs"]:
                text, tokens = step["continuations"][index], len(step["logprobs"][index])
            if step["option_lengths"]:
                tokens = step["option_lengths"][index]
            probability = math.exp(-max(nll, 0) * tokens) if tokens else tokens
            scores.rows.append([step["role"], step["options"][index], text, nll, tokens, probability])
    return scores


def pictures_of(sample: Mapping[str, Any], root: Path) -> tuple[Picture, ...]:
    first = [sample[column] for column in ("image_path", "image_sha256", "width", "height")]
    files = [list(image.values()) for image in sample["images"] or ()] or [first]
    return tuple(
        Picture(str(root / path), sha256, width, height, n_frames=sample["n_frames"])
        for path, sha256, width, height in files
        if path
    )


def _place_of(role: str, report: Report) -> tuple[int, bool, bool, str]:
    """A role with a dot is a variant of another."""
    leading = [*report.leading_roles, role].index(role)
    return leading, role.startswith(tuple(report.folded_roles.values())), "." in role, role


def _outcome_of(step: dict[str, Any]) -> dict[str, str | None]:
    """What came back in words, if anything did."""
    for field, verb in (("error", "failed"), ("refusal", "was refused"), ("reply", "replied")):
        if step[field] is not None:
            return {"verb": verb, "said": step[field]}
    return {"verb": None, "said": None}


def _remarks_on(step: dict[str, Any]) -> str:
    """Whether the reply was cut off, and how it was read."""
    remarks = ["cut off"] if step["cut_off"] else []
    if step["stop"]:
        remarks.append(f"stops at {json.dumps(step['stop'], ensure_ascii=False)}")
    if step["reading"] is not None:
        remarks.append(f"read as {step['reading']}")
    return f" ({', '.join(remarks)})" if remarks else ""


def _whose_boxes(sample: dict[str, Any]) -> str:
    if sample["oracle"]:
        return ", with oracle boxes"
    return "" if sample["grounder"] in (None, "self") else f", with the boxes of {sample['grounder']}"


# One sample in two runs, which must ask the same question of the same images.

# Not through `_same_samples`, which would match every sample of every run to say so.
_ASKING = """
    WITH own AS MATERIALIZED (SELECT dataset_id, position, image_sha256 FROM _all_run_samples WHERE run = $run AND sample_id = $sample),
    of_its_image AS (FROM _contents c SEMI JOIN own ON c.image_sha256 IS NOT DISTINCT FROM own.image_sha256)
    SELECT run, sample_id FROM _matched('of_its_image') m JOIN _runs USING (dataset_id)
    SEMI JOIN own ON own.dataset_id = baseline_dataset_id AND own.position = baseline_position
    WHERE m.position < n_samples ORDER BY ALL
"""
_NEAREST = "SELECT baseline_sample_id, differs_in FROM unpaired_samples($other, $run) WHERE sample_id = $sample"


def runs_asking(database: Database, run: str, sample_id: str) -> dict[str, str]:
    """All that ask what this run's sample does, itself included, each with its own id for it."""
    return {row["run"]: row["sample_id"] for row in database.rows(_ASKING, {"run": run, "sample": sample_id})}


def not_asked(database: Database, trace: SampleTrace, other: str) -> str:
    run, sample_id = trace.sample["run"], trace.sample["sample_id"]
    nearest = database.rows(_NEAREST, {"run": run, "other": other, "sample": sample_id})
    return (
        f"Run '{other}' has no sample '{sample_id}' that asks the same question of the same images as in '{run}', under any id."
        + "".join(f" Its '{row['baseline_sample_id']}' differs in the {row['differs_in']}." for row in nearest)
    )


def trace_beside(database: Database, trace: SampleTrace, other: str, rows_of: RowsOf | None = None) -> SampleTrace:
    run, sample_id = trace.sample["run"], trace.sample["sample_id"]
    if other not in (asking := runs_asking(database, run, sample_id)):
        get_run(database, other)
        others = ", ".join(name for name in asking if name != run)
        raise InputError(
            f"{not_asked(database, trace, other)} {f'These have it: {others}.' if others else 'No other run has it.'}"
        )
    return trace_sample(database, other, asking[other], rows_of)


def policy_beside(trace: SampleTrace, other: SampleTrace, policy: str | None) -> str | None:
    """Final answers pair with each other, and any other policy with its namesake. None is the other run's final one."""
    return policy if policy in other.policies() and policy not in trace.main_policies()[-1:] else None
