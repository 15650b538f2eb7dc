"""AdamW with warm-up and decay, whose schedule is data."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from numpy.typing import ArrayLike

from jaxuq.training.state import EnsembleState, with_hyperparameters


class _Schedule(NamedTuple):
    done: jax.Array
    total: jax.Array
    peak: jax.Array


def scheduled_adamw(
    *,
    warmup: float = 0.1,
    weight_decay: float = 0.01,
    clip_norm: float = 1.0,
    momentum_type: Any = None,
) -> optax.GradientTransformation:
    """Clipped AdamW whose rate rises over the share `warmup` of the steps, then falls to 0.

    The length and the peak rate are set in the state by `with_schedule`, so that runs of
    different lengths share one compiled program. Only the first moment may have a
    narrower type: the second changes by a thousandth a step, which bfloat16 would round away.
    """

    def init(params: Any) -> _Schedule:
        return _Schedule(jnp.int32(0), jnp.int32(1), jnp.float32(0))

    def update(updates: Any, schedule: _Schedule, params: Any = None) -> tuple[Any, _Schedule]:
        rising = jnp.maximum(warmup * schedule.total, 1)
        falling = (schedule.total - schedule.done) / jnp.maximum(schedule.total - rising, 1)
        rate = schedule.peak * jnp.clip(jnp.minimum((schedule.done + 1) / rising, falling), 0, 1)

        def scale(keys: Any, direction: jax.Array, value: jax.Array) -> jax.Array:
            path = jax.tree_util.keystr(keys, simple=True, separator="/")
            # By name: a mask by rank would decay stacked biases, and embeddings too.
            if "kernel" in path:
                direction += weight_decay * value
            return -rate * direction

        moved = schedule._replace(done=schedule.done + 1)
        return jax.tree.map_with_path(scale, updates, params), moved

    return optax.chain(
        optax.clip_by_global_norm(clip_norm),
        optax.scale_by_adam(mu_dtype=momentum_type),
        optax.GradientTransformation(init, update),
    )


def with_schedule(
    state: EnsembleState, *, steps: ArrayLike, learning_rate: ArrayLike
) -> EnsembleState:
    """Set the length and the peak rate of a `scheduled_adamw` state, for all or for each member."""
    return with_hyperparameters(state, {"total": steps, "peak": learning_rate})
