"""Which label a cell of an annotator's sheet holds, after a spreadsheet has had its way with it."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from seerdb.core import relations
from seerdb.datasets.collector import BadRow, shortened
from seerdb.datasets.files import cells
from seerdb.reports.audits.questions import as_listed

CANNOT_TELL = "cannot_tell"
_UNSURE = {"cannot tell", "can't tell", "can’t tell", "cant tell", "can not tell", "unjudgeable", "unjudgable"}
_LONG_NAMES = {"intended instance": "intended", "same class duplicate": "duplicate"}
_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?) ?(%?)")


def meaning(written: str) -> str | Decimal:
    """The same for the forms that a spreadsheet gives one entry: TRUE and WAHR; 3.50, 3.5 and 3,5; 50% and 0.5."""
    if number := _NUMBER.fullmatch(re.sub(r",(?!\d{3}$)", ".", _folded(written))):
        return Decimal(number[1]) / (100 if number[2] else 1)
    return cells.maybe_yes_no(written) or _words(written)


def label_meaning(written: str) -> str | Decimal:
    """Also the same for a label's several spellings."""
    words = _words(written)
    return CANNOT_TELL if words in _UNSURE else _LONG_NAMES.get(words) or meaning(written)


def read_label(written: str, column: str, options: Sequence[str], grounding_labels: Sequence[str]) -> str:
    words = _words(written)
    if column == "supported_answer":
        label = _own_option(written, options) or ("none" if words == "none" else None)
        allowed = [*map(as_listed, options), "none"]
    elif column == "grounding":
        allowed = [label for label in grounding_labels if label != "unjudgeable"]
        label = next((label for label in allowed if _words(label) == _LONG_NAMES.get(words, words)), None)
    else:
        label, allowed = cells.maybe_yes_no(written), ["yes", "no"]
    if label:
        return label
    if words in _UNSURE:
        return "unjudgeable" if column == "grounding" else CANNOT_TELL
    cause = f"'{shortened(written)}' is not a label for {column}" if written else f"{column} is blank"
    raise BadRow(f"{cause}. Write one of: {', '.join(allowed)}, cannot tell.")


def _own_option(written: str, options: Sequence[str]) -> str | None:
    """A synonym is not taken: whoever writes `on top of` may mean `on` as well as `above`."""
    exact = [option for option in options if _folded(written) in map(_folded, (as_listed(option), f"[{option}]"))]
    if same := exact or [option for option in options if meaning(option) == meaning(written)]:
        return same[0] if len(same) == 1 else None  # a bare 7 may have been typed as 007
    if set(options) == {"yes", "no"}:
        return cells.maybe_yes_no(written)
    words = _words(written)
    relation = relations.canonical(words)
    is_spelt_out = relation and set(relation.split("_")) - {"in", "of"} <= set(words.split())  # as in `to the left`
    return relation if is_spelt_out and relation in options else None


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", cells.name(text)).lower()


def _words(text: str) -> str:
    return re.sub(r"[\s_]+|(?<=[a-z])-(?=[a-z])", " ", _folded(text).rstrip("."))
