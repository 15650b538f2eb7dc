"""A deep Gaussian process, trained on the doubly stochastic bound of Salimbeni and Deisenroth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from jaxuq.core import count, positive
from jaxuq.functional import gaussian_nll
from jaxuq.methods.measurement.gradient import GradientMethod
from jaxuq.methods.measurement.known_noise import noise_at, smoother_chi_squared
from jaxuq.methods.measurement.method import Estimate, FitOptions, State, TrainingRows
from jaxuq.methods.measurement.mlp import normal_like, rehash

_JITTER = 1e-4


class GPLayer(nnx.Module):
    """RBF processes that share inducing points, a kernel and a whitened posterior covariance."""

    def __init__(self, points: np.ndarray, outputs: int, signal: float, doubt: float) -> None:
        count, width = points.shape
        self.points = nnx.Param(points)
        self.log_lengths = nnx.Param(np.full(width, np.log(0.5 * width**0.75), np.float32))
        self.log_signal = nnx.Param(np.full((), np.log(signal), np.float32))
        self.mean = nnx.Param(np.zeros((count, outputs), np.float32))
        self.lower = nnx.Param(np.zeros((count, count), np.float32))
        self.log_diagonal = nnx.Param(np.full(count, np.log(doubt), np.float32))

    def __call__(
        self, x: Float[Array, "row feature"]
    ) -> tuple[Float[Array, "row output"], Float[Array, "row 1"]]:
        """The marginal mean and variance at each row."""
        points, identity = self.points[...], jnp.eye(len(self.mean[...]), dtype=x.dtype)
        factor = jnp.linalg.cholesky(self._correlation(points, points) + _JITTER * identity)
        basis = solve_triangular(factor, self._correlation(points, x), lower=True).T
        unspanned = jnp.maximum(1 - jnp.square(basis).sum(1), _JITTER / 10)
        variance = unspanned + jnp.square(basis @ self._root()).sum(1)
        signal = jnp.exp(self.log_signal[...])
        return jnp.sqrt(signal) * basis @ self.mean[...], signal * variance[:, None]

    def divergence(self) -> Array:
        count, outputs = self.mean[...].shape
        spread = jnp.square(self._root()).sum() - count - 2 * self.log_diagonal[...].sum()
        return 0.5 * (jnp.square(self.mean[...]).sum() + outputs * spread)

    def _root(self) -> Array:
        # Scaled by the diagonal, so that Adam's steps stay small where the posterior is narrow.
        unit = jnp.tril(self.lower[...], -1) + jnp.eye(len(self.lower[...]))
        return jnp.exp(self.log_diagonal[...])[:, None] * unit

    def _correlation(self, a: Array, b: Array) -> Array:
        # Differences, not |a|² + |b|² - 2ab, which in float32 is not positive definite.
        a, b = (side.T * jnp.exp(-self.log_lengths[...])[:, None] for side in (a, b))
        squares = jnp.square(a[:, :, None] - b[:, None]).sum(0)
        return jnp.exp(-0.5 * jnp.minimum(squares, 40))


class GPStack(nnx.Module):
    """Each hidden layer adds a process to its input, so the stack starts as a shallow GP."""

    def __init__(self, points: np.ndarray, layers: int) -> None:
        width = points.shape[1]
        self.hidden = nnx.List([GPLayer(points, width, 0.1, 0.03) for _ in range(layers - 1)])
        self.last = GPLayer(points, 1, 1.0, 0.3)
        self.log_noise = nnx.Param(np.full((), -2.0, np.float32))

    def __call__(
        self, x: Float[Array, "row feature"], seed: Array, one_draw: bool
    ) -> Float[Array, "row 3"]:
        """The mean, the log noise variance and the last layer's variance, for one draw."""
        for layer in self.hidden:
            mean, variance = layer(x)
            seed = rehash(seed)
            x += mean + jnp.sqrt(variance) * normal_like(x[0] if one_draw else x, seed)
        mean, variance = self.last(x)
        return jnp.hstack([mean, jnp.full_like(mean, self.log_noise[...]), variance])


@dataclass(frozen=True)
class DeepGP(GradientMethod):
    weighs_by: ClassVar = ("target",)

    learning_rate: float = positive(0.03)
    batch_size: int = count(128)
    layers: int = count(2)
    inducing: int = count(48)
    samples: int = count(30, least=2)

    def fit_all(self, tables: Sequence[TrainingRows], options: FitOptions) -> list[State]:
        stated = [rows.y_uncertainty for rows in tables if rows.y_uncertainty is not None]
        if not stated:
            return super().fit_all(tables, options)
        joined = [
            rows._replace(y=np.c_[rows.y, 2 * np.log(uncertainty)])
            for rows, uncertainty in zip(tables, stated, strict=True)
        ]
        states = super().fit_all(joined, options)
        for state, rows, uncertainty in zip(states, tables, stated, strict=True):
            found = self.predict(state, rows.x)
            state["chi_squared"] = smoother_chi_squared(found, rows.y, uncertainty, uncertainty**2)
        return states

    def module(self, examples: np.ndarray, classes: int, generator: np.random.Generator) -> GPStack:
        return GPStack(examples, self.layers)

    def loss(self, outputs: Array, y: Array) -> Array:
        """The expected loss, in closed form over the last layer.

        Where the noise is known, its log variance is a second column of `y`.
        """
        mean, log_noise, variance = outputs.T
        if y.ndim == 2:
            y, log_noise = y.T
        return gaussian_nll(mean, log_noise, y) + 0.5 * variance * jnp.exp(-log_noise)

    def penalty(self, module: GPStack) -> Array:
        return jnp.stack([layer.divergence() for layer in (*module.hidden, module.last)]).sum()

    def estimates(self, state: State, outputs: np.ndarray) -> Estimate:
        means, log_noise, variances = np.moveaxis(outputs, -1, 0)
        return Estimate(means, np.exp(log_noise), variances)

    def _scaled_estimates(self, state: State, x: np.ndarray) -> Estimate:
        found = super()._scaled_estimates(state, x)
        return found._replace(aleatoric=noise_at(state, x, found.mean, found.aleatoric))

    def draws(self) -> int:
        return self.samples

    def example_rows(self) -> int:
        return self.inducing

    def default_steps(self, rows: int) -> int:
        return int(np.clip(20 * rows / self.batch_size, 1500, 20_000))
