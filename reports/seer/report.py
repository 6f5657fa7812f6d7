"""SEER's tables, plots, explanations and explorer filters."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from seerdb.methods.seer.settings import CONTROLS, POLICIES
from seerdb.reports.base import Report
from seerdb.reports.context import Counted, Record, RunFacts
from seerdb.reports.render.table import Table, shown
from seerdb.reports.sample import SampleTrace
from seerdb.reports.seer.tables import TABLES, scan_notes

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
_BLAME_IN_WORDS = {
    "invalid_grounding": "invalid grounding",
    "wrong_box": "a wrong box",
    "swapped_roles": "swapped roles",
    "decision": "the decision",
    "unannotated": "no stage, for want of annotated boxes",
}


# The rows that each of SEER's tables is counted from.

_BLAMES = ("invalid_grounding", "wrong_box", "swapped_roles", "decision", "unannotated")
_ACCURACIES = ("answered", "full", "marker", "seer")
_GAIN = (*_ACCURACIES, "fixed", "broken")
_BLAMED = f"""
    SELECT
        run, position, blame IS NOT NULL AS errors, answered, NOT answered AS unanswered,
        {", ".join(f"blame IS NOT DISTINCT FROM '{blame}' AS {blame}" for blame in _BLAMES)}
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


_SWEEP = Counted(
    "FROM _seer_swept('_seer_both_ways', [$tau])",
    ["tau"],
    ["answered", "accuracy", "geometry_coverage", "geometry_precision"],
    shown_as=lambda record, _: {"tau": record["tau"]},
)
_COUNTED = {
    "main": _sliced("family"),
    "relation": _sliced("relation"),
    "hard": _sliced("subset"),
    "sweep": _SWEEP,
    "grounding": Counted("FROM _seer_overlaps", flags=["answered", "valid_rate", "annotated", "both_found", "refused"]),
    "blame": Counted(_BLAMED, flags=["answered", "errors", *_BLAMES, "unanswered"]),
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
_MEANINGS = {
    "filter": {
        "tau": "Confidence that geometry needs (tau)",
        "blame": "Error put down to",
    },
    "policy": {
        "full": "on the whole image",
        "marker": "on a crop with both things marked",
        "margin": "the surer of full and marker",
        "geometry_full": "the boxes' geometry, or else full",
        "seer": "the boxes' geometry, or else the surer view",
        "seer_reciprocal": "seer, checked with the roles swapped",
        "auto_crop": "on the crop with no marks",
        "text_bbox": "with the boxes written in the prompt",
        "random_boxes": "with marks at random places",
        "swapped_marks": "with the marks exchanged",
        "wrong_pair": "with another sample's marks",
        "graph_of_mark": "with numbered marks and an arrow",
    },
    "source": {
        "geometry": "where the boxes lie",
    },
    "role": {
        "ground": "finding both things",
        "ground_subject": "finding the subject",
        "ground_object": "finding the object",
        "reverse_full": "full, with the roles swapped",
        "reverse_marker": "marker, with the roles swapped",
    },
    "outcome": {
        "invalid": "no usable pair of boxes",
        "valid": "a usable pair of boxes",
        "triggered": "checked with the roles swapped",
    },
    "blame": {
        "invalid_grounding": "no usable pair of boxes",
        "wrong_box": "a box misses its thing",
        "swapped_roles": "each box is on the other thing",
        "decision": "the boxes were right",
        "unannotated": "no gold boxes to judge by",
    },
}


class SeerReport(Report):
    meanings = _MEANINGS
    tables = TABLES
    counted = _COUNTED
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
    choices: ClassVar = {"blame": _BLAMES}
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
        return " ".join([reason, *(f"The error is put down to {_BLAME_IN_WORDS[error['blame']]}." for error in errors)])

    def policy_notes(self, runs: Sequence[RunFacts]) -> list[str]:
        return [
            "margin is SEER without geometry; geometry_full is SEER without Marker. An invalid pair keeps the Full answer.",
            *scan_notes(runs),
        ]

    def plots(self) -> Mapping[str, "Plot"]:
        from seerdb.reports.seer.plots import PLOTS

        return PLOTS

    def pages(self) -> "flask.Blueprint":
        import flask

        pages = flask.Blueprint(
            "seer", __name__, template_folder="templates", static_folder="static", static_url_path="/seer"
        )
        pages.get("/tau", endpoint="tau")(_slider_row)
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


def _slider_row() -> "flask.Response":
    """For the explorer's slider: the sweep's row at any tau, and the addresses of its cells."""
    import flask
    import pyarrow.compute as pc

    from seerdb.reports.explorer.cells import behind, rows_in
    from seerdb.reports.explorer.data import chosen_run, current_data
    from seerdb.reports.explorer.gallery import number

    data, run, value = current_data(), chosen_run()["run"], min(1.0, max(0.0, number(flask.request.args, "tau")))
    sweep = data.table(run, "sweep")
    record = sweep.records()[round(100 * value)]
    if record["tau"] != value:
        rows = rows_in(data, run, _SWEEP, {"tau": value})
        shares = {flag: pc.mean(rows[flag]).as_py() for flag in _SWEEP.flags if flag != "answered"}
        record |= {"tau": value} | {flag: None if share is None else 100 * share for flag, share in shares.items()}
    cells = {flag: behind(data.report(run), "sweep", record, flag) for flag in _SWEEP.flags}
    links = {flag: flask.url_for("pages.samples", run=run, **filters) for flag, filters in cells.items() if filters}
    return flask.jsonify({column: shown(sweep, column, each) for column, each in record.items()} | {"links": links})
