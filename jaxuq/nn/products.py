"""Matrix products, in float32 or in bfloat16 with float32 sums."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def project(
    inputs: Float[Array, "*token inner"], kernel: Float[Array, "inner outer"], bfloat16: bool
) -> Float[Array, "*token outer"]:
    """`inputs @ kernel`. Arguments, result and gradients are float32 either way."""
    flat = inputs.reshape(-1, inputs.shape[-1])
    product = (
        _bfloat16_product(flat, kernel) if bfloat16 else jnp.dot(flat, kernel, precision="highest")
    )
    return product.reshape(*inputs.shape[:-1], kernel.shape[-1])


def contract(subscripts: str, left: Array, right: Array, bfloat16: bool) -> Array:
    """An einsum for attention, whose small products gain nothing from bfloat16 on a CPU."""
    exact = partial(jnp.einsum, subscripts, precision="highest")
    if not bfloat16:
        return exact(left, right)

    def rounded(*operands: Array) -> Array:
        operands = tuple(operand.astype(jnp.bfloat16) for operand in operands)
        return jnp.einsum(subscripts, *operands, preferred_element_type=jnp.float32)

    return (exact if jax.default_backend() == "cpu" else rounded)(left, right)


def multiply(left: Array, right: Array, over: int = 0) -> Array:
    """The product over the last axis of `left` and the axis `over` of `right`."""
    dot = partial(jax.lax.dot_general, dimension_numbers=(((1,), (over,)), ((), ())))
    # XLA uses a CPU's bfloat16 instructions only where the result is float32.
    return jax.lax.platform_dependent(
        left,
        right,
        cpu=partial(dot, preferred_element_type=jnp.float32),
        default=lambda a, b: dot(a, b).astype(jnp.float32),
    )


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
    # On a CPU a left side that XLA sees as transposed falls back to float32, so hide it.
    return jax.lax.platform_dependent(
        matrix,
        cpu=lambda m: jax.lax.optimization_barrier(m.T.ravel()).reshape(m.T.shape),
        default=lambda m: m.T,
    )


_bfloat16_product.defvjp(_forward, _backward)
