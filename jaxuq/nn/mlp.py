"""Small networks for numeric tables. They are built from NumPy draws, which compile nothing.

Calling one gives each row its own random draw, for training. With `tied`, all rows share one
draw, which makes a smooth function that does not depend on the rows beside it.
"""

from collections.abc import Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jaxuq.functional.likelihoods import gaussian_kl
from jaxuq.nn.dropout import dropout
from jaxuq.nn.noise import normal_like, rehash


class Dense(nnx.Module):
    """A layer whose weights have a normal prior centred on their random start.

    Under a prior centred on 0, members settle on one solution and hide their doubt.
    """

    def __init__(self, drawn: np.ndarray) -> None:
        self.kernel, self.bias = nnx.Param(drawn[1:]), nnx.Param(drawn[0])
        self.anchor = nnx.Variable(drawn[1:])

    def __call__(self, x: Array, seed: Array, tied: bool) -> Array:
        return x @ self.kernel[...] + self.bias[...]

    def penalty(self, prior_variance: float) -> Array:
        return jnp.square(self.kernel[...] - self.anchor[...]).sum() / (2 * prior_variance)


class VariationalDense(nnx.Module):
    """Every weight is an independent Gaussian. Row 0 holds the biases."""

    def __init__(self, drawn: np.ndarray) -> None:
        self.mean = nnx.Param(drawn)
        self.log_variance = nnx.Param(np.full_like(drawn, -9.0))

    def __call__(self, x: Array, seed: Array, tied: bool) -> Array:
        weights, variance = self.mean[...], jnp.exp(self.log_variance[...])
        if tied:
            weights += jnp.sqrt(variance) * normal_like(weights, seed)
            return x @ weights[1:] + weights[0]
        # Drawing the outputs and not the weights gives gradients of far lower variance.
        spread = jnp.sqrt(jnp.square(x) @ variance[1:] + variance[0])
        return x @ weights[1:] + weights[0] + spread * normal_like(spread, seed)

    def penalty(self, prior_variance: float) -> Array:
        # A fixed variance for each weight would let the prior's outputs grow with the width.
        prior = prior_variance / (len(self.mean[...]) - 1)
        return gaussian_kl(
            self.mean[...] / prior**0.5, self.log_variance[...] - np.log(prior)
        ).sum()


class MLP(nnx.Module):
    def __init__(
        self,
        widths: Sequence[int],
        generator: np.random.Generator,
        *,
        layer: type[Dense | VariationalDense] = Dense,
        dropout: float = 0.0,
    ) -> None:
        drawn = [generator.normal(0, n**-0.5, (n + 1, m)) for n, m in pairwise(widths)]
        # Bends spread over the data's whole range, and a start near the mean.
        drawn[0] *= 2
        drawn[-1] *= 0.3
        self.layers = nnx.List([layer(weights.astype(np.float32)) for weights in drawn])
        self.dropout = dropout

    def __call__(
        self, x: Float[Array, "row feature"], seed: Array, tied: bool = False
    ) -> Float[Array, "row output"]:
        for depth, layer in enumerate(self.layers):
            seed = rehash(seed)
            if depth:
                mask = dropout(jnp.ones(x.shape[int(tied) :], x.dtype), self.dropout, seed)
                x = jax.nn.silu(x) * mask
            # A TPU's default is bfloat16, under which nearby inputs give the same output.
            with jax.default_matmul_precision("highest"):
                x = layer(x, seed, tied)
        return x

    def penalty(self, prior_variance: float) -> Array:
        """Minus the log prior, or the divergence from it, for the whole training set."""
        return jnp.stack([layer.penalty(prior_variance) for layer in self.layers]).sum()
