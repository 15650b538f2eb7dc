"""From Gaussian members to probabilities on a score scale."""

from typing import Any

import jax.numpy as jnp
import jax.scipy.special
import scipy.special
from jaxtyping import ArrayLike, Float

from jaxuq.functional.shapes import equal_shaped


def level_probabilities(
    means: Float[ArrayLike, "member *row"],
    variances: Float[ArrayLike, "member *row"],
    levels: Float[ArrayLike, " level"],
) -> Float[Any, "*row level"]:
    """Each member's mass between the midpoints of adjacent levels, averaged over members.

    The tails go to the end levels.

    >>> level_probabilities([0.5], [1.0], [0.0, 1.0]).tolist()
    [0.5, 0.5]
    """
    means, variances = equal_shaped(means=means, variances=variances)
    xp = jnp if isinstance(levels, jax.Array) else means.__array_namespace__()
    levels = xp.asarray(levels)
    ndtr = jax.scipy.special.ndtr if xp is jnp else scipy.special.ndtr
    deviations = xp.sqrt(xp.maximum(variances, 1e-20))
    z = ((levels[1:] + levels[:-1]) / 2 - means[..., None]) / deviations[..., None]
    below = xp.diff(ndtr(z), prepend=0.0, append=1.0)
    above = -xp.diff(ndtr(-z), prepend=1.0, append=0.0)
    # Differences of values near 1 round to 0, so each side of the mean uses its own tail.
    return xp.where(levels < means[..., None], below, above).mean(axis=0)
