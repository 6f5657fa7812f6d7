"""Which tables `seerdb diff` shows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from seerdb.core.errors import InputError, unknown
from seerdb.reports import tracking
from seerdb.reports.context import NotApplicable
from seerdb.reports.gap import tables
from seerdb.reports.gap.parts import PARTS, Gap, explain
from seerdb.reports.gap.wording import prompts_table
from seerdb.reports.render.table import Table
from seerdb.store.database import Database
from seerdb.store.runs import choose, known_runs


@dataclass(frozen=True)
class Diff:
    names: Sequence[str]
    tags: Sequence[str] = ()
    with_equal: bool = False
    only_gap: bool = False
    part: str | None = None
    policies: Sequence[str] = ()
    metric: str | None = None

    def tables(self, database: Database, for_reading: bool) -> list[Table]:
        """Programs get one table."""
        with database.open_to_read():
            runs = choose(known_runs(database), self.names, self.tags)
            wants_gap = bool(self.only_gap or self.part or self.policies or self.metric) or len(runs) == 1
            is_alone = bool(self.only_gap or self.part) or (wants_gap and not for_reading)
            self._check(runs, wants_gap, has_settings=not is_alone and len(runs) != 1)
            if not wants_gap:
                return self._by_default(database, runs, for_reading)
            gap = explain(database, runs, self.policies, self.metric)
            if self.part:
                return [(tables.samples_for_reading if for_reading else tables.samples_table)(database, gap, self.part)]
            if is_alone:
                return [(tables.parts_for_reading if for_reading else tables.parts_table)(gap)]
            return [*([self._settings(database, runs)] if len(runs) == 2 else []), *_explained(database, gap)]

    def _check(self, runs: Sequence[str], wants_gap: bool, has_settings: bool) -> None:
        if self.part and self.part not in PARTS:
            raise unknown("part", self.part, PARTS)
        if self.part and self.only_gap:
            raise InputError("--gap has no effect with --part. Leave one of them out.")
        if self.with_equal and not has_settings:
            raise InputError("--all is for the table of two runs' settings, which is not shown here. Leave it out.")
        if wants_gap and len(runs) not in (1, 2):
            raise InputError(f"A gap is between two runs, and {len(runs)} are chosen. `seerdb list` shows their names.")

    def _by_default(self, database: Database, runs: Sequence[str], for_reading: bool) -> list[Table]:
        """Any runs have settings, but only two that share samples have a gap."""
        if not for_reading:
            return [tracking.differences(database, runs, with_equal=self.with_equal)]
        settings = self._settings(database, runs)
        if len(runs) > 2:
            return [settings]
        try:
            gap = explain(database, runs)
        except NotApplicable as reason:
            return [_with_notes(settings, [str(reason)])]
        if not gap.shared:
            return [_with_notes(settings, ["They answered no sample in common, so no gap is explained.", *gap.notes])]
        return [settings, *_explained(database, gap)]

    def _settings(self, database: Database, runs: Sequence[str]) -> Table:
        return tracking.differences_for_terminal(tracking.differences(database, runs, with_equal=self.with_equal))


def _explained(database: Database, gap: Gap) -> list[Table]:
    parts, examples = tables.parts_for_reading(gap), tables.examples(database, gap)
    if gap.sides[0].run == gap.sides[1].run:
        return [parts, *examples]
    prompts = prompts_table(database, gap)
    return [prompts, parts, *examples] if prompts.rows else [_with_notes(parts, prompts.notes), *examples]


def _with_notes(table: Table, notes: Sequence[str]) -> Table:
    return replace(table, notes=[*table.notes, *notes])
