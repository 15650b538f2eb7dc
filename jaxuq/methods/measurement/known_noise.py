"""Stated uncertainties of the target: whether the scatter bears them out, and a new row's."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from scipy.special import chdtrc

from jaxuq.methods.measurement.method import Estimate, State

_MOST_KNOTS = 16
# On each side, so that right uncertainties are doubted in one fit of a hundred.
_TAIL = 0.005


class ChiSquared(NamedTuple):
    """The sum of the squared residuals, each over its stated uncertainty."""

    value: float
    degrees_of_freedom: float

    @property
    def birge_ratio(self) -> float:
        """The scatter over the stated uncertainties. It should be near 1."""
        return (self.value / self.degrees_of_freedom) ** 0.5

    @property
    def p_value(self) -> float:
        """The chance of so large a χ², if the curve and the uncertainties are right."""
        return float(chdtrc(self.degrees_of_freedom, self.value))

    @property
    def agrees(self) -> bool:
        return _TAIL <= self.p_value <= 1 - _TAIL


def smoother_chi_squared(
    found: Estimate, y: np.ndarray, uncertainty: np.ndarray, fitted_with: np.ndarray
) -> np.ndarray:
    """χ² and its degrees of freedom for a GP, which took the noise variances `fitted_with`.

    A GP has no count of coefficients. Each row uses up the share of it that the curve follows.
    """
    followed = np.minimum(found.epistemic / fitted_with, 1).sum()
    return np.array([(((y - found.mean) / uncertainty) ** 2).sum(), max(len(y) - followed, 1e-3)])


def noise_profile(x: np.ndarray, mean: np.ndarray, uncertainty: np.ndarray) -> State:
    """A broken line through the stated uncertainties. It meets each of a few standards."""
    along = _position(x, mean)
    distinct = np.unique(along)
    knots = np.quantile(distinct, np.linspace(0, 1, min(len(distinct), _MOST_KNOTS)))
    hats = np.column_stack([np.interp(along, knots, peak) for peak in np.eye(len(knots))])
    unit = uncertainty.max() or 1.0
    heights = np.maximum(unit * nnls(hats, uncertainty / unit)[0], uncertainty.min())
    # Where good and poor rows are mixed, a new row gets their mean variance.
    heights *= np.linalg.norm(uncertainty) / (np.linalg.norm(hats @ heights) or 1.0)
    return {"noise_knots": knots, "noise_heights": heights}


def noise_at(
    state: State, x: np.ndarray, mean: np.ndarray, fitted: np.ndarray | float
) -> np.ndarray:
    """The noise variance of new rows: from the stated uncertainties, or else the `fitted` one."""
    if "noise_knots" not in state:
        return np.full(mean.shape, fitted)
    return np.interp(_position(x, mean), state["noise_knots"], state["noise_heights"]) ** 2


def _position(x: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """What the noise follows: a lone feature, or else the fitted value."""
    return np.broadcast_to(x[:, 0], mean.shape) if x.shape[1] == 1 else mean
