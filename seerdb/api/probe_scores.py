"""`probe_scores.jsonl`, the cache that RECAP's authors' code writes and reads."""

import json
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seerdb.core.datasets import Dataset, content_sha256
from seerdb.core.errors import InputError, one_per_line
from seerdb.core.hashing import digest, file_sha256
from seerdb.core.paths import is_absolute_path
from seerdb.core.plans import Run
from seerdb.core.relations import FAMILY_OF, family_of
from seerdb.core.requests import HIGHEST_LOGPROB, LOWEST_LOGPROB
from seerdb.core.samples import YES_NO, Sample
from seerdb.datasets.collector import BadRow
from seerdb.datasets.files import cells
from seerdb.datasets.files.text import parse_json, read_lines
from seerdb.datasets.formats.table import relation_name
from seerdb.datasets.importing import sample_counts
from seerdb.store.database import Database
from seerdb.store.runs import all_runs, get_run, known_runs
from seerdb.store.upkeep import LoadedProbe, save_loaded_scores

_DEFAULT_BETA = 0.5
_METADATA = ("dataset", "source_dataset", "image", "source_caption")
_PROBES = """
    SELECT p.*, sample_id, dataset, relation, subject, object, answer, image_id, image_path, metadata
    FROM _probes p JOIN _all_run_samples USING (run_id, position)
    WHERE run = ? AND margin IS NOT NULL
    QUALIFY bool_or(role = 'orig') OVER (PARTITION BY position)
    ORDER BY position, role <> 'orig', role
"""
_VIEWS = {"text_only": "text_only", "recap_text": "text_only", "recap_vcd": "vcd_perturbed"}


def load_scores(database: Database, path: Path, name: str, model: str) -> tuple[Run, bool]:
    """The run, and whether it is new. Loading the same scores again changes nothing."""
    if not name.strip() or not model.strip():
        raise InputError("Give --name and --model a value.")
    entries = _read(path)
    samples, probes = [sample for sample, _ in entries], [own for _, own in entries]
    if not any(sample.relation in FAMILY_OF for sample in samples):
        raise InputError(f"{path} has no sample whose base_relation RECAP has probes for: {', '.join(FAMILY_OF)}.")
    content = content_sha256(samples)
    # Named by content, so that several models' caches of the same samples share a dataset.
    label = (samples[0].metadata or {}).get("dataset") or "scores"
    summary = {"source": path.name, "source_sha256": None, "content_sha256": content, **sample_counts(samples)}
    dataset = Dataset(f"{label}-{content[:6]}", "probe_scores", samples, None, summary)
    origin = {
        "file": path.name,
        "sha256": file_sha256(path),
        "scores": digest([content, probes]),
        "probes": sum(map(len, probes)),
    }
    run = Run(name, "recap", dataset.name, model, len(samples), {}, {"loaded": origin})
    runs = all_runs(database) if database.exists() else {}
    for stored in _runs_named(database, runs, name):
        if stored.model == model and stored.provenance.get("loaded", {}).get("scores") == origin["scores"]:
            return stored, False
    if name in runs:
        raise InputError(f"Run '{name}' already exists with other scores or another model. Choose another --name.")
    save_loaded_scores(database, run, dataset, probes)
    return run, True


def _runs_named(database: Database, runs: dict[str, Run], name: str) -> list[Run]:
    """The run of this name, or else those that had it once."""
    if name in runs:
        return [runs[name]]
    known = known_runs(database) if runs else {}
    return [runs[own] for own, annotations in known.items() if name in annotations.former_names]


@dataclass
class _Entry:
    first_line: int
    sample: Sample | None = None
    probes: dict[str, tuple[int, LoadedProbe]] = field(default_factory=dict)
    had_orig: bool = False


def _read(path: Path) -> list[tuple[Sample, list[LoadedProbe]]]:
    """Each sample and its probes, in file order. A file with any fault is refused, with all of them listed."""
    entries: dict[str, _Entry] = {}
    problems = []
    for number, line in enumerate(read_lines(path), 1):
        try:
            if line.strip():
                _add(entries, number, parse_json(path, line, number))
        except InputError as error:
            problems.append((number, str(error).removeprefix(f"{path}, ")))
        except BadRow as error:
            problems.append((number, f"line {number}: {error}"))
    for sample_id, entry in entries.items():
        if not entry.had_orig:
            cause = f"sample '{sample_id}' has no `orig` probe, so no direct answer. Score it, or remove the sample."
            problems.append((entry.first_line, f"line {entry.first_line}: {cause}"))
    if problems:
        raise InputError(f"{path} was not loaded:{one_per_line([text for _, text in sorted(problems)])}")
    if not entries:
        raise InputError(f"{path} has no probes. Give a probe_scores.jsonl.")
    return [(entry.sample, [probe for _, probe in entry.probes.values()]) for entry in entries.values() if entry.sample]


def _add(entries: dict[str, _Entry], number: int, row: Any) -> None:
    if not isinstance(row, dict):
        raise BadRow("it is not an object with named fields. Remove it.")
    sample_id, name = (_text(row, key) for key in ("sample_id", "probe"))
    entry = entries.setdefault(sample_id, _Entry(number))
    entry.had_orig |= name == "orig"
    if not re.fullmatch(r"[\w .+-]+", name):
        raise BadRow(f"the probe's name '{name}' has other characters than letters, digits and _ . + -. Rename it.")
    beta = _number({"recap_support_beta": _DEFAULT_BETA} | row, "recap_support_beta") if "__support__" in name else None
    probe = LoadedProbe(
        name, _loss(row, "yes_loss"), _loss(row, "no_loss"), beta, cells.text(row.get("question")) or None
    )
    sample = _sample(sample_id, row) if name == "orig" else entry.sample
    earlier_line, earlier = entry.probes.setdefault(name, (number, probe))
    if earlier[:4] != probe[:4] or (entry.sample and sample and entry.sample.answer != sample.answer):
        raise BadRow(f"probe '{name}' of sample '{sample_id}' has other values on line {earlier_line}. Keep one.")
    entry.sample = entry.sample or sample


