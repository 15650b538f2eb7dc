"""Small networks for numeric tables.

Calling one gives each row its own random draw, for training. With `tied`, all rows share one
draw, which makes a smooth function that does not depend on the rows beside it.
"""

from collections.abc import Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxuq.functional.likelihoods import gaussian_kl


class Dense(nnx.Module):
    """A layer with a normal prior of variance 1 on its weights."""

    def __init__(self, inputs: int, outputs: int, gain: float, key: Array) -> None:
        drawn = gain * jax.random.normal(key, (inputs + 1, outputs)) / inputs**0.5
        self.kernel, self.bias = nnx.Param(drawn[1:]), nnx.Param(drawn[0])

    def __call__(self, x: Array, key: Array, tied: bool) -> Array:
        return x @ self.kernel[...] + self.bias[...]

    def penalty(self, prior_variance: float) -> Array:
        return jnp.square(self.kernel[...]).sum() / (2 * prior_variance)


class VariationalDense(Dense):
    """Every weight is an independent Gaussian, with `kernel` and `bias` as the means."""

    def __init__(self, inputs: int, outputs: int, gain: float, key: Array) -> None:
        super().__init__(inputs, outputs, gain, key)
        self.log_variance = nnx.Param(jnp.full((inputs + 1, outputs), -9.0, jnp.float32))

    def __call__(self, x: Array, key: Array, tied: bool) -> Array:
        mean, variance = super().__call__(x, key, tied), jnp.exp(self.log_variance[...])
        if tied:
            noise = jnp.sqrt(variance) * jax.random.normal(key, variance.shape)
            return mean + x @ noise[1:] + noise[0]
        # Drawing the outputs and not the weights gives gradients of far lower variance.
        spread = jnp.sqrt(jnp.square(x) @ variance[1:] + variance[0])
        return mean + spread * jax.random.normal(key, mean.shape)

    def penalty(self, prior_variance: float) -> Array:
        means = jnp.concatenate([self.bias[...][None], self.kernel[...]]) / prior_variance**0.5
        return gaussian_kl(means, self.log_variance[...] - jnp.log(prior_variance)).sum()


class MLP(nnx.Module):
    def __init__(
        self,
        widths: Sequence[int],
        *,
        layer: type[Dense] = Dense,
        dropout: float = 0.0,
        rngs: nnx.Rngs,
    ) -> None:
        gains = [1.0] * (len(widths) - 2) + [0.3]
        sizes = zip(pairwise(widths), gains, strict=True)
        self.layers = nnx.List([layer(*size, gain, rngs.params()) for size, gain in sizes])
        self.dropout = dropout

    def __call__(
        self, x: Float[Array, "row feature"], key: Array, tied: bool = False
    ) -> Float[Array, "row output"]:
        for depth, layer in enumerate(self.layers):
            weight_key, mask_key = jax.random.split(jax.random.fold_in(key, depth))
            if depth:
                x = jax.nn.relu(x)
            if depth and self.dropout:
                kept = jax.random.bernoulli(mask_key, 1 - self.dropout, x.shape[int(tied) :])
                x = x * kept / (1 - self.dropout)
            x = layer(x, weight_key, tied)
        return x

    def penalty(self, prior_variance: float) -> Array:
        """Minus the log prior, or the divergence from it, for the whole training set."""
        return jnp.stack([layer.penalty(prior_variance) for layer in self.layers]).sum()
