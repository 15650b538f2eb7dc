"""The benchmark's results in a terminal."""

from collections.abc import Mapping

from jaxuq.bench.results import Record, in_todays_schema
from jaxuq.bench.tables import Table, comparison_tables, describe, result_tables
from jaxuq.tables.wording import printable

_KEY = [
    "spread: the range of the repeats. scaling: speed a device, against the fewest devices.",
    "matmul, memory: the share of the devices' own rates that does needed work.",
]


def as_text(sweep: Record) -> str:
    sweep = in_todays_schema(sweep)
    return _joined([describe(sweep), *map(_table_lines, result_tables(sweep)), _KEY])


def comparison_text(sweeps: Mapping[str, Record]) -> str:
    devices = []
    for name, sweep in sweeps.items():
        devices += [name, *(f"  {line}" for line in describe(sweep))]
    return _joined([devices, *map(_table_lines, comparison_tables(sweeps))])


def _table_lines(table: Table) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths)).rstrip() for row in rows]
    return [table.title, *lines, *table.notes]


def _joined(paragraphs: list[list[str]]) -> str:
    return "\n\n".join("\n".join(map(printable, lines)) for lines in paragraphs)
