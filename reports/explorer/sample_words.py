"""What the codes on the gallery and a sample's page mean. A code that is not here, such as a user's own, stands as it is."""

import re
from functools import cache

from seerdb.reports.base import built_in_reports
from seerdb.reports.explorer.facets import META

_FILTERS = {
    "outcome": "Outcome",
    "relation": "Relation",
    "family": "Relation family",
    "subset": "Subset",
    "source": "Decided by",
    "answer": "Gold answer",
    "prediction": "Model's answer",
    "n_options": "Number of options",
    "answer_position": "Gold answer's place among the options",
    "policy": "Policy",
    "rule": "Grading rule",
    "gold": "Disputed or excluded",
    "risk": "Riskiest first, by",
    "coverage": "Share accepted",
    "differs": "Differs from run",
    "against": "Fixed or broken against run",
}
_COLUMNS = {
    "correct": "Correct",
    "status": "State",
    "entity": "Role",
    "name": "Name",
    "x1": "Left",
    "y1": "Top",
    "x2": "Right",
    "y2": "Bottom",
    "valid": "Usable pair",
    "problem": "Why not",
    "iou": "Overlap with gold (IoU)",
    "swapped_iou": "With the other thing's",
    "credit": "Point's credit",
    "sample_score": "Sample's score",
    "risk": "Risk",
    "value": "Value; the highest is rejected first",
}
_POLICIES = {
    "direct": "the question as it is",
    "blind": "with no image",
    "mirror": "on the mirror image",
    "single_frame": "on one frame of the video",
    "circular": "under every rotation of the options",
    "majority": "the vote of the repeats",
    "logged": "another tool's verdict",
}
_STATUSES = {
    "failed": "a request gave an error",
    "pending": "not asked yet",
    "unparsed": "no answer could be read",
    "refused": "the service would not reply",
    "undecided": "the method gives no answer",
}
_MEANINGS = {
    "filter": _FILTERS,
    "policy": _POLICIES,
    "source": {"full": "the model's answer on the whole image"},
    "role": {
        "answer": "the question as it is",
        "rotation": "with the options rotated",
        "repeat": "the same question again",
    },
    "outcome": {
        "fixed": "right where the baseline is wrong",
        "broken": "wrong where the baseline is right",
        "answered": "neither failed nor pending",
        "unfinished": "failed or pending",
        **_STATUSES,
        "unanswered": "no answer, for any reason",
    },
    "status": _STATUSES,
    "rule": {
        "tagged": "in answer tags",
        "whole": "the reply is only an answer",
        "declared": "after “the answer is” or the like",
        "opening": "in the reply's first words",
        "set apart": "in a line or last sentence of its own",
        "concluded": "after “so” or “therefore”",
        "only one named": "the one answer that it asserts",
        "compared": "it gets the question's comparative",
        "restated": "the question as a statement",
        "exact": "the reply equals an answer",
        "force_binary": "its only yes or no",
        "judge": "a judge model read it",
        "likelihood": "the likeliest option",
        "empty": "the reply is blank",
        "cut off": "it ends before an answer",
        "several": "it names several answers",
        "none": "it names no answer",
    },
    "gold": {"disputed": "nearly all runs agree on another answer", "any": "excluded or not"},
    "metric": {
        "pointing": "the share of its points inside",
        "mra": "mean relative accuracy",
        "credit": "another tool's credit",
    },
}


@cache
def _words(kind: str) -> dict[str, str]:
    """With those of the built-in methods. A source or a role may have a policy's name."""
    words = dict(_words("policy")) if kind in ("source", "role") else {}
    for meanings in (_MEANINGS, *(report.meanings for report in built_in_reports().values())):
        words |= meanings.get(kind, {})
    return words


def filter_title(name: str) -> str:
    if name.startswith(META):
        return name.removeprefix(META)
    words = re.sub(r"_from$", " at least", name).replace("_", " ")
    return _words("filter").get(name, words[:1].upper() + words[1:])


def column_title(name: str) -> str:
    return _COLUMNS.get(name) or _words("filter").get(name, name)


def meaning(kind: str, code: str | None) -> str:
    """Roles that differ only in their number, or in the relation that a probe asks, mean the same."""
    known, code = _words(kind), re.sub(r"_?\d+$", "", code or "")
    return known.get(code) or known.get(code.rpartition("__")[0], "")


def explained(kind: str, code: str) -> str:
    """The code stays, since tables and commands know it by no other name."""
    return f"{code}: {words}" if (words := meaning(kind, code)) else code
