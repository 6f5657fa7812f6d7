"""Rows with named columns from CSV, TSV, Excel, OpenDocument, Parquet, JSON or JSON Lines, as people really save them."""

import csv
import io
import json
import math
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import iterparse

import pyarrow as pa
import pyarrow.parquet as pq

from seerdb.core.errors import InputError, first_few, first_line
from seerdb.datasets.collector import shortened
from seerdb.datasets.files import cells
from seerdb.datasets.files.text import MAX_LINE, json_lines, json_list, parse_json, read_lines

Cells = Iterator[tuple[int, list[str]]]  # each row's number and texts
Rows = Iterator[tuple[str, dict[str, Any]]]  # each row's place in the file, and its cells by column name

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 50
_LARGE_JSON = 16_000_000  # bytes
_MOST_HEAD_LINES, _MOST_HEAD_CHARACTERS = 1000, 1 << 22
# Many TSV files quote nothing, and no writer that does quote could have written such a cell.
_OPENS_WITH_QUOTED_WORD = re.compile(r'"(?<![^\t]")[^"\t]+"(?!")(?= *[^ \t])[^\t]*')


class NoHeader(InputError):
    def __init__(self, path: Path, needed: str, names: list[str]) -> None:
        seems = f" Its columns seem to be {first_few(map(shortened, names), 12)}." if len(names) > 1 else ""
        super().__init__(
            f"{path} has no header row with the columns {needed}.{seems} "
            f"Add one within the first {_MOST_TITLE_ROWS} rows, or rename the columns."
        )
        self.names = names


