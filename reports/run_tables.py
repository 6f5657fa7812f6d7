"""Tables that hold for runs of any method."""

from seerdb.reports.context import Context, NotApplicable, RunFacts, TableSpec
from seerdb.reports.gains import GAIN_NOTE, add_interval, image_counts
from seerdb.reports.marks import KEPT_IN_N
from seerdb.reports.render.table import Table
from seerdb.store.sql import literal


def _pairs(context: Context) -> list[tuple[RunFacts, RunFacts]]:
    """Named runs against the first of them; otherwise each run against the first on its dataset."""
    if context.named:
        return [(context.runs[0], run) for run in context.runs[1:]]
    firsts = {run.dataset: run for run in reversed(context.runs)}
    return [(firsts[run.dataset], run) for run in context.runs if firsts[run.dataset] != run]


def _compare(context: Context) -> Table:
    pairs = _pairs(context)
    if not pairs:
        raise NotApplicable("A comparison needs two runs: seerdb report compare --run BASELINE --run OTHER.")
    listed = f"[{', '.join(f'[{literal(baseline.run)}, {literal(run.run)}]' for baseline, run in pairs)}]"
    table = context.table(f"SELECT * FROM _compared({listed}) ORDER BY baseline, run, policy")
    compared = {record["run"] for record in table.records()}
    for baseline, run in pairs:
        if context.named and run.run not in compared:
            raise NotApplicable(
                f"Runs '{baseline.run}' and '{run.run}' have no samples in common, so there is no paired test. "
                "Compare runs on one dataset, or on a dataset and its splits."
            )
    counts = image_counts(context, f"_paired({listed})", "policy", "correct::INTEGER - baseline_correct::INTEGER")
    return add_interval(table, counts, ("run", "policy"))


def _integrity(context: Context) -> Table:
    """Leaks are shown between the chosen runs' datasets, so that the table does not depend on what else is stored."""
    leaks = ", ".join(literal(f"images shared with dataset {run.dataset}") for run in context.runs)
    return context.table(
        f"SELECT * FROM integrity WHERE {context.chosen()} "
        f"AND (finding NOT LIKE 'images shared with %' OR finding IN ({leaks})) ORDER BY run, finding"
    )


TABLES = [
    TableSpec("compare", "Paired comparison of runs", None, _compare, r".*accuracy|gain.*", (GAIN_NOTE,), KEPT_IN_N),
    TableSpec("integrity", "Integrity", None, _integrity),
]
