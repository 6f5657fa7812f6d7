"""Reading annotators' sheets back, as a spreadsheet saves them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from seerdb.core.errors import InputError, first_few, one_per_line
from seerdb.datasets.collector import BadRow, shortened
from seerdb.datasets.files import cells
from seerdb.datasets.files.encodings import read_text
from seerdb.datasets.files.json_files import parse_json
from seerdb.datasets.files.sheets import read_rows
from seerdb.reports.audits.questions import COLUMNS, GROUNDING_LABELS
from seerdb.store.audits import save_labels
from seerdb.store.database import Database
from seerdb.workflows.audit_labels import label_meaning, read_label

log = logging.getLogger("seerdb")

_SUFFIXES = (".xlsx", ".ods", ".csv", ".tsv", ".txt")

Labels = dict[str, dict[str, str]]  # by card and column


def load_audit(
    database: Database,
    key_path: Path,
    sheets: Sequence[Path],
    columns: Mapping[str, Sequence[str]],
    grounding_labels: Sequence[str],
    changed_cards: Callable[[Database, dict[str, Any], Mapping[str, str]], list[str]],
    name: str | None = None,
    replace: bool = False,
) -> tuple[str, int]:
    """Store both sheets' labels. Returns the audit's name and its number of cards."""
    key = _read_key(key_path)
    name, dataset, cards, asked = name or key["audit"], key["dataset"], key["cards"], columns[key["kind"]]
    problems: list[str] = []
    first, second = (_read_sheet(sheet, cards, asked, grounding_labels, problems) for sheet in sheets)
    if problems:
        raise InputError(
            f"The sheets were not loaded:{one_per_line(problems)}\nTo check one sheet alone, give --check A or --check B."
        )
    if sheets[0].samefile(sheets[1]):
        raise InputError(f"{sheets[0]} is given for both annotators. Give each one's own sheet.")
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
    save_labels(database, name, key["kind"], dataset, rows, replace)
    return name, len(cards)


def check_sheet(key_path: Path, sheet: Path) -> int:
    """Refuse a sheet that would not load. Returns its number of cards."""
    key = _read_key(key_path)
    problems: list[str] = []
    labels = _read_sheet(sheet, key["cards"], COLUMNS[key["kind"]], GROUNDING_LABELS, problems)
    if problems:
        raise InputError(f"The sheet would not load:{one_per_line(problems)}")
    return len(labels)


def find_sheet(folder: Path, annotator: str) -> Path:
    """The file with an annotator's labels. Saving in another format leaves the earlier file, blank or not, beside it."""
    candidates = [folder / f"sheet_{annotator}{suffix}" for suffix in _SUFFIXES]
    found = [path for path in candidates if path.is_file()]
    remedy = f"name the right one with --sheet-{annotator.lower()}"
    for other in sorted(folder.glob(f"sheet_{annotator}*")):
        if not any(other.exists() and other.samefile(path) for path in found):
            log.warning(f"{other} was not read. If it has the labels, {remedy}.")
    if len(found) < 2:
        return found[0] if found else folder / f"sheet_{annotator}.csv"
    filled = {path: written for path in found if (written := _written(path))}
    first, *others = filled or found[:1]
    for other in others:
        if cards := sorted({card for card, *_ in filled[first] ^ filled[other]}):
            raise InputError(
                f"{first} and {other} hold different labels, for {first_few(cards)}. Remove one, or {remedy}."
            )
        log.warning(f"{other} holds the same labels as {first}.")
    return first


def _written(path: Path) -> set[tuple[str, str, str | Decimal]]:
    """Each filled cell's card, column and meaning."""
    columns = {column for asked in COLUMNS.values() for column in asked}
    rows = read_rows(path, lambda names: "card" in names and bool(names & columns), "card and its labels")
    return {
        (cells.text(row.get("card")).lower(), column, label_meaning(cells.text(row[column])))
        for _, row in rows
        for column in columns & row.keys()
    }


def _read_key(path: Path) -> dict[str, Any]:
    key = parse_json(path, read_text(path))
    match key:
        case {"audit": str(), "kind": str(kind), "dataset": str(), "cards": dict()} if kind in COLUMNS:
            return key
    raise InputError(f"{path} is not an audit's key. Give --key the file that `seerdb audit build` wrote.")


def _read_sheet(
    path: Path, cards: dict[str, Any], asked: Sequence[str], grounding_labels: Sequence[str], problems: list[str]
) -> Labels:
    labels: Labels = {}
    rows = list(read_rows(path, {"card", *asked}.issubset, ", ".join(["card", *asked])))
    if not any(row.keys() & asked for _, row in rows):
        problems.append(f"{path} has no labels yet. Fill it in.")
        return labels
    for place, row in rows:
        card = cells.text(row.get("card")).lower()
        if card not in cards or card in labels:
            cause = "there twice" if card in labels else "not in this audit"
            problems.append(f"{path}, {place}: card '{shortened(card)}' is {cause}. Correct it.")
            continue
        labels[card] = {"question": cells.text(row.get("question"))}
        for column in asked:
            try:
                written = cells.text(row.get(column))
                labels[card][column] = read_label(written, column, cards[card]["options"], grounding_labels)
            except BadRow as error:
                problems.append(f"{path}, {place}: {error}")
    if absent := [card for card in cards if card not in labels]:
        problems.append(f"{path}: no row for {first_few(absent)}. Put the rows back.")
    return labels
