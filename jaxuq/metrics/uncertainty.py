"""How well uncertainty matches the errors. Rows with NaN are left out."""

import numpy as np
from numpy.typing import ArrayLike

from jaxuq.metrics.undefined import NO_ROWS, Undefined, average, complete_rows

_NO_VARIANCE = Undefined("a predicted variance is not above 0")
_BINS = 10


def error_auc(wrong: ArrayLike, uncertainty: ArrayLike) -> float:
    """The chance that a wrong row is more uncertain than a right one. Ties count half.

    >>> error_auc([False, False, True, True], [0.1, 0.4, 0.4, 0.8])
    0.875
    """
    wrong, uncertainty = complete_rows(wrong, uncertainty)
    if not wrong.size:
        return NO_ROWS
    if wrong.all() or not wrong.any():
        return Undefined(f"{'every' if wrong.any() else 'no'} prediction is wrong")
    right = np.sort(uncertainty[wrong == 0])
    below = [np.searchsorted(right, uncertainty[wrong > 0], side) for side in ("left", "right")]
    return float(np.mean(below) / len(right))


def gaussian_nll(target: ArrayLike, mean: ArrayLike, variance: ArrayLike) -> float:
    """The mean negative log density in nats, with its constant ½ log 2π."""
    target, mean, variance = complete_rows(target, mean, variance)
    if (variance <= 0).any():
        return _NO_VARIANCE
    return average(((target - mean) ** 2 / variance + np.log(2 * np.pi * variance)) / 2)


def mean_squared_z(target: ArrayLike, mean: ArrayLike, variance: ArrayLike) -> float:
    """The mean squared standardised error: 1 where variances are the right size."""
    target, mean, variance = complete_rows(target, mean, variance)
    return _NO_VARIANCE if (variance <= 0).any() else average((target - mean) ** 2 / variance)


def range_coverage(target: ArrayLike, low: ArrayLike, high: ArrayLike) -> float:
    target, low, high = complete_rows(target, low, high)
    return average((low <= target) & (target <= high))


def reliability(wrong: ArrayLike, p_error: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each tenth of [0, 1] that has rows: their count, mean `p_error` and error rate."""
    wrong, p_error = complete_rows(wrong, p_error)
    bins = np.clip(p_error * _BINS, 0, _BINS - 1).astype(int)
    _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
    return counts, np.bincount(bins, p_error) / counts, np.bincount(bins, wrong) / counts


def calibration_error(wrong: ArrayLike, p_error: ArrayLike) -> float:
    """The gap between stated and observed error rates, averaged over the bins' rows."""
    counts, stated, observed = reliability(wrong, p_error)
    return float(np.average(np.abs(stated - observed), weights=counts)) if counts.size else NO_ROWS


def accepted_loss(loss: ArrayLike, risk: ArrayLike) -> np.ndarray:
    """The total loss of the k least risky rows, for k from 0 to all. Tied rows share theirs.

    >>> accepted_loss([1, 0, 0], [0.9, 0.1, 0.9]).tolist()
    [0.0, 0.0, 0.5, 1.0]
    """
    loss, risk = complete_rows(loss, risk)
    _, ties, counts = np.unique(risk, return_inverse=True, return_counts=True)
    return np.append(0.0, np.repeat(np.bincount(ties, loss) / counts, counts).cumsum())


def risk_coverage_area(wrong: ArrayLike, risk: ArrayLike) -> float:
    """The error rate among the k least risky rows, averaged over k. Lower is better."""
    errors = accepted_loss(wrong, risk)[1:]
    return average(errors / np.arange(1, len(errors) + 1))
