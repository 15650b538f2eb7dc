"""A deep Gaussian process, trained on the doubly stochastic bound of Salimbeni and Deisenroth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxuq.core import count, positive
from jaxuq.functional import gaussian_nll
from jaxuq.methods.measurement.gp_layers import GPStack
from jaxuq.methods.measurement.gradient import GradientMethod
from jaxuq.methods.measurement.gradient_training import train_tables
from jaxuq.methods.measurement.known_noise import noise_at, smoother_chi_squared
from jaxuq.methods.measurement.method import Estimate, FitOptions, State, TrainingRows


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
            TrainingRows(rows.x, np.c_[rows.y, 2 * np.log(uncertainty)])
            for rows, uncertainty in zip(tables, stated, strict=True)
        ]
        states, trained = [], train_tables(self, joined, options)
        for (ensemble, used, _), rows, uncertainty in zip(trained, tables, stated, strict=True):
            state = self.finish(ensemble, used, options.seed) | {"aleatoric_scale": np.array(1.0)}
            found = self.predict(state, rows.x)
            state["chi_squared"] = smoother_chi_squared(found, rows.y, uncertainty, uncertainty**2)
            states.append(state)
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
        return module.divergence()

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
