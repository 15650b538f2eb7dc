"""A table whose cells stay as the file had them, and the one way to read it."""

import logging
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from jaxuq.core.errors import InputError
from jaxuq.data.cells import MAX_TEXT_CHARACTERS, cell_text, cell_type, column_type, is_nan
from jaxuq.data.formats.suffixes import UNREADABLE, format_of
from jaxuq.data.header import name_key
from jaxuq.data.numerals import MISSING, decimal_marks, readings, settle_mark
from jaxuq.data.terminal import quoted

logger = logging.getLogger(__name__)

_TOTALS = ("total", "totals", "grand_total", "sum", "average", "mean", "合計", "平均")
_DTYPE_NAMES = {"f": "double", "i": "int64", "u": "int64", "b": "bool"}
_ROWS_THAT_SHOW_MARKS = 200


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

    @classmethod
    def from_columns(cls, columns: Mapping[str, Any]) -> "Table":
        """A table of lists or arrays, by name."""
        count = len(next(iter(columns.values()), ()))
        return cls([], [], [], list(range(1, count + 1))).with_columns(columns)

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
            raise InputError(f"{self.source} has no column {name!r}. Its columns are {listed}.")
        return found

    def where(self, row: int) -> str:
        """Where a row stands in its file, such as "line 12 of answers.csv"."""
        return self.place.format(self.lines[row]) + self.source

    def column(self, name: str) -> list[Any]:
        """The cells as they are."""
        return self.cells[self.header.index(self.name(name))]

    def texts(self, name: str) -> list[str]:
        """The cells as text, exactly as written."""
        texts = [cell_text(cell) for cell in self.column(name)]
        for row, text in enumerate(texts):
            if len(text) > MAX_TEXT_CHARACTERS:
                limit = f"is over the limit of {MAX_TEXT_CHARACTERS:,} characters"
                raise self._fault(row, name, limit)
        return texts

    def labels(self, name: str) -> np.ndarray:
        """The cells as names of groups: trimmed, and with 1.0 the same as 1."""
        texts = self.texts(name)
        labels = {
            text: re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFC", text.strip()))
            for text in set(texts)
        }
        spellings: dict[str, str] = {}
        for label in sorted(set(labels.values())):
            if (first := spellings.setdefault(name_key(label).rstrip("."), label)) != label:
                both = f"{quoted(first)} and {quoted(label)}"
                logger.warning(f"Column {name!r} has both {both}. They count as different.")
                break
        return np.array([labels[text] for text in texts], dtype=str)

    def numbers(
        self, name: str, *, allow_missing: bool = False, allow_infinite: bool = False
    ) -> np.ndarray:
        """The cells as numbers, with NaN for an empty one where that is allowed."""
        cells = self.column(name)
        column_marks = None
        known: dict[str, float] = {}
        values = np.empty(len(cells))
        for row, cell in enumerate(cells):
            if isinstance(cell, float) and math.isfinite(cell):
                values[row] = cell
                continue
            text = cell_text(cell)
            if allow_infinite and text.casefold() in ("inf", "-inf"):
                known[text] = float(text)
            if text not in known:
                found = readings(text)
                if len(set(found.values())) > 1:
                    column_marks = decimal_marks(cells) if column_marks is None else column_marks
                    if not (mark := settle_mark(text, column_marks, self.file_marks)):
                        either = " or ".join(f"{value:.12g}" for value in sorted(found.values()))
                        advice = "Write the column with decimal points and no thousands marks"
                        raise self._fault(row, name, f"could mean {either}. {advice}")
                    found = {mark: found[mark]}
                known[text] = next(iter(found.values()), math.nan)
                missing = allow_missing and text.strip().casefold() in MISSING
                if not (math.isfinite(known[text]) or missing):
                    raise self._fault(row, name, "is not a number")
            values[row] = known[text]
        return values

    def _fault(self, row: int, name: str, fault: str) -> InputError:
        text = cell_text(self.column(name)[row])
        cell = quoted(text) if text.strip() else "an empty cell"
        return InputError(f"In {self.where(row)}, column {self.name(name)!r}: {cell} {fault}.")

    def with_columns(self, columns: Mapping[str, Any], *, overwrite: bool = False) -> "Table":
        """This table with more columns at its end. NaN becomes an empty cell."""
        header, cells, types = list(self.header), list(self.cells), list(self.types)
        for name, values in columns.items():
            if len(values) != len(self):
                raise ValueError(f"{name!r} has {len(values)} values for {len(self)} rows.")
            existing = self.find(name)
            if existing is not None and not overwrite:
                raise InputError(
                    f"{self.source} already has a column {existing!r}. "
                    "Rename it, or give --overwrite to replace it in the output."
                )
            plain = (value.item() if isinstance(value, np.generic) else value for value in values)
            column = [None if is_nan(cell) else cell for cell in plain]
            known = _DTYPE_NAMES.get(values.dtype.kind) if isinstance(values, np.ndarray) else None
            start = len(header) if existing is None else header.index(existing)
            at = slice(start, start + 1)
            header[at], cells[at] = [name], [column]
            types[at] = [known or column_type(map(cell_type, column))]
        return replace(self, header=header, cells=cells, types=types)

    def take(self, rows: Any) -> "Table":
        """The rows that a mask, a slice or a list of positions picks."""
        picked = np.arange(len(self))[rows].tolist()
        cells = [[column[row] for row in picked] for column in self.cells]
        return replace(self, cells=cells, lines=[self.lines[row] for row in picked])


def read_table(
    path: str | Path,
    *,
    encoding: str = "utf-8",
    sheet: str | None = None,
    columns: Sequence[str] = (),
) -> Table:
    """A whole file. `columns` must be in it, and help to find its sheet and header."""
    (table,) = read_chunks(path, rows=None, encoding=encoding, sheet=sheet, columns=columns)
    return table


def read_chunks(
    path: str | Path,
    *,
    rows: int | None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    columns: Sequence[str] = (),
) -> Iterator[Table]:
    """A file, `rows` at a time. One with a header and no rows gives one empty table."""
    path = Path(path)
    if not path.is_file():
        raise InputError(
            f"{path} {'is not a regular file' if path.exists() else 'does not exist'}."
        )
    if path.suffix.lower() in UNREADABLE:
        raise InputError(f"{path}: {path.suffix} files cannot be read. Save it as .xlsx or .csv.")
    grid = format_of(path).read(path, encoding=encoding, sheet=sheet, columns=columns)
    empty = Table(grid.header, [[] for _ in grid.header], grid.types, [], str(path), grid.place)
    for name in columns:
        empty.name(name)

    remaining = iter(grid.rows)
    first = list(islice(remaining, _ROWS_THAT_SHOW_MARKS))
    if not first:
        yield empty
        return
    marks = decimal_marks(cell for _, cells in first for cell in cells)
    remaining = chain(first, remaining)
    while chunk := list(islice(remaining, rows)):
        line, last = chunk[-1]
        cells = [list(column) for column in zip(*(cells for _, cells in chunk), strict=True)]
        yield replace(empty, cells=cells, lines=[line for line, _ in chunk], file_marks=marks)
    # A spreadsheet's closing row of sums has a label, and gaps where the text was.
    texts = [cell_text(cell).strip() for cell in last]
    if "" in texts and name_key(next(filter(None, texts), "")).rstrip(":") in _TOTALS:
        where = f"{grid.place.format(line).capitalize()}{path}"
        logger.warning(f"{where} looks like a row of totals. Delete it, or it counts as data.")
