"""How well two sets of scores agree. Rows with NaN are left out."""

import numpy as np
from numpy.typing import ArrayLike

from jaxuq.core.errors import InputError
from jaxuq.core.scale import Scale
from jaxuq.metrics.undefined import NO_ROWS, Undefined, average, check_true_or_false, complete_rows

_ALL_ALIKE = Undefined("both sides gave every row the same score")
_NO_SPREAD = Undefined("one side gave every row the same score")


def rmse(human: ArrayLike, machine: ArrayLike) -> float:
    human, machine = complete_rows(human, machine)
    return average((human - machine) ** 2) ** 0.5 if human.size else NO_ROWS


def pearson(human: ArrayLike, machine: ArrayLike) -> float:
    human, machine = complete_rows(human, machine)
    if not human.size:
        return NO_ROWS
    if not (np.ptp(human) and np.ptp(machine)):
        return _NO_SPREAD
    return float(np.corrcoef(human, machine)[0, 1])


def qwk(human: ArrayLike, machine: ArrayLike, scale: Scale | None = None) -> float:
    """Quadratic weighted kappa, of scores rounded to `scale`, or as they are without one.

    >>> round(qwk([0, 1, 3, 3], [0, 3, 1, 3], Scale(0, 3)) * 27, 9)
    11.0
    """
    human, machine = _levels(human, machine, scale) if scale else complete_rows(human, machine)
    if not human.size:
        return NO_ROWS
    if not np.ptp([human, machine]):
        return _ALL_ALIKE
    # The moment form: no table of levels, so a level that nobody gave still keeps its distance.
    by_chance = human.var() + machine.var() + (human.mean() - machine.mean()) ** 2
    return float(1 - np.mean((human - machine) ** 2) / by_chance)


def confusion(human: ArrayLike, machine: ArrayLike, scale: Scale) -> np.ndarray:
    """Counts, as `[human level, machine level]`."""
    counts = np.zeros((scale.count, scale.count), int)
    np.add.at(counts, _levels(human, machine, scale), 1)
    return counts


def kappa(human: ArrayLike, machine: ArrayLike, scale: Scale) -> float:
    """Cohen's kappa, unweighted."""
    counts = confusion(human, machine, scale)
    if not (total := counts.sum()):
        return NO_ROWS
    by_chance = counts.sum(axis=0) @ counts.sum(axis=1) / total
    if by_chance == total:
        return _ALL_ALIKE
    return float(counts.trace() - by_chance) / (total - by_chance)


def agreement_rate(human: ArrayLike, machine: ArrayLike, scale: Scale, *, within: int = 0) -> float:
    """The share of rows whose levels are at most `within` steps apart."""
    return average(np.abs(np.subtract(*_levels(human, machine, scale))) <= within)


def _levels(human: ArrayLike, machine: ArrayLike, scale: Scale) -> tuple[np.ndarray, np.ndarray]:
    """The nearest levels' numbers. A prediction may overshoot the scale, but a mark cannot."""
    human, machine = complete_rows(human, machine)
    for score in human[np.abs(human - scale.snap(human)) > 0.51 * scale.step][:1]:
        raise InputError(f"The human score {score:g} is not on the scale {scale.described}.")
    return scale.index(human), scale.index(machine)


def smd(human: ArrayLike, machine: ArrayLike, *, pooled: bool = False) -> float:
    """The standardised mean difference: in the human's SD, or `pooled` for two raters."""
    human, machine = complete_rows(human, machine)
    if not human.size:
        return NO_ROWS
    if not (np.ptp(human) or (pooled and np.ptp(machine))):
        return Undefined("the human scores are all the same")
    variance = (human.var(ddof=1) + machine.var(ddof=1)) / 2 if pooled else human.var(ddof=1)
    return float((machine.mean() - human.mean()) / variance**0.5)


def dsm(human: ArrayLike, machine: ArrayLike, in_group: ArrayLike) -> float:
    """The difference in a group's mean z-scores, each side standardised over all rows."""
    human, machine, in_group = complete_rows(human, machine, in_group)
    check_true_or_false("in_group", in_group)
    if not in_group.any():
        return NO_ROWS
    if not (np.ptp(human) and np.ptp(machine)):
        return _NO_SPREAD
    human_z, machine_z = ((side - side.mean()) / side.std(ddof=1) for side in (human, machine))
    return average((machine_z - human_z)[in_group > 0])


def prmse(ratings: ArrayLike, machine: ArrayLike) -> float:
    """The share of the true scores' variance that the machine explains, with rater noise removed.

    `ratings` is `[row, rater]`, NaN where a rater gave none. This is the proportional reduction
    in mean squared error of Loukina et al. (2020).
    """
    ratings, machine = np.asarray(ratings, float), np.asarray(machine, float)
    if ratings.ndim != 2 or ratings.shape[:1] != machine.shape:
        raise ValueError(f"Give [row, rater] and [row], not {ratings.shape} and {machine.shape}.")
    counts = np.sum(~np.isnan(ratings), axis=1)
    usable = (counts > 0) & ~np.isnan(machine)
    ratings, machine, counts = ratings[usable], machine[usable], counts[usable]
    rows, total = len(counts), counts.sum()
    if total == rows:
        return Undefined("no row has two human scores")
    means = np.nanmean(ratings, axis=1)
    noise = np.nansum((ratings - means[:, None]) ** 2) / (total - rows)
    between = counts @ (means - np.nanmean(ratings)) ** 2 - (rows - 1) * noise
    if not np.ptp(means) or between <= 0:
        return Undefined("the human scores vary no more than the raters' noise")
    true_variance = between / (total - counts @ counts / total)
    true_error = (counts @ (means - machine) ** 2 - rows * noise) / total
    return float(1 - true_error / true_variance)


def paired_t_test(a: ArrayLike, b: ArrayLike) -> float:
    """The two-sided p-value for equal means. Pairs with NaN are left out."""
    from scipy.special import stdtr  # Late, so that `evaluate` starts without SciPy.

    differences = np.subtract(*complete_rows(a, b))
    if (count := differences.size) < 2:
        return Undefined("fewer than two pairs")
    if not np.ptp(differences):
        return Undefined("every pair differs by the same amount")
    t = differences.mean() / differences.std(ddof=1) * count**0.5
    return float(2 * stdtr(count - 1, -abs(t)))
