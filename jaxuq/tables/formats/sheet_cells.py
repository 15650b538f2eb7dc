"""The filled cells of one sheet of a workbook. Empty ones take no room, however many they are."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from xml.parsers import expat

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet.cell_range import CellRange

from jaxuq.tables.cells import cell_text

# By row number, then by column number. Both count from 1.
Cells = dict[int, dict[int, Any]]

# Excel's own limits.
MAX_ROWS, MAX_COLUMNS = 1_048_576, 16_384
# XML cannot hold control characters, so a workbook spells them _x001B_. openpyxl leaves that to us.
_ESCAPED = re.compile("_x(00[01][0-9A-F]|005F|FFF[EF])_")
# A lone cell after this many empty rows, or empty columns, is no part of the table.
_FAR_ROWS, _FAR_COLUMNS = 1000, 100


def sheet_cells(reader: ExcelReader, title: str, path: Path) -> Cells:
    """A formula gives the result saved with it, or its own text where there is none."""
    cells: Cells = {}
    has_formulas = False
    for number, row in filled_rows(reader.wb[title]):
        cells[number] = {cell.column: cell_value(cell) for cell in row}
        has_formulas = has_formulas or any(cell.data_type == "f" for cell in row)
    if has_formulas:
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as results:
            for number, row in filled_rows(results[title]):
                cells[number] |= {cell.column: cell_value(cell) for cell in row}
    cells = {number: row for number, row in cells.items() if _holds_something(row)}
    numbers = list(cells)
    # A cell that is merged down several rows belongs to each. Sideways it is one cell.
    for area in _merged_areas(reader, title):
        if (value := cells.get(area.min_row, {}).get(area.min_col)) is not None:
            below = slice(bisect_right(numbers, area.min_row), bisect_right(numbers, area.max_row))
            for number in numbers[below]:
                cells[number][area.min_col] = value
    return cells


def filled_rows(page: Any) -> Iterator[tuple[int, list[Any]]]:
    """The filled cells of each row that has any, from a sheet that was opened read-only."""
    page.reset_dimensions()  # Or every row would be padded to the widest.
    for number, row in enumerate(islice(page.iter_rows(), MAX_ROWS), 1):
        if row and (filled := [c for c in row if c is not EMPTY_CELL and _is_filled(c)]):
            yield number, filled


def cell_value(cell: Any) -> Any:
    value = cell.value
    if cell.data_type == "f":
        return value if isinstance(value, str) else getattr(value, "text", None)
    if isinstance(value, str):
        return _ESCAPED.sub(lambda code: chr(int(code[1], 16)), value)
    # An id kept as a number and shown with leading zeros.
    if type(value) is int and cell.has_style and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return value


def _is_filled(cell: Any) -> bool:
    """The type "str" with no value is a formula whose result is the empty text."""
    return cell.value is not None or cell.data_type == "str"


def _merged_areas(reader: ExcelReader, title: str) -> list[CellRange]:
    """From the sheet's XML: openpyxl tells of them only after making a cell for every place."""
    part = next(link.target for sheet, link in reader.parser.find_sheets() if sheet.name == title)
    areas = []

    def note(tag: str, attributes: dict[str, str]) -> None:
        if tag.endswith("mergeCell"):
            areas.append(CellRange(attributes["ref"]))

    parser = expat.ParserCreate()
    parser.StartElementHandler = note
    with reader.archive.open(part) as xml:
        parser.ParseFile(xml)
    return areas


def stray_cells(cells: Cells) -> list[tuple[int, int]]:
    """The row and column of each cell that lies alone, far below or beside all the others."""
    columns: dict[int, list[int]] = {}
    for number, row in cells.items():
        for column in row:
            columns.setdefault(column, []).append(number)
    below = [(number, min(cells[number])) for number in _far_ends(cells, _FAR_ROWS)]
    beside = [(columns[column][0], column) for column in _far_ends(columns, _FAR_COLUMNS)]
    return sorted({*below, *beside})


def _far_ends(lines: dict[int, Any], gap: int) -> list[int]:
    """The rows or columns that hold one cell, and lie over `gap` past the last fuller one."""
    last_full = max((number for number, line in lines.items() if len(line) > 1), default=None)
    reach = min(lines, default=0) if last_full is None else last_full
    for number in sorted(lines):
        if reach < number <= reach + gap:
            reach = number
    return [number for number in lines if number > reach]


def _holds_something(row: dict[int, Any]) -> bool:
    return any(cell_text(cell).strip() for cell in row.values())
