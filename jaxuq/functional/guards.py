"""The guards that the equations share."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from jaxuq.core.errors import InputError


def equal_shaped(**named: ArrayLike) -> list[Any]:
    """The arguments as float arrays of at least 32 bits, refusing shapes that differ.

    Broadcasting `[row]` against `[row, 1]` would give a wrong loss without a word. Where all are
    NumPy arrays they stay so, which keeps float64 and compiles nothing.
    """
    xp = np if all(isinstance(value, np.ndarray) for value in named.values()) else jnp
    arrays = [xp.asarray(value) for value in named.values()]
    if len({array.shape for array in arrays}) > 1:
        shapes = ", ".join(f"{n} {a.shape}" for n, a in zip(named, arrays, strict=True))
        raise ValueError(f"Shapes must be equal, but they are {shapes}.")
    return [array.astype(jnp.promote_types(array.dtype, jnp.float32)) for array in arrays]


def refuse_where(is_bad: Any, values: Any, message: str) -> Any:
    """`values`, if none is bad. Under `jit` or `vmap` nothing can be raised, so those turn NaN."""
    if isinstance(is_bad, jax.core.Tracer):
        # A product, because `where` would give them the gradient 0.
        return values * jnp.where(is_bad, jnp.nan, 1.0)
    if is_bad.any():
        raise InputError(message)
    return values
