"""Tables that hold for runs of any method."""

from seerdb.reports.context import Context, NotApplicable, RunFacts, TableSpec
from seerdb.reports.gains import GAIN_NOTE, add_interval
from seerdb.reports.table import Table
from seerdb.store.schema import literal


def _pairs(context: Context) -> list[tuple[RunFacts, RunFacts]]:
    """Named runs against the first of them; otherwise each run against the first on its dataset."""
    if context.named:
        return [(context.runs[0], run) for run in context.runs[1:]]
    firsts = {run.dataset: run for run in reversed(context.runs)}
    return [(firsts[run.dataset], run) for run in context.runs if firsts[run.dataset] != run]


def _compare(context: Context) -> Table:
    parts = []
    for baseline, run in _pairs(context):
        both = f"{literal(baseline.run)}, {literal(run.run)}"
        counts = context.rows(
            "SELECT run, slice, n, net, count(*) AS images FROM (SELECT run, policy AS slice, count(*) AS n, "
            "sum(correct::INTEGER - baseline_correct::INTEGER)::BIGINT AS net "
            f"FROM paired_decisions({both}) GROUP BY run, policy, image_id) GROUP BY ALL"
        )
        if not counts and context.named:
            raise NotApplicable(
                f"Runs '{baseline.run}' and '{run.run}' have no samples in common, so there is no paired test. "
                "Compare runs on one dataset, or on a dataset and its splits."
            )
        parts.append(
            add_interval(
                context.table(f"SELECT * FROM compare_runs({both}) ORDER BY policy"), counts, ("run", "policy")
            )
        )
    if not parts:
        raise NotApplicable("A comparison needs two runs: seerdb report compare --run BASELINE --run OTHER.")
    parts[0].rows = [row for part in parts for row in part.rows]
    return parts[0]


def _integrity(context: Context) -> Table:
    """Leaks are shown between the chosen runs' datasets, so that the table does not depend on what else is stored."""
    leaks = ", ".join(literal(f"images shared with dataset {run.dataset}") for run in context.runs)
    return context.table(
        f"SELECT * FROM integrity WHERE {context.chosen()} "
 f"AND (finding NOT LIKE 'images shared with %' OR finding IN ({leaks})) ORDER BY run, finding"
    )


TABLES = [
    TableSpec("compare", "Paired comparison of runs", None, _compare, r".*accuracy|gain.*", (GAIN_NOTE,)),
    TableSpec("integrity", "Integrity", None, _integrity),
]
