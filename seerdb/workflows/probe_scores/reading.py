"""Reading `probe_scores.jsonl`, the cache that RECAP's authors' code writes."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seerdb.core.errors import InputError, one_per_line
from seerdb.core.paths import is_absolute_path
from seerdb.core.relations import family_of
from seerdb.core.requests import HIGHEST_LOGPROB, LOWEST_LOGPROB
from seerdb.core.samples import YES_NO, Sample
from seerdb.datasets.collector import BadRow
from seerdb.datasets.files import cells
from seerdb.datasets.files.encodings import read_lines
from seerdb.datasets.files.json_files import parse_json
from seerdb.datasets.formats.table import relation_name
from seerdb.store.loading import LoadedProbe

_DEFAULT_BETA = 0.5
_KEPT_FIELDS = ("dataset", "source_dataset", "image", "source_caption")


@dataclass
class _Entry:
    first_line: int
    sample: Sample | None = None
    probes: dict[str, tuple[int, LoadedProbe]] = field(default_factory=dict)
    had_orig: bool = False


def read_probe_scores(path: Path) -> list[tuple[Sample, list[LoadedProbe]]]:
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
        raise BadRow(f"the probe's name '{name}' has other marks than letters, digits and _ . + -. Rename it.")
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
        raise BadRow(f"it has no '{key}'. Check that this is a probe_scores.jsonl.")
    return value


def _number(row: dict[str, Any], key: str) -> float:
    if key not in row:
        _text(row, key)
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
    sample.metadata = {key: row[key] for key in _KEPT_FIELDS if key in row} or None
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
