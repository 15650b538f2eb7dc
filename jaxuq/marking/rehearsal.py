"""Known scores in the marker's place, to see what `jaxuq mark` would have cost."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxuq.marking.choosing import first_round, next_round
from jaxuq.marking.commands import advance, status
from jaxuq.marking.opinion import form_opinion
from jaxuq.marking.rounds import UNMARKED, Progress
from jaxuq.marking.similarity import Group
from jaxuq.marking.standing import Status
from jaxuq.scoring.review.keys import KEY, Key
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


def play(
    progress: Progress,
    groups: list[Group],
    model: Callable[[np.ndarray], np.ndarray],
    truth: np.ndarray,
    generator: np.random.Generator,
) -> tuple[Progress, np.ndarray]:
    """All rounds on arrays, with no files. Returns how they ended, and each answer's final level.

    `model` goes from the marks so far to `[answer, level]` chances.
    """
    while progress.most_wrong() > progress.allowed:
        opinion = form_opinion(progress, model(progress.marks))
        if progress.rounds:
            new = next_round(progress, groups, opinion, generator)
        else:
            new = first_round(progress, groups, opinion)
        marks = progress.marks.copy()
        marks[new.asked] = truth[new.asked]
        progress = replace(progress.with_round(new, opinion.scores), marks=marks)
    scores = form_opinion(progress, model(progress.marks)).scores
    return progress, np.where(progress.marks == UNMARKED, scores, truth)
