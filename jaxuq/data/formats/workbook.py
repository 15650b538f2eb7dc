"""Excel workbooks."""

import datetime
import math
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Alignment, Font
from openpyxl.utils import get_column_letter
from openpyxl.writer.excel import ExcelWriter

from jaxuq.core.errors import InputError
from jaxuq.data.cells import cell_text, cell_type, column_type
from jaxuq.data.formats.grid import Grid, WriteRows
from jaxuq.data.header import SEARCHED_ROWS, count_named, filled_width, find_header, name_key

MAX_UNPACKED_BYTES = 2**30
# Excel's own limits.
MAX_ROWS, MAX_COLUMNS, MAX_CELL_CHARACTERS = 1_048_576, 16_384, 32_767

# XML cannot hold control characters, so a workbook spells them _x001B_. openpyxl leaves that to us.
_CODE = "x(?:00[01][0-9A-F]|005F|FFF[EF])"
_TO_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_ESCAPED = re.compile(f"_({_CODE})_")
_WIDEST_COLUMN = 70
_WRAPPED = Alignment(wrap_text=True, vertical="top")


def read(path: Path, *, encoding: str, sheet: str | None, columns: Sequence[str]) -> Grid:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to over 1 GiB, the limit. Save it as CSV.")
        # The warnings are about styles and validation rules, which play no part here.
        with warnings.catch_warnings(action="ignore"):
            title, rows = _read_sheet(path, sheet, columns)
    except InputError:
        raise
    except Exception:  # openpyxl lets through whatever its ZIP and XML parsers raise.
        raise InputError(f"{path} is damaged, has a password, or is not a workbook.") from None
    if not rows:
        raise InputError(f"The sheet {title!r} of {path} is empty.")
    rows = rows[find_header([cells for _, cells in rows[:SEARCHED_ROWS]], columns) :]
    width = max(filled_width(cells) for _, cells in rows)
    rows = [(number, cells + [None] * (width - len(cells))) for number, cells in rows]
    used = [i for i in range(width) if any(cells[i] is not None for _, cells in rows)]
    (_, header), *rows = [(number, [cells[i] for i in used]) for number, cells in rows]
    types = [column_type(cell_type(cells[i]) for _, cells in rows) for i in range(len(used))]
    return Grid([cell_text(name).strip() for name in header], types, rows, "row {} of ")


def _read_sheet(
    path: Path, sheet: str | None, columns: Sequence[str]
) -> tuple[str, list[tuple[int, list[Any]]]]:
    """A formula gives the result saved with it, or its own text where there is none."""
    with (
        closing(openpyxl.load_workbook(path, read_only=True)) as book,
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as results,
    ):
        title = _choose_sheet(book, path, sheet, columns)
        rows, has_formulas = [], False
        for cells in _cells(book[title]):
            rows.append([_value(cell) for cell in cells])
            has_formulas = has_formulas or any(cell.data_type == "f" for cell in cells)
        if has_formulas:
            for row, cells in zip(rows, _cells(results[title]), strict=True):
                for index, cell in enumerate(cells):
                    if cell.value is not None or cell.data_type == "str":
                        row[index] = _value(cell)
    return title, [(number, row) for number, row in enumerate(rows, 1) if filled_width(row)]


def _choose_sheet(book: Any, path: Path, sheet: str | None, columns: Sequence[str]) -> str:
    if sheet is not None:
        for page in book.worksheets:
            if name_key(page.title) == name_key(sheet):
                return page.title
        raise InputError(f"{path} has no sheet {sheet!r}. It has {_listed(book.sheetnames)}.")
    named = {}
    for page in book.worksheets:
        values = ([cell.value for cell in cells] for cells in _cells(page))
        rows = list(islice(filter(filled_width, values), SEARCHED_ROWS))
        if rows and page.sheet_state == "visible":
            named[page.title] = max(count_named(row, columns) for row in rows)
    best = [title for title, count in named.items() if count == max(named.values())]
    if len(best) > 1:
        raise InputError(f"{path} has the sheets {_listed(best)}. Choose one with --sheet.")
    return best[0] if best else book.worksheets[0].title


def _listed(titles: Iterable[str]) -> str:
    return ", ".join(map(repr, titles))


def _cells(page: Any) -> Iterator[Sequence[Any]]:
    page.reset_dimensions()  # Some programs record a size that leaves rows out.
    return page.iter_rows()


def _value(cell: Any) -> Any:
    value = cell.value
    if cell.data_type == "f":
        return value if isinstance(value, str) else getattr(value, "text", None)
    if isinstance(value, str):
        return _ESCAPED.sub(lambda code: chr(int(code[1][1:], 16)), value)
    # An id kept as a number and shown with leading zeros.
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return value


@contextmanager
def writer(path: Path) -> Iterator[WriteRows]:
    book = openpyxl.Workbook(write_only=True)
    page = book.create_sheet("Sheet1")
    written = 0

    def write(header: list[str], types: list[Any], rows: Iterable[Sequence[Any]]) -> None:
        nonlocal written
        lines = list(rows) if written else [header, *rows]
        if written + len(lines) > MAX_ROWS or len(header) > MAX_COLUMNS:
            raise InputError(
                f"A workbook holds {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns. Write a CSV file."
            )
        if not written:
            page.freeze_panes = "A2"
            for index, column in enumerate(zip(*lines[:200], strict=True), 1):
                longest = max(len(cell) if isinstance(cell, str) else 8 for cell in column)
                width = min(longest, _WIDEST_COLUMN) + 3
                page.column_dimensions[get_column_letter(index)].width = width
        for values in lines:
            written += 1
            cells = [_cell(page, value, written) for value in values]
            if written == 1:
                for cell in cells:
                    cell.font = Font(bold=True)
            page.append(cells)

    try:
        yield write
        # Our own archive, because the one that `save` opens stays open after a fault.
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            ExcelWriter(book, archive).write_data()
    except BaseException:
        with suppress(Exception):
            page.close()
        raise


def _cell(page: Any, value: Any, row: int) -> Any:
    if isinstance(value, bool) or _is_excel_time(value):
        return WriteOnlyCell(page, value)
    text = cell_text(value)
    cell = WriteOnlyCell(page)
    if not text:
        return cell
    # Excel keeps 15 digits of a whole number, so a longer id is safe only as text.
    exact = isinstance(value, int | Decimal) and len(text.lstrip("-")) <= 15
    if exact or (isinstance(value, float) and math.isfinite(value)):
        # As digits, because openpyxl would round a float to 16 of them.
        cell.value, cell.data_type = text, "n"
        return cell
    text = _TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
    if len(text) > MAX_CELL_CHARACTERS:
        raise InputError(
            f"Row {row} has a cell of over {MAX_CELL_CHARACTERS:,} characters, which is more "
            "than a workbook holds. Write a CSV file."
        )
    cell.value, cell.data_type = text, "s"
    if text[0] in "=+-@":
        cell.quotePrefix = True  # Stays text even after someone edits the cell.
    if len(text) > _WIDEST_COLUMN or "\n" in text:
        cell.alignment = _WRAPPED
    return cell


def _is_excel_time(value: Any) -> bool:
    """Excel has no time zones, and no years before 1900."""
    is_time = isinstance(value, datetime.date | datetime.time | datetime.timedelta)
    return is_time and not getattr(value, "tzinfo", None) and getattr(value, "year", 2000) > 1900
