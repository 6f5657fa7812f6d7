"""All that a run knows of one sample, and why it was decided so."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seerdb.core.errors import unknown
from seerdb.core.requests import View
from seerdb.core.samples import Picture
from seerdb.reports.formats import printable, render
from seerdb.reports.table import Table
from seerdb.store.database import Database, id_of, run_query
from seerdb.store.datasets import dataset_info
from seerdb.store.runs import get_run

_SUGGESTIONS = 5000  # sample ids searched for a near match


@dataclass
class SampleStory:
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


def sample_story(database: Database, run_name: str, sample_id: str) -> SampleStory:
    run = get_run(database, run_name)
    root = dataset_info(database, run.dataset).image_root
    with database.reading() as connection:

        def select(columns: str, view: str, order: str = "ALL") -> Table:
            query = f"SELECT {columns} FROM {view} WHERE run = ? AND sample_id = ? ORDER BY {order}"
            return Table.of(view, "", run_query(connection, query, [run_name, sample_id]))

        if not (found := select("*", "_run_samples", "position").records()):
            ids = connection.execute(
                "SELECT sample_id FROM _run_samples WHERE run = ? LIMIT ?", [run_name, _SUGGESTIONS]
            )
            raise unknown("sample", sample_id, [known for (known,) in ids.fetchall()])
        sample = found[0]
        steps = run_query(
            connection,
            """
            SELECT role, recipe, width, height, prompt, reply, error
            FROM _steps LEFT JOIN _results USING (request) LEFT JOIN _failures USING (request)
            WHERE run_id = ? AND position = ? ORDER BY role
            """,
            [id_of(run_name), sample["position"]],
        ).to_pylist()
        boxes = select("entity, name, x1, y1, x2, y2, valid, problem", "boxes", "entity DESC")
        scores = select(
            "role, option, continuation, nll, n_tokens", "option_scores", "is_grounding(role), role, option_position"
        )
        decisions = select("policy, source, prediction, correct, status", "decisions")
        risks = select("risk, value", "risks") if run.method == "recap" else Table("risks", "", [], [])
        if run.method == "seer":
            reason = _seer_reason(select("*", "seer_evidence").records()[0], boxes)
        elif run.method == "recap":
            reason = _recap_reason(decisions, risks)
        else:
            reason = "The prediction is the model's own answer to the question."
    boxes.percent = r"[xy][12]"
    path = sample["image_path"]
    picture = Picture(str(root / path), sample["image_sha256"], sample["width"], sample["height"]) if path else None
    return SampleStory(sample, picture, steps, boxes, scores, decisions, risks, reason)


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


def as_text(story: SampleStory) -> str:
    sample = story.sample
    facts = {
        "run": f"{sample['run']} ({sample['model']})" + (", with oracle boxes" if sample["oracle"] else ""),
        "sample": sample["sample_id"],
        "image": story.picture and story.picture.path,
        **{name: sample[name] for name in ("subject", "object", "question")},
        "claim": sample["relation"] if sample["kind"] == "statement" else None,
        "options": sample["options"] and ", ".join(sample["options"]),
        "answer": sample["answer"],
    }
    parts = ["".join(f"{name:9}{printable(value)}\n" for name, value in facts.items() if value)]
    prompts: dict[str, list[str]] = {}
    for step in story.steps:
        if step["prompt"] is not None:
            prompts.setdefault(step["prompt"], []).append(step["role"])
    lines = [f"{_roles(roles)}: {json.dumps(prompt, ensure_ascii=False)}" for prompt, roles in prompts.items()]
    for field, verb in (("reply", "replied"), ("error", "failed")):
        lines += [
            f"{s['role']} {verb}: {json.dumps(s[field], ensure_ascii=False)}"
            for s in story.steps
            if s[field] is not None
        ]
    parts.append("Prompts\n" + "".join(f"  {printable(line)}\n" for line in lines))
    for title, table in (
        ("Boxes", story.boxes),
        ("Scores", story.scores),
        ("Risks", story.risks),
        ("Decisions", story.decisions),
    ):
        if table.rows:
            parts.append(f"{title}\n{render([table], 'table', fit_window=False)}")
    return "\n".join([*parts, printable(story.reason) + "\n"])


def _roles(roles: list[str]) -> str:
    return ", ".join(roles) if len(roles) <= 3 else f"{roles[0]} ... {roles[-1]}"


def save_views(story: SampleStory, folder: Path) -> list[Path]:
    from seerdb.evidence.draw import draw

    folder.mkdir(parents=True, exist_ok=True)
    written = []
    for role, view in story.views().items():
        draw(view).save(path := folder / f"{role}.png")
        written.append(path)
    return written
