"""Losses, one value a row. The caller averages.

All likelihoods take the same arguments and drop the same constant, ½ log 2π, so they can be swapped
and compared.
"""

import math

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxuq.core.checks import check_number
from jaxuq.functional.guards import equal_shaped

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


def laplace_nll(
    mean: Float[ArrayLike, "*row"],
    log_variance: Float[ArrayLike, "*row"],
    target: Float[ArrayLike, "*row"],
) -> Float[Array, "*row"]:
    """Minus the log density of the Laplace distribution with that mean and variance.

    >>> round(float(laplace_nll(0.0, math.log(math.pi), 0.0)), 5)
    0.0
    """
    z, log_variance = _standard_residual(mean, log_variance, target)
    return math.sqrt(2) * jnp.abs(z) + 0.5 * (log_variance - math.log(math.pi))


def student_t_nll(
    mean: Float[ArrayLike, "*row"],
    log_variance: Float[ArrayLike, "*row"],
    target: Float[ArrayLike, "*row"],
    degrees_of_freedom: float = 4.0,
) -> Float[Array, "*row"]:
    """Minus the log density of Student's t with that mean and variance; it needs over 2 degrees.

    >>> round(float(student_t_nll(1.0, 0.0, 3.0, 1e6)), 3)
    2.0
    """
    check_number("`degrees_of_freedom`", degrees_of_freedom, 2.0, math.inf, strict=True)
    z, log_variance = _standard_residual(mean, log_variance, target)
    half, excess = degrees_of_freedom / 2, degrees_of_freedom - 2
    constant = math.lgamma(half) - math.lgamma(half + 0.5) + 0.5 * math.log(excess / 2)
    return (half + 0.5) * jnp.log1p(jnp.square(z) / excess) + 0.5 * log_variance + constant


def gaussian_kl(
    mean: Float[ArrayLike, "*weight"], log_variance: Float[ArrayLike, "*weight"]
) -> Float[Array, "*weight"]:
    """The Kullback-Leibler divergence of each Gaussian weight from a standard normal prior.

    >>> float(gaussian_kl(2.0, 0.0))
    2.0
    """
    mean, log_variance = equal_shaped(mean=mean, log_variance=log_variance)
    return 0.5 * (jnp.square(mean) + jnp.exp(log_variance) - 1 - log_variance)


def _standard_residual(
    mean: ArrayLike, log_variance: ArrayLike, target: ArrayLike
) -> tuple[Array, Array]:
    mean, log_variance, target = equal_shaped(mean=mean, log_variance=log_variance, target=target)
    log_variance = jnp.maximum(log_variance, _LEAST_LOG_VARIANCE)
    return (target - mean) * jnp.exp(-0.5 * log_variance), log_variance
