"""The exact Gaussian process, in float64. The `gp` methods for text and for tables both use it."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from jaxuq.core import InputError
from jaxuq.methods.kernels import Kernel

MAX_ROWS = 5000
# Enough rows to find the right basin, and few enough to cost nothing.
PILOT_ROWS = 400
# On small matrices BLAS's threads only wait for each other: on a busy machine, for tens of times
# as long as the work takes.
_ONE_THREAD_ROWS = 1000

# From a kernel to a value to maximise, and its gradient by `kernel.logs`.
Objective = Callable[[Kernel], tuple[float, np.ndarray]]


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
