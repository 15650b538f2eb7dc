"""The head of a scoring member: a mean, a variance and a softmax for each target."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

# A standard deviation of 1% of the scale. With no floor the easy rows drown out the hard ones.
_LEAST_LOG_VARIANCE = float(np.log(1e-4))


class Heads(NamedTuple):
    """What a scoring head returns, on the scale from 0 to 1.

    Attributes:
        mean: `[answer, target]`, as is `log_variance`.
        logits: `[answer, target, class]`.
        features: `[answer, feature]`: what the last layer reads.
    """

    mean: Any
    log_variance: Any
    logits: Any
    features: Any

    @classmethod
    def of(cls, raw: jax.Array, features: jax.Array) -> "Heads":
        """From a last layer's `[answer, target, 2 + class]`."""
        log_variance = jnp.logaddexp(raw[..., 1], _LEAST_LOG_VARIANCE)
        return cls(jax.nn.sigmoid(raw[..., 0]), log_variance, raw[..., 2:], features)


class LinearHead(nnx.Module):
    """One layer. It starts at `bias`, `[target, 2 + class]`: the training scores' own spread.

    The last number of a vector is the answer's length, whose weights are not decayed.
    """

    def __init__(self, bias: jax.Array, width: int, rngs: nnx.Rngs) -> None:
        self.targets = len(bias)
        key = jax.random.fold_in(rngs.params(), 0)  # so that a seed gives the model it always has
        self.kernel = nnx.Param(0.02 * jax.random.normal(key, (width - 1, bias.size)))
        self.bias = nnx.Param(jnp.ravel(bias))
        self.length_weights = nnx.Param(jnp.zeros(bias.size))

    def __call__(self, vectors: jax.Array) -> Heads:
        features, length = vectors[:, :-1], vectors[:, -1:]
        raw = features @ self.kernel[...] + self.bias[...] + length * self.length_weights[...]
        return Heads.of(raw.reshape(len(raw), self.targets, -1), features)
