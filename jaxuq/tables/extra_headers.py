"""Rows below the header that are headers too: a repeat of it, or a survey's lines of labels."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from jaxuq.tables.cells import cell_text
from jaxuq.tables.numerals import readings

# Qualtrics ends its header with a row of these, and Canvas may open its rows with the others.
_IMPORT_ID = '{"ImportId":'
_POSTING = {"manual posting", "muted"}
# Shorter names, such as A or no, are values too.
_LEAST_ECHO = 4


class HeaderWatch:
    """Knows a file's header, and tells which rows only restate it."""

    def __init__(self, header: Sequence[str], read: Sequence[int]) -> None:
        """`read` has the positions of the columns that the command reads."""
        self._names = [_letters(name) for name in header]
        self._read = list(read) or [index for index, name in enumerate(self._names) if name]
        self._typed = {header[index].strip().lower() for index in self._read}

    def repeats(self, cells: Sequence[Any]) -> bool:
        """Whether the row names the columns that are read, in any order."""
        # Few rows pass this quick test, which spares the others the full one.
        if self._typed.isdisjoint(c.strip().lower() for c in cells if isinstance(c, str)):
            return False
        found = [name for name in map(_letters, cells) if name]
        if not all(self._names[index] in found for index in self._read):
            return False
        # One name alone may be a student's answer, unless it is all that the row holds.
        return len(set(found) & set(self._names)) > 1 or len(found) == len(self._names) == 1

    def moves_columns(self, cells: Sequence[Any]) -> bool:
        """Whether a repeat of the header has one of its names over another column."""
        pairs = zip(map(_letters, cells), self._names, strict=True)
        return any(found and found != name and found in self._names for found, name in pairs)

    def labels_columns(self, cells: Sequence[Any], next_cells: Sequence[Any]) -> bool:
        """Whether a row right below a header describes the columns, as in a survey's export."""
        texts = [cell_text(cell).strip() for cell in cells]
        if _has_import_ids(cells) or _has_import_ids(next_cells):
            return True
        if any(texts) and {text.lower() for text in texts if text} <= _POSTING:
            return True
        echoes = [
            index
            for index, name in enumerate(self._names)
            if len(name) >= _LEAST_ECHO and _letters(texts[index]) == name
        ]
        sure = len(echoes) > 1 or any(index not in self._read for index in echoes)
        return sure and not any(map(readings, texts))


def _has_import_ids(cells: Sequence[Any]) -> bool:
    texts = [text for text in map(cell_text, cells) if text]
    return 2 * sum(text.startswith(_IMPORT_ID) for text in texts) > len(texts)


def _letters(cell: Any) -> str:
    """Makes `Start Date` and `StartDate` the same."""
    text = unicodedata.normalize("NFKC", cell_text(cell)[:500]).casefold()
    return re.sub(r"[\s_\ufeff\"]+", "", text)
