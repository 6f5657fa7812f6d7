"""Finding a text in a run's questions and replies, and the passage of a reply that a list shows."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from seerdb.reports.explorer.data import Data

FILTERS = ("search", "search_in")
_REPLIES = """
    SELECT position, role, reply FROM _steps JOIN _results USING (request) JOIN _runs USING (run_id)
    WHERE run = $run AND reply IS NOT NULL AND role NOT LIKE '%judge'
"""
_ANY_CASE = "regexp_escape($text), 'i'"  # several times as fast as lowering each reply
_QUERIES = {
    "questions": f"""
        SELECT position, '' AS role FROM _run_samples WHERE run = $run
        AND regexp_matches(concat_ws(chr(10), sample_id, question, subject, object, array_to_string(options, chr(10))), {_ANY_CASE})
    """,
    "replies": f"SELECT position, role FROM ({_REPLIES}) WHERE regexp_matches(reply, {_ANY_CASE})",
}
PLACES = tuple(_QUERIES)
_ROLES = "SELECT DISTINCT role FROM _steps JOIN _runs USING (run_id) WHERE run = $run"
_OF_PAGE = f"FROM ({_REPLIES}) WHERE position IN (SELECT unnest($positions)) ORDER BY position, role"
_PASSAGE, _LEAD = 160, 40  # characters in all, and before a match


class Passage(NamedTuple):
    role: str
    text: str


def having(data: Data, run: str, rows: pa.Table, filters: Mapping[str, str]) -> pa.Table:
    """Those of the rows that hold the text, in any case."""
    places = [filters["search_in"]] if "search_in" in filters else PLACES
    found = pa.concat_tables(data.query(_QUERIES[place], run=run, text=filters["search"]) for place in places)
    if role := _own_role(data, run, filters):
        found = found.filter(pc.is_in(found["role"], pa.array(["", role])))
    return rows.filter(pc.is_in(rows["position"], found["position"]))


def _own_role(data: Data, run: str, filters: Mapping[str, str]) -> str | None:
    """That of the chosen policy's reply, if it rests on one alone."""
    role = "answer" if filters.get("policy") == "direct" else filters.get("policy")
    return role if role and role in data.query(_ROLES, run=run)["role"].to_pylist() else None


def sought_in(place: str, filters: Mapping[str, str]) -> str:
    return filters.get("search", "") if filters.get("search_in", place) == place else ""


def split_at(text: str, sought: str) -> list[str]:
    """Every second piece is a match."""
    return re.split(f"({re.escape(sought)})", text, flags=re.IGNORECASE) if sought else [text]


def passages(data: Data, run: str, positions: Sequence[int], filters: Mapping[str, str]) -> dict[int, Passage]:
    """By position: around the match, or else the end of the policy's reply, which is where an answer stands."""
    sought, roles = sought_in("replies", filters), [filters.get("policy"), "answer"]
    rows = data.query(_OF_PAGE, run=run, positions=tuple(positions)).to_pylist() if positions else []
    if role := _own_role(data, run, filters):
        rows = [row for row in rows if row["role"] == role]
    rows.sort(key=lambda row: (len(split_at(row["reply"], sought)) == 1, [*roles, row["role"]].index(row["role"])))
    return {row["position"]: Passage(row["role"], _passage(row["reply"], sought)) for row in reversed(rows)}


def _passage(reply: str, sought: str) -> str:
    before = len(split_at(reply, sought)[0])
    start = max(0, min(before - _LEAD, len(reply) - _PASSAGE))
    end = start + _PASSAGE + len(sought)
    return ("…" if start else "") + reply[start:end] + ("…" if end < len(reply) else "")
