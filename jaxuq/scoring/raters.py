"""Further raters' scores, and the consensus that a scorer learns from them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxuq.core import InputError
from jaxuq.scoring.answers import score_values
from jaxuq.tables.scores import ScaleBook, ScaleOf, check_on_scales

# With fewer answers in common, a rater's severity and agreement are mostly noise.
_LEAST_SHARED = 20


def read_raters(
    raters: Any, questions: np.ndarray, targets: Sequence[str], scales: Sequence[ScaleOf]
) -> np.ndarray:
    """`[row, target, rater]`, with NaN for a missing score. None gives no rater."""
    if raters is None:
        return np.empty((len(questions), len(targets), 0))
    shape = np.asarray(raters, object).shape
    if len(shape) not in (1, 2) or shape[0] != len(questions):
        raise InputError(f"There are {len(questions)} texts, but raters has the shape {shape}.")
    count = int(np.prod(shape[1:]))
    check_rater_count(count, len(targets))
    names = [f"rater {number + 2}" for number in range(count)]
    values = score_values(raters, questions, names, list(scales) * (count // len(targets)))
    return values.reshape(len(questions), len(targets), -1)


def check_rater_count(raters: int, targets: int) -> None:
    if targets > 1 and raters not in (0, targets):
        raise InputError("With several targets, give one rater for each, in the same order.")


def check_raters_on_scales(
    raters: np.ndarray, questions: np.ndarray, targets: Sequence[str], scales: ScaleBook
) -> None:
    for rater in np.moveaxis(raters, -1, 0):
        try:
            check_on_scales(rater, questions, targets, scales)
        except InputError as error:
            raise InputError(
                f"{error} It is a further rater's, who must use the target's scale. If that has "
                "more levels than the target shows, give the scale."
            ) from None


def consensus(
    scores: np.ndarray,
    raters: np.ndarray,
    questions: np.ndarray,
    scales: ScaleBook,
    rows: np.ndarray,
) -> np.ndarray:
    """`[row, target]`: for `rows`, a weighted mean of all who scored; elsewhere the `scores`.

    The target stays the reference. Each rater is first moved to its mean and spread, so a harsh
    one lowers nothing, and counts by the square of their correlation, so a careless one does
    no harm.
    """
    agreed = scores.copy()
    for question, of_question in scales.items() if raters.size else ():
        own = rows[questions[rows] == question]
        for target, scale in enumerate(of_question):
            first = scores[own, target]
            total, weights = np.nan_to_num(first), 1.0 - np.isnan(first)
            for rater in raters[own, target].T:
                equated, weight = _equated(rater, first)
                total += weight * np.nan_to_num(equated)
                weights += weight * ~np.isnan(rater)
            mean = total / np.where(weights > 0, weights, np.nan)
            agreed[own, target] = mean.clip(scale.low, scale.high)
    return agreed


def _equated(rater: np.ndarray, first: np.ndarray) -> tuple[np.ndarray, float]:
    """The rater's scores with the mean and the spread of the `first`, and their weight."""
    both = ~np.isnan(rater + first)
    theirs, ours = rater[both], first[both]
    if both.sum() < _LEAST_SHARED or not np.ptp(ours):
        return rater, 1.0
    if not np.ptp(theirs):
        return rater, 0.0
    equated = ours.mean() + (rater - theirs.mean()) * ours.std() / theirs.std()
    return equated, max(np.corrcoef(theirs, ours)[0, 1], 0.0) ** 2
