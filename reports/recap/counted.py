"""The rows that each of RECAP's tables is counted from."""

from collections.abc import Sequence
from typing import Any

from seerdb.reports.counted import Counted, Record
from seerdb.reports.recap.tables import MECHANISMS

_ACCEPTED = ("accepted", "selective_accuracy", "selective_error", "hallucination_fpr")
_RANKED = ("n", "error_auroc", "hallucination_auroc", "aurc")  # which no one set of samples makes high or low
_AT_COVERAGE = "FROM _risk_flags('_risks', 'all', [$coverage])"


def _cut(slicing: str) -> Counted:
    rows = f"SELECT * RENAME (slice AS {slicing}) FROM _risk_flags('_risks', '{slicing}', [$coverage])"
    return Counted(rows, [slicing, "risk", "coverage"], _ACCEPTED, _RANKED)


def _by_column(record: Record, column: str) -> dict[str, Any]:
    return {} if column == "n" else {"risk": column}


def _together(risks: Sequence[str]) -> Counted:
    return Counted(
        f"SELECT DISTINCT run, position FROM _risks_together({list(risks)})", (), (), ("n", *risks), _by_column
    )


COUNTED = {
    "recap_main": Counted(_AT_COVERAGE, ["risk", "coverage"], (*_ACCEPTED, "direct_accuracy", "direct_fpr"), _RANKED),
    "recap_family": _cut("family"),
    "recap_relation": _cut("relation"),
    "recap_ablation": _cut("direct_answer"),
    "recap_curves": Counted(_AT_COVERAGE, ["risk", "coverage"], _ACCEPTED),
    "recap_mechanism": _together(MECHANISMS),
    "recap_aurc": _together(MECHANISMS),
    "recap_intervals": Counted("FROM _risks WHERE template = 'canonical'", ["risk"]),
    "recap_flips": Counted(
        "FROM _recap_flipped", ["variant"], ["flip_rate", "yes_to_no", "no_to_yes", "fixed", "broken"]
    ),
}
