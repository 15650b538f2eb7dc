"""Risk thresholds that keep a promise about the answers at or below them.

These are exact solvers in NumPy float64, and do not trace under `jit`. A row with infinite
risk is never accepted, and a threshold of minus infinity accepts nothing.
"""

import math
from bisect import bisect_left

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr, expit, logit

from jaxuq.core.errors import InputError

# The candidates are fixed before any data are seen. Even steps in log-odds suit timid and
# overconfident models alike.
_GRID = np.append(expit(np.arange(-300, 300) / 10), 1.0)
_REHEARSALS = 400
# How far off the model's own odds of an error may be: a standard deviation in log-odds.
_MISCALIBRATION = 0.4


def error_rate_threshold(
    p_error: ArrayLike, wrong: ArrayLike, max_error_rate: float, confidence: float = 0.9
) -> float:
    """The `p_error` up to which at most that share of answers is wrong, with that confidence.

    Learn then Test (Angelopoulos et al. 2021): exact binomial tests of ever higher thresholds,
    up to the first that fails. Where they start is chosen without looking at `wrong`.

    >>> error_rate_threshold([0.01] * 22, [False] * 22, 0.1)
    1.0
    >>> error_rate_threshold([0.01] * 21, [False] * 21, 0.1)
    -inf
    """
    _check_share("max_error_rate", max_error_rate, 0.1)
    _check_share("confidence", confidence, 0.9)
    p_error, wrong = _paired(p_error, wrong)
    if (np.isfinite(p_error) & (np.abs(p_error - 0.5) > 0.5 + 1e-6)).any():
        raise InputError("p_error holds chances from 0 to 1, or infinity for a row never accepted.")
    if not np.isin(wrong, (0, 1)).all():
        raise InputError("wrong holds True or False for each row.")
    order = np.argsort(p_error)
    thresholds, accepted = _candidates(p_error)
    if not len(thresholds):
        return -math.inf
    allowed = _errors_allowed(accepted, max_error_rate, confidence)
    start = _best_start(p_error[order], accepted, allowed)
    passed = np.cumsum(wrong[order])[accepted - 1] <= allowed
    run = int(np.argmin(np.append(passed[start:], False)))
    return float(thresholds[start + run - 1]) if run else -math.inf


def rmse_threshold(
    risk: ArrayLike,
    squared_errors: ArrayLike,
    max_rmse: float,
    confidence: float = 0.9,
    *,
    worst: float,
) -> float:
    """The risk up to which accepting keeps the RMSE of all final scores within `max_rmse`.

    Reviewed answers count as right. `worst` is the greatest squared error that the scale
    allows, and `risk` the expected one. This is a risk-controlling prediction set (Bates et
    al. 2021) with the betting bound of Waudby-Smith and Ramdas.

    >>> rmse_threshold([0.1] * 100, [0.0] * 100, 0.5, worst=4.0)
    4.0
    """
    _check_rmse_promise(max_rmse, confidence, worst)
    risk, squared_errors = _paired(risk, squared_errors)
    if not (squared_errors >= 0).all():
        raise InputError("squared_errors holds a number of 0 or more for each row.")
    if (squared_errors > worst * (1 + 1e-9)).any():
        raise ValueError(f"A squared error of {squared_errors.max():g} is above worst={worst:g}.")
    if max_rmse**2 >= worst:
        return worst
    # The bets learn from earlier rows, so a file sorted by question or score must be mixed.
    order = np.random.default_rng(0).permutation(len(risk))
    risk, losses = risk[order], squared_errors[order] / worst
    best = -math.inf
    for threshold in _candidates(risk, worst)[0]:
        if not _bet_wins(losses * (risk <= threshold), max_rmse**2 / worst, confidence):
            break
        best = float(threshold)
    return best


def rows_for_error_rate(max_error_rate: float, confidence: float, observed: float = 0.0) -> int:
    """How many accepted rows prove the promise, if a lower share `observed` of them is wrong.

    >>> rows_for_error_rate(0.1, 0.9), rows_for_error_rate(0.05, 0.9)
    (22, 45)
    """
    _check_share("max_error_rate", max_error_rate, 0.1)
    _check_share("confidence", confidence, 0.9)
    if not 0 <= observed < max_error_rate:
        raise InputError(f"observed must be a share below max_error_rate, not {observed:g}.")

    def proves(rows: int) -> bool:
        return bdtr(math.ceil(observed * rows), rows, max_error_rate) <= 1 - confidence

    return bisect_left(range(2**31), True, lo=1, key=proves)


