"""Rows with named columns from CSV, TSV, Excel, Parquet, JSON or JSON Lines, as people really save them."""

import csv
import json
import math
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from seerdb.core.errors import InputError, first_line
from seerdb.datasets.files import cells
from seerdb.datasets.files.encodings import MAX_LINE, read_text, split_lines
from seerdb.datasets.files.json_files import json_lines, parse_json

Rows = Iterator[tuple[str, dict[str, Any]]]  # each row's place in the file, and its cells by column name
Cells = Iterator[tuple[int, list[str]]]

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 50
# Many TSV files quote nothing, and no writer that does quote could have written such a cell.
_OPENS_WITH_QUOTED_WORD = re.compile(r'(?<![^\t])"[^"\t]+"(?!")(?= *[^ \t])[^\t]*')


def column_name(header: object) -> str:
    """`Image Path`, `imagePath` and `image-path` are all image_path."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[a-z])(?=ID$)", " ", str(header).strip())
    return re.sub(r"[\s_-]+", "_", spaced.lower()).replace("b_box", "bbox")


def read_rows(path: Path, is_header: Callable[[set[str]], bool], needed: str) -> Rows:
    """`is_header` tells the header from title rows by its column names; `needed` describes them for a message."""
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if start == b"PAR1":
        return _records(path, parquet_rows(path))
    if start == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{path} is an old or encrypted Excel file. Save it as .xlsx or CSV.")
    if start == b"PK\x03\x04":
        tables = _worksheets(path)
    else:
        text = read_text(path)
        if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', text):
            return _records(path, _json_rows(path, text))
        lines = split_lines(path, text)
        tables = {f"columns split by {mark!r}": lambda mark=mark: _delimited(path, lines, mark) for mark in _DELIMITERS}  # type: ignore[misc]
    headers = {name: found for name, table in tables.items() if (found := _header_row(table(), is_header))}
    if not headers:
        raise InputError(f"{path} has no header row with the columns {needed}. Add one, or rename the columns.")
    if len(headers) > 1:
        raise InputError(f"{path} can be read in two ways: {' or '.join(headers)}. Keep one table in the file.")
    [(name, header)] = headers.items()
    return _under_header(path, tables[name](), *header)


def _header_row(table: Cells, is_header: Callable[[set[str]], bool]) -> tuple[int, list[str]] | None:
    try:
        for number, row in islice(table, _MOST_TITLE_ROWS):
            names = [column_name(cell) for cell in row]
            if is_header(set(names)):
                return number, names
    except InputError:
        pass  # the wrong delimiter makes right quotes look wrong
    return None


def _under_header(path: Path, table: Cells, header_number: int, names: list[str]) -> Rows:
    _check_distinct(f"{path}, row {header_number}", names)
    for number, row in table:
        if number <= header_number or not any(cell.strip() for cell in row):
            continue
        if [column_name(cell) for cell in row] == names:
            continue  # the header again, where two files were joined
        if any(cell.strip() for cell in row[len(names) :]):
            raise InputError(
                f"{path}, row {number}: {len(row)} cells under {len(names)} columns. "
                "Put quotes around a cell that contains the delimiter."
            )
        yield (
            f"row {number}",
            {name: cell.strip() for name, cell in zip(names, row, strict=False) if name and cell.strip()},
        )


def _check_distinct(place: str, names: list[str]) -> None:
    for name in names:
        if name and names.count(name) > 1:
            raise InputError(f"{place}: two columns are named '{name}'. Rename or remove one.")


def _delimited(path: Path, lines: Iterable[str], delimiter: str) -> Cells:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    # Spaces after a closing quote are harmless, and would be the one thing that strict reading refuses wrongly.
    padded = re.compile(rf'(?<=[^"]") +(?=$|{re.escape(delimiter)}(?:[^"]*"[^"]*")*[^"]*$)')
    if delimiter == "\t":
        lines = (_OPENS_WITH_QUOTED_WORD.sub(_quoted, line) if '"' in line else line for line in lines)
    source = ((padded.sub("", line) if '" ' in line else line) + "\n" for line in lines)
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 1
    try:
        for row in reader:
            yield number, row
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, row {number}: a quote is not closed properly ({error}). Correct it.") from None


def _quoted(cell: re.Match[str]) -> str:
    return '"' + cell[0].replace('"', '""') + '"'


def _worksheets(path: Path) -> dict[str, Callable[[], Cells]]:
    import openpyxl

    try:
        with path.open("rb") as file:
            book = openpyxl.load_workbook(file, data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError, OSError, SyntaxError) as error:
        raise InputError(f"{path} is not an Excel workbook ({first_line(error)}). Save it as .xlsx or CSV.") from None

    def table(sheet: Any) -> Callable[[], Cells]:
        return lambda: ((number, [_as_shown(cell) for cell in row]) for number, row in enumerate(sheet.iter_rows(), 1))

    return {f"sheet '{sheet.title}'": table(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}


def _as_shown(cell: Any) -> str:
    """An id such as 007 is often the number 7 in the format 000."""
    shown = cells.text(cell.value)
    return shown.zfill(len(cell.number_format)) if shown.isdigit() and set(cell.number_format) == {"0"} else shown


def parquet_rows(path: Path) -> Iterator[tuple[str, Any]]:
    try:
        rows = (row for batch in pq.ParquetFile(path).iter_batches(1024) for row in batch.to_pylist())
        yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{path} is not a whole Parquet file ({first_line(error)}). Write or download it again."
        ) from None


def _json_rows(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """JSON Lines, a list of objects, or an object that holds one such list."""
    first, _, rest = text.strip().partition("\n")
    if not first or (rest and first.rstrip().endswith("}") and first.startswith("{")):
        return json_lines(path, text)
    if rest and first.startswith("{") and rest.lstrip().startswith("{"):
        return json_lines(path, text)  # whose first line is broken
    value = parse_json(path, text)
    if isinstance(value, dict):
        lists = [inner for inner in value.values() if isinstance(inner, list) and inner and isinstance(inner[0], dict)]
        value = lists[0] if len(lists) == 1 and "id" not in value else [value]
    return ((f"entry {number}", row) for number, row in enumerate(value if isinstance(value, list) else [value], 1))


def _records(path: Path, rows: Iterable[tuple[str, Any]]) -> Rows:
    for place, row in rows:
        if not isinstance(row, dict):
            raise InputError(f"{path}, {place}: {json.dumps(row)[:60]} is not an object with named fields. Correct it.")
        names = [column_name(key) for key in row]
        if len(set(names)) < len(names):
            _check_distinct(f"{path}, {place}", names)
        yield place, {name: value for name, value in zip(names, row.values(), strict=True) if not _is_empty(value)}


def _is_empty(value: Any) -> bool:
    return value is None or value == "" or (isinstance(value, float) and math.isnan(value))
