"""lmms-eval's values, each a number or an object in its task's own form."""

import re
from typing import Any

from seerdb.datasets.lmms.script import main_metric
from seerdb.logs.records import credit

_SCORE = re.compile(r"score|(is_)?correct|acc|accuracy|exact_match|hit|result|true_false|mra(:.*)?", re.IGNORECASE)
_OF_A_REPLY = re.compile("pred|resp|extract|output")
_PREDICTIONS = ("parsed_pred", "pred_parsed", "pred_answer", "extracted_answer", "extraction", "pred", "prediction")
_ANSWERS = ("answer", "gt_answer", "gt_content", "ground_truth", "gt", "target")


def flat_scores(results: Any) -> dict[str, float]:
    """A task's aggregates without their standard errors. A part of one is named as in `vsibench_score/overall`."""
    scores: dict[str, float] = {}
    for key, value in results.items() if isinstance(results, dict) else ():
        name = key.removesuffix(",none")
        if isinstance(value, dict):
            scores |= {f"{name}/{part}": inner for part, inner in flat_scores(value).items()}
        elif isinstance(value, int | float) and abs(value) < float("inf") and "_stderr" not in name:
            scores[name] = float(value)
    return scores


def main_score(scores: dict[str, float]) -> str | None:
    return main_metric(list(scores)) if scores else None


def credit_of(value: Any) -> float | None:
    """A row's value from 0 to 1, if it states one."""
    if isinstance(value, dict):
        value = next((value[name] for name in score_fields(value)), None)
    return credit(value) if isinstance(value, int | float) else None


def score_fields(value: dict[str, Any]) -> list[str]:
    return [name for name, inner in value.items() if _SCORE.fullmatch(name) and isinstance(inner, int | float)]


def prediction_of(value: Any) -> Any:
    return _first(value, _PREDICTIONS)


def implied_credit(value: Any) -> float | None:
    """Of a value that holds a prediction and an answer, which its task compares only when it aggregates."""
    prediction, answer = prediction_of(value), _first(value, _ANSWERS)
    if prediction is None or answer is None:
        return None
    return float(str(prediction).strip().lower() == str(answer).strip().lower())


def described_by(value: Any) -> dict[str, Any]:
    """The fields of a value that are its sample's, and not the reply's."""
    fields = value if isinstance(value, dict) else {}
    apart = (*_ANSWERS, *score_fields(fields))
    return {name: fields[name] for name in fields if name not in apart and not _OF_A_REPLY.search(name)}


def _first(value: Any, names: tuple[str, ...]) -> Any:
    found = next((value[name] for name in names if name in value), None) if isinstance(value, dict) else None
    return found[0] if isinstance(found, list) and len(found) == 1 else found
