"""Excel workbooks."""

import datetime
import logging
import math
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles import Alignment, Font
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.writer.excel import ExcelWriter

from jaxuq.core import InputError
from jaxuq.tables.cells import cell_text, cell_type, column_type
from jaxuq.tables.formats.opened_file import Choices, OpenedFile, Row, WriteRows
from jaxuq.tables.formats.sheet_cells import (
    MAX_COLUMNS,
    MAX_ROWS,
    Cells,
    cell_value,
    filled_rows,
    sheet_cells,
    stray_cells,
)
from jaxuq.tables.header import SEARCHED_ROWS, count_named, filled_width, find_header, name_key
from jaxuq.tables.wording import listed

logger = logging.getLogger(__name__)

MAX_UNPACKED_BYTES = 2**30
MAX_EMPTY_CELLS = 20_000_000
MAX_CELL_CHARACTERS = 32_767  # Excel's own limit.

# XML cannot hold control characters, so a workbook spells them _x001B_. openpyxl leaves that to us.
_TO_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_WIDEST_COLUMN = 70
_WRAPPED = Alignment(wrap_text=True, vertical="top")
# Excel's limit for a list that is written out in the rule itself.
_LONGEST_LIST = 255
_LISTS = "Choices"


def read(path: Path, *, encoding: str, sheet: str | None, columns: Sequence[str]) -> OpenedFile:
    cells = _read_sheet(path, sheet, columns)
    _remove_strays(cells, path)
    first = list(islice(cells.items(), SEARCHED_ROWS))
    start = find_header(_laid_out([row for _, row in first], path), columns)
    numbers = list(cells)[start:]
    header, *rows = _laid_out([cells[number] for number in numbers], path)
    types = [column_type(cell_type(row[i]) for row in rows) for i in range(len(header))]
    numbered: list[Row] = list(zip(numbers[1:], rows, strict=True))
    names = [cell_text(name).strip() for name in header]
    return OpenedFile(names, types, lambda: numbered, "row {} of ")


def _read_sheet(path: Path, sheet: str | None, columns: Sequence[str]) -> Cells:
    try:
        reader = ExcelReader(path, read_only=True)
        # The warnings are about styles and validation rules, which play no part here.
        with reader.archive, warnings.catch_warnings(action="ignore"):
            if sum(part.file_size for part in reader.archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to over 1 GiB, the limit. Save it as CSV.")
            reader.read()
            title = _choose_sheet(reader.wb, path, sheet, columns)
            cells = sheet_cells(reader, title, path)
    except InputError:
        raise
    except Exception:  # openpyxl lets through whatever its ZIP and XML parsers raise.
        raise InputError(f"{path} is damaged, has a password, or is not a workbook.") from None
    if not cells:
        raise InputError(f"The sheet {title!r} of {path} is empty.")
    return cells


def _remove_strays(cells: Cells, path: Path) -> None:
    strays = stray_cells(cells)
    for number, column in strays:
        del cells[number][column]
        if not cells[number]:
            del cells[number]
    if strays:
        names = [f"{get_column_letter(column)}{number}" for number, column in strays]
        logger.warning(f"Left out cell {listed(names)} of {path}: alone, and far from the table.")


def _laid_out(rows: list[dict[int, Any]], path: Path) -> list[list[Any]]:
    """The rows, with one cell for each column that any of them uses."""
    used = sorted({column for row in rows for column in row})
    if len(rows) * len(used) - sum(map(len, rows)) > MAX_EMPTY_CELLS:
        raise InputError(
            f"{path} has cells scattered as far as column {get_column_letter(used[-1])}, with over "
            f"{MAX_EMPTY_CELLS:,} empty ones between them. Delete the columns beside the table."
        )
    return [[row.get(column) for column in used] for row in rows]


def _choose_sheet(book: Any, path: Path, sheet: str | None, columns: Sequence[str]) -> str:
    if sheet is not None:
        for page in book.worksheets:
            if name_key(page.title) == name_key(sheet):
                return page.title
        raise InputError(f"{path} has no sheet {sheet!r}. It has {_listed(book.sheetnames)}.")
    named = {}
    for page in book.worksheets if len(book.worksheets) > 1 else ():
        values = (list(map(cell_value, row)) for _, row in filled_rows(page))
        rows = list(islice(filter(filled_width, values), SEARCHED_ROWS))
        if rows and page.sheet_state == "visible":
            named[page.title] = max(count_named(row, columns) for row in rows)
    best = [title for title, count in named.items() if count == max(named.values())]
    if len(best) > 1:
        raise InputError(f"{path} has the sheets {_listed(best)}. Choose one with `sheet`.")
    return best[0] if best else book.worksheets[0].title


def _listed(titles: Iterable[str]) -> str:
    return ", ".join(map(repr, titles))


@contextmanager
def writer(path: Path, *, choices: Choices | None = None) -> Iterator[WriteRows]:
    """With `choices`, the sheet is a form: those cells accept only their values."""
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
            for name, allowed in (choices or {}).items():
                _restrict_column(page, header.index(name) + 1, allowed)
            if choices:  # Sorting by the filter's buttons moves whole rows.
                page.auto_filter.ref = f"A1:{get_column_letter(len(header))}{len(lines)}"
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


def _restrict_column(page: Any, column: int, choices: Sequence[tuple[Any, ...]]) -> None:
    """`choices` has the values that each row below the header accepts. No values means any."""
    letter, row = get_column_letter(column), 2
    areas: dict[tuple[Any, ...], list[str]] = {}
    for values, alike in groupby(choices):
        count = len(list(alike))
        areas.setdefault(values, []).append(f"{letter}{row}:{letter}{row + count - 1}")
        row += count
    for values in filter(None, areas):
        rule = DataValidation(
            sqref=" ".join(areas[values]),
            type="list",
            formula1=_source(page.parent, values),
            allow_blank=True,
            showErrorMessage=True,
            errorTitle="Not on the scale",
            error="Choose one of the values in this cell's list.",
        )
        page.data_validations.append(rule)


def _source(book: Any, values: tuple[Any, ...]) -> str:
    """The list itself, or a hidden sheet of it where the text would be too long or misread."""
    text = ",".join(map(str, values))
    # Written out, 1.5 is a date where decimals take a comma, and a leading sign starts a formula.
    is_plain = not any(isinstance(value, float) or set(str(value)) & set(',"') for value in values)
    if is_plain and len(text) <= _LONGEST_LIST and text[0] not in "=+-@":
        return f'"{text}"'
    sheet = book.create_sheet(f"{_LISTS}{len(book.worksheets)}")
    sheet.sheet_state = "hidden"
    for value in values:
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s" if isinstance(value, str) else "n"
        sheet.append([cell])
    return f"{sheet.title}!$A$1:$A${len(values)}"
