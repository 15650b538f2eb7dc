"""The one way to write a table. The file's name chooses the format."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxuq.core import InputError, atomic_file, check_writable
from jaxuq.tables.cells import cell_text, readings
from jaxuq.tables.formats.opened_file import FORMATS, Choices, format_of
from jaxuq.tables.tables import Table


def check_table_path(path: str | Path, *, overwrite: bool) -> None:
    """Refuse, before any long work, a path that a table cannot be written to."""
    if Path(path).suffix.lower() not in FORMATS:
        raise InputError(f"{path} should end in .csv, .tsv, .xlsx, .jsonl or .parquet.")
    check_writable(path, overwrite=overwrite)


def write_table(
    path: str | Path,
    table: Table,
    *,
    overwrite: bool,
    spreadsheet_safe: bool = False,
    choices: Choices | None = None,
) -> None:
    """Write a whole table.

    `spreadsheet_safe` prepares a CSV or TSV file for opening in a spreadsheet: text that would
    run as a formula gets an apostrophe before it. A workbook is always safe. In a workbook,
    cells with `choices` accept no other value.
    """
    kind = FORMATS.get(Path(path).suffix.lower())
    options: dict[str, Any] = {"choices": choices} if kind == "workbook" else {}
    if spreadsheet_safe and kind == "delimited":
        header, *cells = ([*map(_defused, column)] for column in [table.header, *table.cells])
        table = replace(table, header=header, cells=cells)
        # Without a byte-order mark, Excel takes UTF-8 for the local code page.
        texts = (cell_text(cell) for column in [header, *cells] for cell in column)
        options["marked"] = not all(map(str.isascii, texts))
    with table_writer(path, overwrite=overwrite, **options) as write:
        write(table)


@contextmanager
def table_writer(
    path: str | Path, *, overwrite: bool, **options: Any
) -> Iterator[Callable[[Table], None]]:
    """Yield a function that appends a table's rows. The file appears when the block ends well."""
    check_table_path(path, overwrite=overwrite)
    path = Path(path)
    keyed = FORMATS[path.suffix.lower()] in ("json_lines", "parquet")
    header: list[str] = []

    with (
        atomic_file(path, overwrite=overwrite) as draft,
        format_of(path).writer(draft, **options) as write_rows,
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


def _defused(cell: Any) -> Any:
    if not isinstance(cell, str) or readings(cell):
        return cell
    live = cell.lstrip().startswith(tuple("=+-@＝＋－＠")) or cell.startswith(("\t", "\r"))
    return "'" + cell if live else cell
