"""RECAP's tables, plot, explanations and explorer links."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from seerdb.reports.base import Report
from seerdb.reports.context import Context, Counted, Record
from seerdb.reports.recap.selective import METRICS
from seerdb.reports.recap.tables import MECHANISMS, RISKS, TABLES
from seerdb.reports.recap.words import FOLDED_ROLES, MEANINGS
from seerdb.reports.render.table import Table
from seerdb.reports.sample import SampleTrace

if TYPE_CHECKING:
    from seerdb.reports.plots.figures import Plot
    from seerdb.reports.tables.scores import ScoreSource


# The rows that each of RECAP's tables is counted from.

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


_COUNTED = {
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


class RecapReport(Report):
    meanings = MEANINGS
    folded_roles = FOLDED_ROLES
    tables = TABLES
    counted = _COUNTED
    main_table = "recap_main"
    policies = ("direct",)
    risks = RISKS
    leading_roles = ("orig",)
    scores_title = "Probes"
    cell_metrics: Sequence[str] = METRICS
    cell_field = "risk"

    def cell_scores(self, context: Context, metrics: Sequence[str]) -> "ScoreSource":
        from seerdb.reports.recap.main_table import RiskScores

        return RiskScores(context, metrics)

    def explain(self, trace: SampleTrace) -> str:
        return _reason(trace.decisions, trace.risks)

    def plots(self) -> Mapping[str, "Plot"]:
        from seerdb.reports.recap.plots import PLOTS

        return PLOTS


def _reason(decisions: Table, risks: Table) -> str:
    if not decisions.rows:
        return "RECAP has no probes for this relation."
    values = {row["risk"]: row["value"] for row in risks.records()}
    [answer] = [row["prediction"] for row in decisions.records() if row["policy"] == "direct"]
    if answer is None:
        return "There is no answer, because the direct probe is pending or has failed."
    if not values:
        return f"The model answers {answer}. It has no risks yet, because a probe is pending or has failed."
    said = f"The model answers {answer} by a margin of {abs(values['confidence']):.3f}"
    if "recap_selector" not in values:
        return f"{said}; a probe that RECAP needs is missing."
    side = "against" if values["recap_evidence"] > 0 else "for"
    return f"{said}, the image's evidence is {side} it, and the selector ranks its risk at {values['recap_selector']:.2f} of 1."
