"""Loading annotators' sheets, as a spreadsheet saves them, and what a cell may hold."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from seerdb.core import relations
from seerdb.core.errors import InputError, first_few, one_per_line
from seerdb.datasets.collector import BadRow, shortened
from seerdb.datasets.files import cells
from seerdb.datasets.files.sheets import read_rows
from seerdb.datasets.files.text import parse_json, read_text
from seerdb.reports.audits.build import changed_cards
from seerdb.reports.audits.cards import COLUMNS, GROUNDING_LABELS, as_listed
from seerdb.store.database import Database
from seerdb.store.upkeep import save_audit_labels

_CANNOT_TELL = "cannot_tell"
_UNSURE = {"cannot tell", "can't tell", "can’t tell", "cant tell", "can not tell", "unjudgeable", "unjudgable"}
_LONG_NAMES = {"intended instance": "intended", "same class duplicate": "duplicate"}
_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?) ?(%?)")
_OF_PROGRAMS = (".", "~$")  # how the names of lock files and of a system's notes begin

Labels = dict[str, dict[str, str]]  # by card and column


def load_audit(
    database: Database,
    key_path: Path,
    sheets: Sequence[Path],
    name: str | None = None,
    replace: bool = False,
    allow_identical: bool = False,
) -> tuple[str, int]:
    """Store both sheets' labels. Returns the audit's name and its number of cards."""
    key = _read_key(key_path)
    name, cards, asked = name or key["audit"], key["cards"], COLUMNS[key["kind"]]
    problems: list[str] = []
    first, second = (_read_sheet(sheet, cards, asked, problems) for sheet in sheets)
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
        dataset = cards[changed[0]]["dataset"]
        raise InputError(
            f"{len(changed):,} cards of {key_path} showed other samples than dataset '{dataset}' has now: {first_few(changed)}. "
            "Nothing was loaded. Load them into the database that the audit was built from, or build a new audit."
        )
    if first == second and not allow_identical:
        raise InputError(
            f"{sheets[0]} and {sheets[1]} have the same labels on every card, as a copy would. Nothing was loaded. "
            "If two people did fill them in apart, give --allow-identical."
        )
    rows = [
        {"card": card, "question": column, "label_a": first[card][column], "label_b": second[card][column]}
        | {field: about[field] for field in ("dataset", "sample_id", "image_sha256", "boxes")}
        | {"drawn_from": about.get("drawn_from")}
        for card, about in cards.items()
        for column in asked
    ]
    save_audit_labels(database, name, key["kind"], rows, replace)
    return name, len(cards)


def check_sheet(key_path: Path, sheet: Path) -> int:
    """Refuse a sheet that would not load. Returns its number of cards."""
    key = _read_key(key_path)
    problems: list[str] = []
    labels = _read_sheet(sheet, key["cards"], COLUMNS[key["kind"]], problems)
    if problems:
        raise InputError(f"The sheet would not load:{one_per_line(problems)}")
    return len(labels)


def find_sheet(folder: Path, annotator: str) -> Path:
    """The file with an annotator's labels. Saving a copy, or in another format, leaves the earlier file beside it."""
    usual, named = folder / f"sheet_{annotator}.csv", re.compile(rf"sheet[ _-]?{annotator}(?![a-z])", re.IGNORECASE)
    found = [path for path in sorted(folder.glob("*")) if named.search(path.name) and path.is_file()]
    found = [path for path in found if not path.name.startswith(_OF_PROGRAMS)]
    if len(found) < 2:
        return found[0] if found else usual
    remedy = f"Remove one, or name the right one with --sheet-{annotator.lower()}."
    try:
        filled = {path: written for path in found if (written := _written(path))}
    except InputError as error:
        raise InputError(
            f"{error} Sheet {annotator} may be {first_few(path.name for path in found)}. {remedy}"
        ) from None
    first, *others = filled or found[:1]
    for other in others:
        if cards := sorted({card for card, *_ in filled[first] ^ filled[other]}):
            raise InputError(f"{first} and {other} hold different labels, for {first_few(cards)}. {remedy}")
    return first


def _written(path: Path) -> set[tuple[str, str, str | Decimal]]:
    """Each filled cell's card, column and meaning."""
    columns = {column for asked in COLUMNS.values() for column in asked}
    rows = read_rows(path, lambda names: "card" in names and bool(names & columns), "card and its labels")
    return {
        (cells.text(row.get("card")).lower(), column, _label_meaning(cells.text(row[column])))
        for _, row in rows
        for column in columns & row.keys()
    }


def _read_key(path: Path) -> dict[str, Any]:
    key = parse_json(path, read_text(path))
    match key:
        case {"audit": str(), "kind": str(kind), "cards": dict(cards)} if kind in COLUMNS:
            # An earlier key names one dataset for all of its cards.
            return key | {"cards": {card: {"dataset": key.get("dataset")} | about for card, about in cards.items()}}
    raise InputError(f"{path} is not an audit's key. Give --key the file that `seerdb audit build` wrote.")


def _read_sheet(path: Path, cards: dict[str, Any], asked: Sequence[str], problems: list[str]) -> Labels:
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
                labels[card][column] = read_label(written, column, cards[card]["options"])
            except BadRow as error:
                problems.append(f"{path}, {place}: {error}")
    if absent := [card for card in cards if card not in labels]:
        problems.append(f"{path}: no row for {first_few(absent)}. Put the rows back.")
    return labels


# What a cell may hold.


def _meaning(written: str) -> str | Decimal:
    """The same for the forms that a spreadsheet gives one entry: TRUE and WAHR; 3.50, 3.5 and 3,5; 50% and 0.5."""
    if number := _NUMBER.fullmatch(re.sub(r",(?!\d{3}$)", ".", _folded(written))):
        return Decimal(number[1]) / (100 if number[2] else 1)
    return cells.maybe_yes_no(written) or _words(written)


def _label_meaning(written: str) -> str | Decimal:
    """Also the same for a label's several spellings."""
    words = _words(written)
    return _CANNOT_TELL if words in _UNSURE else _LONG_NAMES.get(words) or _meaning(written)


def read_label(written: str, column: str, options: Sequence[str]) -> str:
    words = _words(written)
    if column == "supported_answer":
        label = _own_option(written, options) or ("none" if words == "none" else None)
        allowed = [*map(as_listed, options), "none"]
    elif column == "grounding":
        allowed = [label for label in GROUNDING_LABELS if label != "unjudgeable"]
        label = next((label for label in allowed if _words(label) == _LONG_NAMES.get(words, words)), None)
    else:
        label, allowed = cells.maybe_yes_no(written), ["yes", "no"]
    if label:
        return label
    if words in _UNSURE:
        return "unjudgeable" if column == "grounding" else _CANNOT_TELL
    cause = f"'{shortened(written)}' is not a label for {column}" if written else f"{column} is blank"
    raise BadRow(f"{cause}. Write one of: {', '.join(allowed)}, cannot tell.")


def _own_option(written: str, options: Sequence[str]) -> str | None:
    """A synonym is not taken: whoever writes `on top of` may mean `on` as well as `above`."""
    exact = [option for option in options if _folded(written) in map(_folded, (as_listed(option), f"[{option}]"))]
    if same := exact or [option for option in options if _meaning(option) == _meaning(written)]:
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
