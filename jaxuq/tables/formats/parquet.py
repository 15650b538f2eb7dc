"""Parquet."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from jaxuq.core import InputError
from jaxuq.tables.cells import cell_text
from jaxuq.tables.formats.opened_file import Choices, OpenedFile
from jaxuq.tables.tables import Table


def read(path: Path, *, encoding: str, sheet: str | None, columns: Sequence[str]) -> OpenedFile:
    with _opened(path) as file:
        schema = file.schema_arrow
    return OpenedFile(schema.names, schema.types, lambda: enumerate(_rows(path), 1), "row {} of ")


def _rows(path: Path) -> Iterator[Sequence[Any]]:
    with _opened(path) as file:
        for batch in file.iter_batches(batch_size=1024, use_threads=False):
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        # With a buffer, a large row group is read piece by piece.
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeError):
        raise InputError(f"{path} is damaged, or is not a Parquet file.") from None


def write(path: Path, chunks: Iterator[Table], choices: Choices | None) -> None:
    first = next(chunks)
    types = [pa.type_for_alias(t) if isinstance(t, str) else t for t in first.types]
    schema = pa.schema(zip(first.header, types, strict=True))
    with pq.ParquetWriter(path, schema) as file:
        for chunk in filter(len, chain([first], chunks)):
            arrays = list(map(_array, chunk.cells, types))
            file.write_table(pa.Table.from_arrays(arrays, schema=schema))


def _array(cells: Sequence[Any], arrow_type: pa.DataType) -> pa.Array:
    if arrow_type == pa.string():
        cells = [None if cell is None else cell_text(cell) for cell in cells]
    return pa.array(cells, arrow_type)
