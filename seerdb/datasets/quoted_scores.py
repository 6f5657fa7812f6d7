"""Reading a table of numbers quoted from papers: a row for each model and dataset, with its score and source."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Any

from seerdb.core.errors import InputError, one_per_line
from seerdb.core.quotes import Quote
from seerdb.datasets.collector import BadRow, shortened
from seerdb.datasets.files import cells
from seerdb.datasets.files.sheets import read_rows

_COLUMNS = ("model", "dataset", "score", "source")
_NO_SCORE = ("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "n/a", "na")
_SCORE = re.compile(r"([-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d\d?)?) ?(\\?%)?", re.IGNORECASE)
_METRICS = {"": None, "official": None, "acc": "accuracy"}


def read_quotes(path: Path, shares: bool = False) -> list[Quote]:
    """All of its rows or none. One without a score, which a paper's table often has, is passed over."""
    found: dict[tuple[Any, ...], tuple[str, Quote]] = {}
    faults = []
    for place, row in read_rows(path, set(_COLUMNS).issubset, "model, dataset, score and source"):
        try:
            if quote := _quote(row, shares):
                earlier, first = found.setdefault(quote.subject, (place, quote))
                if first.score != quote.score:
                    raise BadRow(f"{earlier} has another score for this model, dataset and source. Keep one.")
        except BadRow as fault:
            faults.append(f"{place}: {fault}")
    if faults:
        raise InputError(f"Nothing was added from {path}:{one_per_line(faults)}")
    if not found:
        raise InputError(f"{path} has no score. Give it a row for each model and dataset.")
    return [quote for _, quote in found.values()]


def _quote(row: dict[str, Any], shares: bool) -> Quote | None:
    model, dataset, score, source, metric = (cells.name(row.get(name)) for name in (*_COLUMNS, "metric"))
    if score.lower() in _NO_SCORE:
        return None
    for name, text in (("model", model), ("dataset", dataset), ("source", source)):
        if not text:
            raise BadRow(f"it has no {name}. Give one in every row.")
    return Quote(model, dataset, _percent(score, shares), source, _METRICS.get(metric.lower(), metric.lower()))


def _percent(text: str, shares: bool) -> float:
    if not (found := _SCORE.fullmatch(text.replace("\N{MINUS SIGN}", "-"))):
        raise BadRow(f"the score '{shortened(text)}' is not a number. Write one number, such as 61.2.")
    if re.fullmatch(r"[1-9]\d*,\d{3}", found[1]):
        raise BadRow(f"the comma in the score {text} may be a decimal one or not. Write it with a point.")
    number, is_percent = Decimal(found[1].replace(",", ".")), bool(found[2])
    if not is_percent and not shares and 0 < abs(number) <= 1:
        raise BadRow(f"the score {text} may be a share or a percentage. Give --shares, or write {text}%.")
    percent = number * 100 if shares and not is_percent else number
    if abs(percent) > 100:
        limit = "1. Write it with %, or leave out --shares" if percent != number else "100. Give scores in percent"
        raise BadRow(f"the score {text} is beyond {limit}.")
    return float(percent)
