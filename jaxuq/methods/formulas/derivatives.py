"""The slope of a user's function, which may be neither analytic nor written for complex numbers."""

import warnings
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import differentiate

Function = Callable[[np.ndarray], np.ndarray]

_COMPLEX_STEP = 1e-100
# As shares of the scale. No one step suits both an offset and the centre of a narrow peak.
_FIRST_STEPS = 2.0 ** -np.arange(3, 50, 4)


def derivative(
    function: Function, at: ArrayLike, scale: ArrayLike, *, analytic: bool = False
) -> np.ndarray:
    """The slope of each value of `function`. `at` is one number, or one for each value.

    A complex step takes one call and is exact to rounding, but it is silently wrong for `abs` and
    the like. So unless the function is known to be `analytic`, it counts only where a real
    difference bears it out. SciPy finds the other slopes. `scale` is the argument's usual size.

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
            step = 1e-6 * scale
            rough = (_defined(function, at, step) - _defined(function, at, -step)) / (2 * step)
            # Two zeros prove nothing: the step may have leapt over a narrow peak.
            trusted = trusted & (np.abs(slope - rough) < 1e-6 * np.abs(rough))
        if trusted.all():
            return slope
        centre = function(at)
        slope, wanted = slope + np.zeros(centre.shape), np.broadcast_to(~trusted, centre.shape)
        # Powers of 2, which the argument takes on without rounding.
        unit = 2.0 ** np.round(np.log2(scale))
        by_unit = _by_differences(lambda step: _defined(function, at, step * unit)[wanted])
        slope[wanted] = by_unit / np.broadcast_to(unit, centre.shape)[wanted]
        return slope


def _by_complex_step(function: Function, at: np.ndarray, step: float) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of imaginary parts that the function drops.
        try:
            return np.imag(function(at + 1j * step)) / step
        except (TypeError, ValueError, NotImplementedError):
            return np.array(np.nan)


def _by_differences(function: Function) -> np.ndarray:
    """Each value's slope at 0: the surest of SciPy's estimates from several first steps."""
    centre = function(np.zeros(()))

    def moved(steps: np.ndarray) -> np.ndarray:
        values = [function(step) - centre for step in steps[:, 0].ravel()]
        return np.reshape(values, (len(steps), -1, len(centre))).swapaxes(1, 2).reshape(steps.shape)

    start, first = np.zeros(len(centre)), _FIRST_STEPS[:, None]
    found = differentiate.derivative(
        moved, start, initial_step=first, order=4, maxiter=2, step_factor=4, preserve_shape=True
    )
    rounding = np.finfo(float).eps * np.abs(centre) / (first / 16)
    doubt = np.nan_to_num((found.error + rounding) / np.abs(found.df), nan=np.inf)
    # Beside a kink the long steps find a slope, and the short ones rightly find none.
    doubt[(found.df == 0) & (found.error == 0)] = 1e-2
    return np.take_along_axis(found.df, doubt.argmin(0)[None], 0)[0]


def _defined(function: Function, at: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The value a step away. NaN outside the function's domain."""
    try:
        return function(at + step)
    except (ArithmeticError, ValueError):
        return function(at) * np.nan
