"""Dropout whose masks cost a few integer operations and are the same on every layout."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt32


def draw_seeds(key: Array | None, *shape: int) -> Array | None:
    """Seeds for `dropout`, or None where there is no key and so no dropout."""
    return None if key is None else jax.random.bits(key, shape, jnp.uint32)


def dropout(values: Array, rate: float, seed: UInt32[Array, ""] | None) -> Array:
    """Zero a share `rate` of `values`, chosen by a hash of the seed and each flat position.

    JAX's own generator is far slower on a CPU. Rows added at the end change no other row's mask.
    """
    if seed is None or rate == 0:
        return values
    bits = jnp.arange(values.size, dtype=jnp.uint32).reshape(values.shape)
    bits = (bits * jnp.uint32(0x9E3779B1)) ^ seed
    # The multipliers are those of MurmurHash3's finaliser.
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return jnp.where(bits >= jnp.uint32(int(rate * 2**32)), values * (1 / (1 - rate)), 0)
