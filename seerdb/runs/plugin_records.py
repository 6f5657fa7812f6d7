"""What a run keeps of a user's method, so that it is decided and reported where the method is not installed."""

from typing import Any

from seerdb.core.extensions import reference_to
from seerdb.core.hashing import digest
from seerdb.methods.asking import check_rotations
from seerdb.methods.base import Method
from seerdb.methods.registry import MethodEntry
from seerdb.store.database import Database
from seerdb.store.plugin_sql import Plugin, check
from seerdb.store.sql import literal


def plugin_record(database: Database, entry: MethodEntry, method: Method) -> dict[str, Any]:
    policy, baseline = method.policy, method.baseline or method.policy
    roles = f"{literal(policy)}, {literal(baseline)}"
    by_role = (
        f"SELECT run, sample_id, role AS policy, role AS source, prediction FROM step_answers WHERE role IN ({roles})"
    )
    sql = entry.queries() or [by_role]
    is_circular = entry.is_rotated_for and method.settings.controls
    if is_circular:
        check_rotations(method.data)
    circular = {"rotations": max(method.data.most_options - 1, 0)} if is_circular else {}
    plugin = Plugin(
        "method", entry.reference, digest([entry.kind.name, policy, baseline, sql, *circular.values()]), sql
    )
    with database.reading() as connection:
        check(connection, plugin)
    return {
        "reference": entry.reference if ":" in entry.reference else reference_to(entry.kind),  # an entry point may go
        "digest": plugin.digest,
        "sql": sql,
        "policy": policy,
        "baseline": baseline,
        "oracle": bool(method.reads_annotations),
        **circular,
    }
