"""Matrix products, in float32 or in bfloat16 with float32 sums."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxuq.core.device import this_device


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


def contract(subscripts: str, left: Array, right: Array, bfloat16: bool) -> Array:
    """An einsum for attention, whose small products gain nothing from bfloat16 on a CPU."""
    if not bfloat16 or this_device().is_host:
        return jnp.einsum(subscripts, left, right, precision="highest")
    left, right = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
    return jnp.einsum(subscripts, left, right, preferred_element_type=jnp.float32)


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
