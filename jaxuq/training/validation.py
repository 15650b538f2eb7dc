"""Each member's loss on held-out rows, and the weights of its best epoch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq.training.arrays import to_host
from jaxuq.training.state import EnsembleState
from jaxuq.training.update import UpdateRule

Validate = Callable[[EnsembleState], Any]
_ROWS_AT_ONCE = 1024


def mean_loss_on(rows: Any, rule: UpdateRule) -> Validate:
    """Each member's mean loss on `rows`, in evaluation mode and without the penalty."""
    count = len(jax.tree.leaves(rows)[0])

    @jax.jit
    def validation_losses(state: EnsembleState, batch: Any) -> jax.Array:
        def mean_loss(module: Any, key: jax.Array) -> jax.Array:
            # The same key at every epoch, so that luck does not choose among them.
            return jnp.mean(rule.row_losses(module, batch, jax.random.wrap_key_data(key))[0])

        return state.weights.map(mean_loss, state.key)

    def validate(state: EnsembleState) -> np.ndarray:
        total = 0.0
        for start in range(0, count, _ROWS_AT_ONCE):
            block = np.arange(start, min(start + _ROWS_AT_ONCE, count))
            batch = jax.tree.map(partial(np.take, indices=block, axis=0), rows)
            total += len(block) * to_host(validation_losses(state, batch))
        return np.asarray(total) / count

    return validate


def start_best(state: EnsembleState) -> EnsembleState:
    def copy(leaf: jax.Array) -> jax.Array:
        # Naming a device where none was named would compile the step a second time.
        return jax.device_put(leaf, leaf.sharding if leaf.committed else None, may_alias=False)

    best, best_tied = jax.tree.map(copy, ((state.params, state.buffers), state.tied))
    return state.replace(best=best, best_tied=best_tied)


def keep_best(state: EnsembleState, losses: jax.Array, patience: int) -> EnsembleState:
    """Note this epoch's `losses`. A member finishes after `patience` epochs with no better one."""
    current = state.replace(
        shared=None, opt_state=None, tied_opt_state=None, best=None, best_tied=None
    )
    changes = _compare((state.best, state.best_tied), current, losses, patience)
    return state.replace(**changes)


def with_best(state: EnsembleState) -> EnsembleState:
    params, buffers = state.best
    return state.replace(
        params=params, buffers=buffers, tied=state.best_tied, best=None, best_tied=None
    )


@partial(jax.jit, donate_argnums=0)
def _compare(kept: Any, state: EnsembleState, losses: jax.Array, patience: int) -> dict[str, Any]:
    best, best_tied = kept
    # NaN stands for a member with no validation rows, which keeps its latest weights.
    unjudged = jnp.isnan(losses) & jnp.isinf(state.best_loss) & state.alive
    better = (losses < state.best_loss) | unjudged
    if state.tied is not None:
        # A member's own weights fit only the tied ones of the same epoch, so all choose together.
        judged = state.alive & jnp.isfinite(losses)
        gain = jnp.where(judged, state.best_loss - losses, 0).sum()
        better = jnp.broadcast_to((gain > 0) | unjudged.all(), better.shape)
        best_tied = jax.tree.map(partial(jnp.where, better[0]), state.tied, best_tied)
    stale = jnp.where(better, 0, state.stale_epochs + 1)
    return {
        "best": jax.tree.map(
            partial(jax.vmap(jnp.where), better), (state.params, state.buffers), best
        ),
        "best_tied": best_tied,
        "best_loss": jnp.where(better & ~jnp.isnan(losses), losses, state.best_loss),
        "stale_epochs": stale,
        "finished": state.finished | (stale >= patience),
    }
