"""All that a run knows of one sample, and why it was decided so."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby, product
from pathlib import Path
from typing import Any

import pyarrow as pa

from seerdb.core.boxes import Box
from seerdb.core.errors import unknown
from seerdb.core.paths import file_name
from seerdb.core.requests import View
from seerdb.core.samples import Picture
from seerdb.reports.render.cells import printable
from seerdb.reports.render.formats import render
from seerdb.reports.render.table import Table
from seerdb.store.database import Database, run_query
from seerdb.store.runs import get_run

_SUGGESTIONS = 5000  # sample ids searched for a near match
_SAMPLE = "SELECT s.*, image_root FROM _run_samples s JOIN _datasets USING (dataset_id) WHERE run = ? AND sample_id = ?"
_QA_REASONS = {
    "done": "The prediction is the model's own answer to the question.",
    "unparsed": "The reply cannot be read as an answer, so it counts as wrong.",
    "failed": "There is no answer, because the request failed.",
    "pending": "There is no answer yet.",
}

RowsOf = Callable[[str, str, str], pa.Table]  # from a view, a run and a sample's id


@dataclass
class SampleTrace:
    sample: dict[str, Any]
    picture: Picture | None
    steps: list[dict[str, Any]]
    boxes: Table
    scores: Table
    decisions: Table
    risks: Table
    reason: str

    def views(self) -> dict[str, View]:
        """By role."""
        picture = self.picture
        return {
            s["role"]: View(picture, s["recipe"], s["width"], s["height"])
            for s in self.steps
            if s["recipe"] and picture
        }

    def prompts(self) -> dict[str, str | None]:
        return {step["role"]: step["prompt"] for step in self.steps}

    def bars(self, scan: bool) -> list[tuple[str, list[dict[str, Any]]]]:
        """Each role's options with the softmax of their scores: those of scan's strips, or all the others."""
        roles = []
        for role, group in groupby(self.scores.records(), key=lambda score: score["role"]):
            options = list(group)
            best = min(options, key=lambda option: option["nll"])
            weights = [math.exp(best["nll"] - option["nll"]) for option in options]
            shares = [
                option | {"share": w / sum(weights), "best": option is best}
                for option, w in zip(options, weights, strict=True)
            ]
            roles += [(role, shares)] if role.startswith("scan_") == scan else []
        return roles


_STEPS = """
    WITH own AS (FROM _steps WHERE run_id = ? AND position = ?)
    SELECT role, recipe, width, height, prompt, options, continuations, nll, logprobs, reply, error
    FROM own LEFT JOIN (FROM _results SEMI JOIN own USING (request)) USING (request) LEFT JOIN _failures USING (request)
    ORDER BY role NOT IN ('full', 'orig'), role <> 'marker', is_grounding(role), contains(role, '.'), role
"""


def trace_sample(database: Database, run: str, sample_id: str, rows_of: RowsOf | None = None) -> SampleTrace:
    """`rows_of` gives a sample's rows of a view; the explorer has a quicker way than asking the database."""

    def query(view: str, run: str, sample_id: str) -> pa.Table:
        return database.query(f"FROM {view} WHERE run = ? AND sample_id = ?", [run, sample_id])

    def select(view: str, *columns: str) -> Table:
        rows = (rows_of or query)(view, run, sample_id)
        return Table.of(view, "", rows.select(columns).sort_by(columns[0]) if columns else rows)

    with database.reading() as connection:
        found = run_query(connection, _SAMPLE, [run, sample_id]).to_pylist()
        if found:
            [sample] = found
            place = [sample["run_id"], sample["position"]]
            steps = run_query(connection, _STEPS, place).to_pylist()
            plans = run_query(
                connection, "FROM _plans WHERE run_id = ? AND position = ? AND valid IS NOT NULL", place
            ).to_pylist()
    if not found:
        get_run(database, run)
        ids = database.query("SELECT sample_id FROM _run_samples WHERE run = ? LIMIT ?", [run, _SUGGESTIONS])
        raise unknown("sample", sample_id, ids["sample_id"].to_pylist())

    boxes = Table("boxes", "", ["entity", "name", *Box._fields, "valid", "problem"], [], percent=r"[xy][12]")
    for plan, entity in product(plans, ("subject", "object")):
        edges = plan[f"{entity}_box"] or dict.fromkeys(Box._fields)
        boxes.rows.append([entity, sample[entity], *edges.values(), plan["valid"], plan["problem"]])
    scores = Table("scores", "", ["role", "option", "continuation", "nll", "n_tokens"], [])
    for step in steps:
        for index, nll in enumerate(step["nll"] or []):
            scored = step["logprobs"] and (step["continuations"][index], len(step["logprobs"][index]))
            text, tokens = scored or (None, None)  # a loaded cache has neither
            scores.rows.append([step["role"], step["options"][index], text, nll, tokens])
    decisions, risks = (
        select("decisions", "policy", "source", "prediction", "correct", "status"),
        Table("risks", "", [], []),
    )
    if sample["method"] == "seer":
        reason = _seer_reason(select("seer_evidence").records()[0], boxes)
    elif sample["method"] == "recap":
        reason = _recap_reason(decisions, risks := select("risks", "risk", "value"))
    else:
        reason = _QA_REASONS[decisions.records()[0]["status"]]
    root, path = Path(sample["image_root"] or database.beside("images")), sample["image_path"]
    picture = Picture(str(root / path), sample["image_sha256"], sample["width"], sample["height"]) if path else None
    return SampleTrace(sample, picture, steps, boxes, scores, decisions, risks, reason)


