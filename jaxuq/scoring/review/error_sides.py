"""Which way wrong scores go. A rate of errors alone hides that nearly all may favour one side."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxuq.tables.wording import printable

_MOST_QUESTIONS = 10


class Sides(NamedTuple):
    """Of `scores` machine scores, how many were above the person's and how many below."""

    too_high: int
    too_low: int
    scores: int

    @property
    def wrong(self) -> int:
        return self.too_high + self.too_low

    def __str__(self) -> str:
        return f"{self.too_high:,} too high and {self.too_low:,} too low"


def count_sides(errors: np.ndarray) -> Sides:
    """`errors` are the machine's scores less the person's, with NaN where one is missing.

    >>> str(count_sides(np.array([1, 2, 0, -1, np.nan])))
    '2 too high and 1 too low'
    """
    known = errors[~np.isnan(errors)]
    return Sides(int((known > 1e-6).sum()), int((known < -1e-6).sum()), len(known))


def add_sides(parts: Sequence[Sides]) -> Sides:
    return Sides(*map(sum, zip(*parts, strict=True)))


def question_lines(by_question: dict[str, Sides]) -> list[str]:
    """A line for each of the questions with the most wrong scores."""
    faulty = [(name, sides) for name, sides in by_question.items() if sides.wrong]
    faulty.sort(key=lambda pair: -pair[1].wrong)
    lines = [
        f"  Question {printable(name[:60]) or '(blank)'}: {sides}, of {sides.scores:,}"
        for name, sides in faulty[:_MOST_QUESTIONS]
    ]
    if rest := [sides for _, sides in faulty[_MOST_QUESTIONS:]]:
        together = add_sides(rest)
        lines.append(f"  {len(rest):,} more: {together}, of {together.scores:,}")
    return lines
