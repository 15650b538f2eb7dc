"""A table whose cells stay as the file had them, and the one way to read it."""

import logging
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxuq.core import InputError
from jaxuq.tables.cells import (
    MAX_TEXT_CHARACTERS,
    PLAIN_NUMBER,
    cell_text,
    cell_type,
    column_type,
    decimal_marks,
    is_missing,
    is_nan,
    label,
    label_limit,
    points_given,
    readings,
    settle_mark,
)
from jaxuq.tables.formats.opened_file import UNREADABLE, OpenedFile, format_name, format_of
from jaxuq.tables.header import name_key
from jaxuq.tables.other_rows import rows_without_data
from jaxuq.tables.own_files import is_own, unguarded
from jaxuq.tables.run_record import read_run_record
from jaxuq.tables.wording import quoted

logger = logging.getLogger(__name__)

_DTYPE_NAMES = {"f": "double", "i": "int64", "u": "int64", "b": "bool"}
_ROWS_THAT_SHOW_MARKS = 200
_TWO_WAYS = (
    "Remove the thousands marks from this column or, if these are decimals, add a 0 to the end "
    "of this one"
)


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of cells: text from a text file, and typed values from the other formats.

    >>> table = Table.from_columns({"Id": ["007", "8"], "Score": ["0,5", ""]})
    >>> table.texts("id"), table.numbers("score", allow_missing=True).tolist()
    (['007', '8'], [0.5, nan])
    """

    header: list[str]
    cells: list[list[Any]]
    types: list[Any]
    lines: list[int]
    source: str = "the table"
    place: str = "row {} of "
    file_marks: frozenset[str] = frozenset()
    semicolons: bool = False
    inputs: frozenset[str] = frozenset()  # The columns that a command reads, and so must keep.
    byte_order_mark: bool = False  # Whether a text file of it starts with one.

    @classmethod
    def from_columns(cls, columns: Mapping[str, Any], made_from: "Table | None" = None) -> "Table":
        """A table of lists or arrays, by name, with the byte-order mark of any it is made from."""
        lines = list(range(1, len(next(iter(columns.values()), ())) + 1))
        marked = made_from is not None and made_from.byte_order_mark
        return cls([], [], [], lines, byte_order_mark=marked).with_columns(columns)

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, name: str) -> str | None:
        """The header that `name` means, whatever its letter case and spacing."""
        found = [header for header in self.header if header == name]
        found = found or [header for header in self.header if name_key(header) == name_key(name)]
        if len(found) > 1:
            raise InputError(f"{self.source} has {len(found)} columns named {name!r}. Rename one.")
        return found[0] if found else None

    def name(self, name: str) -> str:
        """As `find`, for a column that must be there."""
        if (found := self.find(name)) is None:
            listed = ", ".join(map(quoted, self.header[:30])) + ", …" * (len(self.header) > 30)
            if self.find(f"{name}_source") and (final := self.find(f"{name}_final")):
                listed += f". The scores of a merged file are in {final!r}"
            raise InputError(f"{self.source} has no column {name!r}. Its columns are {listed}.")
        return found

    def where(self, row: int) -> str:
        """Where a row stands in its file, such as "line 12 of answers.csv"."""
        return self.place.format(self.lines[row]) + self.source

    def column(self, name: str) -> list[Any]:
        """The cells as they are."""
        return self.cells[self.header.index(self.name(name))]

    def rows(self) -> Iterator[tuple[Any, ...]]:
        return zip(*self.cells, strict=True)

    def texts(self, name: str) -> list[str]:
        """The cells as text, exactly as written."""
        texts = [cell_text(cell) for cell in self.column(name)]
        for row, text in enumerate(texts):
            if len(text) > MAX_TEXT_CHARACTERS:
                limit = f"is over the limit of {MAX_TEXT_CHARACTERS:,} characters"
                raise self.fault(row, name, limit)
        return texts

    def labels(self, name: str) -> np.ndarray:
        """The cells as names of groups: trimmed, and with 1.0 the same as 1."""
        texts = self.texts(name)
        limit = label_limit(len(texts))
        for row in (row for row, text in enumerate(texts) if len(text) > limit):
            fault = f"is too long for the name of a question or group: over {limit:,} characters"
            raise self.fault(row, name, fault)
        labels = {text: label(text) for text in set(texts)}
        spellings: dict[str, str] = {}
        for spelt in sorted(set(labels.values())):
            if (first := spellings.setdefault(name_key(spelt).rstrip("."), spelt)) != spelt:
                both = f"{quoted(first)} and {quoted(spelt)}"
                logger.warning(f"Column {name!r} has both {both}. They count as different.")
                break
        return np.array([labels[text] for text in texts], dtype=str)

    def numbers(
        self, name: str, *, allow_missing: bool = False, allow_infinite: bool = False
    ) -> np.ndarray:
        """The cells as numbers.

        `allow_missing` is for scores: an empty cell or a dash is NaN, and `2.00 / 3` is 2.
        """
        cells = self._points(name) if allow_missing else self.column(name)
        marks: dict[bool, str | None] = {}
        known: dict[str, float] = {}
        values = np.empty(len(cells))
        for row, cell in enumerate(cells):
            if isinstance(cell, float) and math.isfinite(cell):
                values[row] = cell
                continue
            text = cell_text(cell)
            if PLAIN_NUMBER.fullmatch(text):
                values[row] = float(text)
                continue
            if allow_infinite and text.casefold() in ("inf", "-inf"):
                known[text] = float(text)
            if text not in known:
                found = readings(text)
                if len(set(found.values())) > 1:
                    if (comma := "," in text) not in marks:
                        marks[comma] = settle_mark(
                            text, cells, self.file_marks, semicolons=self.semicolons
                        )
                    if not (mark := marks[comma]):
                        either = " or ".join(f"{value:.12g}" for value in sorted(found.values()))
                        raise self.fault(row, name, f"could mean {either}. {_TWO_WAYS}")
                    found = {mark: found[mark]}
                known[text] = next(iter(found.values()), math.nan)
                if not (math.isfinite(known[text]) or (allow_missing and is_missing(text))):
                    raise self.fault(row, name, "is not a number")
            values[row] = known[text]
        return values

    def _points(self, name: str) -> list[Any]:
        """The cells, with each `2.00 / 3` cut to its points."""
        cells = self.column(name)
        texts = {cell for cell in cells if isinstance(cell, str)}
        points = {text: given for text in texts if (given := points_given(text))}
        if not points:
            return cells
        # Among plain numbers, 1/2 may be half a point.
        fractions = {text for text in points if re.fullmatch(r"\d+/\d+", text.strip())}
        if fractions and any(readings(cell_text(cell)) for cell in cells):
            row = next(i for i, c in enumerate(cells) if isinstance(c, str) and c in fractions)
            fault = "could be a fraction, or points out of a maximum. Write it as one number"
            raise self.fault(row, name, fault)
        return [points.get(cell, cell) if isinstance(cell, str) else cell for cell in cells]

    def fault(self, row: int, name: str, fault: str) -> InputError:
        """An error that names a cell's line, column and content."""
        text = cell_text(self.column(name)[row])
        cell = quoted(text) if text.strip() else "an empty cell"
        return InputError(f"In {self.where(row)}, column {self.name(name)!r}: {cell} {fault}.")

    def keeping(self, names: Iterable[str]) -> "Table":
        """This table, with those of `names` that it has among its inputs."""
        keys = set(map(name_key, names))
        return replace(self, inputs=self.inputs | {n for n in self.header if name_key(n) in keys})

    def check_new_names(self, names: Iterable[str], *, overwrite: bool) -> None:
        """Refuse to replace a column unasked, or an input column at all."""
        taken = [existing for name in names if (existing := self.find(name)) is not None]
        if inputs := [name for name in taken if name in self.inputs]:
            raise InputError(
                f"The column {inputs[0]!r} of {self.source} is an input, and a result of the same "
                "name would replace it. Give it another name, also in the table that you train on."
            )
        if taken and not overwrite:
            raise InputError(
                f"{self.source} already has a column {taken[0]!r}. "
                "Rename it, or give `overwrite=True` to replace it in the output."
            )

    def with_columns(self, columns: Mapping[str, Any], *, overwrite: bool = False) -> "Table":
        """This table with more columns at its end. NaN becomes an empty cell."""
        self.check_new_names(columns, overwrite=overwrite)
        header, cells, types = list(self.header), list(self.cells), list(self.types)
        for name, values in columns.items():
            if len(values) != len(self):
                raise ValueError(f"{name!r} has {len(values)} values for {len(self)} rows.")
            existing = self.find(name)
            known = _DTYPE_NAMES.get(values.dtype.kind) if isinstance(values, np.ndarray) else None
            plain = (value.item() if isinstance(value, np.generic) else value for value in values)
            column = [None if is_nan(c) else c for c in (values.tolist() if known else plain)]
            start = len(header) if existing is None else header.index(existing)
            at = slice(start, start + 1)
            header[at], cells[at] = [name], [column]
            types[at] = [known or column_type(map(cell_type, column))]
        return replace(self, header=header, cells=cells, types=types)

    def without(self, names: Collection[str]) -> "Table":
        """This table, less the columns with exactly these names."""
        kept = [index for index, name in enumerate(self.header) if name not in names]
        return replace(
            self,
            header=[self.header[index] for index in kept],
            cells=[self.cells[index] for index in kept],
            types=[self.types[index] for index in kept],
        )

    def take(self, rows: Any) -> "Table":
        """The rows that a mask, a slice or a list of positions picks."""
        picked = np.arange(len(self))[rows].tolist()
        cells = [[column[row] for row in picked] for column in self.cells]
        return replace(self, cells=cells, lines=[self.lines[row] for row in picked])


