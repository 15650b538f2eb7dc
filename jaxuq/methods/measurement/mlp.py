"""Small networks for numeric tables. They are built from NumPy draws, which compile nothing.

Calling one gives each row its own random draw, for training. With `one_draw`, all rows share one,
which makes a smooth function that does not depend on the rows beside it.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.scipy.special import erfinv
from jaxtyping import Array, Float, UInt32

from jaxuq.functional import dropout, gaussian_kl


class TrainingOnly(nnx.Variable):
    """A variable that prediction does not read, and a saved model so leaves out."""


class Dense(nnx.Module):
    """A layer whose weights have a normal prior centred on their random start.

    Under a prior centred on 0, members settle on one solution and hide their doubt.
    """

    def __init__(self, drawn: np.ndarray) -> None:
        self.kernel, self.bias = nnx.Param(drawn[1:]), nnx.Param(drawn[0])
        self.anchor = TrainingOnly(drawn[1:])

    def __call__(self, x: Array, seed: Array, one_draw: bool) -> Array:
        return x @ self.kernel[...] + self.bias[...]

    def penalty(self, prior_variance: float) -> Array:
        return jnp.square(self.kernel[...] - self.anchor[...]).sum() / (2 * prior_variance)


class VariationalDense(nnx.Module):
    """Every weight is an independent Gaussian. Row 0 holds the biases."""

    def __init__(self, drawn: np.ndarray) -> None:
        self.mean = nnx.Param(drawn)
        self.log_variance = nnx.Param(np.full_like(drawn, -9.0))

    def __call__(self, x: Array, seed: Array, one_draw: bool) -> Array:
        weights, variance = self.mean[...], jnp.exp(self.log_variance[...])
        if one_draw:
            weights += jnp.sqrt(variance) * normal_like(weights, seed)
            return x @ weights[1:] + weights[0]
        # Drawing the outputs and not the weights gives gradients of far lower variance.
        spread = jnp.sqrt(jnp.square(x) @ variance[1:] + variance[0])
        return x @ weights[1:] + weights[0] + spread * normal_like(spread, seed)

    def penalty(self, prior_variance: float) -> Array:
        # A fixed variance for each weight would let the prior's outputs grow with the width.
        prior = prior_variance / (len(self.mean[...]) - 1)
        mean = self.mean[...] / prior**0.5
        log_variance = self.log_variance[...] - np.log(prior)
        return gaussian_kl(mean, log_variance).sum()


class MLP(nnx.Module):
    """`layer` makes each layer from its drawn biases (row 0) and kernel (the other rows)."""

    def __init__(
        self,
        widths: Sequence[int],
        generator: np.random.Generator,
        *,
        layer: Callable[[np.ndarray], Any] = Dense,
        dropout: float = 0.0,
    ) -> None:
        drawn = [generator.normal(0, n**-0.5, (n + 1, m)) for n, m in pairwise(widths)]
        # Bends spread over the data's whole range, and a start near the mean.
        drawn[0] *= 2
        drawn[-1] *= 0.3
        self.layers = nnx.List([layer(weights.astype(np.float32)) for weights in drawn])
        self.dropout = dropout

    def __call__(
        self, x: Float[Array, "row feature"], seed: Array, one_draw: bool
    ) -> Float[Array, "row output"]:
        x = self.features(x, seed, one_draw)
        for _ in self.layers:
            seed = rehash(seed)
        return self.layers[-1](x, seed, one_draw)

    def features(
        self, x: Float[Array, "row feature"], seed: Array, one_draw: bool
    ) -> Float[Array, "row hidden"]:
        """The inputs of the last layer."""
        seed = rehash(seed)
        for layer in self.layers[:-1]:
            x = jax.nn.silu(layer(x, seed, one_draw))
            seed = rehash(seed)
            mask_shape = x.shape[1:] if one_draw else x.shape
            x *= dropout(jnp.ones(mask_shape, x.dtype), self.dropout, seed)
        return x

    def penalty(self, prior_variance: float) -> Array:
        """Minus the log prior, or the divergence from it, for the whole training set."""
        return jnp.stack([layer.penalty(prior_variance) for layer in self.layers]).sum()


def rehash(bits: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """Unrelated bits, by one round of SplitMix with MurmurHash3's multipliers."""
    bits += jnp.uint32(0x9E3779B9)
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(multiplier)
    return bits ^ (bits >> 16)


def normal_like(values: Array, seed: UInt32[Array, ""]) -> Array:
    """Draws from an integer hash. Threefry would double a small network's compile time."""
    positions = jnp.arange(values.size, dtype=jnp.uint32).reshape(values.shape)
    # 23 bits and a half keep the argument strictly inside (-1, 1) in float32.
    uniform = ((rehash(rehash(positions) ^ seed) >> 9).astype(jnp.float32) + 0.5) / 2**22 - 1
    return 2**0.5 * erfinv(uniform)
