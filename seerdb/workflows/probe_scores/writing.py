"""Writing a RECAP run as `probe_scores.jsonl`, which RECAP's authors' code reads."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from seerdb.core.errors import InputError
from seerdb.core.relations import FAMILY_OF
from seerdb.store.database import Database
from seerdb.store.runs import get_run

_PROBES = """
    SELECT p.*, sample_id, dataset, relation, subject, object, answer, image_id, image_path, metadata
    FROM _probes p JOIN _run_samples USING (run_id, position)
    WHERE run = ? AND margin IS NOT NULL
    QUALIFY bool_or(role = 'orig') OVER (PARTITION BY position)
    ORDER BY position, role <> 'orig', role
"""
_VIEWS = {"text_only": "text_only", "recap_text": "text_only", "recap_vcd": "vcd_perturbed"}


def probe_score_lines(database: Database, name: str) -> Iterator[str]:
    if (method := get_run(database, name).method) != "recap":
        raise InputError(
            f"Run '{name}' is a {method} run, and this format holds RECAP's probes. Use `seerdb export bundle`."
        )
    rows = database.rows(_PROBES, [name])
    counts = Counter(row["position"] for row in rows)
    claims = {row["position"]: row["asked"] for row in rows if row["part"] == "claim"}
    for row in rows:
        yield json.dumps(_record(row, counts[row["position"]], claims.get(row["position"]))) + "\n"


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
