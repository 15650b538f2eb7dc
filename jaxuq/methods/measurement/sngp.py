"""`sngp`: a network that keeps distances, under a Gaussian process (Liu et al. 2020)."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jaxuq.functional import fourier_features, fourier_frequencies
from jaxuq.methods.measurement import Dense, count, positive
from jaxuq.methods.measurement.laplace import FeatureMLP, Laplace


class SpectralDense(Dense):
    """A layer that stretches no distance by more than `bound`."""

    def __init__(self, drawn: np.ndarray, bound: float) -> None:
        super().__init__(drawn)
        self.bound = bound
        # The direction that the kernel stretches most. One power step a batch keeps up with it.
        self.direction = nnx.Variable(np.linalg.svd(drawn[1:])[2][0])

    def __call__(self, x: Array, seed: Array, one_draw: bool) -> Array:
        kernel = self.kernel[...]
        direction = jax.lax.stop_gradient(kernel.T @ (kernel @ self.direction[...]))
        self.direction[...] = direction / jnp.linalg.norm(direction)
        stretch = jnp.linalg.norm(kernel @ self.direction[...])
        return x @ kernel * jnp.minimum(1, self.bound / stretch) + self.bias[...]


class ResidualGP(nnx.Module):
    """Residual layers of bounded stretch, then random Fourier features and a linear layer."""

    def __init__(self, layers: list[Dense], frequencies: np.ndarray) -> None:
        self.layers, self.frequencies = nnx.List(layers), nnx.Variable(frequencies)

    def features(self, x: Array, seed: Array, one_draw: bool) -> Array:
        # Zeros widen the input and keep its distances, which a learnt layer might not.
        x = jnp.pad(x, [(0, 0), (0, len(self.frequencies[...]) - x.shape[1])])
        for layer in self.layers[:-1]:
            x += jax.nn.relu(layer(x, seed, one_draw))
        return jnp.asarray(fourier_features(x, self.frequencies[...]))

    def penalty(self, prior_variance: float) -> Array:
        return jnp.stack([layer.penalty(prior_variance) for layer in self.layers]).sum()


@dataclass(frozen=True)
class SNGP(Laplace):
    """`length_scale` is in standard deviations of a feature, and grows with √features."""

    norm_bound: float = positive(0.95)
    frequencies: int = count(64)
    length_scale: float = positive(1.0)

    def module(self, examples: np.ndarray, classes: int, generator: np.random.Generator) -> Any:
        inputs = examples.shape[1]
        width, features = max(self.hidden, inputs), 2 * self.frequencies
        drawn = generator.normal(0, width**-0.5, (self.layers, width + 1, width)).astype(np.float32)
        layers: list[Dense] = [SpectralDense(each, self.norm_bound) for each in drawn]
        layers.append(Dense(np.zeros((features + 1, classes or 2), np.float32)))
        length = self.length_scale * inputs**0.5
        frequencies = fourier_frequencies(generator, width, features, length)
        return FeatureMLP(ResidualGP(layers, frequencies))
