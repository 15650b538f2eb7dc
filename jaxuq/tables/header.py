"""Finding the header among a table's first rows, and a column in the header."""

import re
import statistics
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from jaxuq.core import InputError
from jaxuq.tables.cells import cell_text, readings

# How far down a header is looked for.
SEARCHED_ROWS = 100


def name_key(name: str) -> str:
    """What is left of a column's name without its letter case and spacing.

    >>> name_key(" Second Score") == name_key("second_score")
    True
    """
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def filled_width(cells: Sequence[Any]) -> int:
    """The number of cells up to the last that holds something."""
    width = len(cells)
    while width and not cell_text(cells[width - 1]).strip():
        width -= 1
    return width


def count_named(cells: Sequence[Any], columns: Iterable[str]) -> int:
    """How many of `columns` a row names."""
    keys = {name_key(cell_text(cell)[:500]) for cell in cells}
    return sum(name_key(column) in keys for column in columns)


def find_header(rows: Sequence[Sequence[Any]], columns: Sequence[str]) -> int:
    """The position of the header in rows that are not empty.

    Of the rows that name most of `columns`, it is the first that is as wide as the rows below
    it, which a title is not.
    """
    named = [count_named(row, columns) for row in rows]
    widths = [filled_width(row) for row in rows]
    candidates = [index for index, count in enumerate(named) if count == max(named)]
    wide = (i for i in candidates if widths[i] >= statistics.median_high(widths[i + 1 :] or [0]))
    start = next(wide, candidates[0])
    # Notes in an unnamed last column make data wider than its header, but data has numbers.
    above = (i for i in reversed(candidates) if i == start or (i < start and widths[i] > 1))
    start = next((i for i in above if not _has_number(rows[i])), start)
    # A second table may be wider than the first, whose rows must not be taken for titles.
    names = [name for name in map(cell_text, rows[start]) if name.strip()]
    least_shared = 1 if columns and max(named) else 2
    for index in candidates:
        shared = count_named(rows[index], names) >= least_shared
        rows_between = start - index - 1
        is_table = rows_between > (0 if widths[index] > 1 else 2)
        if is_table and shared and not _has_number(rows[index]):
            return index
    return start


def second_header(where: str) -> InputError:
    return InputError(
        f"There is a second header in {where}, and its columns differ from the first one's. "
        "Give all rows the same columns under one header, or save the tables as separate files."
    )


def _has_number(cells: Sequence[Any]) -> bool:
    return any(readings(cell_text(cell)) for cell in cells)
