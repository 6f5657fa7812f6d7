"""Views and macros. Every database holds them all."""

from pathlib import Path

QUERIES = Path(__file__).parent

# Each file uses only those before it.
ORDER = (
    "common/scoring",
    "seer/rules",
    "common/records",
    "common/splits",
    "seer/evidence",
    "recap/probes",
    "qa/answers",
    "common/decisions",
    "seer/accuracy",
    "seer/diagnostics",
    "recap/metrics",
    "recap/cost",
    "common/across_runs",
    "seer/audits",
    "common/check",
)
