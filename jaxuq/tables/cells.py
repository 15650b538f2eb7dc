"""Cells of any type, as text and as the type of their column."""

import datetime
import json
import math
from collections.abc import Iterable
from typing import Any

MAX_TEXT_CHARACTERS = 100_000

_ARROW_NAMES = {
    bool: "bool",
    float: "double",
    datetime.datetime: "timestamp[us]",
    datetime.date: "date32",
    datetime.time: "time64[us]",
}


def label_limit(rows: int) -> int:
    """The most characters in the name of a question or group.

    An array of names gives every row the room of the longest, so the limit falls as rows grow.
    """
    return max(200, min(10_000, 20_000_000 // max(rows, 1)))


def is_nan(cell: Any) -> bool:
    return isinstance(cell, float) and math.isnan(cell)


def cell_text(cell: Any) -> str:
    """A cell as a text file shows it.

    >>> [cell_text(cell) for cell in ("007", None, float("nan"), True, 0.1, [1, "é"])]
    ['007', '', '', 'true', '0.1', '[1, "é"]']
    """
    if isinstance(cell, str):
        return cell
    if cell is None or is_nan(cell):
        return ""
    if isinstance(cell, bool | list | dict):
        return json.dumps(cell, ensure_ascii=False, default=cell_text)
    return str(cell)


def cell_type(cell: Any) -> str:
    """The name of an Arrow type for a cell, or "small" for an integer that a double holds too."""
    if type(cell) is int and abs(cell) < 2**63:
        return "small" if abs(cell) <= 2**53 else "int64"
    return "null" if cell is None else _ARROW_NAMES.get(type(cell), "string")


def column_type(cell_types: Iterable[str]) -> str:
    """The name of an Arrow type that loses none of a column's cells."""
    seen = set(cell_types) - {"null"}
    if seen and seen <= {"small", "int64"}:
        return "int64"
    if seen == {"small", "double"}:
        return "double"
    return seen.pop() if len(seen) == 1 else "string"
