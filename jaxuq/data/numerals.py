"""Numbers as people write them, with a decimal point or a decimal comma."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null"})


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


def settle_mark(text: str, in_column: frozenset[str], in_file: frozenset[str]) -> str | None:
    """The decimal mark for a number like 1,234 or 1.234, or None if the table does not show it."""
    if in_column:
        return min(in_column) if len(in_column) == 1 else None
    if "." in text or "．" in text:
        return None if in_file == {","} else "."
    return min(in_file) if len(in_file) == 1 else None
