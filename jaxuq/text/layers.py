"""The parts that encoders are made of. They start as shapes, which a checkpoint fills."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from jaxuq.functional.masks import dropout
from jaxuq.text.compute import Compute, between_products, contract, project

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_new": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}
# Members that start this far apart keep what the encoder knows, and still learn differently.
_FACTOR_SPREAD = 0.05


def unfilled(*shape: int) -> nnx.Param:
    return nnx.Param(jax.ShapeDtypeStruct(shape, jnp.float32))


def look_up(table: Array, index: Array, outside: float = jnp.nan) -> Array:
    """Rows of `table`. Plain indexing would clamp an index that is out of range, without a word."""
    return jnp.take(table, index, axis=0, mode="fill", fill_value=outside)


class Dense(nnx.Module):
    """`x @ kernel + bias`, which a member may adapt with a few weights of its own."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        self.kernel = unfilled(inputs, outputs)
        self.bias = unfilled(outputs) if bias else None

    def add_lora(self, rank: int, key: Array) -> None:
        """Add `x @ down @ up` (Hu et al. 2022), which starts at 0."""
        inputs, outputs = self.kernel.shape
        self.down = nnx.Param(inputs**-0.5 * jax.random.normal(key, (inputs, rank)))
        self.up = nnx.Param(jnp.zeros((rank, outputs)))

    def add_factors(self, key: Array) -> None:
        """Scale each input and each output (BatchEnsemble, Wen et al. 2020)."""
        inputs, outputs = self.kernel.shape
        factors = 1 + _FACTOR_SPREAD * jax.random.normal(key, (inputs + outputs,))
        self.input_factors = nnx.Param(factors[:inputs])
        self.output_factors = nnx.Param(factors[inputs:])

    def __call__(self, x: Array, compute: Compute) -> Array:
        if hasattr(self, "input_factors"):
            y = project(x * self.input_factors[...], self.kernel[...], compute.bfloat16)
            y *= self.output_factors[...]
        else:
            y = project(x, self.kernel[...], compute.bfloat16)
        if self.bias is not None:
            y += self.bias[...]
        if hasattr(self, "down"):
            y += project(project(x, self.down[...], False), self.up[...], False)
        return y


class RMSNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float) -> None:
        self.scale, self.epsilon = unfilled(width), epsilon

    def __call__(self, x: Array) -> Array:
        mean_square = jnp.square(x).mean(-1, keepdims=True)
        return x * jax.lax.rsqrt(mean_square + self.epsilon) * self.scale[...]


class LayerNorm(RMSNorm):
    def __init__(self, width: int, epsilon: float, bias: bool = True) -> None:
        super().__init__(width, epsilon)
        self.bias = unfilled(width) if bias else None

    def __call__(self, x: Array) -> Array:
        scaled = super().__call__(x - x.mean(-1, keepdims=True))
        return scaled if self.bias is None else scaled + self.bias[...]


def attend(
    queries: Float[Array, "row head query depth"],
    keys: Float[Array, "row head token depth"],
    values: Float[Array, "row head token depth"],
    visible: Bool[Array, "row query token"],
    compute: Compute,
    dropout_rate: float,
    seed: Array | None,
) -> Float[Array, "row query width"]:
    """Scaled dot-product attention, with the heads joined again."""
    queries *= queries.shape[-1] ** -0.5
    scores = contract("rhqd,rhkd->rhqk", queries, keys, compute)

    def masked(scores: Array) -> Array:
        return scores + jnp.where(visible[:, None], 0, -1e9)

    def weigh(scores: Array) -> Array:
        return dropout(_softmax(masked(scores)), dropout_rate, seed)

    if seed is None and not compute.stores_16_bits:
        # Dividing after the product saves a pass over the scores, where no gradient needs them.
        scores = masked(scores)
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
        mixed = contract("rhqk,rhkd->rhqd", weights, values, compute)
        mixed /= weights.sum(-1, keepdims=True)
    else:
        weights = between_products(weigh, scores, compute)
        mixed = contract("rhqk,rhkd->rhqd", weights, values, compute)
    return mixed.swapaxes(1, 2).reshape(len(mixed), mixed.shape[2], -1)


def split_heads(x: Float[Array, "row token width"], heads: int) -> Array:
    """`[row, head, token, depth]`."""
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


@jax.custom_jvp
def _softmax(scores: Array) -> Array:
    """Its gradient needs only its result. JAX's own keeps more, and makes more passes."""
    return jax.nn.softmax(scores)


@_softmax.defjvp
def _softmax_slope(scores: tuple[Array], push: tuple[Array]) -> tuple[Array, Array]:
    result = _softmax(*scores)
    return result, result * (push[0] - (result * push[0]).sum(-1, keepdims=True))
