"""The rows that each of SEER's tables is counted from."""

from typing import Any

from seerdb.reports.counted import Counted, Record

BLAMES = ("invalid_grounding", "wrong_box", "swapped_roles", "decision", "unannotated")
_ACCURACIES = ("answered", "full", "marker", "seer")
_GAIN = (*_ACCURACIES, "fixed", "broken")
_BLAMED = f"""
    SELECT
        run, position, blame IS NOT NULL AS errors, answered, NOT answered AS unanswered,
        {", ".join(f"blame IS NOT DISTINCT FROM '{blame}' AS {blame}" for blame in BLAMES)}
    FROM _seer_outcomes LEFT JOIN _seer_blamed USING (run, position)
"""
_AUDITED = """
    SELECT audit, consensus, f.* FROM _audited JOIN _seer_flags f USING (run, position) WHERE audit_kind = '{kind}'
"""


def _by_column(record: Record, column: str) -> dict[str, Any]:
    return {"policy": column} if column in ("full", "marker") else {}


def _checked(record: Record, column: str) -> dict[str, Any]:
    return {} if column in ("n", "seer") else {"policy": "seer_reciprocal"}


def _sliced(slicing: str) -> Counted:
    rows = f"SELECT * EXCLUDE (family, relation) RENAME (slice AS {slicing}) FROM _seer_slices('{slicing}')"
    return Counted(rows, [slicing], (*_GAIN, "failed", "pending"), shown_as=_by_column)


SWEEP = Counted(
    "FROM _seer_swept('_seer_both_ways', [$tau])",
    ["tau"],
    ["answered", "accuracy", "geometry_coverage", "geometry_precision"],
    shown_as=lambda record, _: {"tau": record["tau"]},
)
COUNTED = {
    "main": _sliced("family"),
    "relation": _sliced("relation"),
    "hard": _sliced("subset"),
    "sweep": SWEEP,
    "grounding": Counted("FROM _seer_overlaps", flags=["answered", "valid_rate", "annotated", "both_found", "refused"]),
    "blame": Counted(_BLAMED, flags=["answered", "errors", *BLAMES, "unanswered"]),
    "source": Counted("FROM _seer_sourced", ["source"], ["seer", "full"], ["n", "share"], _by_column),
    "confidence": Counted(
        "FROM _seer_confidences",
        ["confidence_from"],
        ["geometry_precision", "full"],
        # At tau 0, SEER follows geometry wherever that has an answer.
        shown_as=lambda record, column: _by_column(record, column) or {"tau": 0},
    ),
    "margin": Counted(
        "FROM _seer_margins",
        ["role", "margin_from"],
        ["accuracy"],
        shown_as=lambda record, _: {"policy": record["role"]},
    ),
    "reciprocal": Counted(
        "FROM _seer_checked",
        flags=["answered", "seer", "reciprocal", "triggered", "changed", "fixed", "broken", "unanswered"],
        shown_as=_checked,
    ),
    "confusion": Counted("FROM _seer_confused", ["policy", "answer", "prediction"]),
    "position": Counted("FROM _seer_flags", ["n_options", "answer_position"], _ACCURACIES, shown_as=_by_column),
    **{
        f"audit_{kind}": Counted(_AUDITED.format(kind=kind), ["audit", "consensus"], _GAIN, shown_as=_by_column)
        for kind in ("semantic", "grounding")
    },
}
