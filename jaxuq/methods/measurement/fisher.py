"""Maximum likelihood under Gaussian noise, with the inverse Fisher information as covariance."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from jaxuq.core import InputError, check_type, count, refusal, setting
from jaxuq.methods.formulas.derivatives import derivative
from jaxuq.methods.formulas.formula import call_function, evaluate_formula
from jaxuq.methods.measurement.curve_search import ADVICE, check_determined, inverse_root, search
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


def _check_function(name: str, given: Any) -> Any:
    return check_type(name, given, str | Callable, "a formula or a callable")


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
        self._check(state, x, np.ones(len(x)))
        return state | {"noise": np.array(noise), "freedom": np.array(freedom)}

    def fit_weighted(self, rows: TrainingRows, seed: int) -> State:
        assert rows.y_uncertainty is not None
        state, squares, freedom = self._least_squares(rows.x, rows.y, 1 / rows.y_uncertainty)
        self._check(state, rows.x, 1 / rows.y_uncertainty)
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
            values = search(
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
        state["root"] = inverse_root(weights[:, None] * gradient, ADVICE if self.initial else "")
        return state, ((weights * (y - mean)) ** 2).sum(), freedom

    def _check(self, state: State, x: np.ndarray, weights: np.ndarray) -> None:
        if self.initial:
            check_determined(
                lambda values: weights * self._evaluate(values, x),
                weights[:, None] * self._gradient(state["values"], x),
                list(self.initial),
                state["values"],
                np.linalg.norm(state["root"], axis=1),
            )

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
        coefficients = dict(zip(self.initial or {}, values, strict=True))
        with np.errstate(all="ignore"):
            if callable(self.function):
                return call_function(self.function, x, **coefficients).reshape(len(x))
            features = {f"x{number}": column for number, column in enumerate(x.T, 1)}
            if x.shape[1] == 1:
                features["x"] = x[:, 0]
            advice = ", and any coefficient named in `initial`"
            return evaluate_formula(self.function, features | coefficients, advice) + np.zeros(
                len(x)
            )
