"""The filled cells of one sheet of a workbook. Empty ones cost nothing, however many they are."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

from openpyxl.cell.read_only import ReadOnlyCell

# openpyxl's public reader pads each row to its last cell, and does not tell of merged cells.
from openpyxl.worksheet._reader import WorkSheetParser

from jaxuq.tables.cells import cell_text

# By row number, then by column number. Both count from 1.
Cells = dict[int, dict[int, Any]]

# XML cannot hold control characters, so a workbook spells them _x001B_. openpyxl leaves that to us.
_ESCAPED = re.compile("_x(00[01][0-9A-F]|005F|FFF[EF])_")
# A lone cell after this many empty rows, or empty columns, is no part of the table.
_FAR_ROWS, _FAR_COLUMNS = 1000, 100


class SheetReader:
    """Reads a sheet of a workbook that was opened read-only."""

    def __init__(self, page: Any) -> None:
        self._page = page
        self._has_formulas = False
        self._merged: list[Any] = []

    def cells(self) -> Cells:
        """A formula gives the result saved with it, or its own text where there is none."""
        cells = dict(self.rows())
        if self._has_formulas:
            for number, results in self.rows(results=True):
                cells[number].update(results)
        cells = {number: row for number, row in sorted(cells.items()) if _holds_something(row)}
        self._fill_merged(cells)
        return cells

    def rows(self, *, results: bool = False) -> Iterator[tuple[int, dict[int, Any]]]:
        """The rows that have cells, with formulas as text or as their `results`."""
        page, book = self._page, self._page.parent
        with page._get_source() as source:
            parser = WorkSheetParser(
                source,
                page._shared_strings,
                data_only=results,
                epoch=book.epoch,
                date_formats=book._date_formats,
                timedelta_formats=book._timedelta_formats,
            )
            for number, found in parser.parse():
                # "str" with no value is a formula whose result is the empty text.
                filled = [c for c in found if c["value"] is not None or c["data_type"] == "str"]
                if filled:
                    yield number, {cell["column"]: self._value(cell) for cell in filled}
        self._merged = parser.merged_cells.mergeCell if parser.merged_cells else []

    def _value(self, cell: dict[str, Any]) -> Any:
        value = cell["value"]
        if cell["data_type"] == "f":
            self._has_formulas = True
            return value if isinstance(value, str) else getattr(value, "text", None)
        if isinstance(value, str):
            return _ESCAPED.sub(lambda code: chr(int(code[1], 16)), value)
        # An id kept as a number and shown with leading zeros.
        if type(value) is int and cell["style_id"]:
            shown_as = ReadOnlyCell(self._page, **cell).number_format
            if re.fullmatch("00+", shown_as):
                return str(value).zfill(len(shown_as))
        return value

    def _fill_merged(self, cells: Cells) -> None:
        """A cell that is merged down several rows belongs to each. Sideways it is one cell."""
        numbers = list(cells)
        for area in self._merged:
            value = cells.get(area.min_row, {}).get(area.min_col)
            below = slice(bisect_right(numbers, area.min_row), bisect_right(numbers, area.max_row))
            if value is not None:
                for number in numbers[below]:
                    cells[number][area.min_col] = value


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
