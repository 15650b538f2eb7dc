"""Least squares for a user's curve, and whether the place where it ends can be trusted."""

import logging
import warnings
from collections.abc import Callable

import numpy as np
from scipy.optimize import least_squares, minimize

from jaxuq.core import InputError

logger = logging.getLogger(__name__)

# From coefficients to the weighted curve, `[row]`, or to its gradient, `[row, coefficient]`.
OfCoefficients = Callable[[np.ndarray], np.ndarray]

ADVICE = "Give `initial` values nearer the answer, or a curve with fewer coefficients."
_EPSILON = np.finfo(float).eps
_MOST_EVALUATIONS = 5000


def search(
    curve: OfCoefficients, gradient: OfCoefficients, y: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """The coefficients that bring the curve nearest to `y`."""
    if not np.isfinite(curve(start)).all():
        raise InputError("The function is not finite at every row for the `initial` values.")
    # The solver's step tolerance is on all coefficients together, so they need one size.
    size, spread = np.where(start != 0, np.abs(start), 1.0), np.abs(y).max() or 1.0

    def scaled_gradient(scaled: np.ndarray) -> np.ndarray:
        slopes = gradient(scaled * size) * size / spread
        if not np.isfinite(slopes).all():
            raise InputError(f"The fit came to where the function has no finite slope. {ADVICE}")
        return slopes

    with np.errstate(all="ignore"), warnings.catch_warnings():
        # The gradient's size depends on units, so only one that vanishes ends the search.
        warnings.filterwarnings("ignore", "Setting `gtol` below")
        found = least_squares(
            lambda scaled: (curve(scaled * size) - y) / spread,
            start / size,
            scaled_gradient,
            x_scale="jac",
            ftol=1e-15,
            xtol=1e-15,
            gtol=1e-100,
            max_nfev=_MOST_EVALUATIONS,
        )
        values, left = _polish(curve, gradient, y, found.x * size)
        scatter = np.linalg.norm(y - curve(values)) / np.sqrt(len(y) - len(values))
        terms = np.abs(y) + np.abs(gradient(values)) @ np.abs(values)
        if left <= 1e-3 * scatter + 100 * _EPSILON * np.linalg.norm(terms):
            return values
        # At a kink the solver stops by itself, near the answer but not on it.
        if found.success and left <= 2 * scatter:
            return _simplex(curve, y, values, inverse_root(gradient(values), ADVICE), scatter)
    raise InputError(f"The fit did not converge. {ADVICE}")


def check_determined(
    curve: OfCoefficients,
    slopes: np.ndarray,
    names: list[str],
    values: np.ndarray,
    uncertainties: np.ndarray,
) -> None:
    """Refuse a covariance that means nothing, as on a plateau or far down an endless valley.

    A coefficient may be smaller than its uncertainty, as an intercept near 0 is, so long as the
    curve follows it in a straight line over that distance. The covariance assumes as much.
    """
    centre = curve(values)
    for index in np.flatnonzero(uncertainties > np.abs(values)):
        step = uncertainties[index] * np.eye(len(values))[index]
        expected = slopes @ step
        with np.errstate(all="ignore"):
            misses = [curve(values + sign * step) - centre - sign * expected for sign in (1, -1)]
            allowed = 0.5 * np.linalg.norm(expected) + 100 * _EPSILON * np.linalg.norm(centre)
            if np.all(np.linalg.norm(misses, axis=1) <= allowed):
                continue
        found = f"{names[index]} = {values[index]:.4g} with the uncertainty {step[index]:.3g}"
        if uncertainties[index] > 10 * abs(values[index]):
            raise InputError(f"The fit ended at {found}, so its covariance is useless. {ADVICE}")
        logger.warning(f"The fit ended at {found}, so its covariance is only rough. {ADVICE}")


def inverse_root(gradient: np.ndarray, advice: str = "") -> np.ndarray:
    """R such that R Rᵀ is the inverse of GᵀG, without squaring the condition number."""
    if not np.isfinite(gradient).all():
        raise InputError(f"The curve has no finite slope where the fit ended. {advice}".strip())
    norms = np.maximum(np.linalg.norm(gradient, axis=0), np.finfo(float).tiny)
    _, singular, directions = np.linalg.svd(gradient / norms, full_matrices=False)
    if singular[-1] <= 1e-10 * singular[0] or norms.min() < 1e-140:
        raise InputError(
            "The rows do not determine every coefficient: a feature is constant or follows from "
            f"the others, or the rows cannot tell the coefficients apart. {advice}".strip()
        )
    return directions.T / singular / norms[:, None]


def _simplex(
    curve: OfCoefficients, y: np.ndarray, values: np.ndarray, root: np.ndarray, scatter: float
) -> np.ndarray:
    """A search that needs no slopes. It counts its steps in standard uncertainties."""

    def squares(steps: np.ndarray) -> float:
        residuals = (y - curve(values + scatter * root @ steps)) / scatter
        return np.nan_to_num(residuals @ residuals, nan=np.inf)

    corners = np.eye(len(values) + 1, len(values), -1)
    options = {"initial_simplex": corners, "xatol": 1e-6, "maxfev": _MOST_EVALUATIONS}
    found = minimize(squares, corners[0], method="Nelder-Mead", options=options)
    # Further off, it is running down an endless valley.
    if not (found.success and np.linalg.norm(found.x) < 3):
        raise InputError(f"The fit did not converge. {ADVICE}")
    return values + scatter * root @ found.x


def _polish(
    curve: OfCoefficients, gradient: OfCoefficients, y: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, float]:
    """Newton's last digits, which a sum of squares is too flat to show.

    Also gives the length of the residuals that a further step would explain.
    """
    best, least, ceiling = values, np.inf, np.linalg.norm(y - curve(values)) * (1 + 1e-9)
    ceiling += 100 * _EPSILON * np.linalg.norm(y)
    for _ in range(10):
        residuals = y - curve(values)
        if not np.linalg.norm(residuals) <= ceiling:
            break
        if not np.isfinite(slopes := gradient(values)).all():
            break
        norms = np.maximum(np.linalg.norm(slopes, axis=0), 1e-140)
        step = np.linalg.lstsq(slopes / norms, residuals)[0] / norms
        if not (left := float(np.linalg.norm(slopes @ step))) < least:
            break
        best, least, values = values, left, values + step
    return best, least
