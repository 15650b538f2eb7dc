"""From readings back to the feature, along any fitted curve that only rises or only falls."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri, stdtrit

from jaxuq.core import InputError
from jaxuq.methods.measurement.method import Estimate
from jaxuq.methods.measurement.parametric import Parametric
from jaxuq.methods.measurement.standardise import Fitted

Curve = Callable[[np.ndarray], np.ndarray]

_GRID_POINTS = 2001
_HALVINGS = 60


def invert(
    fitted: Fitted, low: float, high: float, readings: np.ndarray, variances: np.ndarray | None
) -> Estimate:
    """The x that gives each reading, with its variance by GUM's first-order law.

    The standards run from `low` to `high`. Beyond them the curve is followed until it turns or
    ends, and a reading that it never reaches gets NaN. `variances` are those of the readings;
    None takes the model's noise.
    """
    direction = _direction(fitted, low, high)

    def rising(x: np.ndarray) -> np.ndarray:
        return direction * fitted.predict(x[:, None]).mean

    with np.errstate(all="ignore"):
        below, above = _beyond(rising, low, low - high), _beyond(rising, high, high - low)
        grid = np.r_[below[::-1], _within(rising, low, high), above]
        values = _solve(rising, grid, direction * readings)
        reached = np.isfinite(values)
        at = np.where(reached, values, low)
        _, noise, epistemic = fitted.predict(at[:, None])
        gain = np.where(reached, _slope(fitted, at, high - low) ** -2.0, np.nan)
        return Estimate(
            values, gain * (noise if variances is None else variances), gain * epistemic
        )


def _direction(fitted: Fitted, low: float, high: float) -> float:
    """1 or -1, if the curve's rise over the standards differs from 0."""
    ends, state = np.array([[low], [high]]), fitted.state
    heights, _, doubts = fitted.predict(ends)
    if isinstance(fitted.method, Parametric):
        by_low, by_high = fitted.method.curve(state, ends)[1] @ state["root"]
        margin = stdtrit(state["freedom"], 0.975) * np.linalg.norm(by_high - by_low)
    else:
        margin = ndtri(0.975) * np.sqrt(doubts.sum())
    if not abs(heights[1] - heights[0]) > margin:
        raise InputError(
            "The curve has no inverse: it is flat or not monotonic, since its mean slope over "
            "the standards does not differ from 0 at 95%."
        )
    return float(np.sign(heights[1] - heights[0]))


def _within(rising: Curve, low: float, high: float) -> np.ndarray:
    """Points over the standards, along which the curve never falls."""
    grid = np.linspace(low, high, _GRID_POINTS)
    if low > 0:  # Standards often span decades.
        grid = np.union1d(grid, np.geomspace(low, high, _GRID_POINTS))
    heights = rising(grid)
    # The allowance is for rounding, also in a network's float32.
    steady = heights >= np.maximum.accumulate(heights) - 1e-6 * (heights[-1] - heights[0])
    for index in np.flatnonzero(~(steady & np.isfinite(heights)))[:1]:
        # A curve that sets off the wrong way turns where it is lowest.
        turn = grid[heights[: index + 1].argmax() or heights.argmin()]
        raise InputError(
            f"The curve is not monotonic over its standards, {low:.6g} to {high:.6g}: it turns or "
            f"breaks near {turn:.4g}, so one reading could stand for two values. Fit the "
            "standards on one side of that, or a curve that only rises or only falls."
        )
    return grid


def _beyond(rising: Curve, edge: float, outwards: float) -> np.ndarray:
    """Points from the edge of the standards outwards, as far as the curve keeps its direction."""
    kept: list[np.ndarray] = []
    points = edge + outwards * np.r_[0, np.geomspace(1e-4, 1e15, 500)]
    # Each round looks more closely at where the last one stopped.
    for _ in range(6):
        steps = np.sign(outwards) * np.diff(rising(points))
        stops = np.flatnonzero(~((steps > 0) & np.isfinite(steps)))
        if not len(stops):
            return np.concatenate([*kept, points])
        safe = max(stops[0] - 1, 0)
        kept.append(points[: safe + 1])
        points = np.linspace(points[safe], points[stops[0] + 1], 200)
    return np.concatenate(kept)


def _solve(rising: Curve, grid: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Bisection for all readings at once, each within its own cell of the grid."""
    known = np.maximum.accumulate(rising(grid))
    cell = np.searchsorted(known, heights).clip(1, len(grid) - 1)
    left, right = grid[cell - 1], grid[cell]
    for _ in range(_HALVINGS):
        middle = (left + right) / 2
        is_short = rising(middle) < heights
        left, right = np.where(is_short, middle, left), np.where(is_short, right, middle)
    return np.where((known[0] <= heights) & (heights <= known[-1]), right, np.nan)


def _slope(fitted: Fitted, x: np.ndarray, span: float) -> np.ndarray:
    if isinstance(fitted.method, Parametric):
        return fitted.method.slope(fitted.state, x, span)
    # A network computes in float32, which a shorter step would show.
    step = 1e-3 * span
    above, below = (fitted.predict(x[:, None] + shift).mean for shift in (step, -step))
    return (above - below) / (2 * step)
