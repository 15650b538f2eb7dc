"""Curves with a few named coefficients: their covariance, and the delta method."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import stdtrit

from jaxuq.core import InputError, check_number
from jaxuq.methods.formulas import derivative
from jaxuq.methods.measurement.known_noise import noise_at
from jaxuq.methods.measurement.method import Estimate, Method, State


class Coefficients(NamedTuple):
    """A fitted curve's coefficients, in the units of the table.

    With stated uncertainties, `noise_variance` is their mean square, and `degrees_of_freedom` is
    infinite, since the covariance then owes nothing to the scatter.
    """

    names: list[str]
    values: np.ndarray
    covariance: np.ndarray
    noise_variance: float
    degrees_of_freedom: float

    @property
    def standard_uncertainties(self) -> np.ndarray:
        return np.sqrt(self.covariance.diagonal())

    def intervals(self, coverage: float = 0.95) -> np.ndarray:
        """Student's t interval of each coefficient, as `[coefficient, (low, high)]`."""
        coverage = check_number("`coverage`", coverage, 0.0, 1.0, strict=True)
        factor = stdtrit(self.degrees_of_freedom, (1 + coverage) / 2)
        return self.values[:, None] + np.outer(factor * self.standard_uncertainties, [-1, 1])


@dataclass(frozen=True)
class Parametric(Method):
    """A polynomial in each feature, with no cross terms, unless a subclass has its own `curve`.

    The state holds `values` and a `root` of their covariance for powers of
    (x - centre) / spread, because raw powers of a year or a wavelength cancel to nothing.
    """

    standardised: ClassVar[bool] = False

    def curve(self, state: State, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The curve at each row, and its gradient by the coefficients."""
        design = powers(state, x, (len(state["values"]) - 1) // x.shape[1])
        return design @ state["values"], design

    def slope(self, state: State, x: np.ndarray, span: float) -> np.ndarray:
        """The derivative by a lone feature, whose standards are `span` apart."""
        return derivative(lambda at: self.curve(state, at[:, None])[0], x, span, analytic=True)

    def predict(self, state: State, x: np.ndarray) -> Estimate:
        mean, gradient = self.curve(state, x)
        epistemic = ((gradient @ state["root"]) ** 2).sum(1)
        return Estimate(mean, noise_at(state, x, mean, state["noise"]), epistemic)

    def left_out(
        self, state: State, x: np.ndarray, y: np.ndarray, rows: np.ndarray, copies: np.ndarray
    ) -> Estimate:
        """Each of the training `rows`, as predicted by a fit without it and its other `copies`.

        It follows from the leverages, exactly for a polynomial and to first order for the rest.
        """
        (mean, noise, epistemic), freedom = self.predict(state, x), state["freedom"]
        leverage = copies * np.square(np.linalg.qr(self.curve(state, x)[1])[0][rows]).sum(1)
        # The other rows say nothing of one that alone decides a coefficient.
        rest = np.where(leverage < 1 - 1e-9, 1 - leverage, np.nan)
        residuals, squares = (y - mean)[rows], np.square(y - mean).sum() or 1.0
        scatter = (1 - copies * residuals**2 / rest / squares).clip(min=0)
        scatter *= freedom / np.maximum(freedom - copies, 1)
        parts = scatter * noise[rows], scatter * epistemic[rows] / rest
        return Estimate(y[rows] - residuals / rest, *parts)

    def coefficients(self, state: State, features: list[str]) -> Coefficients:
        degree = (len(state["values"]) - 1) // len(features)
        names, expand = ["intercept"], np.eye(len(state["values"]))
        for feature, centre, spread in zip(features, state["centre"], state["spread"], strict=True):
            rows = [0]
            for power in range(1, degree + 1):
                rows.append(len(names))
                names.append(feature if power == 1 else f"{feature}^{power}")
                line = [-centre / spread, 1 / spread]
                expand[rows, rows[-1]] = np.polynomial.polynomial.polypow(line, power)
        return named(names, expand @ state["values"], expand @ state["root"], state)


def powers(state: State, x: np.ndarray, degree: int) -> np.ndarray:
    """A column of ones, then powers 1 to `degree` of each centred feature."""
    centred = (x - state["centre"]) / state["spread"]
    terms = centred[:, :, None] ** np.arange(1, degree + 1)
    return np.column_stack([np.ones(len(x)), terms.reshape(len(x), x.shape[1] * degree)])


def named(names: list[str], values: np.ndarray, root: np.ndarray, state: State) -> Coefficients:
    return Coefficients(
        names, values, root @ root.T, float(state["noise"]), state["freedom"].item()
    )


def stated_noise(uncertainty: np.ndarray, chi_squared: float, freedom: int) -> State:
    """What a weighted fit keeps in place of a fitted noise."""
    noise, scatter = np.array(np.mean(uncertainty**2)), np.array([chi_squared, freedom])
    return {"noise": noise, "freedom": np.array(np.inf), "chi_squared": scatter}


def degrees_of_freedom(rows: int, coefficients: int) -> int:
    if rows <= coefficients:
        raise InputError(
            f"{coefficients} coefficients and the noise need at least {coefficients + 1} "
            f"training rows, and there are {rows}."
        )
    return rows - coefficients
