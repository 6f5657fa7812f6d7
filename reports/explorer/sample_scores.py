"""Samples' scores, in a run whose answers may be partly right."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from seerdb.reports.explorer.data import current_data
from seerdb.reports.tables.benchmarks import PARTIAL_CREDIT

_METRIC = "SELECT metric FROM _benchmark_runs WHERE run = $run"
_SCORES = """
    WITH chosen AS (FROM _counted_decisions WHERE run = $run AND policy = $policy)
    SELECT position, points / out_of AS score FROM _with_points('chosen', NULL::VARCHAR) WHERE points > 0 AND NOT correct
"""


def metric_of(run: str) -> str:
    return current_data().query(_METRIC, run=run)["metric"][0].as_py()


def partial_scores(run: str, policy: str | None, positions: Sequence[int]) -> dict[int, float]:
    """By position, of the samples that are not wholly right and yet score. By default under the final policy."""
    data = current_data()
    if metric_of(run) not in PARTIAL_CREDIT or not data.policies(run):
        return {}
    rows = data.query(_SCORES, run=run, policy=policy or data.policies(run)[0])
    rows = rows.filter(pc.is_in(rows["position"], pa.array(positions, rows["position"].type)))
    return dict(zip(rows["position"].to_pylist(), rows["score"].to_pylist(), strict=True))
