"""How an encoder computes: matrix products, in float32 or in bfloat16 with float32 sums."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxuq.core.device import this_device

PRECISIONS = ("float32", "bfloat16")


@dataclass(frozen=True)
class Compute:
    """Choices that change speed and memory, and results only by rounding.

    Attributes:
        bfloat16: Take matrix products in bfloat16. Weights, sums and statistics stay float32.
        remat: Recompute each layer in the backward pass, and keep only its input.
    """

    bfloat16: bool = False
    remat: bool = False

    @property
    def stores_16_bits(self) -> bool:
        """Whether activations and Adam's momentum lie in memory in bfloat16 too.

        An accelerator's step mostly waits for its memory. A CPU's waits for the products.
        """
        return self.bfloat16 and not this_device().is_host


FLOAT32 = Compute()


def project(
    inputs: Float[Array, "*token inner"], kernel: Float[Array, "inner outer"], bfloat16: bool
) -> Float[Array, "*token outer"]:
    """`inputs @ kernel`. Arguments, result and gradients are float32 either way."""
    flat = inputs.reshape(-1, inputs.shape[-1])
    if bfloat16:
        product = _bfloat16_product(flat, kernel)
    else:
        product = jnp.dot(flat, kernel, precision=this_device().float32_products)
    return product.reshape(*inputs.shape[:-1], kernel.shape[-1])


def contract(subscripts: str, left: Array, right: Array, compute: Compute) -> Array:
    """An einsum for attention, whose small products gain nothing from bfloat16 on a CPU."""
    if not compute.stores_16_bits:
        return jnp.einsum(subscripts, left, right, precision="highest")
    left, right = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
    return jnp.einsum(subscripts, left, right).astype(jnp.float32)


def between_products(function: Callable[[Array], Array], x: Array, compute: Compute) -> Array:
    """`function(x)` in float32. Where 16 bits are stored, only its two ends go to memory.

    The backward pass computes the rest again, which costs less there than reading it would.
    """
    if not compute.stores_16_bits:
        return function(x)

    @jax.checkpoint
    def rounded(x: Array) -> Array:
        return function(x.astype(jnp.float32)).astype(jnp.bfloat16)

    # Without barriers XLA drops a rounding that is undone at once, and stores float32.
    store = jax.lax.optimization_barrier
    return store(rounded(store(x.astype(jnp.bfloat16)))).astype(jnp.float32)


def multiply(left: Array, right: Array, over: int = 0) -> Array:
    """The product over the last axis of `left` and the axis `over` of `right`."""
    # XLA uses a CPU's bfloat16 instructions only where the result is float32.
    result_type = jnp.float32 if this_device().is_host else None
    axes = (((1,), (over,)), ((), ()))
    product = jax.lax.dot_general(left, right, axes, preferred_element_type=result_type)
    return product.astype(jnp.float32)


@jax.custom_vjp
def _bfloat16_product(inputs: Array, kernel: Array) -> Array:
    return _forward(inputs, kernel)[0]


def _forward(inputs: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    inputs, kernel = inputs.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
    return multiply(inputs, kernel), (inputs, kernel)


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    inputs, kernel = saved
    gradient = gradient.astype(jnp.bfloat16)
    return multiply(gradient, kernel, over=1), multiply(_transposed(inputs), gradient)


def _transposed(matrix: Array) -> Array:
    if not this_device().is_host:
        return matrix.T
    # On a CPU a left side that XLA sees as transposed falls back to float32, so hide it.
    return jax.lax.optimization_barrier(matrix.T.ravel()).reshape(matrix.T.shape)


_bfloat16_product.defvjp(_forward, _backward)
