"""Reading annotators' sheets back, as a spreadsheet saves them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from seerdb.core.errors import InputError, first_few, one_per_line
from seerdb.datasets.files import cells
from seerdb.datasets.files.encodings import read_text
from seerdb.datasets.files.json_files import parse_json
from seerdb.datasets.files.sheets import column_name, read_rows
from seerdb.datasets.formats.table import relation_name
from seerdb.store.audits import save_labels
from seerdb.store.database import Database

log = logging.getLogger("seerdb")

_LONG_NAMES = {"intended_instance": "intended", "same_class_duplicate": "duplicate", "unjudgable": "unjudgeable"}

Labels = dict[str, dict[str, str]]  # by card and column


def load_audit(
    database: Database,
    key_path: Path,
    sheets: Sequence[Path],
    columns: Mapping[str, Sequence[str]],
    grounding_labels: Sequence[str],
    changed_cards: Callable[[Database, dict[str, Any], Mapping[str, str]], list[str]],
) -> tuple[str, int]:
    """Store both sheets' labels, in place of any earlier ones of this audit. Returns its name and its number of cards."""
    key = parse_json(key_path, read_text(key_path))
    try:
        name, kind, dataset, cards, asked = (
            key["audit"],
            key["kind"],
            key["dataset"],
            dict(key["cards"]),
            columns[key["kind"]],
        )
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{key_path} is not an audit's key. Give --key the file that `seerdb audit build` wrote."
        ) from None
    problems: list[str] = []
    first, second = (_read_sheet(sheet, cards, asked, grounding_labels, problems) for sheet in sheets)
    if problems:
        raise InputError(f"The sheets were not loaded:{one_per_line(problems)}")
    questions = {
        card: question for labels in (first, second) for card in cards if (question := labels[card].pop("question"))
    }
    if changed := changed_cards(database, key, questions):
        raise InputError(
            f"{len(changed):,} cards of {key_path} showed other samples than dataset '{dataset}' has now: {first_few(changed)}. "
            "Nothing was loaded. Load them into the database that the audit was built from, or build a new audit."
        )
    if first == second:
        log.warning("The two sheets are identical. If one is a copy of the other, their agreement means nothing.")
    rows = [
        {"card": card, "question": column, "label_a": first[card][column], "label_b": second[card][column]}
        | {field: about[field] for field in ("sample_id", "image_sha256", "boxes")}
        for card, about in cards.items()
        for column in asked
    ]
    save_labels(database, name, kind, dataset, rows)
    return name, len(cards)


def find_sheet(folder: Path, annotator: str) -> Path:
    """A workbook comes first: a spreadsheet that saves one leaves the blank CSV beside it."""
    candidates = [folder / f"sheet_{annotator}{suffix}" for suffix in (".xlsx", ".csv", ".tsv", ".txt")]
    return next((path for path in candidates if path.is_file()), candidates[1])


def _read_sheet(
    path: Path, cards: dict[str, Any], asked: Sequence[str], grounding_labels: Sequence[str], problems: list[str]
) -> Labels:
    labels: Labels = {}
    for place, row in read_rows(path, {"card", *asked}.issubset, ", ".join(["card", *asked])):
        card = cells.text(row.get("card")).lower()
        if card not in cards or card in labels:
            problems.append(
                f"{path}, {place}: card '{card}' is {'there twice' if card in labels else 'not in this audit'}. Correct it."
            )
            continue
        labels[card] = {"question": cells.text(row.get("question"))}
        for column in asked:
            allowed = {"supported_answer": [*cards[card]["options"], "none"], "grounding": grounding_labels}.get(
                column, ("yes", "no")
            )
            written = cells.text(row.get(column))
            readings = (
                relation_name(written),
                cells.maybe_yes_no(written),
                _LONG_NAMES.get(column_name(written), column_name(written)),
            )
            if label := next((reading for reading in readings if reading in allowed), None):
                labels[card][column] = label
            else:
                cause = f"'{written}' is not a label for {column}" if written else f"{column} is blank"
                problems.append(f"{path}, {place}: {cause}. Write one of: {', '.join(allowed)}.")
    if absent := [card for card in cards if card not in labels]:
        problems.append(f"{path}: no row for {first_few(absent)}. Put the rows back.")
    return labels
