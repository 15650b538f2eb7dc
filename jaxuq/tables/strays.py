"""Scores that alone would make an inferred scale much wider or finer: codes, totals and means."""

from collections.abc import Sequence
from itertools import filterfalse

import numpy as np

from jaxuq.core import InputError, Scale
from jaxuq.tables.scores import ScaleOf
from jaxuq.tables.tables import Table
from jaxuq.tables.wording import listed

# A gap of fewer of the other scores' steps is only a few levels that nobody got.
_LEAST_EMPTY_STEPS = 5
_PARTS_OF_A_POINT = (1, 2, 3, 4, 10)


def check_targets(
    table: Table,
    names: Sequence[str],
    scores: np.ndarray,
    questions: np.ndarray,
    given: Sequence[ScaleOf],
) -> None:
    """`scores` has a column for each target, and then any further raters' in the same order."""
    for target, scale_of in enumerate(given):
        own = slice(target, None, len(given))
        check_strays(table, names[own], scores[:, own], questions, scale_of)


def check_strays(
    table: Table,
    names: Sequence[str],
    scores: np.ndarray,
    questions: np.ndarray,
    given: ScaleOf = lambda question: None,
    advice: str = "",
) -> None:
    """`scores` is `[row, name]`, all of one target. Questions with a `given` scale are skipped."""
    strays, in_whole = np.zeros(scores.shape, bool), stray_scores(scores)
    for question in filterfalse(given, set(questions.tolist())):
        rows = questions == question
        strays[rows], scored = stray_scores(scores[rows]), ~np.isnan(scores[rows])
        # Such a question shows no scale of its own, and may be a row of totals.
        if _rows(scored) < 3 or len(np.unique(scores[rows][scored])) < 2:
            strays[rows] |= in_whole[rows]
    if not strays.any():
        return
    lines = [table.lines[row] for row in np.flatnonzero(strays.any(axis=1))]
    columns = [repr(name) for name in dict.fromkeys(np.array(names)[strays.any(axis=0)].tolist())]
    values = [f"{value:g}" for value in dict.fromkeys(scores[strays].tolist())]
    raise InputError(
        f"In {table.place.format(listed(lines, most=30))}{table.source}, column {listed(columns)}: "
        f"{listed(values)} would alone make the scale much wider or finer than the other scores "
        "show. Empty a cell that stands for no score, and remove a row of totals or means. If "
        f"these are real scores, give `scale` as MIN:MAX:STEP.{advice}"
    )


def stray_scores(scores: np.ndarray) -> np.ndarray:
    """Which of `[row, column]` scores stand apart from the others. NaN never does.

    >>> stray_scores(np.array([[0], [3], [-99], [1], [2], [1], [1.4], [2]])).ravel().nonzero()
    (array([2, 6]),)
    """
    far = np.zeros(scores.shape, bool)
    while (found := _far(np.where(far, np.nan, scores))).any():
        far |= found
    return far | _between_levels(np.where(far, np.nan, scores))


def _far(scores: np.ndarray) -> np.ndarray:
    """The scores beyond a wide gap. Zero is on every scale, so a gap down to it is none."""
    seen = np.union1d(scores[~np.isnan(scores)], [0])
    lows, highs = seen[:-1], seen[1:]
    ranges = np.where(highs <= 0, seen[-1] - highs, lows - seen[0])  # On zero's side of each gap.
    for gap in np.flatnonzero((ranges > 0) & (highs - lows >= ranges / 2)):
        low, high = lows[gap], highs[gap]
        others = seen[seen >= high] if high <= 0 else seen[seen <= low]
        steps = (high - low) / np.diff(others).min()
        # A penalty just below zero, such as -0.5, need not be a whole step.
        if steps < _LEAST_EMPTY_STEPS and (high == 0 or np.isclose(steps, round(steps))):
            continue
        far = scores <= low if high <= 0 else scores >= high
        share = (_rows(far) - 1) / _rows(~np.isnan(scores))
        # One score must lie twice the others' range away, and a tenth of the rows four times.
        # Where the others end at zero, less will do for those below.
        if share < 0.5 and (high == 0 or high - low >= max(2, 40 * share) * ranges[gap]):
            return far
    return np.zeros(scores.shape, bool)


def _between_levels(scores: np.ndarray) -> np.ndarray:
    """The few scores that are no multiples of a step that the rest share."""
    rows = _rows(~np.isnan(scores))
    for parts in _PARTS_OF_A_POINT:
        # Thirds come rounded.
        between = np.abs(scores - np.rint(scores * parts) / parts) > (0.007 if parts == 3 else 1e-6)
        if 0 < _rows(between) <= min(3, rows // 5):
            # Markers do give thirds and quarters, but hardly just one among many whole points.
            lone = parts == _rows(between) == 1 and rows >= 10 and np.nanmax(scores) >= 2
            if _step(scores[between]) * parts * (3 if lone else 5) < 1.001:
                return between & (scores % 0.5 != 0)
    return np.zeros(scores.shape, bool)


def _step(scores: np.ndarray) -> float:
    """The largest part of a point that has these among its multiples, or 0."""
    try:
        return Scale.infer([0, 1, *scores % 1]).step
    except InputError:
        return 0.0


def _rows(cells: np.ndarray) -> int:
    return int(cells.any(axis=1).sum())