@lru_cache(maxsize=4096)
def column_name(header: object) -> str:
    """`Image Path`, `imagePath` and `image-path` are all image_path."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[a-z])(?=ID$)", " ", str(header).strip())
    return re.sub(r"[\s_-]+", "_", spaced.lower()).replace("b_box", "bbox")


def read_rows(path: Path, is_header: Callable[[set[str]], bool], needed: str) -> Rows:
    """`is_header` tells the header from title rows by its column names; `needed` describes them for a message."""
    return ((place, filled(row)) for place, row in whole_rows(path, is_header, needed))


def filled(row: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in row.items() if not is_empty(value)}


def whole_rows(path: Path, is_header: Callable[[set[str]], bool], needed: str, label_names: bool = False) -> Rows:
    """As `read_rows`, with the empty cells."""
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if start == b"PAR1":
        return named_rows(path, parquet_rows(path, label_names))
    if start[:1] == b"[" and path.suffix.lower() == ".json" and path.stat().st_size > _LARGE_JSON:
        # With its images in base64, a list can be one line of hundreds of megabytes.
        return named_rows(path, ((f"entry {number}", row) for number, row in enumerate(json_list(path), 1)))
    if start == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{path} is an old or encrypted Excel file. Save it as .xlsx or CSV.")
    if start == b"PK\x03\x04":
        tables = starts = _worksheets(path)
    else:
        head = _head(rest := read_lines(path))
        text = "\n".join(head)
        if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', text):
            return named_rows(path, _json_rows(path, text, rest))
        starts, tables = _by_delimiter(path, head), _by_delimiter(path, chain(head, rest))
    headers = {name: found for name, table in starts.items() if (found := _header_row(table(), is_header))}
    if not headers:
        raise NoHeader(path, needed, _likely_header(starts.values()))
    if len(headers) > 1:
        raise InputError(f"{path} can be read in two ways: {' or '.join(headers)}. Keep one table in the file.")
    [(name, header)] = headers.items()
    return _under_header(path, tables[name](), *header)


def _head(lines: Iterator[str]) -> list[str]:
    """Enough of a file to tell its kind and find its header."""
    head, size, written = [], 0, 0
    for line in lines:
        head.append(line)
        size, written = size + len(line), written + bool(line.strip())
        if written > _MOST_HEAD_LINES or (size > _MOST_HEAD_CHARACTERS and written > 1):
            break
    return head


def _names(row: list[str]) -> list[str]:
    return [column_name(cell[:1000]) for cell in row]


def _likely_header(tables: Iterable[Callable[[], Cells]]) -> list[str]:
    """For a message: the first row that has the most cells."""
    rows: list[list[str]] = [[]]
    for table in tables:
        with suppress(InputError):
            for _, row in islice(table(), 5):
                rows.append([name for name in _names(row) if name])
    return max(rows, key=len)


def _header_row(table: Cells, is_header: Callable[[set[str]], bool]) -> tuple[int, list[str]] | None:
    try:
        for number, row in islice(((number, row) for number, row in table if any(row)), _MOST_TITLE_ROWS):
            names = _names(row)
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
        if len(row) == len(names) and all(map(_spells, row, names)):
            continue  # the header again, where two files were joined
        if any(cell.strip() for cell in row[len(names) :]):
            raise InputError(
                f"{path}, row {number}: {len(row)} cells under {len(names)} columns. "
                "Remove what stands beside the table, or put quotes around a cell that contains the delimiter."
            )
        yield (
            f"row {number}",
            {name: cell.strip() for name, cell in zip(names, chain(row, repeat("")), strict=False) if name},
        )


def _spells(cell: str, name: str) -> bool:
    """Most rows open with a number, which is far quicker to compare as it is."""
    return cell == name if cell.isdigit() else len(cell) < 1000 and column_name(cell) == name


def _check_distinct(place: str, names: list[str]) -> None:
    for name, count in Counter(names).items():
        if name and count > 1:
            raise InputError(f"{place}: two columns are named '{shortened(name)}'. Rename or remove one.")


def _by_delimiter(path: Path, lines: Iterable[str]) -> Mapping[str, Callable[[], Cells]]:
    """Each way to split the lines, by what a message calls it."""
    return {f"columns split by {each!r}": partial(_delimited, path, lines, each) for each in _DELIMITERS}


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


def _json_rows(path: Path, head: str, later: Iterable[str]) -> Iterator[tuple[str, Any]]:
    """JSON Lines, a list of objects, or an object that holds one such list."""
    first, _, rest = head.strip().partition("\n")
    ends_an_object = first.rstrip().endswith("}") or rest.lstrip().startswith("{")  # the first line may be broken
    if not first or (rest and first.startswith("{") and ends_an_object):
        return json_lines(path, chain(head.split("\n"), later))
    value = parse_json(path, "\n".join([head, *later]))
    if isinstance(value, dict):
        lists = [inner for inner in value.values() if isinstance(inner, list) and inner and isinstance(inner[0], dict)]
        value = lists[0] if len(lists) == 1 and "id" not in value else [value]
    return ((f"entry {number}", row) for number, row in enumerate(value if isinstance(value, list) else [value], 1))


def named_rows(path: Path, rows: Iterable[tuple[str, Any]]) -> Rows:
    for place, row in rows:
        if not isinstance(row, dict):
            raise InputError(
                f"{path}, {place}: {shortened(json.dumps(row))} is not an object with named fields. Correct it."
            )
        names = [column_name(key) for key in row]
        if len(set(names)) < len(names):
            _check_distinct(f"{path}, {place}", names)
        yield place, dict(zip(names, row.values(), strict=True))


def is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value) or (isinstance(value, float) and math.isnan(value))


# Excel and OpenDocument workbooks, at a cost that follows the cells that hold something.

_Filled = list[tuple[int, dict[int, str]]]  # as Cells, with only the cells that hold something, by column

_MOST_BYTES = 1_000_000_000  # of XML, unpacked
_MOST_CELLS = 20_000_000  # of an OpenDocument sheet, up to its last row and column that hold something
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def _worksheets(path: Path) -> Mapping[str, Callable[[], Cells]]:
    """The visible ones, by what a message calls them."""
    from python_calamine import CalamineError

    is_excel = path.suffix.lower() != ".ods"
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist() if part.filename.endswith(".xml")) > _MOST_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {_MOST_BYTES:,} bytes. Save it as CSV.")
            if not is_excel:
                _check_extent(path, archive.open("content.xml"))
        sheets = (_excel if is_excel else _open_document)(io.BytesIO(path.read_bytes()))
        return {f"sheet '{name}'": partial(_sheet_cells, filled) for name, filled in sheets}
    except (zipfile.BadZipFile, zlib.error, CalamineError, LookupError, ValueError, OSError, SyntaxError) as error:
        kind = "Excel workbook" if is_excel else "OpenDocument sheet"
        raise InputError(f"{path} is not an {kind} ({first_line(error)}). Copy or save it again.") from None


def _filled_cells(rows: Iterable[tuple[int, Iterable[tuple[int, str]]]]) -> _Filled:
    return [(number, texts) for number, row in rows if (texts := {column: text for column, text in row if text})]


def _sheet_cells(filled: _Filled) -> Cells:
    return ((number, [row.get(column, "") for column in range(1, max(row) + 1)]) for number, row in filled)


def _excel(file: IO[bytes]) -> Iterator[tuple[str, _Filled]]:
    import openpyxl
    from openpyxl.cell.read_only import EMPTY_CELL

    for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # or every row is padded out to the last cell that was ever formatted
            rows = ((number, row) for number, row in enumerate(sheet.iter_rows(), 1) if row)
            yield (
                sheet.title,
                _filled_cells(
                    (number, [(cell.column, _as_shown(cell)) for cell in row if cell is not EMPTY_CELL])
                    for number, row in rows
                ),
            )


def _as_shown(cell: Any) -> str:
    """An id such as 007 is often the number 7 in the format 000."""
    shown = cells.text(cell.value)
    return shown.zfill(len(cell.number_format)) if shown.isdigit() and set(cell.number_format) == {"0"} else shown


def _open_document(file: IO[bytes]) -> Iterator[tuple[str, _Filled]]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    book = CalamineWorkbook.from_filelike(file)
    for sheet in book.sheets_metadata:
        if sheet.visible == SheetVisibleEnum.Visible:
            rows = enumerate(book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False), 1)
            yield (
                sheet.name,
                _filled_cells((number, enumerate(map(cells.text, row), 1)) for number, row in rows if set(row) != {""}),
            )


def _check_extent(path: Path, content: IO[bytes]) -> None:
    """calamine makes every cell up to the last filled one, and ends the process if they do not fit."""
    rows = width = 0
    for _, element in iterparse(content):
        if element.tag == f"{_TABLE}table":
            rows = width = 0
        elif element.tag == f"{_TABLE}table-row":
            rows += int(element.get(f"{_TABLE}number-rows-repeated", 1))
            column = 0
            for cell in element:
                column += int(cell.get(f"{_TABLE}number-columns-repeated", 1))
                is_filled = any(name.endswith("}value-type") for name in cell.attrib)
                if is_filled and rows * (width := max(width, column)) > _MOST_CELLS:
                    raise InputError(
                        f"{path}: with row {rows:,} and column {width:,}, a sheet passes the limit of "
                        f"{_MOST_CELLS:,} cells. Delete what stands outside the table, or save it as .xlsx or CSV."
                    )
            element.clear()


# Parquet files, a few rows at a time, since their cells may be images.

_BATCH_BYTES, _MOST_BATCH_ROWS = 1 << 24, 256


def parquet_rows(path: Path, label_names: bool = False) -> Iterator[tuple[str, Any]]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            size = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
            rows = max(1, min(_MOST_BATCH_ROWS, _BATCH_BYTES * file.metadata.num_rows // (size + 1)))
            about = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}")) if label_names else {}
            yield from numbered_rows(file.iter_batches(rows), about.get("info", {}).get("features") or {})
    except (pa.ArrowException, OSError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} is not a whole Parquet file ({first_line(error)}). Write or download it again."
        ) from None


def numbered_rows(batches: Iterable[Any], features: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The rows of Arrow batches. A column that Hugging Face's `features` call a ClassLabel gets its labels' names."""
    labels = {
        column: dict(enumerate(names)) for column, feature in features.items() if (names := _label_names(feature))
    }
    for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
        for column in labels.keys() & row.keys():
            value, name = row[column], labels[column].get  # -1, a withheld label, has no name
            row[column] = list(map(name, value)) if isinstance(value, list) else name(value)
        yield f"row {number}", row


def _label_names(feature: Any) -> list[str] | None:
    if isinstance(feature, list) and feature:
        return _label_names(feature[0])
    if not isinstance(feature, dict):
        return None
    return feature.get("names") if feature.get("_type") == "ClassLabel" else _label_names(feature.get("feature"))