def _seer_reason(evidence: dict[str, Any], boxes: Table) -> str:
    source, prediction, tau = evidence["source"], evidence["prediction"], evidence["tau"]
    if prediction is None:
        return "SEER has no answer, because a request that it needs is pending or has failed."
    if not evidence["valid"]:
        return f"The pair is invalid ({boxes.records()[0]['problem']}), so SEER keeps the Full answer, {prediction}."
    if source == "geometry":
        return f"Geometry says {prediction} with confidence {evidence['confidence']:.3f}, which reaches tau {tau:g}."
    if evidence["geometry_prediction"] is None:
        why = "Geometry abstains"
    else:
        why = f"Geometry's confidence, {evidence['confidence']:.3f}, is under tau {tau:g}"
    margins = f"Full {evidence['full_margin']:.3f}, Marker {evidence['marker_margin']:.3f}"
    return f"{why}, so the larger margin decides ({margins}): {source.capitalize()} says {prediction}."


def _recap_reason(decisions: Table, risks: Table) -> str:
    if not decisions.rows:
        return "RECAP has no probes for this relation."
    values, answer = {row["risk"]: row["value"] for row in risks.records()}, decisions.records()[0]["prediction"]
    if answer is None:
        return "There is no answer, because the direct probe is pending or has failed."
    said = f"The model answers {answer} by a margin of {abs(values['confidence']):.3f}"
    if "recap_selector" not in values:
        return f"{said}; a probe that RECAP needs is missing."
    side = "against" if values["recap_evidence"] > 0 else "for"
    return f"{said}, the image's evidence is {side} it, and the selector ranks its risk at {values['recap_selector']:.2f} of 1."


def as_text(trace: SampleTrace) -> str:
    sample = trace.sample
    facts = {
        "run": f"{sample['run']} ({sample['model']})" + _whose_boxes(sample),
        "sample": sample["sample_id"],
        "image": trace.picture and trace.picture.path,
        **{name: sample[name] for name in ("subject", "object", "question")},
        "claim": sample["relation"] if sample["kind"] == "statement" else None,
        "options": sample["options"] and ", ".join(sample["options"]),
        "answer": sample["answer"],
    }
    parts = ["".join(f"{name:9}{printable(value)}\n" for name, value in facts.items() if value)]
    prompts: dict[str, list[str]] = {}
    for step in trace.steps:
        if step["prompt"] is not None:
            prompts.setdefault(step["prompt"], []).append(step["role"])
    lines = [f"{_roles(roles)}: {json.dumps(prompt, ensure_ascii=False)}" for prompt, roles in prompts.items()]
    for field, verb in (("reply", "replied"), ("error", "failed")):
        lines += [
            f"{s['role']} {verb}: {json.dumps(s[field], ensure_ascii=False)}"
            for s in trace.steps
            if s[field] is not None
        ]
    parts.append("Prompts\n" + "".join(f"  {printable(line)}\n" for line in lines))
    for title, table in (
        ("Boxes", trace.boxes),
        ("Scores", trace.scores),
        ("Risks", trace.risks),
        ("Decisions", trace.decisions),
    ):
        if table.rows:
            parts.append(f"{title}\n{render([table], 'table', fit_window=False)}")
    return "\n".join([*parts, printable(trace.reason) + "\n"])


def _whose_boxes(sample: dict[str, Any]) -> str:
    if sample["grounder"] in (None, "self"):
        return ""
    return ", with oracle boxes" if sample["oracle"] else f", with the boxes of {sample['grounder']}"


def _roles(roles: list[str]) -> str:
    return f"{roles[0]} ... {roles[-1]}" if roles[0].startswith("scan_") else ", ".join(roles)


def save_views(trace: SampleTrace, folder: Path) -> list[Path]:
    from seerdb.evidence.draw import draw

    folder.mkdir(parents=True, exist_ok=True)
    written = []
    for role, view in trace.views().items():
        draw(view).save(path := folder / f"{file_name(role)}.png")
        written.append(path)
    return written
