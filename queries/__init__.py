"""Views and macros. Every database holds them all."""

from pathlib import Path

QUERIES = Path(__file__).parent

# Each file uses only those before it. A user's SQL may read the public views that come before those of its kind.
ORDER = (
    "common/scoring",
    "common/counting",
    "common/grading",
    "seer/rules",
    "common/pointing",
    "common/records",
    "common/splits",
    "seer/policies",
    "seer/decisions",
    "recap/probes",
    "recap/decisions",
    "qa/answers",
    "qa/repeats",
    "qa/decisions",
    "common/plugin_methods",
    "common/own_decisions",
    "common/plugin_policies",
    "recap/risks",
    "common/decisions",
    "seer/counted",
    "seer/accuracy",
    "seer/diagnostics",
    "seer/blame",
    "recap/metrics",
    "recap/cost",
    "common/pairing",
    "common/across_runs",
    "common/benchmarks",
    "common/point_scores",
    "qa/controls",
    "seer/audits",
    "common/labels",
    "common/check",
)
# A method's `sql` is a bare query, as a user's is. These become views, and together `_all_built_in_decisions`.
DECISIONS = tuple(name for name in ORDER if name.endswith("/decisions") and not name.startswith("common/"))
# The views that most tables of a whole report rest on, each before those that read it.
MUCH_READ = ("_all_seer_evidence", "_all_seer_outcomes", "_all_built_in_decisions")
