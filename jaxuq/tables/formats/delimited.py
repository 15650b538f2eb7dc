"""CSV, TSV and their relatives."""

import codecs
import csv
import logging
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from jaxuq.core import InputError
from jaxuq.tables.cells import MAX_TEXT_CHARACTERS, cell_text
from jaxuq.tables.formats.opened_file import BLOCK_ROWS, Choices, OpenedFile, Row, Spool, text_lines
from jaxuq.tables.header import SEARCHED_ROWS, count_named, filled_width, find_header, second_header
from jaxuq.tables.own_files import guarded
from jaxuq.tables.tables import Table

logger = logging.getLogger(__name__)


class _Layout(NamedTuple):
    separator: str
    spaced: bool
    header: list[str]
    header_end: int
    merit: tuple[int, bool, int]


def read(path: Path, *, encoding: str, sheet: str | None, columns: Sequence[str]) -> OpenedFile:
    """Parse the whole file once, so that a fault near its end is met before any long work."""
    separators = "\t,;|" if path.suffix.lower() in (".tsv", ".txt") else ",;\t|"
    trials = (_try_separator(path, encoding, separator, columns) for separator in separators)
    layouts = [layout for layout in trials if layout]
    if not layouts:
        raise InputError(f"{path} is empty, or does not begin with a table.")
    layout = max(layouts, key=lambda layout: layout.merit)

    width = filled_width(layout.header)

    def checked() -> Iterator[tuple[int, list[str]]]:
        nonlocal width
        for line, cells in _records(path, encoding, layout):
            if len(cells) > width and (filled := filled_width(cells)) > width:
                if filled > len(layout.header):
                    if count_named(cells, filter(None, layout.header)) >= min(2, width):
                        raise second_header(f"line {line} of {path}")
                    raise InputError(
                        f"Line {line} of {path} has {filled} cells, but the header has "
                        f"{len(layout.header)}. A cell that holds {layout.separator!r} needs "
                        "quotes."
                    )
                width = filled
            yield line, cells

    records = Spool(checked(), BLOCK_ROWS)

    def rows() -> Iterator[Row]:
        for line, cells in records:
            yield line, cells[:width] + [""] * (width - len(cells))

    header = [name.strip() for name in layout.header[:width]]
    with path.open("rb") as file:
        marked = file.read(3) == codecs.BOM_UTF8 or codecs.lookup(encoding).name != "utf-8"
    semicolons = layout.separator == ";"
    return OpenedFile(header, ["string"] * width, rows, "line {} of ", semicolons, marked)


def _try_separator(
    path: Path, encoding: str, separator: str, columns: Sequence[str]
) -> _Layout | None:
    def first_rows(spaced: bool) -> list[tuple[int, list[str]]]:
        lines = text_lines(path, encoding)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced)
        rows: list[tuple[int, list[str]]] = []
        with suppress(csv.Error):  # Named with its line when the file is read in earnest.
            for cells in islice(filter(filled_width, reader), SEARCHED_ROWS):
                rows.append((reader.line_num, cells))
        return rows

    if not (rows := first_rows(spaced=True)):
        return None
    start = find_header([cells for _, cells in rows], columns)
    end, header = rows[start]
    fitting = sum(len(cells) == len(header) for _, cells in rows[start:])
    # Spaces after separators are dropped only if the header and most rows have them.
    seconds = [cells[1] for line, cells in first_rows(False) if line >= end and len(cells) > 1]
    padded = [cell.startswith(" ") for cell in seconds if cell]
    spaced = any(padded[:1]) and sum(padded) > 0.75 * len(padded)
    merit = (count_named(header, columns), len(header) > 1, fitting)
    return _Layout(separator, spaced, header, end, merit)


def _records(path: Path, encoding: str, layout: _Layout) -> Iterator[tuple[int, list[str]]]:
    """The rows below the header, each with its first line. The first doubt is told at the end."""
    source = islice(text_lines(path, encoding), layout.header_end, None)
    separator, width = layout.separator, len(layout.header)
    taken: list[str] = []
    put_back: deque[str] = deque()

    def next_line() -> str:
        taken.append(put_back.popleft() if put_back else next(source, ""))
        return taken[-1]

    def new_reader() -> Iterator[list[str]]:
        lines = iter(next_line, "")
        return csv.reader(lines, delimiter=separator, skipinitialspace=layout.spaced, strict=True)

    def is_row(text: str) -> bool:
        in_prose = 0 if layout.spaced or separator == "\t" else text.count(separator + " ")
        return width > 1 and text.count(separator) - in_prose == width - 1

    reader, line, first_doubt = new_reader(), layout.header_end + 1, None
    while True:
        doubt = None
        try:
            cells = next(reader)
        except StopIteration:
            break
        except csv.Error:
            if len(taken[0]) > MAX_TEXT_CHARACTERS:
                raise InputError(
                    f"Line {line} of {path} has a cell over the limit of "
                    f"{MAX_TEXT_CHARACTERS:,} characters."
                ) from None
            if separator != "\t" or not is_row(taken[0]):
                raise InputError(
                    f"Line {line} of {path} opens a quote that does not close at the end of its "
                    f"cell (within {MAX_TEXT_CHARACTERS:,} characters). Put the whole cell in "
                    'quotes, and write a quote inside it as "".'
                ) from None
            # Many programs write tab-separated files with no quoting at all.
            put_back.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells, reader = taken[0].rstrip("\r\n").split("\t"), new_reader()
            doubt = f"Line {line} of {path} has a stray quote. Such lines are read as typed."
        if len(taken) > 1 and all(is_row(text) for text in taken if text.strip()):
            doubt = (
                f"A quote on line {line} of {path} joins lines {line} to {line + len(taken) - 1} "
                "into one row, though each looks like a row of its own. If they are, remove it."
            )
            if separator == "\t":
                raise InputError(doubt)
        first_doubt = first_doubt or doubt
        # In a one-column file, "" is an empty answer where a blank line is nothing.
        if filled_width(cells) or (width == 1 and taken[0].startswith('"')):
            yield line, cells
        line += len(taken)
        taken.clear()
    if first_doubt:
        logger.warning(first_doubt)


def write(path: Path, chunks: Iterable[Table], choices: Choices | None) -> None:
    separator = "," if path.suffix.lower() == ".csv" else "\t"
    # Not csv.writer, which before Python 3.13 leaves a carriage return unquoted.
    needs_quotes = re.compile(f'["\r\n{separator}]').search

    def quote(text: str) -> str:
        return '"' + text.replace('"', '""') + '"'

    def line(cells: Sequence[Any]) -> str:
        texts = [cell_text(c) if isinstance(c, float) else guarded(cell_text(c)) for c in cells]
        # Alone on its line, a blank would vanish and any separator could be taken for the file's.
        if len(texts) == 1 and (not texts[0].strip() or re.search("[,;\t|]", texts[0])):
            return quote(texts[0]) + "\n"
        return separator.join(quote(text) if needs_quotes(text) else text for text in texts) + "\n"

    with path.open("w", encoding="utf-8", newline="") as file:
        for chunk in chunks:
            if not file.tell():
                file.write(("\ufeff" if chunk.byte_order_mark else "") + line(chunk.header))
            file.writelines(map(line, chunk.rows()))