def rows_for_rmse(max_rmse: float, confidence: float, *, worst: float) -> int:
    """How many rows prove the promise, if none of the accepted ones is wrong."""
    _check_rmse_promise(max_rmse, confidence, worst)
    limit = max_rmse**2 / worst
    fewest = math.ceil(-math.log1p(-confidence) / math.log1p(limit))
    if fewest > 10**5:  # The first, cautious bets no longer matter.
        return fewest
    rows = range(2 * fewest + 100)
    return bisect_left(rows, True, lo=1, key=lambda n: _bet_wins(np.zeros(n), limit, confidence))


def _check_rmse_promise(max_rmse: float, confidence: float, worst: float) -> None:
    _check_share("confidence", confidence, 0.9)
    if not (max_rmse > 0 and 0 < worst < math.inf):
        raise InputError(f"max_rmse and worst must be above 0, not {max_rmse:g} and {worst:g}.")


def _check_share(name: str, value: float, example: float) -> None:
    if not 0 < value < 1:
        raise InputError(
            f"{name} must be between 0 and 1, such as {example} for {example:.0%}, not {value:g}."
        )


def _paired(risk: ArrayLike, loss: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    risk, loss = np.asarray(risk, float), np.asarray(loss, float)
    if risk.ndim != 1 or risk.shape != loss.shape:
        raise ValueError(f"Give one value a row, not shapes {risk.shape} and {loss.shape}.")
    return risk, loss


def _candidates(risk: np.ndarray, greatest: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Thresholds, and how many rows each accepts. Of those with one test, the highest stays."""
    accepted = np.searchsorted(np.sort(risk), _GRID * greatest, side="right")
    distinct = (accepted > 0) & (np.diff(accepted, append=len(risk) + 1) > 0)
    return _GRID[distinct] * greatest, accepted[distinct]


def _errors_allowed(accepted: np.ndarray, rate: float, confidence: float) -> np.ndarray:
    """The most errors with which each count passes its test; -1 if it cannot pass."""
    return np.array(
        [
            bisect_left(range(n), True, key=lambda errors: bdtr(errors, n, rate) > 1 - confidence)
            - 1
            for n in accepted.tolist()
        ]
    )


def _best_start(sorted_p_error: np.ndarray, accepted: np.ndarray, allowed: np.ndarray) -> int:
    """The start that accepts the most answers in rehearsals with errors drawn from `p_error`.

    Too low a start fails for want of rows, too high a one for its errors, and the first
    failure ends the sequence.
    """
    generator = np.random.default_rng(0)
    added = np.diff(accepted, prepend=0)
    rates = np.diff(np.cumsum(sorted_p_error)[accepted - 1], prepend=0.0) / added
    bias = generator.normal(0, _MISCALIBRATION, (_REHEARSALS, 1))
    errors = generator.binomial(added, expit(logit(rates.clip(0, 1)) + bias)).cumsum(axis=1)
    passed = errors <= allowed
    failures = np.where(passed, len(accepted), np.arange(len(accepted)))
    next_failure = np.minimum.accumulate(failures[:, ::-1], axis=1)[:, ::-1]
    gain = (np.append(0, accepted)[next_failure] * passed).mean(axis=0)
    # A model too timid to pass any rehearsal may still have a good record, so try halfway.
    return int(np.argmax(gain if gain.any() else allowed >= allowed[-1] / 2))


def _bet_wins(losses: np.ndarray, limit: float, confidence: float) -> bool:
    """Whether betting that losses in [0, 1] fall below `limit` ever wins 1 / (1 - confidence)."""
    goal = -math.log1p(-confidence)
    seen = np.arange(2, len(losses) + 2)
    means = (0.5 + np.cumsum(losses)) / seen
    variances = (0.25 + np.cumsum((losses - means) ** 2)) / seen
    stakes = np.sqrt(2 * goal / (len(losses) * np.append(0.25, variances[:-1]))).clip(max=1.0)
    return bool(np.cumsum(np.log1p(stakes * (limit - losses))).max() >= goal)
