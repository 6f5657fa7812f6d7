"""What a reader of a run's numbers must know. Marks are a column, so that they survive in any format and copied row."""

from collections import defaultdict
from collections.abc import Iterable

from seerdb.core.paths import last_part
from seerdb.store.sql import Connection

_NOTES = {
    "incomplete": (
        "Incomplete: some of the run's requests are pending or failed, if only a probe's or a control's. "
        "An unanswered sample is neither right nor wrong: scores and gains are over the answered ones, and the run is not ranked."
    ),
    "oracle": "Oracle: the boxes are the dataset's own annotations, from which its labels may be derived.",
    "borrowed grounder": "Borrowed grounder: another model found the boxes, so the evidence is not self-grounded.",
    "detector": "Detector: an object detector found the boxes. That is a baseline, and not SEER's self-grounded evidence.",
    "judged by": "Judged: a model said which option is meant by each reply that the grader could not read.",
    "tuned": "Tuned: the threshold, or another setting, was chosen on a run of that dataset.",
    "leak": "Leak: the dataset shares images with the one that its settings were chosen on, so its numbers are optimistic.",
    "qualifying rows": "Qualifying rows: only those of the source that are a relation between two named things.",
    "limited": "Limited: only the first samples of the dataset.",
    "mixed libraries": "Mixed libraries: the run went on after an upgrade, so its answers come from more than one release.",
    "mixed models": "Mixed models: a service answered under one name with several models or providers.",
    "no valid pair": "No valid pair: every policy kept the Full answer, so a gain of 0 says nothing of SEER.",
    "bad scores": "Bad scores: some of the model's scores cannot be log-probabilities, so its answers may be reversed.",
    "earlier boxes": "Earlier boxes: they were read from the replies by rules that misread some, such as those with y first.",
    "dark images": "Dark images: in that many samples the model saw a nearly black image, as its range of values was misread.",
    "low option mass": "Low option mass: the options mostly hold under 0.1 of the model's probability: it would say something else.",
}

Mark = tuple[str, str]  # its kind, and its text


def stored_marks(connection: Connection) -> dict[str, list[Mark]]:
    """By run."""
    marks = defaultdict(list)
    for run, kind, detail in connection.execute("FROM run_marks").fetchall():
        marks[run].append((kind, f"{kind} {last_part(detail)}" if detail else kind))
    return marks


def as_text(marks: Iterable[Mark]) -> str:
    return ", ".join(text for _, text in sorted(set(marks), key=lambda mark: (list(_NOTES).index(mark[0]), mark)))


def notes(marks: Iterable[Mark]) -> list[str]:
    kinds = {kind for kind, _ in marks}
    return [note for kind, note in _NOTES.items() if kind in kinds]
