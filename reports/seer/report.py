"""SEER's tables, plots, explanations and explorer filters."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from seerdb.methods.seer.settings import CONTROLS, POLICIES
from seerdb.reports.base import Report
from seerdb.reports.context import RunFacts
from seerdb.reports.render.table import Table
from seerdb.reports.sample import SampleTrace
from seerdb.reports.seer import tables
from seerdb.reports.seer import tables as audit_tables
from seerdb.reports.seer.tables import BLAMES, COUNTED, scan_notes

if TYPE_CHECKING:
    import flask

    from seerdb.reports.plots.figures import Plot

_AT_TAU = "SELECT sample_id, source, prediction, correct, NULL::VARCHAR AS status FROM seer_at($tau) WHERE run = $run"
# The other policies that heed tau are left out, since they are known only at the run's own.
_VIEWS_AT_TAU = {
    "decisions": """
        FROM decisions WHERE run = $run AND policy NOT IN ('seer', 'geometry_full', 'seer_reciprocal')
        UNION ALL BY NAME
        SELECT a.*, 'seer' AS policy, answer, status
        FROM seer_at($tau) a JOIN _seer_outcomes USING (run, sample_id) WHERE run = $run
    """,
    "seer_evidence": """
        SELECT e.* REPLACE ($tau AS tau, a.source AS source, a.prediction AS prediction), e.tau AS own_tau
        FROM seer_evidence e JOIN seer_at($tau) a USING (run, sample_id) WHERE run = $run
    """,
}
_BLAMED = {
    "invalid_grounding": "invalid grounding",
    "wrong_box": "a wrong box",
    "swapped_roles": "swapped roles",
    "decision": "the decision",
    "unannotated": "no stage, for want of annotated boxes",
}


class SeerReport(Report):
    tables = (*tables.TABLES, *audit_tables.AUDIT_TABLES)
    counted = COUNTED
    main_table = "main"
    policies = (*POLICIES, *sorted(CONTROLS))
    leading_roles = ("full", "marker")
    folded_roles: ClassVar = {"Scan's strips": "scan_"}
    sample_views = ("seer_evidence", "seer_errors")
    sample_columns = """
        SELECT
            position, triggered, CASE WHEN geometry_prediction IS NOT NULL THEN confidence END AS confidence,
            full_margin, marker_margin, blame
        FROM _seer_decided LEFT JOIN (SELECT run, position, blame FROM _seer_blamed) USING (run, position) WHERE run = $run
    """
    outcomes: ClassVar = {"triggered": "triggered"}
    ranges = ("confidence", "full_margin", "marker_margin")
    choices: ClassVar = {"blame": BLAMES}
    parameters = ("tau",)
    panel = "tau_slider.html"

    def explain(self, trace: SampleTrace) -> str:
        [evidence] = trace.rows("seer_evidence").to_pylist()
        tau, own = evidence["tau"], evidence.get("own_tau", evidence["tau"])
        reason = _reason(evidence, trace.boxes)
        if tau != own:
            return f"{reason} This is at tau {tau:g}; the run's own is {own:g}."
        is_wrong = evidence["prediction"] not in (None, evidence["answer"])
        errors = trace.rows("seer_errors").to_pylist() if is_wrong else []
        return " ".join([reason, *(f"The error is put down to {_BLAMED[error['blame']]}." for error in errors)])

    def policy_notes(self, runs: Sequence[RunFacts]) -> list[str]:
        return [
            "margin is SEER without geometry; geometry_full is SEER without Marker. An invalid pair keeps the Full answer.",
            *scan_notes(runs),
        ]

    def plots(self) -> Mapping[str, "Plot"]:
        from seerdb.reports.seer.plots import PLOTS

        return PLOTS

    def pages(self) -> "flask.Blueprint":
        from seerdb.reports.seer.pages import pages

        return pages

    def decisions_query(self, number: Callable[[str], float | None]) -> tuple[str, dict[str, Any]] | None:
        return None if (tau := number("tau")) is None else (_AT_TAU, {"tau": tau})

    def views_at(self, number: Callable[[str], float | None]) -> dict[str, tuple[str, dict[str, Any]]]:
        tau = number("tau")
        return {} if tau is None else {view: (query, {"tau": tau}) for view, query in _VIEWS_AT_TAU.items()}


def _reason(evidence: dict[str, Any], boxes: Table) -> str:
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