def _text(row: dict[str, Any], key: str) -> str:
    if not (value := cells.text(row.get(key))):
        raise _lacking(key)
    return value


def _lacking(key: str) -> BadRow:
    return BadRow(f"it has no '{key}'. Check that this is a probe_scores.jsonl.")


def _number(row: dict[str, Any], key: str) -> float:
    if key not in row:
        raise _lacking(key)
    try:
        value = math.nan if isinstance(row[key], bool) else float(row[key])
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not math.isfinite(value):
        raise BadRow(
            f"{key} is {'NaN' if row[key] != row[key] else repr(row[key])}, not a finite number. Score it again, or remove it."
        )
    return value


def _loss(row: dict[str, Any], key: str) -> float:
    if not LOWEST_LOGPROB <= -(value := _number(row, key)) <= HIGHEST_LOGPROB:
        raise BadRow(f"{key} is {value:g}, which is no negative log-likelihood. If it is a log-probability, negate it.")
    return value


def _sample(sample_id: str, row: dict[str, Any]) -> Sample:
    relation = relation_name(_text({"base_relation": row.get("relation")} | row, "base_relation"))
    image = cells.path(row.get("image"))
    sample = Sample(sample_id, "statement", cells.yes_no(_text(row, "target_answer"), "target_answer"), options=YES_NO)
    sample.relation, sample.family = relation, family_of([relation])
    sample.image_id = cells.text(row.get("image_id")) or image or sample_id
    if is_absolute_path(sample.image_id):  # a bundle holds no such path; its folder keeps two datasets' 1.jpg apart
        sample.image_id = "/".join(cells.path(sample.image_id).split("/")[-2:]).lstrip("/")
    sample.image_keys = _image_keys(sample.image_id, image)
    sample.subject, sample.object = (cells.name(row.get(key)) or None for key in ("subject", "object"))
    sample.metadata = {key: row[key] for key in _METADATA if key in row} or None
    return sample


def _image_keys(image_id: str, image: str) -> tuple[str, ...]:
    """Whose image it is, as far as its id and path tell, so that transfer can leave out shared ones."""
    if re.fullmatch(r"[a-z][\w-]+:\S+", image_id):
        return (image_id,)
    for text in (image, image_id):
        if found := re.search(r"(?<!\d)(\d{12})(\.jpg)?$", text):
            return (f"coco:{int(found[1])}",)
        if found := re.search(r"(vg_images|VG_100K(_2)?|gqa[^/]*(/images)?)/(?P<id>\d+)\.jpg$", text, re.IGNORECASE):
            return (f"vg:{int(found['id'])}",)
    return (f"named:{image_id}",)


def scores_text(database: Database, name: str) -> str:
    if (method := get_run(database, name).method) != "recap":
        raise InputError(
            f"Run '{name}' is a {method} run, and this format holds RECAP's probes. Use `seerdb export bundle`."
        )
    rows = database.rows(_PROBES, [name])
    counts = Counter(row["position"] for row in rows)
    claims = {row["position"]: row["asked"] for row in rows if row["part"] == "claim"}
    records = (_record(row, counts[row["position"]], claims.get(row["position"])) for row in rows)
    return "".join(json.dumps(record) + "\n" for record in records)


def _record(row: dict[str, Any], probe_count: int, claim: str | None) -> dict[str, Any]:
    metadata = json.loads(row["metadata"] or "{}")
    # In this format an evidence probe's target is always yes: only `orig`'s is the gold answer.
    target, answer = "yes" if row["part"] else row["answer"], "yes" if row["margin"] >= 0 else "no"
    record = {
        "sample_id": row["sample_id"],
        "probe": row["role"],
        "rice_view": _VIEWS.get(row["shown"], "original"),
        "dataset": metadata.get("dataset", row["dataset"]),
        "relation": row["asked"] or row["relation"],
        "base_relation": row["relation"],
        "question": row["prompt"],
        "target_answer": target,
        "pred_answer": answer,
        "correct": answer == target,
        "margin": row["margin"],
        "support_pred": abs(row["margin"]),
        "yes_loss": row["yes_loss"],
        "no_loss": row["no_loss"],
        "probe_count": probe_count,
        "image": row["image_path"] or metadata.get("image"),
        "image_id": row["image_id"],
        **{key: value for key in ("subject", "object") if (value := row[key])},
        **{key: metadata[key] for key in ("source_dataset", "source_caption") if key in metadata},
    }
    if row["part"] and row["template"] == "canonical":
        record |= {
            "recap_candidate_relation": row["asked"],
            "recap_candidate_kind": row["shown"].removeprefix("recap_"),
            "recap_candidate_role": row["part"],
            "recap_candidate_family": FAMILY_OF.get(row["asked"], ""),
            "recap_canonical_relation": claim,
        }
    if row["part"]:
        record["recap_support_beta"] = row["beta"] if row["part"] == "support" else 0.0
    return record
