"""What the codes on the gallery and a sample's page mean. A code that is not here, such as a user's own, stands as it is."""

import re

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
    "blame": "Error put down to",
    "risk": "Riskiest first, by",
    "coverage": "Share accepted",
    "tau": "Confidence that geometry needs (tau)",
    "differs": "Differs from run",
    "against": "Fixed or broken against run",
}
_COLUMNS = _FILTERS | {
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
    "full": "on the whole image",
    "marker": "on a crop with both things marked",
    "margin": "the surer of full and marker",
    "geometry_full": "the boxes' geometry, or else full",
    "seer": "the boxes' geometry, or else the surer view",
    "seer_reciprocal": "seer, checked with the roles swapped",
    "auto_crop": "on the crop with no marks",
    "text_bbox": "with the boxes written in the prompt",
    "random_boxes": "with marks at random places",
    "swapped_marks": "with the marks exchanged",
    "wrong_pair": "with another sample's marks",
    "graph_of_mark": "with numbered marks and an arrow",
}
_MEANINGS = {
    "policy": _POLICIES,
    "source": _POLICIES | {"geometry": "where the boxes lie"},
    "role": _POLICIES
    | {
        "answer": "the question as it is",
        "orig": "the question as it is",
        "rotation": "with the options rotated",
        "repeat": "the same question again",
        "ground": "finding both things",
        "ground_subject": "finding the subject",
        "ground_object": "finding the object",
        "reverse_full": "full, with the roles swapped",
        "reverse_marker": "marker, with the roles swapped",
    },
    "outcome": {
        "fixed": "right where the baseline is wrong",
        "broken": "wrong where the baseline is right",
        "invalid": "no usable pair of boxes",
        "valid": "a usable pair of boxes",
        "answered": "neither failed nor pending",
        "unfinished": "failed or pending",
        "failed": "a request gave an error",
        "pending": "not asked yet",
        "unparsed": "no answer could be read",
        "refused": "the service would not reply",
        "undecided": "the method gives no answer",
        "unanswered": "no answer, for any reason",
        "triggered": "checked with the roles swapped",
    },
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
    "blame": {
        "invalid_grounding": "no usable pair of boxes",
        "wrong_box": "a box misses its thing",
        "swapped_roles": "each box is on the other thing",
        "decision": "the boxes were right",
        "unannotated": "no gold boxes to judge by",
    },
    "risk": {
        "confidence": "how unsure the answer is",
        "recap_evidence": "how little the probes support it",
        "recap_selector": "the worse of confidence and evidence",
        "prompt_sc": "its weakest paraphrase",
    },
    "metric": {
        "pointing": "the share of its points inside",
        "mra": "mean relative accuracy",
        "credit": "another tool's credit",
    },
}


def filter_title(name: str) -> str:
    if name.startswith(META):
        return name.removeprefix(META)
    words = re.sub(r"_from$", " at least", name).replace("_", " ")
    return _FILTERS.get(name, words[:1].upper() + words[1:])


def column_title(name: str) -> str:
    return _COLUMNS.get(name, name)


def meaning(kind: str, code: str | None) -> str:
    """Roles that differ only in their number mean the same."""
    return _MEANINGS.get(kind, {}).get(re.sub(r"_?\d+$", "", code or ""), "")


def explained(kind: str, code: str) -> str:
    """The code stays, since tables and commands know it by no other name."""
    return f"{code}: {words}" if (words := meaning(kind, code)) else code
