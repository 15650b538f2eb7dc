"""The exact Gaussian process, fitted by marginal likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular
from scipy.optimize import minimize

from jaxuq.core.errors import InputError
from jaxuq.methods.measurement.kernels import SHAPES, Kernel
from jaxuq.methods.measurement.method import Estimate, Method, State
from jaxuq.methods.measurement.settings import choice, number, setting

MAX_ROWS = 5000
# Enough rows to find the right basin, and few enough to cost nothing.
PILOT_ROWS = 400

Objective = Callable[[Kernel], tuple[float, np.ndarray]]


def _read_lengths(value: Any) -> tuple[float, ...] | None:
    lengths = np.asarray(value, float).ravel()
    return tuple(lengths.tolist()) if np.all((lengths > 0) & np.isfinite(lengths)) else None


@dataclass(frozen=True)
class ExactGP(Method):
    """A hyperparameter that is given, in standardised units, is held fixed."""

    kernel: str = choice(*SHAPES)
    length_scale: tuple[float, ...] | None = setting(None, "numbers above 0", _read_lengths)
    signal_variance: float | None = number(None)
    noise_variance: float | None = number(None)

    def fit(self, x: np.ndarray, y: np.ndarray, seed: int) -> State:
        if len(x) > MAX_ROWS:
            raise InputError(
                f"The exact gp takes at most {MAX_ROWS:,} training rows, and there are "
                f"{len(x):,}. Use --method sparse-gp or --method deep-gp."
            )
        kernel = self.exact_kernel(x, y, seed)
        factor = _noisy_factor(kernel(x, x), kernel.noise)
        return {"logs": kernel.logs, "x": x, "factor": factor, "weights": cho_solve((factor, 1), y)}

    def predict(self, state: State, x: np.ndarray) -> Estimate:
        kernel = Kernel(self.kernel, state["logs"])
        cross = kernel(x, state["x"])
        explained = solve_triangular(state["factor"], cross.T, lower=True, check_finite=False)
        epistemic = np.maximum(kernel.signal - (explained**2).sum(0), 0)
        return Estimate(cross @ state["weights"], np.full(len(x), kernel.noise), epistemic)

    def exact_kernel(self, x: np.ndarray, y: np.ndarray, seed: int) -> Kernel:
        start = self.pilot_kernel(x, y, seed)
        return self.maximise(lambda kernel: log_evidence(kernel, x, y), start, len(x))

    def pilot_kernel(self, x: np.ndarray, y: np.ndarray, seed: int) -> Kernel:
        """The best of three fits to a few rows: from one start, a fast wiggle passes for noise."""
        rows = np.random.default_rng(seed).permutation(len(x))[:PILOT_ROWS]
        # Rows entered twice look like proof that there is no noise, which is the wrong basin.
        rows = rows[np.sort(np.unique(np.c_[x[rows], y[rows]], axis=0, return_index=True)[1])]
        x, y, width = x[rows], y[rows], x.shape[1]

        def objective(kernel: Kernel) -> tuple[float, np.ndarray]:
            return log_evidence(kernel, x, y)

        starts = [np.log([length * width**0.5] * width + [1, 0.1]) for length in (1, 0.3, 0.05)]
        fits = [self.maximise(objective, Kernel(self.kernel, s), len(x), 15) for s in starts]
        return max(fits, key=lambda kernel: objective(kernel)[0])

    def maximise(self, objective: Objective, start: Kernel, rows: int, steps: int = 100) -> Kernel:
        bounds = self._bounds(len(start.logs) - 2)

        def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = objective(Kernel(self.kernel, logs))
            # Per row, so that the first step does not leap to the bounds.
            return -value / rows, -gradient / rows

        options = {"maxiter": steps, "ftol": 1e-9 if rows <= PILOT_ROWS else 1e-6, "gtol": 1e-7}
        logs = np.clip(start.logs, *bounds.T)
        found = minimize(loss, logs, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return Kernel(self.kernel, found.x)

    def _bounds(self, width: int) -> np.ndarray:
        bounds = np.array([(1e-3, 1e3)] * width + [(1e-4, 1e3), (1e-8, 10.0)])
        if self.length_scale is not None:
            if len(self.length_scale) not in (1, width):
                raise InputError(f"Give one length_scale, or one for each of {width} features.")
            bounds[:width] = np.array(self.length_scale)[:, None]
        for row, fixed in ((-2, self.signal_variance), (-1, self.noise_variance)):
            if fixed is not None:
                bounds[row] = fixed
        return np.log(bounds)


def log_evidence(kernel: Kernel, x: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """The log marginal likelihood, and its gradient by `kernel.logs`."""
    covariance, slope = kernel.with_slope(x, x)
    factor = _noisy_factor(covariance, kernel.noise)
    weights = cho_solve((factor, True), y, check_finite=False)
    value = -0.5 * (y @ weights + len(y) * np.log(2 * np.pi)) - np.log(factor.diagonal()).sum()
    lower_inverse = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    pull = np.outer(weights, weights) - lower_inverse - np.tril(lower_inverse, -1).T
    lengths = kernel.length_gradient(x, x, pull * slope)
    return value, 0.5 * np.r_[lengths, np.vdot(pull, covariance), kernel.noise * pull.trace()]


def _noisy_factor(covariance: np.ndarray, noise: float) -> np.ndarray:
    noisy = covariance.copy()
    noisy[np.diag_indices(len(noisy))] += noise
    try:
        return cholesky(noisy.T, lower=True, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        raise InputError("The GP's covariance is singular. Set a larger noise_variance.") from None
