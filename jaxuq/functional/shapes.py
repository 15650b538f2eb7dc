"""The one guard that every equation shares."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike


def equal_shaped(**named: ArrayLike) -> list[Array]:
    """The arguments as float arrays of at least 32 bits, refusing shapes that differ.

    Broadcasting `[row]` against `[row, 1]` would give a wrong loss without a word.
    """
    arrays = [jnp.asarray(value) for value in named.values()]
    if len({array.shape for array in arrays}) > 1:
        shapes = ", ".join(f"{n} {a.shape}" for n, a in zip(named, arrays, strict=True))
        raise ValueError(f"Shapes must be equal, but they are {shapes}.")
    return [array.astype(jnp.promote_types(array.dtype, jnp.float32)) for array in arrays]
