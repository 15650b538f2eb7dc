"""Rotary positions (Su et al. 2021): attention's scores then depend only on distances."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int


def rotary_frequencies(base: float, depth: int) -> Float[np.ndarray, " pair"]:
    """Radians a token, for each pair of a head's numbers.

    >>> rotary_frequencies(100, depth=4)
    array([1. , 0.1])
    """
    return base ** -(np.arange(0, depth, 2) / depth)


def rotate(
    x: Float[Array, "row head token depth"],
    positions: Int[Array, "row token"],
    frequencies: Float[np.ndarray, " pair"],
) -> Float[Array, "row head token depth"]:
    """Turn each pair by its token's angle. A pair is one number from each half of a head."""
    angles = positions[:, None, :, None] * frequencies.astype(x.dtype)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
