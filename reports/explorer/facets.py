"""What a gallery is filtered by beyond its own columns: a dataset's metadata fields, and the rule that read a reply."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from seerdb.reports.explorer.data import Data

META = "meta."  # before a field's name, which may be that of another filter
_FIELDS = "SELECT DISTINCT unnest(json_keys(metadata)) AS field FROM _run_samples WHERE run = $run ORDER BY field"
# In an address, an empty value is no filter.
_VALUES = """
    SELECT position, coalesce(nullif(_metadata_field(metadata, $field), ''), '(empty)') AS value
    FROM _run_samples WHERE run = $run
"""
_CATEGORIES = "SELECT unnest(fields) AS field FROM _benchmark_runs WHERE run = $run"


def fields(data: Data, run: str) -> list[str]:
    return data.query(_FIELDS, run=run)["field"].to_pylist()


def categories(data: Data, run: str) -> list[str]:
    """The fields by which its benchmark is split."""
    return [field for field in data.query(_CATEGORIES, run=run)["field"].to_pylist() if field in fields(data, run)]


def names(data: Data, run: str) -> list[str]:
    """Of the run's filters of this kind."""
    return [*(META + field for field in fields(data, run)), *(["rule"] if data.report(run).grading_rules else [])]


def all_values(data: Data, run: str, name: str) -> pa.Table:
    """Samples' `position` and `value`. A rule has a row for each reply."""
    if name == "rule" and (rules := data.report(run).grading_rules):
        return data.query(rules, run=run)
    return data.query(_VALUES, run=run, field=name.removeprefix(META))


def values(data: Data, run: str, name: str, policy: str | None) -> pa.Table:
    """A row for each sample at most. The rule is that of a control's own reply, or else of the plain one."""
    rows = all_values(data, run, name)
    if name != "rule":
        return rows
    has_own = policy in rows["role"].unique().to_pylist()
    return rows.filter(pc.equal(rows["role"], policy if has_own else "answer"))


def having(data: Data, run: str, rows: pa.Table, name: str, filters: Mapping[str, str]) -> pa.Table:
    """Those of the rows that this filter keeps."""
    own = values(data, run, name, filters.get("policy"))
    return rows.filter(pc.is_in(rows["position"], own["position"].filter(pc.equal(own["value"], filters[name]))))
