"""The built-in optimizer, and what the state of a user's Optax optimizer asks of a trainer."""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import optax
from optax.contrib import ScheduleFreeState, schedule_free_eval_params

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


def skips_bad_steps(opt_state: Any) -> bool:
    """Whether the optimizer has its own rule for a gradient that is not finite."""
    guards = _states_of(optax.ApplyIfFiniteState | optax.ZeroNansState, opt_state)
    return bool(guards) or any(s.skip_state for s in _states_of(optax.MultiStepsState, opt_state))


def is_schedule_free(opt_state: Any) -> bool:
    return bool(_states_of(ScheduleFreeState, opt_state))


def evaluation_params(opt_state: Any, params: Any) -> Any:
    """A schedule-free optimizer takes gradients at `params`, and predicts with an average."""
    for state in _states_of(ScheduleFreeState, opt_state):

        def average(z: Any, y: Any, state: Any = state) -> Any:
            return y if _is_masked(z) else schedule_free_eval_params(state._replace(z=z), y)

        params = jax.tree.map(average, state.z, params, is_leaf=_is_masked)
    return params


def settled_at(opt_state: Any, params: Any) -> Any:
    """The optimizer's state in which `params` are the `evaluation_params` too."""

    def copy(z: Any, y: Any) -> Any:
        return z if _is_masked(z) else jnp.array(y, z.dtype)

    def settle(node: Any) -> Any:
        if not isinstance(node, ScheduleFreeState):
            return node
        return node._replace(z=jax.tree.map(copy, node.z, params, is_leaf=_is_masked))

    return jax.tree.map(settle, opt_state, is_leaf=lambda node: isinstance(node, ScheduleFreeState))


def _states_of(kind: Any, opt_state: Any) -> list[Any]:
    nodes = jax.tree.leaves(opt_state, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def _is_masked(node: Any) -> bool:
    """`optax.partition` puts this in place of the weights that another optimizer has."""
    return isinstance(node, optax.MaskedNode)