@dataclass(frozen=True, eq=False)
class TableFile:
    """A file that has been checked to its end, and can be read any number of times.

    Attributes:
        empty: Its columns, with no rows.
        left_out: The numbers of the rows that hold no data, such as a further header.
    """

    opened: OpenedFile
    empty: Table
    left_out: frozenset[int]

    def chunks(self, rows: int | None) -> Iterator[Table]:
        """`rows` at a time, or all at once. A file with no rows gives one empty table."""
        remaining = (row for row in self.opened.rows() if row[0] not in self.left_out)
        first = list(islice(remaining, _ROWS_THAT_SHOW_MARKS))
        if not first:
            yield self.empty
        marks = decimal_marks(cell for _, cells in first for cell in cells)
        from_the_top = chain(first, remaining)
        while chunk := list(islice(from_the_top, rows)):
            cells = [list(column) for column in zip(*(cells for _, cells in chunk), strict=True)]
            lines = [line for line, _ in chunk]
            yield replace(self.empty, cells=cells, lines=lines, file_marks=marks)


def read_table(path: str | PathLike[str], **options: Any) -> Table:
    """A whole file. The options are those of `open_table`."""
    (table,) = open_table(path, **options).chunks(None)
    return table


def open_table(
    path: str | PathLike[str],
    *,
    encoding: str = "utf-8",
    sheet: str | None = None,
    columns: Sequence[str] = (),
    answers: Sequence[str] | None = None,
) -> TableFile:
    """Check a file, and say which rows are left out because they hold no data.

    Args:
        columns: These must be in the file, and help to find its sheet and header.
        answers: The columns in which an export's label is a student's text. By default `columns`.
    """
    path = Path(path)
    if not path.is_file():
        raise InputError(
            f"{path} {'is not a regular file' if path.exists() else 'does not exist'}."
        )
    if path.suffix.lower() in UNREADABLE:
        raise InputError(f"{path}: {path.suffix} files cannot be read. Save it as .xlsx or .csv.")
    opened = format_of(path).read(path, encoding=encoding, sheet=sheet, columns=columns)
    if _is_guarded(path, opened.header):
        opened = _without_guards(opened)
    no_cells: list[list[Any]] = [[] for _ in opened.header]
    empty = Table(opened.header, no_cells, opened.types, [], str(path), opened.place)
    empty = replace(empty, semicolons=opened.semicolons, byte_order_mark=opened.byte_order_mark)
    inputs = frozenset(map(empty.name, columns))
    keys = set(map(name_key, columns if answers is None else answers))
    written_in = [position for position, name in enumerate(opened.header) if name_key(name) in keys]
    read = sorted(map(opened.header.index, inputs))
    left_out = rows_without_data(opened, read, written_in, str(path))
    return TableFile(opened, replace(empty, inputs=inputs), left_out)


def _is_guarded(path: Path, header: Sequence[str]) -> bool:
    if not is_own(header):
        return False
    record = read_run_record(path)
    return record.guarded if record else format_name(path) == "delimited"


def _without_guards(opened: OpenedFile) -> OpenedFile:
    return opened._replace(
        header=list(map(unguarded, opened.header)),
        rows=lambda: ((line, list(map(unguarded, cells))) for line, cells in opened.rows()),
    )
