"""Keeping track of runs: listing, tagging, renaming and comparing them."""

import json
from datetime import date

from seerdb.api.arguments import Names, Tags, listed
from seerdb.api.base import FrameOrText, Subject, checked_format, frame_or_text
from seerdb.core.tags import checked_tags, tag_filters
from seerdb.store.flush import caught_up
from seerdb.store.upkeep import label_runs, rename_run

_FOR_PROGRAMS = (None, "csv", "json")  # formats in which no value is shortened


class Tracking(Subject):
    def runs(
        self,
        runs: Names = (),
        *,
        tags: Tags = (),
        method: Names = (),
        model: Names = (),
        dataset: Names = (),
        state: Names = (),
        since: str | date | None = None,
        until: str | date | None = None,
        sort: str = "created_at",
        reverse: bool = False,
        format: str | None = None,
        long: bool = False,
    ) -> FrameOrText:
        """The runs with their dates, states and tags, as `seerdb list` shows them.

        Args:
            runs: Names or globs. Default: all runs.
            tags: Only runs with these tags.
            method: Only runs of these methods; globs work here, and for `model` and `dataset`.
            model: Only runs of these models.
            dataset: Only runs on these datasets.
            state: Only runs that are "running", "complete", "failed" or "incomplete".
            since: Only runs started since a date, a time in UTC, or an age such as "3d".
            until: Only runs started until then.
            sort: A column, or "tag:KEY".
            reverse: Sort from last to first.
            format: Return text in this format, such as "table" or "csv", and not a DataFrame.
            long: In a format for reading, also show notes, git commits and commands.

        Returns:
            A row for each run, with every column.

        Example:
            db.runs("seer-*", tags={"phase": "final"}, since="7d")
        """
        from seerdb.reports import tracking

        checked_format(format)
        methods, models, datasets, states = map(listed, (method, model, dataset, state))
        filters = tracking.Filters(listed(runs), tag_filters(tags), methods, models, datasets, states, since, until)
        table = tracking.list_runs(caught_up(self._database), filters, sort, reverse)
        if format == "csv":
            place = table.columns.index("tags")
            for row in table.rows:
                row[place] = json.dumps(row[place], ensure_ascii=False)
        return frame_or_text([table if format in _FOR_PROGRAMS else tracking.list_for_terminal(table, long)], format)

    def tag(
        self,
        runs: Names,
        tags: Tags = (),
        *,
        remove: Names = (),
        note: str | None = None,
        display_name: str | None = None,
        having: Tags = (),
    ) -> list[str]:
        """Give runs tags, a note or a display name, or take them off, as `seerdb tag` does.

        Args:
            runs: Names or globs.
            tags: The tags to give.
            remove: The keys of the tags to take off.
            note: The runs' note. Empty text removes it.
            display_name: What tables call them. Empty text removes it.
            having: Only those of the runs that have these tags.

        Returns:
            The names of the runs.

        Example:
            db.tag("first", {"phase": "final"}, note="Used in Table 1.", display_name="SEER (ours)")
        """
        if not (names := listed(runs)):
            return []  # and not every run
        given = checked_tags(tags)
        return label_runs(self._database, names, given, listed(remove), note, display_name, tag_filters(having))

    def rename(self, old: str, new: str) -> None:
        """Rename a run, as `seerdb rename run` does. It keeps its answers, costs and tags.

        Args:
            old: The run's name.
            new: Its new name. The call that made the run still finds it.

        Example:
            db.rename("first", "baseline")
        """
        rename_run(self._database, old, new)
        if (instance := self._model_objects.pop(old, None)) is not None:
            self._model_objects[new] = instance

    def diff(
        self,
        *runs: Names,
        tags: Tags = (),
        all: bool = False,
        gap: bool = False,
        part: str | None = None,
        policies: Names = (),
        metric: str | None = None,
        format: str | None = None,
    ) -> FrameOrText:
        """What differs between runs, and why two scores do, as `seerdb diff` shows it.

        Args:
            *runs: Names or globs. One loaded run alone sets its tool's grading against seerdb's.
            tags: Only runs with these tags.
            all: Also show the settings that are the same.
            gap: Give only the parts of the gap, which add up to the second score less the first.
            part: Give only the samples of a part: "samples", "grading", "cut_off", "replies" or "aggregation".
            policies: The policy of both runs, or that of each. Default: the one that gives a run's score.
            metric: A built-in metric, in place of each benchmark's own.
            format: Return text in this format, such as "table" or "csv", and not a DataFrame.

        Returns:
            A row for each setting, model, version or dataset that differs, and a column for each run. For two runs, a
            format for reading goes on with their prompts, the gap and examples. With `gap`, `policies`, `metric` or
            one run, a row for each part; with `part`, a row for each sample.

        Example:
            db.diff("first", "second")
            db.diff("first", "second", gap=True)
        """
        from seerdb.reports.gap.diff import Diff

        checked_format(format)
        names = [name for each in runs for name in listed(each)]
        diff = Diff(names, tag_filters(tags), all, gap, part, listed(policies), metric)
        return frame_or_text(diff.tables(caught_up(self._database), for_reading=format not in _FOR_PROGRAMS), format)
