"""A straight line with errors in both variables."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.optimize import brentq

from jaxuq.core import InputError, positive
from jaxuq.methods.measurement.method import State, TrainingRows
from jaxuq.methods.measurement.parametric import Parametric, degrees_of_freedom, stated_noise

_NO_LINE = "The feature and the target do not vary together: no line fits."


@dataclass(frozen=True)
class Deming(Parametric):
    """`variance_ratio` is the target's error variance over the feature's, in their own units."""

    weighs_by: ClassVar = ("target", "feature")

    variance_ratio: float = positive(1.0)

    def fit(self, x: np.ndarray, y: np.ndarray, seed: int) -> State:
        _check_line(x, y)
        rows, ratio = len(x), self.variance_ratio
        freedom = degrees_of_freedom(rows, 2)
        (xx, xy), (_, yy) = np.cov(x[:, 0], y)
        if abs(xy) <= 1e-12 * np.sqrt(xx * yy):
            raise InputError(_NO_LINE)
        excess = yy - ratio * xx
        radius = np.hypot(excess, 2 * np.sqrt(ratio) * xy)
        # Two forms of one root; each cancels where the other does not.
        slope = (excess + radius) / (2 * xy) if excess > 0 else 2 * ratio * xy / (radius - excess)

        residual = ((y - y.mean() - slope * (x[:, 0] - x.mean())) ** 2).sum() / freedom
        x_noise = residual / (ratio + slope**2)
        true_xx = xy / slope
        # The large-sample variance of the slope, with the true x normally distributed.
        inflation = x_noise * (residual - slope**2 * x_noise)
        slope_variance = (true_xx * residual + inflation) / ((rows - 1) * true_xx**2)
        return {
            "centre": x.mean(0),
            "spread": np.ones(1),
            "values": np.array([y.mean(), slope]),
            "root": np.diag(np.sqrt([residual / rows, slope_variance])),
            # The target's share of the residual: the rest came from the training inputs.
            "noise": np.array(ratio * x_noise),
            "freedom": np.array(freedom),
        }

    def fit_weighted(self, rows: TrainingRows, seed: int) -> State:
        """York's fit, for errors that are independent of each other."""
        assert rows.x_uncertainty is not None
        assert rows.y_uncertainty is not None
        _check_line(rows.x, rows.y)
        freedom = degrees_of_freedom(len(rows.y), 2)
        x, y = rows.x[:, 0] - rows.x.mean(), rows.y - rows.y.mean()
        x_variance, y_variance = rows.x_uncertainty[:, 0] ** 2, rows.y_uncertainty**2

        def line(slope: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            """The weights, the residuals and the likeliest true x, at the best intercept."""
            weights = 1 / (y_variance + slope**2 * x_variance)
            residuals = y - slope * x - np.average(y - slope * x, weights=weights)
            return weights, residuals, x + slope * x_variance * weights * residuals

        def chi_squared(slope: float) -> float:
            weights, residuals, _ = line(slope)
            return weights @ residuals**2

        def descent(slope: float) -> float:
            weights, residuals, true_x = line(slope)
            return weights @ (residuals * true_x)

        # χ² may have several minima, and York's own iteration may miss the least or never settle.
        sizes = y.std() / x.std() * np.geomspace(1e-8, 1e8, 321)
        slopes = np.r_[-sizes[::-1], sizes]
        falls = np.array([descent(slope) > 0 for slope in slopes])
        cells = np.flatnonzero(falls[:-1] & ~falls[1:])
        minima = [brentq(descent, *slopes[cell : cell + 2], xtol=1e-9 * sizes[0]) for cell in cells]
        if not minima:
            raise InputError(_NO_LINE)
        slope = min(minima, key=chi_squared)

        weights, _, true_x = line(slope)
        # About this centre the height and the slope are uncorrelated.
        centre = np.average(true_x, weights=weights)
        height = rows.y.mean() + np.average(y - slope * x, weights=weights) + slope * centre
        return {
            "centre": rows.x.mean(0) + centre,
            "spread": np.ones(1),
            "values": np.array([height, slope]),
            "root": np.diag(np.array([weights.sum(), weights @ (true_x - centre) ** 2]) ** -0.5),
            **stated_noise(rows.y_uncertainty, chi_squared(slope), freedom),
        }


def _check_line(x: np.ndarray, y: np.ndarray) -> None:
    if x.shape[1] != 1:
        raise InputError(f"deming fits a line in one feature, and there are {x.shape[1]}.")
    if not np.ptp(x) or not np.ptp(y):
        raise InputError(_NO_LINE)
