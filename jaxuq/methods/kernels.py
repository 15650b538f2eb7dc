"""Stationary kernels and their gradients, in float64."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import euclidean_distances

_WIDE = 64


def _rbf(squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    value = np.exp(-0.5 * squares)
    return value, value


def _matern32(squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    r = np.sqrt(3 * squares)
    decay = np.exp(-r)
    return (1 + r) * decay, 3 * decay


def _matern52(squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    r = np.sqrt(5 * squares)
    decay = np.exp(-r)
    linear = (1 + r) * decay
    return linear + 5 / 3 * squares * decay, 5 / 3 * linear


# From squared scaled distances to the correlation, and -2 times its derivative.
SHAPES = {"rbf": _rbf, "matern32": _matern32, "matern52": _matern52}


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # Differences are exact for near rows, but for an encoder's wide vectors they are slow.
    if a.shape[1] > _WIDE:
        return euclidean_distances(a, b, squared=True)
    return cdist(a, b, "sqeuclidean")


class Kernel(NamedTuple):
    shape: str
    # The logarithms of the length scales (one a feature, or one for all), the signal
    # variance and the noise variance.
    logs: np.ndarray

    @property
    def signal(self) -> float:
        return float(np.exp(self.logs[-2]))

    @property
    def noise(self) -> float:
        return float(np.exp(self.logs[-1]))

    def __call__(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self.with_slope(a, b)[0]

    def with_slope(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The covariance, and the factor that `length_gradient` needs."""
        lengths = np.exp(self.logs[:-2])
        # The cap keeps far pairs out of the denormal range, where matrix products crawl.
        squares = np.minimum(squared_distances(a / lengths, b / lengths), self._reach)
        value, slope = SHAPES[self.shape](squares)
        return self.signal * value, self.signal * slope

    def length_gradient(self, a: np.ndarray, b: np.ndarray, pull: np.ndarray) -> np.ndarray:
        """The gradient by log length scales, given `pull` = slope × gradient by the covariance."""
        spread = pull.sum(1) @ a**2 + pull.sum(0) @ b**2 - 2 * (a * (pull @ b)).sum(0)
        if len(self.logs[:-2]) == 1:
            spread = spread.sum()
        return spread * np.exp(-2 * self.logs[:-2])

    @property
    def _reach(self) -> float:
        return 150.0 if self.shape == "rbf" else 2500.0
