"""A Gaussian process summarised by inducing points, with the collapsed bound of Titsias."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from jaxuq.core import count
from jaxuq.methods.exact_gp import Kernel, maximise
from jaxuq.methods.measurement.gp import ExactGP
from jaxuq.methods.measurement.known_noise import noise_at
from jaxuq.methods.measurement.method import Estimate, State

_BLOCK_ROWS = 10_000
_JITTER = 1e-9


@dataclass(frozen=True)
class SparseGP(ExactGP):
    """A random `tuning_rows` choose the kernel and the points; every row enters the posterior."""

    inducing: int = count(256)
    tuning_rows: int = count(10_000, least=10)

    def fit_relative(self, x: np.ndarray, y: np.ndarray, relative: np.ndarray, seed: int) -> State:
        rows = np.random.default_rng(seed).permutation(len(x))
        rows = rows[: max(self.tuning_rows, self.inducing)]
        if len(x) <= self.inducing:
            # With every point inducing, the bound is the marginal likelihood itself.
            kernel = self.exact_kernel(x, y, relative, seed)
        else:
            kernel = self._bound_kernel(x[rows], y[rows], relative[rows], seed)
        points, factor = choose_inducing(kernel, x[rows], self.inducing)
        precision, projection = np.eye(len(points)), np.zeros(len(points))
        for start in range(0, len(x), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            scale = relative[block] ** -0.5
            basis = _basis(kernel, points, factor, x[block]) * scale
            precision += basis @ basis.T / kernel.noise
            projection += basis @ (y[block] * scale) / kernel.noise
        posterior = cholesky(precision, lower=True)
        weights = cho_solve((posterior, True), projection)
        fitted = {"x": points, "factor": factor, "posterior": posterior, "weights": weights}
        return {"logs": kernel.logs, **fitted}

    def predict(self, state: State, x: np.ndarray) -> Estimate:
        kernel = Kernel(self.kernel, state["logs"])
        basis = _basis(kernel, state["x"], state["factor"], x)
        unspanned = np.maximum(kernel.signal - (basis**2).sum(0), 0)
        doubt = (solve_triangular(state["posterior"], basis, lower=True) ** 2).sum(0)
        mean = state["weights"] @ basis
        return Estimate(mean, noise_at(state, x, mean, kernel.noise), unspanned + doubt)

    def _bound_kernel(
        self, x: np.ndarray, y: np.ndarray, relative: np.ndarray, seed: int
    ) -> Kernel:
        def improve(kernel: Kernel) -> Kernel:
            points, _ = choose_inducing(kernel, x, self.inducing)
            objective = partial(collapsed_bound, points=points, x=x, y=y, relative_noise=relative)
            return maximise(objective, kernel, self.bounds(x.shape[1]), len(x), steps=15)

        def bound(kernel: Kernel) -> float:
            points, _ = choose_inducing(kernel, x, self.inducing)
            return collapsed_bound(kernel, points, x, y, relative)[0]

        # From a kernel too sharp for so few points, the search ends by calling everything noise.
        smooth = Kernel(self.kernel, np.log([x.shape[1] ** 0.5] * x.shape[1] + [1, 0.5]))
        start = max(self.pilot_kernel(x, y, relative, seed), smooth, key=bound)
        # The best points depend on the kernel and the kernel on the points, so they take turns.
        return improve(improve(start))


def choose_inducing(kernel: Kernel, x: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows picked one by one for the most variance left, and their covariance's Cholesky factor.

    Stopping when no variance is left keeps the factor invertible without a jitter.
    """
    columns = np.zeros((min(most, len(x)), len(x)))
    left = np.full(len(x), kernel.signal)
    picked: list[int] = []
    while len(picked) < len(columns) and left.max() > 1e-13 * kernel.signal:
        row, done = int(left.argmax()), columns[: len(picked)]
        column = (kernel(x[[row]], x)[0] - done[:, row] @ done) / np.sqrt(left[row])
        columns[len(picked)] = column
        left -= column**2
        picked.append(row)
    return x[picked], np.tril(columns[: len(picked), picked].T)


def collapsed_bound(
    kernel: Kernel,
    points: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    relative_noise: np.ndarray | float = 1.0,
) -> tuple[float, np.ndarray]:
    """The lower bound on the log marginal likelihood, and its gradient by `kernel.logs`."""
    rows, noise, identity = len(x), kernel.noise, np.eye(len(points))
    own, own_slope = kernel.with_slope(points, points)
    own += _JITTER * kernel.signal * identity
    # Scaled so, every row has the same noise.
    scale = np.broadcast_to(relative_noise, rows) ** -0.5
    cross, cross_slope = kernel.with_slope(points, x)
    cross *= scale
    cross_slope *= scale
    y, prior = y * scale, kernel.signal * (scale @ scale) / noise
    whiten = solve_triangular(cholesky(own, lower=True), identity, lower=True)
    basis = whiten @ cross
    gram = basis @ basis.T / noise
    posterior = cholesky(identity + gram, lower=True)
    covariance = cho_solve((posterior, True), identity)
    weights = cho_solve((posterior, True), basis @ y / noise)
    misfit = (y - weights @ basis) / noise
    lost = prior - gram.trace()
    value = -0.5 * (rows * np.log(2 * np.pi * noise) + y @ misfit + lost)
    value += np.log(scale).sum() - np.log(posterior.diagonal()).sum()

    learnt = identity - covariance
    by_cross = (whiten.T @ learnt / noise) @ basis + np.outer(whiten.T @ weights, misfit)
    by_own = -0.5 * whiten.T @ (gram - learnt + np.outer(weights, weights)) @ whiten
    lengths = kernel.length_gradient(points, x, by_cross * cross_slope)
    lengths += kernel.length_gradient(points, points, by_own * own_slope)
    signal = np.vdot(by_cross, cross) + np.vdot(by_own, own) - 0.5 * prior
    by_noise = 0.5 * (noise * misfit @ misfit - rows + learnt.trace() + lost)
    return value, np.r_[lengths, signal, by_noise]


def _basis(kernel: Kernel, points: np.ndarray, factor: np.ndarray, x: np.ndarray) -> np.ndarray:
    return solve_triangular(factor, kernel(x, points).T, lower=True, check_finite=False)
