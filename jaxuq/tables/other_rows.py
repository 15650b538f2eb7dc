"""The one check for rows that stand among the data and are none: headers and summaries."""

import logging
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import Any

from jaxuq.core import InputError
from jaxuq.tables.cells import MISSING, cell_text, readings
from jaxuq.tables.formats.opened_file import OpenedFile, Row
from jaxuq.tables.header import second_header
from jaxuq.tables.summary_rows import Verdict, find_summary_rows
from jaxuq.tables.wording import listed

logger = logging.getLogger(__name__)

_ROWS_COMPARED_WITH_THE_FIRST = 50
# Qualtrics ends its header with a row of these, and Canvas may open its rows with the others.
_IMPORT_ID = '{"ImportId":'
_POSTING = {"manual posting", "muted"}
# Shorter names, such as A or no, are values too.
_LEAST_ECHO = 4


def rows_without_data(opened: OpenedFile, read: Sequence[int], source: str) -> frozenset[int]:
    """The numbers of the rows to leave out. Each is reported, as is any that is kept in doubt.

    `read` has the positions of the columns that the command reads.
    """

    def where(lines: Sequence[int]) -> str:
        return opened.place.format(listed(lines, most=30)) + source

    headers: list[int] = []
    rows = _below_headers(opened, read, source, headers)
    first = list(islice(rows, _ROWS_COMPARED_WITH_THE_FIRST))
    verdicts = find_summary_rows(chain(first, rows), len(opened.header), read)
    lines = {kind: [line for line in verdicts if verdicts[line] is kind] for kind in Verdict}
    if unlabelled := lines[Verdict.UNLABELLED]:
        raise InputError(
            f"One row, {where(unlabelled[:1])}, is the sum or the mean of the others. Remove "
            "it if it is a summary, or move it to the second row of data if it is not."
        )
    if headers:
        logger.warning(f"Left out {where(headers)}: a further header.")
    if summaries := lines[Verdict.SUMMARY]:
        logger.warning(f"Left out {where(summaries)}: totals, means or possible points.")
    doubtful = lines[Verdict.DOUBTFUL]
    if first and first[0][0] not in verdicts and _has_words_above_numbers(first, read):
        doubtful = [first[0][0], *doubtful]
    if doubtful:
        logger.warning(f"Read {where(doubtful)} as data. Remove it if it is a header or a summary.")
    return frozenset(headers + summaries)


def _below_headers(
    opened: OpenedFile, read: Sequence[int], source: str, headers: list[int]
) -> Iterator[Row]:
    """The rows that are no headers. The numbers of the others go in `headers`."""
    watch, follows_header = _HeaderWatch(opened.header, read), True
    for (line, cells), (_, next_cells) in pairwise(chain(opened.rows(), [(0, ())])):
        repeats = watch.repeats(cells)
        if repeats and watch.moves_columns(cells):
            raise second_header(opened.place.format(line) + source)
        follows_header = repeats or (follows_header and watch.labels_columns(cells, next_cells))
        if follows_header:
            headers.append(line)
        else:
            yield line, cells


def _has_words_above_numbers(rows: list[Row], read: Sequence[int]) -> bool:
    """Whether the first row has no number, and a word where all the next rows have numbers."""
    top, *below = ([cell_text(cell).strip() for cell in cells] for _, cells in rows)
    if len(below) < 3 or any(map(readings, top)):
        return False
    # In a column that is read, such a word gets an error of its own.
    return any(
        position not in read and text.lower() not in MISSING
        for position, text in enumerate(top)
        if all(readings(row[position]) for row in below)
    )


class _HeaderWatch:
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
