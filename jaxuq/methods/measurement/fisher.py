"""Maximum likelihood under Gaussian noise, with the inverse Fisher information as covariance."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.optimize import least_squares, minimize

from jaxuq.core import InputError, check_type, count, refusal, setting
from jaxuq.methods.formulas import call_function, derivative, evaluate_formula
from jaxuq.methods.measurement.method import State, TrainingRows
from jaxuq.methods.measurement.parametric import (
    Coefficients,
    Parametric,
    degrees_of_freedom,
    named,
    powers,
    stated_noise,
)
from jaxuq.methods.measurement.standardise import centre_and_spread

logger = logging.getLogger(__name__)

# From coefficients to the weighted curve, `[row]`, or to its gradient, `[row, coefficient]`.
OfCoefficients = Callable[[np.ndarray], np.ndarray]

ADVICE = "Give `initial` values nearer the answer, or a curve with fewer coefficients."
_EPSILON = np.finfo(float).eps
_MOST_EVALUATIONS = 5000
_check_function = partial(check_type, kind=str | Callable, wanted="a formula or a callable")


def _check_initial(name: str, given: Any) -> dict[str, float]:
    try:
        initial = {str(coefficient): float(value) for coefficient, value in dict(given).items()}
    except (TypeError, ValueError):
        initial = {}
    if not initial or not np.isfinite(list(initial.values())).all():
        raise refusal(name, given, "names with starting values")
    return initial


@dataclass(frozen=True)
class Fisher(Parametric):
    """A polynomial of `degree`, or else `function` starting from the coefficients in `initial`.

    `function` is a formula in x (or x1, x2, ...), or `function(x, **coefficients)` from
    `[row, feature]` to `[row]`, in NumPy or `jax.numpy`.
    """

    weighs_by: ClassVar = ("target",)

    degree: int = count(1)
    function: Any = setting(None, _check_function)
    initial: Any = setting(None, _check_initial)

    def __post_init__(self) -> None:
        if (self.function is None) != (self.initial is None):
            raise InputError("The settings function and initial (starting values) go together.")

    def fit(self, x: np.ndarray, y: np.ndarray, seed: int) -> State:
        state, squares, freedom = self._least_squares(x, y, np.ones(len(x)))
        # Dividing by the degrees of freedom, not the rows, gives the textbook intervals.
        noise = squares / freedom
        state["root"] = state["root"] * np.sqrt(noise)
        self._check_determined(state, x, np.ones(len(x)))
        return state | {"noise": np.array(noise), "freedom": np.array(freedom)}

    def fit_weighted(self, rows: TrainingRows, seed: int) -> State:
        assert rows.y_uncertainty is not None
        state, squares, freedom = self._least_squares(rows.x, rows.y, 1 / rows.y_uncertainty)
        self._check_determined(state, rows.x, 1 / rows.y_uncertainty)
        return state | stated_noise(rows.y_uncertainty, squares, freedom)

    def curve(self, state: State, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.function is None:
            return super().curve(state, x)
        return self._evaluate(state["values"], x), self._gradient(state["values"], x)

    def slope(self, state: State, x: np.ndarray, span: float) -> np.ndarray:
        if self.function is None:
            return super().slope(state, x, span)
        return self._derivative(lambda at: self._evaluate(state["values"], at[:, None]), x, span)

    def coefficients(self, state: State, features: list[str]) -> Coefficients:
        if self.initial is None:
            return super().coefficients(state, features)
        return named(list(self.initial), state["values"], state["root"], state)

    def _least_squares(
        self, x: np.ndarray, y: np.ndarray, weights: np.ndarray
    ) -> tuple[State, float, int]:
        """The fit, its sum of squares and their degrees of freedom. A weight is 1 / uncertainty."""
        size = len(self.initial) if self.initial else 1 + self.degree * x.shape[1]
        freedom = degrees_of_freedom(len(x), size)
        if self.initial:
            values = _search(
                lambda values: weights * self._evaluate(values, x),
                lambda values: weights[:, None] * self._gradient(values, x),
                weights * y,
                np.array(list(self.initial.values())),
            )
            state = {"values": values}
        else:
            centre, spread = centre_and_spread(x)
            state = {"centre": centre, "spread": spread}
            design = weights[:, None] * powers(state, x, self.degree)
            state["values"] = np.linalg.lstsq(design, weights * (y - y.mean()))[0]
            state["values"][0] += y.mean()
        mean, gradient = self.curve(state, x)
        state["root"] = _inverse_root(weights[:, None] * gradient, ADVICE if self.initial else "")
        return state, ((weights * (y - mean)) ** 2).sum(), freedom

    def _check_determined(self, state: State, x: np.ndarray, weights: np.ndarray) -> None:
        """Refuse a covariance that means nothing, as on a plateau or far down an endless valley.

        A coefficient may be smaller than its uncertainty, as an intercept near 0 is, so long as the
        curve follows it in a straight line over that distance. The covariance assumes as much.
        """
        values, (centre, slopes) = state["values"], self.curve(state, x)
        rounding = 100 * _EPSILON * np.linalg.norm(weights * centre)
        steps = np.diag(np.linalg.norm(state["root"], axis=1))
        for name, value, step in zip(self.initial or {}, values, steps, strict=False):
            if (uncertainty := step.sum()) <= abs(value):
                continue
            with np.errstate(all="ignore"):
                ends = [self._evaluate(values + s, x) - slopes @ s for s in (step, -step)]
                allowed = 0.5 * np.linalg.norm(weights * (slopes @ step)) + rounding
                if np.all(np.linalg.norm(weights * (ends - centre), axis=1) <= allowed):
                    continue
            found = f"The fit ended at {name} = {value:.4g} with the uncertainty {uncertainty:.3g}"
            if uncertainty > 10 * abs(value):
                raise InputError(f"{found}, so its covariance is useless. {ADVICE}")
            logger.warning(f"{found}, so its covariance is only rough. {ADVICE}")

    def _gradient(self, values: np.ndarray, x: np.ndarray) -> np.ndarray:
        def by(index: int, start: float) -> np.ndarray:
            def curve(moved: np.ndarray) -> np.ndarray:
                return self._evaluate([*values[:index], moved[()], *values[index + 1 :]], x)

            # A coefficient that ends near 0 has no size of its own.
            return self._derivative(curve, values[index], max(abs(values[index]), abs(start) or 1))

        return np.column_stack([by(*numbered) for numbered in enumerate(self.initial.values())])

    def _derivative(self, function: Callable[..., np.ndarray], at: Any, scale: float) -> np.ndarray:
        return derivative(function, at, scale, analytic=not callable(self.function))

    def _evaluate(self, values: Any, x: np.ndarray) -> np.ndarray:
        coefficients = dict(zip(self.initial, values, strict=True))
        with np.errstate(all="ignore"):
            if callable(self.function):
                return call_function(self.function, x, **coefficients).reshape(len(x))
            features = {f"x{number}": column for number, column in enumerate(x.T, 1)}
            if x.shape[1] == 1:
                features["x"] = x[:, 0]
            advice = ", and any coefficient named in `initial`"
            value = evaluate_formula(self.function, features | coefficients, advice)
            return value + np.zeros(len(x))


def _search(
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
            return _simplex(curve, y, values, _inverse_root(gradient(values), ADVICE), scatter)
    raise InputError(f"The fit did not converge. {ADVICE}")


def _inverse_root(gradient: np.ndarray, advice: str) -> np.ndarray:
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
