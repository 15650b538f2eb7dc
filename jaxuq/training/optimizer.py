"""The built-in optimizer: Optax's AdamW, with a schedule whose length and rates are data."""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxuq.training.arrays import leaf_name


@cache
def scheduled_adamw(
    *, warmup: float = 0.1, weight_decay: float = 0.01, momentum_type: Any = None
) -> optax.GradientTransformation:
    """Clipped AdamW whose rate rises over the share `warmup` of the steps, then falls to 0.

    Its hyperparameters are `steps`, `learning_rate`, and `head_learning_rate` for a module's `head`
    and `pooling`. They lie in the state, so runs that differ in them share one compiled program.
    Only the first moment may have a narrower type: bfloat16 would round the second's changes away.
    """

    def build(steps: Any, learning_rate: Any, head_learning_rate: Any) -> Any:
        def adamw(peak: jax.Array) -> optax.GradientTransformation:
            def rate(done: Any) -> jax.Array:
                rising = jnp.maximum(warmup * steps, 1)
                falling = (steps - done) / jnp.maximum(steps - rising, 1)
                return peak * jnp.clip(jnp.minimum((done + 1) / rising, falling), 0, 1)

            return optax.adamw(
                rate, mu_dtype=momentum_type, weight_decay=weight_decay, mask=_decays
            )

        parts = {"pretrained": adamw(learning_rate), "new": adamw(head_learning_rate)}
        return optax.chain(optax.clip_by_global_norm(1.0), optax.partition(parts, _parts))

    return optax.inject_hyperparams(build)(steps=1.0, learning_rate=0.0, head_learning_rate=0.0)


def _decays(params: Any) -> Any:
    # By name: a mask by rank would decay embeddings too.
    return jax.tree.map_with_path(lambda path, _: "kernel" in leaf_name(path), params)


def _parts(params: Any) -> Any:
    def part(path: Any, _: Any) -> str:
        return "new" if leaf_name(path[:1]) in ("head", "pooling") else "pretrained"

    return jax.tree.map_with_path(part, params)
