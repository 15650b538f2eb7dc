"""Epochs: validation, the best weights of each member, checkpoints and signals."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from jaxuq.core.errors import InputError, TrainingStopped
from jaxuq.training.checkpoint import Checkpoint, deferred_signals
from jaxuq.training.layout import ALL_AT_ONCE, Layout, to_host
from jaxuq.training.progress import progress
from jaxuq.training.state import EnsembleState
from jaxuq.training.step import Step

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """How long to train. A member stops after `patience` epochs without a better loss."""

    epochs: int
    steps_per_epoch: int
    steps_per_call: int
    patience: int | None = None

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch


def train(
    state: EnsembleState,
    steps: Step,
    batches: Callable[[int, int], Any],
    plan: Plan,
    *,
    validate: Callable[[EnsembleState], Any] | None = None,
    checkpoint: Checkpoint | None = None,
    layout: Layout = ALL_AT_ONCE,
    label: str = "Training",
) -> EnsembleState:
    """Run the plan, and return the state with each member's best weights in `params`.

    Args:
        state: From `init_ensemble`. It is donated.
        steps: From `make_train_steps`, with the same layout.
        batches: A pure function of the epoch and the first step within it, which gives
            `[member, steps_per_call, row, ...]`. Steps past the epoch's end are not run.
        validate: Gives each member's validation loss. Without it the last weights are kept.
        checkpoint: Where to save now and then and on a signal, and to go on from.
    """
    position = 0
    if validate is not None:
        state = state.replace(best=_copy((state.params, state.buffers)))
    if checkpoint is not None and checkpoint.path.exists():
        state, position = checkpoint.restore(state)
        logger.info("Resuming at step %d of %d.", position, plan.steps)
    state = layout.place_state(state)
    saved_at, running = time.monotonic(), None

    with (
        deferred_signals(checkpoint is not None) as signals,
        progress(label, plan.steps, position) as report,
    ):
        while position < plan.steps:
            epoch, first = divmod(position, plan.steps_per_epoch)
            count = min(plan.steps_per_call, plan.steps_per_epoch - first)
            # The host prepares this call while the device still runs the last.
            placed = layout.place(batches(epoch, first), "member", None, "data")
            if running is not None:
                running.block_until_ready()
                report(position)
            state, running = steps(state, placed, count)
            position += count
            if position % plan.steps_per_epoch == 0:
                if validate is not None:
                    losses = layout.place(np.asarray(validate(state), np.float32), "member")
                    state = _keep_best(state, losses, plan.patience or plan.epochs)
                    logger.debug("Epoch %d: validation losses %s", epoch + 1, losses)
                if (~to_host(state.alive) | to_host(state.finished)).all():
                    break
            if checkpoint is not None:
                overdue = time.monotonic() - saved_at > checkpoint.seconds
                stop, due = _agree(max(signals, default=0), overdue)
                if stop or due:
                    checkpoint.save(state, position)
                    saved_at = time.monotonic()
                if stop:
                    raise TrainingStopped(stop)

    _report_deaths(to_host(state.alive), to_host(state.step))
    if state.best is None:
        return state
    return state.replace(params=state.best[0], buffers=state.best[1], best=None)


@jax.jit
def _copy(tree: Any) -> Any:
    return jax.tree.map(jnp.copy, tree)


def _keep_best(state: EnsembleState, losses: jax.Array, patience: int) -> EnsembleState:
    current = (state.params, state.buffers)
    marks = (state.best_loss, state.stale_epochs, state.finished)
    best, (best_loss, stale, finished) = _compare(state.best, current, marks, losses, patience)
    return state.replace(best=best, best_loss=best_loss, stale_epochs=stale, finished=finished)


@partial(jax.jit, donate_argnums=0)
@partial(jax.vmap, in_axes=(0, 0, 0, 0, None))
def _compare(best: Any, current: Any, marks: Any, loss: jax.Array, patience: int) -> Any:
    best_loss, stale, finished = marks
    better = loss < best_loss
    stale = jnp.where(better, 0, stale + 1)
    marks = (jnp.where(better, loss, best_loss), stale, finished | (stale >= patience))
    return jax.tree.map(partial(jnp.where, better), current, best), marks


def _agree(signal_number: int, overdue: bool) -> tuple[int, int]:
    """Processes must save at the same step, though a signal may reach only one of them."""
    wishes = np.array([signal_number, overdue])
    if jax.process_count() > 1:
        wishes = multihost_utils.process_allgather(wishes).max(axis=0)
    return int(wishes[0]), int(wishes[1])


def _report_deaths(alive: np.ndarray, steps: np.ndarray) -> None:
    if not alive.any():
        raise InputError("Every member's loss stopped being finite. Try a lower learning_rate.")
    for member in np.flatnonzero(~alive):
        logger.warning(
            "Member %d stopped at step %d, where its loss or gradient was not finite. "
            "The others are unaffected.",
            member + 1,
            steps[member] + 1,
        )
