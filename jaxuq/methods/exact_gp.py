"""Kernels and the exact Gaussian process, in float64, for the `gp` methods of text and tables."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import euclidean_distances
from threadpoolctl import threadpool_limits

from jaxuq.core import InputError

_WIDE = 64
MAX_ROWS = 5000
# Enough rows to find the right basin, and few enough to cost nothing.
PILOT_ROWS = 400
# On small matrices BLAS's threads only wait for each other: on a busy machine, for tens of times
# as long as the work takes.
_ONE_THREAD_ROWS = 1000

# From a kernel to a value to maximise, and its gradient by `kernel.logs`.
Objective = Callable[["Kernel"], tuple[float, np.ndarray]]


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
        cap = 150.0 if self.shape == "rbf" else 2500.0
        squares = np.minimum(squared_distances(a / lengths, b / lengths), cap)
        value, slope = SHAPES[self.shape](squares)
        return self.signal * value, self.signal * slope

    def length_gradient(self, a: np.ndarray, b: np.ndarray, pull: np.ndarray) -> np.ndarray:
        """The gradient by log length scales, given `pull` = slope × gradient by the covariance."""
        spread = pull.sum(1) @ a**2 + pull.sum(0) @ b**2 - 2 * (a * (pull @ b)).sum(0)
        if len(self.logs[:-2]) == 1:
            spread = spread.sum()
        return spread * np.exp(-2 * self.logs[:-2])


def condition(
    kernel: Kernel, x: np.ndarray, y: np.ndarray, relative_noise: np.ndarray | float = 1.0
) -> dict[str, np.ndarray]:
    """What `posterior` needs from the training rows. The prior's mean is 0.

    Each row's noise variance is the kernel's times its `relative_noise`.
    """
    factor = _noisy_factor(kernel(x, x), kernel.noise * relative_noise)
    return {"x": x, "factor": factor, "weights": cho_solve((factor, True), y)}


def posterior(
    kernel: Kernel, conditioned: dict[str, np.ndarray], x: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of the function at `x`, without the noise."""
    cross = kernel(x, conditioned["x"])
    explained = solve_triangular(conditioned["factor"], cross.T, lower=True, check_finite=False)
    variance = np.maximum(kernel.signal - (explained**2).sum(0), 0)
    return cross @ conditioned["weights"], variance


def log_evidence(
    kernel: Kernel, x: np.ndarray, y: np.ndarray, relative_noise: np.ndarray | float = 1.0
) -> tuple[float, np.ndarray]:
    """The log marginal likelihood, and its gradient by `kernel.logs`."""
    covariance, slope = kernel.with_slope(x, x)
    noise = kernel.noise * relative_noise
    factor = _noisy_factor(covariance, noise)
    weights = cho_solve((factor, True), y, check_finite=False)
    value = -0.5 * (y @ weights + len(y) * np.log(2 * np.pi)) - np.log(factor.diagonal()).sum()
    lower_inverse = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    pull = np.outer(weights, weights) - lower_inverse - np.tril(lower_inverse, -1).T
    lengths = kernel.length_gradient(x, x, pull * slope)
    return value, 0.5 * np.r_[lengths, np.vdot(pull, covariance), (noise * pull.diagonal()).sum()]


def maximise(
    objective: Objective, start: Kernel, bounds: np.ndarray, rows: int, steps: int = 100
) -> Kernel:
    """The best kernel whose `logs` lie within `bounds`, which are `[log, (least, most)]`."""

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(Kernel(start.shape, logs))
        # Per row, so that the first step does not leap to the bounds.
        return -value / rows, -gradient / rows

    options = {"maxiter": steps, "ftol": 1e-9 if rows <= PILOT_ROWS else 1e-6, "gtol": 1e-7}
    logs = np.clip(start.logs, *bounds.T)
    with threadpool_limits(1 if rows <= _ONE_THREAD_ROWS else None, "blas"):
        found = minimize(loss, logs, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return Kernel(start.shape, found.x)


def _noisy_factor(covariance: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
    noisy = covariance.copy()
    noisy[np.diag_indices(len(noisy))] += noise
    try:
        return cholesky(noisy.T, lower=True, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        raise InputError("The GP's covariance is singular. Set a larger noise_variance.") from None
