"""The aleatoric and epistemic parts of an ensemble's uncertainty."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxuq.functional.shapes import equal_shaped


class Moments(NamedTuple):
    mean: Array
    aleatoric: Array
    epistemic: Array
    total: Array


class EntropySplit(NamedTuple):
    total: Array
    aleatoric: Array
    epistemic: Array


def mixture_moments(
    means: Float[ArrayLike, "member *row"], variances: Float[ArrayLike, "member *row"]
) -> Moments:
    """The mean and variance of an even mixture of the members.

    >>> [float(part) for part in mixture_moments([1.0, 3.0], [1.0, 9.0])]
    [2.0, 5.0, 1.0, 6.0]
    """
    means, variances = equal_shaped(means=means, variances=variances)
    # The textbook E[m²] - E[m]² cancels to negative values in float32.
    offsets = means - means[0]
    aleatoric, epistemic = variances.mean(axis=0), offsets.var(axis=0)
    return Moments(means[0] + offsets.mean(axis=0), aleatoric, epistemic, aleatoric + epistemic)


def entropy_split(probabilities: Float[ArrayLike, "member *row level"]) -> EntropySplit:
    """The entropy of the mean, the mean entropy and their difference, in bits.

    >>> [float(part) for part in entropy_split([[1.0, 0.0], [0.0, 1.0]])]
    [1.0, 0.0, 1.0]
    """
    (probabilities,) = equal_shaped(probabilities=probabilities)
    if probabilities.ndim < 2:
        raise ValueError(f"Probabilities are [member, ..., level], not {probabilities.shape}.")
    total = _entropy(probabilities.mean(axis=0))
    aleatoric = _entropy(probabilities).mean(axis=0)
    return EntropySplit(total, aleatoric, jnp.maximum(total - aleatoric, 0.0))


def _entropy(probabilities: Array) -> Array:
    # Replacing 0 inside the logarithm keeps the gradient finite as well as the value.
    logs = jnp.log2(jnp.where(probabilities > 0, probabilities, 1.0))
    return 0.0 - (probabilities * logs).sum(axis=-1)
