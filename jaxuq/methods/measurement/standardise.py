"""Running a method on standardised values, so that units and offsets do not matter."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxuq.methods.measurement.known_noise import noise_profile
from jaxuq.methods.measurement.method import (
    ClassEstimate,
    Estimate,
    FitOptions,
    Method,
    State,
    TrainingRows,
)

# Rows predicted at once: this bounds the memory of a kernel matrix.
_BLOCK_ROWS = 4096


def centre_and_spread(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of each column; a constant one gets the spread 1."""
    varies = np.ptp(values, axis=0) > 0
    return np.where(varies, values.mean(0), values[0]), np.where(varies, values.std(0), 1.0)


@dataclass(frozen=True, eq=False)
class Fitted:
    """A method fitted to one target. It takes and gives values in the table's units."""

    method: Method
    state: State

    def predict(self, x: np.ndarray) -> Estimate:
        parts = [self.method.predict(self.state, block) for block in self._blocks(x)]
        mean, aleatoric, epistemic = np.concatenate(parts, axis=1, dtype=float)
        centre, spread = self.state["y_centre"], self.state["y_spread"]
        return Estimate(centre + spread * mean, spread**2 * aleatoric, spread**2 * epistemic)

    def predict_members(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = [self.method.predict_members(self.state, block) for block in self._blocks(x)]
        means, variances = np.concatenate(parts, axis=2, dtype=float)
        centre, spread = self.state["y_centre"], self.state["y_spread"]
        return centre + spread * means, spread**2 * variances

    def classify(self, x: np.ndarray) -> ClassEstimate:
        parts = [self.method.classify(self.state, block) for block in self._blocks(x)]
        fields = zip(*parts, strict=True)
        return ClassEstimate._make(None if f[0] is None else np.concatenate(f) for f in fields)

    def _blocks(self, x: np.ndarray) -> list[np.ndarray]:
        return _in_blocks((x - self.state["x_centre"]) / self.state["x_spread"])


def fit_standardised(
    method: Method, tables: Sequence[TrainingRows], options: FitOptions
) -> list[Fitted]:
    units, standard = [], []
    for x, y, classes, y_uncertainty, x_uncertainty in tables:
        unit = {"x_centre": np.zeros(x.shape[1]), "x_spread": np.ones(x.shape[1])}
        unit |= {"y_centre": np.array(0.0), "y_spread": np.array(1.0)}
        if method.standardised:
            unit["x_centre"], unit["x_spread"] = centre_and_spread(x)
            x = (x - unit["x_centre"]) / unit["x_spread"]
        if method.standardised and not classes:
            unit["y_centre"], unit["y_spread"] = centre_and_spread(y)
            y = (y - unit["y_centre"]) / unit["y_spread"]
        units.append(unit)
        y_uncertainty = None if y_uncertainty is None else y_uncertainty / unit["y_spread"]
        x_uncertainty = None if x_uncertainty is None else x_uncertainty / unit["x_spread"]
        standard.append(TrainingRows(x, y, classes, y_uncertainty, x_uncertainty))
    states = method.fit_all(standard, options)
    for state, rows in zip(states, standard, strict=True):
        if rows.y_uncertainty is not None:
            mean = predict_in_blocks(method, state, rows.x).mean
            state |= noise_profile(rows.x, mean, rows.y_uncertainty)
    return [Fitted(method, state | unit) for state, unit in zip(states, units, strict=True)]


def predict_in_blocks(method: Method, state: State, x: np.ndarray) -> Estimate:
    parts = [method.predict(state, block) for block in _in_blocks(x)]
    return Estimate(*np.concatenate(parts, axis=1, dtype=float))


def _in_blocks(x: np.ndarray) -> list[np.ndarray]:
    return np.split(x, range(_BLOCK_ROWS, len(x), _BLOCK_ROWS))
