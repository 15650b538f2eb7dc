"""The slope of a user's function, which may be neither analytic nor written for complex numbers."""

import warnings
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

Function = Callable[[np.ndarray], np.ndarray]

_COMPLEX_STEP = 1e-100
_ROUNDING = 4 * np.finfo(float).eps
# As shares of the scale. No one step suits both an offset and the centre of a narrow peak.
_STEPS = 0.1 * 5.0 ** -np.arange(22)


def derivative(
    function: Function, at: ArrayLike, scale: ArrayLike, *, analytic: bool = False
) -> np.ndarray:
    """The slope of each value of `function`. `at` is one number, or one for each value.

    A complex step is exact to rounding, but silently wrong for `abs` and the like. So unless the
    function is known to be `analytic`, it counts only where a real difference bears it out.
    `scale` is the argument's usual size.

    >>> derivative(lambda a: np.abs(a) ** 3, [-2.0, 1.0], 1.0).round(8).tolist()
    [-12.0, 3.0]
    """
    at, scale = np.asarray(at, float), np.asarray(scale, float)
    with np.errstate(all="ignore"):
        slope = _by_complex_step(function, at, _COMPLEX_STEP)
        trusted = np.isfinite(slope)
        if analytic:
            # A slope that grows as the step shrinks is infinite, like that of a root at 0.
            longer = _by_complex_step(function, at, 1e10 * _COMPLEX_STEP)
            trusted = trusted & (np.abs(slope) <= 1.001 * np.abs(longer) + _COMPLEX_STEP)
        else:
            rough, _ = _by_difference(function, at, 1e-6 * scale)
            # Two zeros prove nothing: the step may have leapt over a narrow peak.
            trusted = trusted & (np.abs(slope - rough) < 1e-6 * np.abs(rough))
        if trusted.all():
            return slope
        return np.where(trusted, slope, _by_best_difference(function, at, scale))


def _by_complex_step(function: Function, at: np.ndarray, step: float) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of imaginary parts that the function drops.
        try:
            return np.imag(function(at + 1j * step)) / step
        except (TypeError, ValueError, NotImplementedError):
            return np.array(np.nan)


def _by_difference(
    function: Function, at: np.ndarray, step: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A central difference, and what rounding may add to it. NaN outside the function's domain."""
    up, down = at + step, at - step
    try:
        above, below = function(up), function(down)
    except (ArithmeticError, ValueError):
        above = below = function(at) * np.nan
    return (above - below) / (up - down), _ROUNDING * np.abs(above) / (up - down)


def _by_best_difference(function: Function, at: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """For each value, Richardson's extrapolation from the two steps that agree best."""
    coarse, _ = _by_difference(function, at, _STEPS[0] * scale)
    best, least = coarse, np.full(coarse.shape, np.inf)
    for step in _STEPS[1:]:
        fine, rounding = _by_difference(function, at, step * scale)
        error = (np.abs(fine - coarse) + rounding) / np.abs(fine)
        # Beside a kink the long steps find a slope, and the short ones rightly find none.
        is_flat = (fine == 0) & (coarse == 0) & (least > 1e-2)
        best = np.where(error < least, fine + (fine - coarse) / 24, np.where(is_flat, 0.0, best))
        coarse, least = fine, np.fmin(error, least)
    return best
