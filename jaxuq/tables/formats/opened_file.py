"""What passes between a file format and a table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

# A row's number in the file, and one cell a column.
Row = tuple[int, Sequence[Any]]
# By column, the values that each row's cell accepts.
Choices = Mapping[str, Sequence[tuple[Any, ...]]]
# Takes a chunk's header, column types and rows.
WriteRows = Callable[[list[str], list[Any], Iterable[Sequence[Any]]], None]


class OpenedFile(NamedTuple):
    """A file whose header has been found.

    Attributes:
        header: The columns' names.
        types: For each column, an Arrow type or the name of one, true of the whole file.
        rows: Each call reads the rows below the header afresh.
        place: How a message names a row: "line {} of ".
        semicolons: Whether they part the cells, as where numbers have a decimal comma.
    """

    header: list[str]
    types: list[Any]
    rows: Callable[[], Iterable[Row]]
    place: str = "line {} of "
    semicolons: bool = False
