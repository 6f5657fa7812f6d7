"""Excel and OpenDocument workbooks, at a cost that follows the cells that hold something."""

import io
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import iterparse

from seerdb.core.errors import InputError, first_line
from seerdb.datasets.files import cells

Cells = Iterator[tuple[int, list[str]]]  # each row's number and texts
_Filled = list[tuple[int, dict[int, str]]]  # the same, with only the cells that hold something, by column

_MOST_BYTES = 1_000_000_000  # of XML, unpacked
_MOST_CELLS = 20_000_000  # of an OpenDocument sheet, up to its last row and column that hold something
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def worksheets(path: Path) -> Mapping[str, Callable[[], Cells]]:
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
        return {f"sheet '{name}'": partial(_rows, filled) for name, filled in sheets}
    except (zipfile.BadZipFile, zlib.error, CalamineError, LookupError, ValueError, OSError, SyntaxError) as error:
        kind = "Excel workbook" if is_excel else "OpenDocument sheet"
        raise InputError(f"{path} is not an {kind} ({first_line(error)}). Save it again, or as CSV.") from None


def _filled(rows: Iterable[tuple[int, Iterable[tuple[int, str]]]]) -> _Filled:
    return [(number, texts) for number, row in rows if (texts := {column: text for column, text in row if text})]


def _rows(filled: _Filled) -> Cells:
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
                _filled(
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
                _filled((number, enumerate(map(cells.text, row), 1)) for number, row in rows if set(row) != {""}),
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
