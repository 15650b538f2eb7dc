"""A network that also reads each feature as piecewise-linear ramps (Gorishniy et al. 2022)."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jaxuq.methods.measurement.mlp import MLP, Dense

# In standard deviations. Values that differ only by rounding must not make a cliff.
_LEAST_WIDTH = 1e-4
# Of a feature's scale about 1. Members that all mute a feature agree however far out it lies.
_SCALE_VARIANCE = 0.05


class Ramps(nnx.Module):
    """One ramp for each bin between a feature's quantiles. It is flat outside its bin.

    A feature with fewer distinct values than `bins` leaves its other ramps at 0.
    """

    def __init__(self, examples: np.ndarray, bins: int, generator: np.random.Generator) -> None:
        centres, slopes = np.zeros((2, examples.shape[1], bins), np.float32)
        for feature, values in enumerate(examples.T):
            # Each member has edges of its own, so that their mean has no large kinks.
            inner = (np.arange(1, bins) + generator.uniform(-0.5, 0.5)) / bins
            edges = np.unique(np.quantile(values, [0, *inner, 1], method="nearest"))
            widths = np.diff(edges)
            centres[feature, : len(widths)] = edges[:-1] + widths / 2
            slopes[feature, : len(widths)] = 2 / np.maximum(widths, _LEAST_WIDTH)
        self.centres, self.slopes = nnx.Variable(centres), nnx.Variable(slopes)
        self.means = nnx.Variable(np.clip((examples[..., None] - centres) * slopes, -1, 1).mean(0))

    def __call__(self, x: Float[Array, "row feature"]) -> Float[Array, "row feature bin"]:
        ramps = jnp.clip((x[..., None] - self.centres[...]) * self.slopes[...], -1, 1)
        return (ramps - self.means[...]) / ramps.shape[-1] ** 0.5


class EmbeddedMLP(nnx.Module):
    """The features go in beside their ramps, so members still drift apart past the last bin."""

    def __init__(
        self, widths: Sequence[int], examples: np.ndarray, bins: int, generator: np.random.Generator
    ) -> None:
        features = examples.shape[1]
        self.network, self.ramps = MLP(widths, generator), Ramps(examples, bins, generator)
        first = self.network.layers[0]
        # The ramps' weights start at 0, where their prior is centred.
        unused = np.zeros((features * bins, widths[1]), np.float32)
        self.network.layers[0] = Dense(np.vstack([first.bias[...], first.kernel[...], unused]))
        # With these a member weighs a whole feature, and turns off ramps that it does not need.
        self.scales = nnx.Param(np.ones(features, np.float32))
        self.ramp_scales = nnx.Param(np.full(features, 0.5, np.float32))

    def __call__(
        self,
        x: Float[Array, "row feature"],
        seed: Array,
        one_draw: bool,
        reads_ramps: Array | None = None,
    ) -> Float[Array, "row output"]:
        ramps = self.ramps(x) * (self.scales[...] * self.ramp_scales[...])[:, None]
        ramps = ramps.reshape(len(x), -1)
        if reads_ramps is not None:
            ramps *= reads_ramps[:, None]
        return self.network(jnp.hstack([x * self.scales[...], ramps]), seed, one_draw)

    def penalty(self, prior_variance: float) -> Array:
        squares = (self.scales[...] - 1) ** 2 / _SCALE_VARIANCE + self.ramp_scales[...] ** 2
        return self.network.penalty(prior_variance) + squares.sum() / 2
