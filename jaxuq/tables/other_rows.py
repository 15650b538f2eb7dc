"""The one check for rows that stand among the data and are none: headers and summaries."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise

from jaxuq.core import InputError
from jaxuq.tables.cells import cell_text
from jaxuq.tables.extra_headers import HeaderWatch
from jaxuq.tables.formats.opened_file import OpenedFile, Row
from jaxuq.tables.header import second_header
from jaxuq.tables.numerals import MISSING, readings
from jaxuq.tables.summary_rows import Verdict, find_summary_rows
from jaxuq.tables.wording import listed

logger = logging.getLogger(__name__)

_ROWS_COMPARED_WITH_THE_FIRST = 50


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
    watch, follows_header = HeaderWatch(opened.header, read), True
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
