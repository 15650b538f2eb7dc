"""Known scores in the marker's place, to see what `jaxuq mark` would have cost."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxuq.marking.commands import advance, status
from jaxuq.marking.state import Status
from jaxuq.scoring.review.predictions import KEY, Key
from jaxuq.tables.tables import read_table
from jaxuq.tables.writing import write_table


def fill_in(queue: Path, target: str, scores: Sequence[Any]) -> None:
    """Write into a workbook the `scores` of its rows, which are counted in the whole exam."""
    table = read_table(queue, columns=[KEY, target])
    marks = [scores[key.row] for key in filter(None, map(Key.parse, table.texts(KEY)))]
    table = replace(table, inputs=frozenset()).with_columns({target: marks}, overwrite=True)
    write_table(queue, table, overwrite=True)


def rehearse(folder: Path, target: str, scores: Sequence[Any]) -> Iterator[Status]:
    """The status before each round, and at the end."""
    yield (current := status(folder))
    while not current.done:
        for queue in current.queues:
            fill_in(queue, target, scores)
        yield (current := advance(folder))
