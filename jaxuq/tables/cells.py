"""Cells of any type as text, and text as numbers, with a decimal point or a decimal comma."""

import datetime
import json
import math
import re
import unicodedata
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
_MISSING = re.compile(
    r"(na|n/a|#n/a|nan|null|'?[-–—]{1,2}"
    r"|not yet graded|requires grading"  # Moodle
    r"|ex|excused"  # Canvas
    # Blackboard, with any earlier attempt's score in brackets
    r"|(needs (grading|marking)|in progress)( ?\([\d.,]+\))?|exempt"
    r")?( ?(/|out of) ?[\d.,]+)?"
)
# Most numbers look like this. They read in one way only, and `float` is quick to do it.
PLAIN_NUMBER = re.compile(r"-?(?![1-9]\d{0,2}\.\d{3}$)\d{1,30}(?:\.\d+)?", re.ASCII)
_OUT_OF = re.compile(r"([^/]+?)\s*(?:/|\bout of\b)\s*([^/]+)")


def label(text: str) -> str:
    """The name of a question or group: trimmed, and with 1.0 the same as 1."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFC", text.strip()))


def label_limit(rows: int) -> int:
    """The most characters in the name of a question or group.

    An array of names gives every row the room of the longest, so the limit falls as rows grow.
    """
    return max(200, min(10_000, 20_000_000 // max(rows, 1)))


def is_missing(text: str) -> bool:
    """Whether a cell stands for no score, with or without a maximum after it.

    >>> is_missing("Needs Grading"), is_missing("-- / 3"), is_missing("0 / 3")
    (True, True, False)
    """
    return bool(_MISSING.fullmatch(" ".join(text.casefold().split())))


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


def _pattern(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{grouping} ']\d{{3}})+|\d+)"
    return re.compile(rf"[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PYTHON = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


def readings(text: str) -> dict[str, float]:
    """What `text` means under each decimal mark that can read it.

    >>> readings("0,5"), readings("1,234"), readings("two")
    ({',': 0.5}, {'.': 1234.0, ',': 1.234}, {})
    """
    if not text.isascii():
        # Only full-width forms are folded: NFKC would also turn 2² into 22.
        text = re.sub("[\uff01-\uff5e]", lambda c: unicodedata.normalize("NFKC", c[0]), text)
        text = re.sub(r"\s", " ", text).replace("−", "-")
    text = text.strip()
    return {
        mark: float(text.translate(_TO_PYTHON[mark]))
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(text)
    }


def decimal_marks(cells: Iterable[Any]) -> frozenset[str]:
    """The decimal marks of those cells that can be read in only one way."""
    texts = {cell for cell in cells if isinstance(cell, str) and len(cell) < 40}
    return frozenset(mark for found in map(readings, texts) if len(found) == 1 for mark in found)


def points_given(text: str) -> str | None:
    """The points in a score that is written with its maximum.

    >>> points_given("2.00 / 3"), points_given("1,5 out of 3"), points_given("1/2/2024")
    ('2.00', '1,5', None)
    """
    parts = _OUT_OF.fullmatch(text.strip()) if len(text) < 40 else None
    return parts[1] if parts and readings(parts[1]) and readings(parts[2]) else None


def settle_mark(
    text: str, column: Iterable[Any], in_file: frozenset[str], *, semicolons: bool
) -> str | None:
    """The decimal mark for a number like 1,234 or 1.234, or None if the table does not show it."""
    cells = {cell for cell in column if isinstance(cell, str)}
    if in_column := decimal_marks(cells):
        return min(in_column) if len(in_column) == 1 else None
    if "." not in text and "．" not in text:
        return min(in_file) if len(in_file) == 1 else None
    if in_file:
        return "." if "." in in_file else None
    # Beside 900 and 950, 1.100 may well be the next in the series.
    hundreds = any(re.fullmatch(r"-?[1-9]\d\d", cell.strip()) for cell in cells)
    return None if semicolons or hundreds else "."
