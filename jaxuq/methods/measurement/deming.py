"""A straight line with errors in both variables."""

from dataclasses import dataclass

import numpy as np

from jaxuq.core.checks import positive
from jaxuq.core.errors import InputError
from jaxuq.methods.measurement.method import State
from jaxuq.methods.measurement.parametric import Parametric, degrees_of_freedom


@dataclass(frozen=True)
class Deming(Parametric):
    """`variance_ratio` is the target's error variance over the feature's, in their own units."""

    variance_ratio: float = positive(1.0)

    def fit(self, x: np.ndarray, y: np.ndarray, seed: int) -> State:
        if x.shape[1] != 1:
            raise InputError(f"deming fits a line in one feature, and there are {x.shape[1]}.")
        rows, ratio = len(x), self.variance_ratio
        freedom = degrees_of_freedom(rows, 2)
        (xx, xy), (_, yy) = np.cov(x[:, 0], y)
        if abs(xy) <= 1e-12 * np.sqrt(xx * yy) or not np.ptp(x) or not np.ptp(y):
            raise InputError("The feature and the target do not vary together: no line fits.")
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
