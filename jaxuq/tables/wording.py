"""Users' text, numbers, lists and tables as they stand in a message, safe to print."""

import re
from collections.abc import Sequence

from rich.cells import cell_len

# Control codes, line separators, and the marks that reverse the direction of what follows.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    r"""`text` on one line, with every character that a terminal would obey spelled out.

    >>> print(printable("red\x1b[31m\ncafé"))
    red\x1b[31m\ncafé
    """
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def aligned(rows: Sequence[Sequence[str]], left: int | None = None, gap: str = "  ") -> list[str]:
    """A table's lines. The first `left` columns, by default all, are flush left and the rest right.

    >>> aligned([["name", "n"], ["かぎ", "120"], ["a", "7"]], left=1)
    ['name    n', 'かぎ  120', 'a       7']
    """
    columns = []
    for index, column in enumerate(zip(*rows, strict=True)):
        cells = list(map(printable, column))
        width = max(map(cell_len, cells))
        pad = str.ljust if left is None or index < left else str.rjust
        columns.append([pad(cell, len(cell) + width - cell_len(cell)) for cell in cells])
    return [gap.join(row).rstrip() for row in zip(*columns, strict=True)]


def quoted(text: str, width: int = 60) -> str:
    """`text` in quotes for a message, cut to `width` characters."""
    return repr(text if len(text) <= width else text[: width - 1] + "…")


def listed(items: Sequence[object], most: int = 10) -> str:
    """
    >>> listed([1, 2, 3, 4], most=2)
    '1, 2 and 2 more'
    """
    names = [printable(str(item)) for item in items[:most]]
    return ", ".join(names) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def percent(share: float) -> str:
    """
    >>> percent(0.1), percent(0.975)
    ('10%', '97.5%')
    """
    return f"{100 * share:.6g}%"


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "row"), counted(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
