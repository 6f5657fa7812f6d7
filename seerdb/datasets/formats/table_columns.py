"""Which of a source's columns are the `table` format's: by their names, their aliases, or `--column`."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from seerdb.core.errors import InputError, first_few, unknown
from seerdb.core.samples import LETTERS
from seerdb.core.tags import assigned
from seerdb.datasets.collector import BadRow, shortened
from seerdb.datasets.files.sheets import column_name, is_empty
from seerdb.datasets.formats.table_answers import ALPHABETS

COLUMNS = (
    "id", "image", "images", "video", "image_id", "question", "hint", "prompt", "options", "answer",
    "subject", "object", "relation", "subject_bbox", "object_bbox", "hard", "category", "metadata", "files",
    "mask", "answer_bbox",
)  # fmt: skip
LISTS = ("image", "images", "options", "metadata", "files")  # each may be several of the source's
ALIASES = {"image_path": "image", "target_relation": "relation", "sample_id": "id", "choices": "options", "index": "id"}
_FORM = "OURS=THEIRS, such as question=text"
_TELLING = {"id", "image", "images", "video", "answer", "mask", "answer_bbox", "subject", "object", "question"}


def parse_columns(given: Iterable[str] | Mapping[str, str | Sequence[str]]) -> dict[str, str]:
    """From OURS=THEIRS texts, or from a mapping."""
    if isinstance(given, Mapping):
        pairs = [(name, theirs if isinstance(theirs, str) else ",".join(theirs)) for name, theirs in given.items()]
    else:
        pairs = [pair for text in given for pair in assigned("--column", [text], _FORM).items()]
    columns: dict[str, str] = {}
    for name, theirs in pairs:
        if not theirs.strip(" ,"):
            raise InputError(f"--column {name}={theirs} is not valid: write it as {_FORM}.")
        ours = ALIASES.get(column_name(name), column_name(name))
        if ours not in COLUMNS:
            raise InputError(f"--column {name}={theirs}: {unknown('column', ours, COLUMNS)} Ours comes first.")
        if columns.setdefault(ours, theirs) != theirs:
            raise InputError(f"--column gives '{ours}' twice. For several, write {ours}=one,two.")
    return columns


class ColumnMapping:
    def __init__(self, columns: Mapping[str, str], given_by: str = "--column") -> None:
        self._given_by = given_by
        self._theirs = {
            ours: [column_name(name) for name in (theirs.split(",") if ours in LISTS else [theirs]) if name.strip()]
            for ours, theirs in columns.items()
        }
        self.metadata = self._theirs.get("metadata", [])  # these keep their names, and only describe a row
        self.files = self._theirs.get("files", [])  # likewise, for a method to show
        self._renames = {ours: theirs for ours, theirs in self._theirs.items() if ours not in ("metadata", "files")}
        self._used = {name for names in self._renames.values() for name in names}
        self._displaced = {*self._renames, *(alias for alias, ours in ALIASES.items() if ours in columns)}
        if columns.keys() & {"image", "images"}:
            self._displaced |= {"image", "images", "image_path", "image_bytes"}
        self._seen: dict[str, None] = {}

    def __contains__(self, ours: object) -> bool:
        return ours in self._theirs

    def has_several(self, ours: str) -> bool:
        return len(self._theirs.get(ours, ())) > 1

    def is_header(self, names: set[str]) -> bool:
        mapped = {ours for ours, theirs in self._theirs.items() if names.intersection(theirs)}
        return len(({ALIASES.get(name, name) for name in names} | mapped) & _TELLING) >= 3

    def renamed(self, row: dict[str, Any]) -> dict[str, Any]:
        """A column that has our name, but is not the one meant, stays as `source_NAME`."""
        if not self._theirs:
            return row
        renamed = {
            f"source_{name}" if name in self._displaced else name: value
            for name, value in row.items()
            if name not in self._used
        }
        self._seen.update(dict.fromkeys([*row, *renamed]))
        for ours, theirs in self._renames.items():
            values = [row.get(name) for name in theirs]
            if not all(map(is_empty, values)):
                renamed["own_prompt" if ours == "prompt" else ours] = values if len(values) > 1 else values[0]
        return renamed

    def check(self, file: object, names: Collection[str] = ()) -> None:
        """Refuse a mapping to a column that is neither among `names` nor in any row so far."""
        known = [*names, *map(str, self._seen)]
        if not known:
            return
        for ours, theirs in self._theirs.items():
            for name in theirs:
                if name not in known:
                    nearest = sorted(known, key=lambda other: -difflib.SequenceMatcher(None, name, other[:60]).ratio())
                    raise InputError(
                        f"{file} has no column '{name}', which {self._given_by} gives for '{ours}'. "
                        f"Its columns, nearest first: {first_few(map(shortened, nearest), 12)}."
                    )


def letter_columns(row: Mapping[str, Any]) -> list[str]:
    """A, B, C and so on, as far as they run unbroken. Others, such as x and y, are not options."""
    if "a" not in row and "A" not in row and "ａ" not in row and "Ａ" not in row:
        return []
    letters = next(alphabet for alphabet in ALPHABETS if alphabet[0] in row)
    names = list(takewhile(row.__contains__, letters))
    if len(names) > 1 and not is_empty(row.get(after_gap := letters[len(names) + 1 : len(names) + 2])):
        raise BadRow(f"it has an option {after_gap.upper()} but no column {LETTERS[len(names)]}. Rename the columns.")
    return names if len(names) > 1 else []
