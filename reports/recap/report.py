"""RECAP's tables, plot, explanations and explorer links."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from seerdb.reports.base import Report
from seerdb.reports.recap.tables import COUNTED, RISKS, TABLES
from seerdb.reports.render.table import Table
from seerdb.reports.sample import SampleTrace

if TYPE_CHECKING:
    from seerdb.reports.plots.figures import Plot


class RecapReport(Report):
    tables = TABLES
    counted = COUNTED
    main_table = "recap_main"
    policies = ("direct",)
    risks = RISKS
    leading_roles = ("orig",)
    scores_title = "Probes"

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
