"""Maximum likelihood under Gaussian noise, with the inverse Fisher information as covariance."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from scipy.optimize import least_squares

from jaxuq.core.checks import check_type, count, refusal, setting
from jaxuq.core.errors import InputError
from jaxuq.methods.measurement.formula import evaluate_formula
from jaxuq.methods.measurement.method import State
from jaxuq.methods.measurement.parametric import (
    Coefficients,
    Parametric,
    degrees_of_freedom,
    named,
    powers,
)
from jaxuq.methods.measurement.standardise import centre_and_spread

_COMPLEX_STEP = 1e-100


def _check_function(name: str, given: Any) -> Any:
    return check_type(name, given, str | Callable, "a formula or a callable")


def _check_initial(name: str, given: Any) -> dict[str, float]:
    try:
        initial = {str(coefficient): float(value) for coefficient, value in dict(given).items()}
    except (TypeError, ValueError):
        initial = {}
    if not initial:
        raise refusal(name, given, "names with starting values")
    return initial


@dataclass(frozen=True)
class Fisher(Parametric):
    """A polynomial of `degree`, or else `function` starting from the coefficients in `initial`.

    `function` is a formula in x (or x1, x2, ...), or `function(x, **coefficients)` from
    `[row, feature]` to `[row]`, in NumPy or `jax.numpy`.
    """

    degree: int = count(1)
    function: Any = setting(None, _check_function)
    initial: Any = setting(None, _check_initial)

    def __post_init__(self) -> None:
        if (self.function is None) != (self.initial is None):
            raise InputError("The settings function and initial (starting values) go together.")

    def fit(self, x: np.ndarray, y: np.ndarray, seed: int) -> State:
        size = len(self.initial) if self.initial else 1 + self.degree * x.shape[1]
        freedom = degrees_of_freedom(len(x), size)
        if self.initial:
            state = {"values": self._search(x, y, np.array(list(self.initial.values())))}
        else:
            centre, spread = centre_and_spread(x)
            state = {"centre": centre, "spread": spread}
            state["values"] = np.linalg.lstsq(powers(state, x, self.degree), y - y.mean())[0]
            state["values"][0] += y.mean()
        mean, gradient = self.curve(state, x)
        # Dividing by the degrees of freedom, not the rows, gives the textbook intervals.
        noise = ((y - mean) ** 2).sum() / freedom
        root = np.sqrt(noise) * _inverse_root(gradient)
        return {**state, "root": root, "noise": np.array(noise), "freedom": np.array(freedom)}

    def curve(self, state: State, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.function is None:
            return super().curve(state, x)
        values = state["values"]
        # A complex step differentiates to full precision, whatever a coefficient's size.
        steps = values + 1j * _COMPLEX_STEP * np.eye(len(values))
        slopes = [self._evaluate(step, x).imag / _COMPLEX_STEP for step in steps]
        return self._evaluate(values, x), np.column_stack(slopes)

    def coefficients(self, state: State, features: list[str]) -> Coefficients:
        if self.initial is None:
            return super().coefficients(state, features)
        return named(list(self.initial), state["values"], state["root"], state)

    def _evaluate(self, values: np.ndarray, x: np.ndarray) -> np.ndarray:
        coefficients = dict(zip(self.initial or {}, values, strict=True))
        # A function in `jax.numpy` stays on the CPU, because a TPU has no complex128.
        with np.errstate(all="ignore"), jax.enable_x64(True), jax.default_device("cpu"):
            if callable(self.function):
                return np.asarray(self.function(x, **coefficients)).reshape(len(x))
            features = {f"x{number}": column for number, column in enumerate(x.T, 1)}
            if x.shape[1] == 1:
                features["x"] = x[:, 0]
            return evaluate_formula(str(self.function), features | coefficients) + np.zeros(len(x))

    def _search(self, x: np.ndarray, y: np.ndarray, start: np.ndarray) -> np.ndarray:
        if not np.isfinite(self._evaluate(start, x)).all():
            raise InputError("The function is not finite at every row for the `initial` values.")
        spread = centre_and_spread(y)[1]
        with np.errstate(all="ignore"):
            found = least_squares(
                lambda values: (self._evaluate(values, x) - y) / spread,
                start,
                lambda values: self.curve({"values": values}, x)[1] / spread,
                x_scale="jac",
                ftol=1e-14,
                xtol=None,
                gtol=1e-14,
                max_nfev=2000,
            )
        if not (found.success or _is_at_minimum(found.jac, found.fun)):
            raise InputError("The fit did not converge. Give `initial` values nearer the answer.")
        return found.x


def _is_at_minimum(gradient: np.ndarray, residuals: np.ndarray) -> bool:
    """Rounding can stall the search at its goal, where no step explains any of the residuals."""
    explained = np.linalg.qr(gradient)[0].T @ residuals
    return bool(np.linalg.norm(explained) <= 1e-6 * np.linalg.norm(residuals))


def _inverse_root(gradient: np.ndarray) -> np.ndarray:
    """R such that R Rᵀ is the inverse of GᵀG, without squaring the condition number."""
    norms = np.maximum(np.linalg.norm(gradient, axis=0), np.finfo(float).tiny)
    _, singular, directions = np.linalg.svd(gradient / norms, full_matrices=False)
    if singular[-1] <= 1e-10 * singular[0]:
        raise InputError(
            "The rows do not determine every coefficient: a feature is constant or follows from "
            "the others, or the curve has more coefficients than the rows can tell apart."
        )
    return directions.T / singular / norms[:, None]
