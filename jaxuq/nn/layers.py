"""The encoder's arithmetic, as functions of named weights such as "layer3.query_kernel"."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from jaxuq.nn.config import Compute, EncoderConfig
from jaxuq.nn.dropout import dropout
from jaxuq.nn.products import contract, project

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_new": jax.nn.gelu,
    "relu": jax.nn.relu,
}
Weights = Mapping[str, Any]


def weight_shapes(config: EncoderConfig) -> dict[str, tuple[int, ...]]:
    """The name and shape of every weight of an encoder."""
    width, inner = config.width, config.inner_width
    shapes: dict[str, tuple[int, ...]] = {
        "embeddings.words": (config.vocabulary, width),
        "embeddings.positions": (config.positions, width),
        "embeddings.norm_scale": (width,),
        "embeddings.norm_bias": (width,),
    }
    if config.token_types:
        shapes["embeddings.types"] = (config.token_types, width)
    dense = dict.fromkeys(("query", "key", "value", "mix"), (width, width))
    dense |= {"expand": (width, inner), "contract": (inner, width)}
    for layer in (f"layer{index}" for index in range(config.layers)):
        for name, shape in dense.items():
            shapes |= {f"{layer}.{name}_kernel": shape, f"{layer}.{name}_bias": shape[1:]}
        for name in ("attention_norm", "output_norm"):
            shapes |= {f"{layer}.{name}_scale": (width,), f"{layer}.{name}_bias": (width,)}
    return shapes


def part(weights: Weights, name: str) -> dict[str, Any]:
    """The weights under `name.`, without that prefix."""
    return {k.partition(".")[2]: v for k, v in weights.items() if k.startswith(f"{name}.")}


def embed(config: EncoderConfig, weights: Weights, batch: Weights, seed: Array | None) -> Array:
    """The input of the first layer, from the batch's `tokens`, `types` and `positions`."""

    def rows(table: str, index: Array, outside: float = jnp.nan) -> Array:
        # Plain indexing would clamp an index that is out of range, without a word.
        return jnp.take(weights[f"embeddings.{table}"], index, 0, mode="fill", fill_value=outside)

    x = rows("words", batch["tokens"]) + rows(
        "positions", batch["positions"] + config.position_offset
    )
    if config.token_types:
        # RoBERTa has one type for both segments.
        x += rows("types", batch["types"] * (config.token_types > 1))
    if "embeddings.word_changes" in weights:
        x += rows("word_changes", batch["word_rows"], outside=0.0)
    x = _norm(x, part(weights, "embeddings"), "norm", config.epsilon)
    return dropout(x, config.dropout, seed)


def run_layers(
    config: EncoderConfig,
    compute: Compute,
    weights: Weights,
    numbers: range,
    hidden: Float[Array, "row token width"],
    segments: Int[Array, "row token"],
    seeds: UInt32[Array, "layer 3"] | None,
) -> Float[Array, "row token width"]:
    """The layers with the given numbers, one after another."""

    def run(hidden: Array, layer: tuple[Weights, Array | None]) -> tuple[Array, None]:
        return transformer_layer(config, compute, *layer, hidden, segments, hidden, segments), None

    run_once: Any = jax.checkpoint(run, prevent_cse=not compute.scan) if compute.remat else run
    layers = [(part(weights, f"layer{n}"), None if seeds is None else seeds[n]) for n in numbers]
    if compute.scan and layers:
        return jax.lax.scan(run_once, hidden, jax.tree.map(lambda *w: jnp.stack(w), *layers))[0]
    for layer in layers:
        hidden, _ = run_once(hidden, layer)
    return hidden


def transformer_layer(
    config: EncoderConfig,
    compute: Compute,
    weights: Weights,
    seeds: UInt32[Array, " 3"] | None,
    hidden: Float[Array, "row token width"],
    segments: Int[Array, "row token"],
    x: Float[Array, "row query width"],
    x_segments: Int[Array, "row query"],
) -> Float[Array, "row query width"]:
    """One layer's output for the vectors `x`, each attending to its own segment of `hidden`."""

    def dense(name: str, x: Array) -> Array:
        y = project(x, weights[f"{name}_kernel"], compute.bfloat16) + weights[f"{name}_bias"]
        if f"{name}_down" in weights:  # a LoRA adapter
            y += x @ weights[f"{name}_down"] @ weights[f"{name}_up"]
        return y

    def drop(x: Array, rate: float, site: int) -> Array:
        return dropout(x, rate, None if seeds is None else seeds[site])

    def heads(x: Array) -> Array:
        return x.reshape(*x.shape[:2], config.heads, -1).swapaxes(1, 2)

    query = heads(dense("query", x)) * (config.width // config.heads) ** -0.5
    key, value = heads(dense("key", hidden)), heads(dense("value", hidden))
    visible = x_segments[:, None, :, None] == segments[:, None, None, :]
    scores = contract("rhqd,rhkd->rhqk", query, key, compute.bfloat16) + jnp.where(visible, 0, -1e9)
    attention = drop(_softmax(scores), config.attention_dropout, 0)
    context = contract("rhqk,rhkd->rhqd", attention, value, compute.bfloat16)
    mixed = dense("mix", context.swapaxes(1, 2).reshape(x.shape))
    x += drop(mixed, config.attention_output_dropout, 1)
    x = _norm(x, weights, "attention_norm", config.epsilon)
    inner = ACTIVATIONS[config.activation](dense("expand", x))
    x += drop(dense("contract", inner), config.dropout, 2)
    return _norm(x, weights, "output_norm", config.epsilon)


@jax.custom_jvp
def _softmax(scores: Array) -> Array:
    """Its gradient needs only its result. JAX's own keeps more, and makes more passes."""
    return jax.nn.softmax(scores)


@_softmax.defjvp
def _softmax_slope(scores: tuple[Array], push: tuple[Array]) -> tuple[Array, Array]:
    result = _softmax(*scores)
    return result, result * (push[0] - (result * push[0]).sum(-1, keepdims=True))


def _norm(x: Array, weights: Weights, name: str, epsilon: float) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    scaled = centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + epsilon)
    return scaled * weights[f"{name}_scale"] + weights[f"{name}_bias"]
