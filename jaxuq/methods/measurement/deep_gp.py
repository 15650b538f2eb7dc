"""A deep Gaussian process, trained on the doubly stochastic bound of Salimbeni and Deisenroth."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxuq.core.checks import count, positive
from jaxuq.functional.losses import gaussian_nll
from jaxuq.methods.measurement.gradient import GradientMethod
from jaxuq.methods.measurement.method import Estimate, State
from jaxuq.nn.gp_layers import GPStack


@dataclass(frozen=True)
class DeepGP(GradientMethod):
    learning_rate: float = positive(0.03)
    batch_size: int = count(128)
    layers: int = count(2)
    inducing: int = count(48)
    samples: int = count(30, least=2)

    def module(self, examples: np.ndarray, classes: int, generator: np.random.Generator) -> GPStack:
        return GPStack(examples, self.layers)

    def loss(self, outputs: Array, y: Array) -> Array:
        """The expected loss, in closed form over the last layer."""
        mean, log_noise, variance = outputs.T
        return gaussian_nll(mean, log_noise, y) + 0.5 * variance * jnp.exp(-log_noise)

    def penalty(self, module: GPStack) -> Array:
        return module.divergence()

    def estimates(self, state: State, outputs: np.ndarray) -> Estimate:
        means, log_noise, variances = np.moveaxis(outputs, -1, 0)
        return Estimate(means, np.exp(log_noise), variances)

    def draws(self) -> int:
        return self.samples

    def example_rows(self) -> int:
        return self.inducing

    def default_steps(self, rows: int) -> int:
        return int(np.clip(20 * rows / self.batch_size, 1500, 20_000))
