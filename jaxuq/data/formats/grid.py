"""What passes between a file format and a table."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

# Takes a chunk's header, column types and rows.
WriteRows = Callable[[list[str], list[Any], Iterable[Sequence[Any]]], None]


class Grid(NamedTuple):
    """An opened file.

    Attributes:
        header: The columns' names.
        types: For each column, an Arrow type or the name of one, true of the whole file.
        rows: Each row's number in the file, and one cell a column. Read as it is iterated.
        place: How a message names a row: "line {} of ".
    """

    header: list[str]
    types: list[Any]
    rows: Iterable[tuple[int, Sequence[Any]]]
    place: str = "line {} of "
