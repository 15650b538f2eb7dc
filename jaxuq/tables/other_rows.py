"""Rows that stand among the data and are none: further headers, and what known exports add."""

import logging
import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import chain, pairwise
from typing import Any

from jaxuq.tables.cells import cell_text
from jaxuq.tables.formats.opened_file import OpenedFile
from jaxuq.tables.header import second_header
from jaxuq.tables.own_files import is_own
from jaxuq.tables.wording import listed

logger = logging.getLogger(__name__)

# In lower case. Each export writes its label as the first filled cell of the row.
_LABELS = {
    "points possible": "Canvas's possible points",
    "manual posting": "Canvas's note on posting",
    "manual posting (scores hidden from instructors)": "Canvas's note on posting",
    **dict.fromkeys(["overall average", "group average"], "Moodle's average"),
    **dict.fromkeys(["gesamtdurchschnitt", "gruppendurchschnitt"], "Moodle's average"),
    **dict.fromkeys(["moyenne globale", "moyenne du groupe"], "Moodle's average"),
    **dict.fromkeys(["promedio general", "promedio del grupo"], "Moodle's average"),
    **dict.fromkeys(["全平均", "グループ平均"], "Moodle's average"),
}
# These are everyday words too, so they count only where the export has them.
_BELOW_HEADER = _LABELS | {"muted": "Canvas's note on posting", "start date": "Qualtrics' labels"}
_IMPORT_ID = '{"ImportId":'


def rows_without_data(
    opened: OpenedFile, read: Sequence[int], answers: Collection[int], source: str
) -> frozenset[int]:
    """The numbers of the rows to leave out, each of which is reported.

    `read` has the positions of the columns that the command reads, and `answers` of those in which
    a student may have written anything.
    """
    watch, own = _HeaderWatch(opened.header, read), is_own(opened.header)
    lines: dict[str, list[int]] = {}
    follows_header = True
    for (line, cells), (_, next_cells) in pairwise(chain(opened.rows(), [(0, ())])):
        if own:  # Every row is somebody's, but two such files may have been joined.
            kind = "a further header" if watch.copies(cells) else None
        elif watch.repeats(cells):
            if watch.moves_columns(cells):
                raise second_header(opened.place.format(line) + source)
            kind = "a further header"
        elif follows_header and (_has_import_ids(cells) or _has_import_ids(next_cells)):
            kind = "Qualtrics' labels"
        else:
            kind = (_BELOW_HEADER if follows_header else _LABELS).get(_label(cells, answers))
        if follows_header := kind is not None:
            lines.setdefault(kind, []).append(line)
    for kind, numbers in lines.items():
        logger.warning(f"Left out {opened.place.format(listed(numbers, most=30))}{source}: {kind}.")
    return frozenset(chain.from_iterable(lines.values()))


def _label(cells: Sequence[Any], answers: Collection[int]) -> str:
    for position, cell in enumerate(cells):
        if text := cell_text(cell).strip():
            return "" if position in answers else text.casefold()
    return ""


class _HeaderWatch:
    """Knows a file's header, and tells which rows only restate it."""

    def __init__(self, header: Sequence[str], read: Sequence[int]) -> None:
        self._names = [_letters(name) for name in header]
        self._read = list(read) or [index for index, name in enumerate(self._names) if name]
        self._typed = {header[index].strip().lower() for index in self._read}

    def repeats(self, cells: Sequence[Any]) -> bool:
        """Whether the row names the columns that are read, in any order."""
        # Few rows pass this quick test, which spares the others the full one.
        if self._typed.isdisjoint(c.strip().lower() for c in cells if isinstance(c, str)):
            return False
        found = set(map(_letters, cells)) & set(self._names) - {""}
        # One name alone may be a student's answer.
        return len(found) > 1 and all(self._names[index] in found for index in self._read)

    def copies(self, cells: Sequence[Any]) -> bool:
        """Whether the row is the whole header again, perhaps after a byte-order mark."""
        return all(_letters(cell) == name for cell, name in zip(cells, self._names, strict=True))

    def moves_columns(self, cells: Sequence[Any]) -> bool:
        """Whether a repeat of the header has one of its names over another column."""
        pairs = zip(map(_letters, cells), self._names, strict=True)
        return any(found and found != name and found in self._names for found, name in pairs)


def _has_import_ids(cells: Sequence[Any]) -> bool:
    texts = [text for text in map(cell_text, cells) if text]
    return 2 * sum(text.startswith(_IMPORT_ID) for text in texts) > len(texts)


def _letters(cell: Any) -> str:
    """Makes `Start Date` and `StartDate` the same."""
    text = unicodedata.normalize("NFKC", cell_text(cell)[:500]).casefold()
    return re.sub(r"[\s_\ufeff\"]+", "", text)
