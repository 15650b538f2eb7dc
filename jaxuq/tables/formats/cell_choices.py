"""Workbook cells that accept only the values in a list."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from openpyxl.cell import WriteOnlyCell
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation

# Excel's limit for a list that is written out in the rule itself.
_LONGEST_LIST = 255
_LISTS = "Choices"


def restrict_column(page: Any, column: int, choices: Sequence[tuple[Any, ...]]) -> None:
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
