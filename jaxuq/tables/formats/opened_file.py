"""Which format a file has, what passes between it and a table, and what the text formats share."""

import codecs
import importlib
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, NamedTuple, TypeVar

from jaxuq.core import InputError

# A row's number in the file, and one cell a column.
Row = tuple[int, Sequence[Any]]
# By column, the values that each row's cell accepts.
Choices = Mapping[str, Sequence[tuple[Any, ...]]]
Item = TypeVar("Item")

# Rows in one block of a `Spool`.
BLOCK_ROWS = 128
_SPOOLED_FROM_BYTES = 2**20
FORMATS = {
    ".csv": "delimited",
    ".tsv": "delimited",
    ".txt": "delimited",
    ".xlsx": "workbook",
    ".jsonl": "json_lines",
    ".ndjson": "json_lines",
    ".parquet": "parquet",
}
_ONLY_READ = {".xlsm": "workbook", ".json": "json_lines", ".pq": "parquet"}
UNREADABLE = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".gz", ".pdf", ".docx")


class OpenedFile(NamedTuple):
    """A file whose header has been found.

    Attributes:
        header: The columns' names.
        types: For each column, an Arrow type or the name of one, true of the whole file.
        rows: Those below the header. Each call starts from the first.
        place: How a message names a row: "line {} of ".
        semicolons: Whether they part the cells, as where numbers have a decimal comma.
        byte_order_mark: Whether a UTF-8 copy needs one, for Excel to show it as it showed this.
    """

    header: list[str]
    types: list[Any]
    rows: Callable[[], Iterable[Row]]
    place: str = "line {} of "
    semicolons: bool = False
    byte_order_mark: bool = False


class Spool(Generic[Item]):
    """Items that can be gone through many times, and that wait in a nameless file if large."""

    def __init__(self, items: Iterable[Item], at_once: int = 1) -> None:
        self._file = tempfile.SpooledTemporaryFile(_SPOOLED_FROM_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places, remaining = [], iter(items)
        while block := list(islice(remaining, at_once)):
            self._places.append(self._file.tell())
            pickle.dump(block, self._file)

    def __iter__(self) -> Iterator[Item]:
        for place in self._places:
            self._file.seek(place)
            yield from pickle.load(self._file)


def text_lines(path: Path, encoding: str) -> Iterator[str]:
    """Each line with its ending, and without a byte-order mark."""
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        with path.open(encoding=codec, newline="") as file:
            yield from file
    except LookupError:
        raise InputError(f"`encoding={encoding!r}` is not a known text encoding.") from None
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding} text. Name its encoding with `encoding`, such as cp1252 "
            "(Western Windows), cp932 (Japanese) or utf-16, or save it as UTF-8."
        ) from None


def format_name(path: Path) -> str:
    return (FORMATS | _ONLY_READ).get(path.suffix.lower(), "delimited")


def format_of(path: Path) -> ModuleType:
    """Imported on demand, so that a CSV file does not wait for openpyxl and pyarrow."""
    return importlib.import_module(f"jaxuq.tables.formats.{format_name(path)}")
