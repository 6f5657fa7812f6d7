"""What a reader of a run's numbers must know. Marks are a column, so that they survive in any format and copied row."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from seerdb.core.paths import last_part
from seerdb.reports.render.table import RUN_COLUMNS, Table
from seerdb.store.sample_labels import EXCLUDED
from seerdb.store.sql import Connection

INCLUDED = "including the excluded"  # in place of that mark, where a table counts them all the same

# In the order in which they are listed.
_NOTES = {
    "incomplete": (
        "Incomplete: some of the run's requests are pending or failed, if only a probe's or a control's. "
        "An unanswered sample is neither right nor wrong: scores and gains are over the answered ones, and the run is not ranked."
    ),
    "loaded": "Loaded: another tool asked the model. The policy `logged` is that tool's grading, and any other is seerdb's.",
    # A user's method that reads annotations has this mark too.
    "oracle": "Oracle: the boxes are the dataset's own annotations, from which its labels may be derived.",
    "borrowed grounder": "Borrowed grounder: another model found the boxes, so the evidence is not self-grounded.",
    "detector": "Detector: an object detector found the boxes. That is a baseline, and not SEER's self-grounded evidence.",
    "judged by": "Judged: a model said which option is meant by each reply that the grader could not read.",
    "tuned": "Tuned: the threshold, or another setting, was chosen on a run of that dataset.",
    "leak": "Leak: the dataset shares images with the one that its settings were chosen on, so its numbers are optimistic.",
    "qualifying rows": "Qualifying rows: only those of the source that are a relation between two named things.",
    "limited": "Limited: only the first samples of the dataset.",
    EXCLUDED: "Excluded: `seerdb label --exclude` left that many samples out of all numbers but an official score.",
    INCLUDED: "Including the excluded: this table is over all samples, as an official score is.",
    "frames": (
        "Frames: the most that a video was shown by, the largest size at which the model received them, and whether as video "
        "or as images. Scores depend on all three."
    ),
    "mixed libraries": "Mixed libraries: the run went on after an upgrade, so its answers come from more than one release.",
    "mixed models": "Mixed models: a service answered under one name with several models or providers.",
    "no valid pair": "No valid pair: every policy kept the Full answer, so a gain of 0 says nothing of SEER.",
    "bad scores": "Bad scores: some of the model's scores cannot be log-probabilities, so its answers may be reversed.",
    "earlier boxes": "Earlier boxes: they were read from the replies by rules that misread some, such as those with y first.",
    "dark images": "Dark images: in that many samples the model saw a nearly black image, as its range of values was misread.",
    # Of most of a run's answers, or most of its scan's scores.
    "low option mass": "Low option mass: the options mostly hold under 0.1 of the model's probability: it would say something else.",
}
# Short enough for a caption. Any other mark speaks for itself.
_MEANINGS = {
    "incomplete": "over its answered samples, and not ranked",
    "loaded": "with its prompts and way of aggregating, which may not be the benchmark's",
    "oracle": "the boxes are the dataset's annotations",
    "detector": "it found the boxes, and not the model",
    "leak": "they are also in the data that its settings were chosen on",
    EXCLUDED: "left out of all numbers but a benchmark's official score or another tool's own, which stay over all samples",
    INCLUDED: "this is over all samples, as an official score is, though other numbers leave those out",
    "no valid pair": "every policy kept the Full answer",
    "bad scores": "some are no log-probabilities",
    "low option mass": "the model would mostly have said none of the options",
}


class Mark(NamedTuple):
    """A row of `run_marks`."""

    kind: str
    text: str  # with its detail

    @property
    def short_note(self) -> str:
        meaning = f": {_MEANINGS[self.kind]}" if self.kind in _MEANINGS else ""
        return f"{self.text[0].upper()}{self.text[1:]}{meaning}."


def stored_marks(connection: Connection) -> dict[str, list[Mark]]:
    """By run."""
    marks = defaultdict(list)
    for run, kind, detail in connection.execute("FROM run_marks").fetchall():
        marks[run].append(Mark(kind, f"{kind} {last_part(detail)}" if detail else kind))
    return marks


def over_all_samples(marks: Iterable[Mark]) -> list[Mark]:
    return [Mark(INCLUDED, m.text.replace(EXCLUDED, INCLUDED, 1)) if m.kind == EXCLUDED else m for m in marks]


def exclusion_notes(marks: Iterable[Mark]) -> list[str]:
    """The short ones, since those say how many samples, and of which dataset."""
    return sorted({mark.short_note for mark in marks if mark.kind in (EXCLUDED, INCLUDED)})


def as_text(marks: Iterable[Mark]) -> str:
    return ", ".join(mark.text for mark in sorted(set(marks), key=lambda mark: (list(_NOTES).index(mark.kind), mark)))


def add_marks(table: Table, of_rows: Sequence[list[Mark]], by_run: Mapping[str, list[Mark]]) -> None:
    """The column `marks`, and a note on each kind in it."""
    if any(of_rows) or set(RUN_COLUMNS) & set(table.columns):
        texts = [_row_text(record, marks, by_run) for record, marks in zip(table.records(), of_rows, strict=True)]
        table.columns = ["marks (field)" if column == "marks" else column for column in table.columns]
        table.add_column("marks", texts)
    kinds = {mark.kind for marks in of_rows for mark in marks} - {EXCLUDED, INCLUDED}
    table.notes += [note for kind, note in _NOTES.items() if kind in kinds]
    table.notes += exclusion_notes(mark for marks in of_rows for mark in marks)


def _row_text(record: dict[str, Any], marks: list[Mark], by_run: Mapping[str, list[Mark]]) -> str:
    """The marks of a row's baseline or source stand apart, or they would pass for its own run's."""
    own, rest, parts = set(by_run.get(str(record.get("run")), [])), set(marks), []
    for column in RUN_COLUMNS[1:]:
        if record.get(column) != record.get("run") and (theirs := by_run.get(str(record.get(column)))):
            parts.append(f"{column.removesuffix('_run')}: {as_text(theirs)}")
            rest -= set(theirs)
    return "; ".join(filter(None, [as_text(own | rest), *parts]))
