"""SEER's SQL macros for the planner, in a private in-memory database, so that the rule is written once."""

from collections.abc import Sequence
from functools import cached_property

import duckdb

from seerdb.core.boxes import Box
from seerdb.core.relations import family_of
from seerdb.core.samples import Item
from seerdb.store import schema

_NEEDS_RECIPROCAL = """
    WITH leaning AS (SELECT geometry_lean($family, $subject, $object, $sized) AS lean),
    placed AS (SELECT lean, geometry_relation($family, lean) AS placement FROM leaning),
    judged AS (
        SELECT geometry_answer(placement, $claim::VARCHAR, $options) AS answer, geometry_confidence(lean) AS confidence
        FROM placed
    )
    SELECT reciprocal_triggered(
        $claim::VARCHAR, $options, true, geometry_eligible(answer, confidence, $tau),
        best_option(mean_nlls($full)), best_option(mean_nlls($marker))
    )
    FROM judged
"""


class SqlRules:
    @cached_property
    def _connection(self) -> schema.Connection:
        connection = duckdb.connect()
        for name in ("00_scoring.sql", "01_seer_rules.sql"):
            connection.execute(schema.queries()[name])
        return connection

    def needs_reciprocal(
        self,
        item: Item,
        boxes: tuple[Box, Box],
        sized: bool,
        tau: float,
        full: Sequence[Sequence[float]],
        marker: Sequence[Sequence[float]],
    ) -> bool:
        parameters = {
            "family": family_of([item.claim] if item.claim else item.options),
            "claim": item.claim or None,
            "options": list(item.options),
            "subject": boxes[0]._asdict(),
            "object": boxes[1]._asdict(),
            "sized": sized,
            "tau": tau,
            "full": full,
            "marker": marker,
        }
        with self._connection.cursor() as cursor:  # its own, since runs may be planned on several threads
            return cursor.execute(_NEEDS_RECIPROCAL, parameters).fetchall()[0][0]
