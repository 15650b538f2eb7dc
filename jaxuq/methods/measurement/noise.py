"""Normal draws from an integer hash. Threefry would double a small network's compile time."""

import jax.numpy as jnp
from jax.scipy.special import erfinv
from jaxtyping import Array, UInt32


def rehash(bits: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """Unrelated bits, by one round of SplitMix with MurmurHash3's multipliers."""
    bits += jnp.uint32(0x9E3779B9)
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(multiplier)
    return bits ^ (bits >> 16)


def normal_like(values: Array, seed: UInt32[Array, ""]) -> Array:
    positions = jnp.arange(values.size, dtype=jnp.uint32).reshape(values.shape)
    # 23 bits and a half keep the argument strictly inside (-1, 1) in float32.
    uniform = ((rehash(rehash(positions) ^ seed) >> 9).astype(jnp.float32) + 0.5) / 2**22 - 1
    return 2**0.5 * erfinv(uniform)
