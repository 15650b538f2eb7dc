"""The one way to write a table. The file's name chooses the format."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxuq.core import InputError, atomic_file
from jaxuq.tables.cells import cell_text
from jaxuq.tables.formats.opened_file import FORMATS, Choices, format_of
from jaxuq.tables.replacing import check_output_path
from jaxuq.tables.tables import Table


def check_table_path(path: str | Path, *, overwrite: bool, keeps_marks: bool = False) -> None:
    """Refuse, before any long work, a path that a table cannot be written to."""
    if Path(path).suffix.lower() not in FORMATS:
        raise InputError(f"{path} should end in .csv, .tsv, .xlsx, .jsonl or .parquet.")
    check_output_path(Path(path), overwrite=overwrite, keeps_marks=keeps_marks)


def write_table(
    path: str | Path,
    table: Table,
    *,
    overwrite: bool,
    keeps_marks: bool = False,
    for_excel: bool = False,
    choices: Choices | None = None,
) -> None:
    """Write a whole table.

    Without a byte-order mark Excel takes UTF-8 for the local code page, so `for_excel` adds one to
    a text file that is not ASCII. In a workbook, cells with `choices` accept no other value.
    """
    texts = (cell_text(cell) for column in [table.header, *table.cells] for cell in column)
    marked = table.byte_order_mark or (for_excel and not all(map(str.isascii, texts)))
    with table_writer(
        path, overwrite=overwrite, keeps_marks=keeps_marks, marked=marked, choices=choices
    ) as write:
        write(table)


@contextmanager
def table_writer(
    path: str | Path,
    *,
    overwrite: bool,
    keeps_marks: bool = False,
    marked: bool = False,
    choices: Choices | None = None,
) -> Iterator[Callable[[Table], None]]:
    """Yield a function that appends a table's rows. The file appears when the block ends well."""
    check_table_path(path, overwrite=overwrite, keeps_marks=keeps_marks)
    path = Path(path)
    kind = FORMATS[path.suffix.lower()]
    options: dict[str, Any] = {"delimited": {"marked": marked}, "workbook": {"choices": choices}}
    keyed = kind in ("json_lines", "parquet")
    header: list[str] = []

    with (
        atomic_file(path, overwrite=overwrite) as draft,
        format_of(path).writer(draft, **options.get(kind, {})) as write_rows,
    ):

        def write(table: Table) -> None:
            if header and table.header != header:
                raise ValueError("Every chunk of a table needs the same columns.")
            header[:] = table.header
            if keyed and len(set(header)) < len(header):
                name, count = Counter(header).most_common(1)[0]
                raise InputError(
                    f"{table.source} has {count} columns named {name!r}, which {path} cannot "
                    "hold. Rename them, or write a CSV file."
                )
            write_rows(header, table.types, zip(*table.cells, strict=True))

        yield write
