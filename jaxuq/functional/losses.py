"""Losses, one value a row. The caller averages."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxuq.functional.shapes import equal_shaped

# exp(40) leaves float32 room for a squared residual; exp(100) is infinite.
_LEAST_LOG_VARIANCE = -40.0


def gaussian_nll(
    mean: Float[ArrayLike, "*row"],
    log_variance: Float[ArrayLike, "*row"],
    target: Float[ArrayLike, "*row"],
) -> Float[Array, "*row"]:
    """The heteroscedastic loss `(target - mean)² / (2 variance) + ½ log variance`.

    This is equation 3 of Takahashi and Uto, without the constant ½ log 2π. A log variance
    below -40 counts as -40.

    >>> float(gaussian_nll(1.0, 0.0, 3.0))
    2.0
    """
    mean, log_variance, target = equal_shaped(mean=mean, log_variance=log_variance, target=target)
    log_variance = jnp.maximum(log_variance, _LEAST_LOG_VARIANCE)
    return 0.5 * (jnp.square(target - mean) * jnp.exp(-log_variance) + log_variance)
