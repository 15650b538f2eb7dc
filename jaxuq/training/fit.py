"""The training loop: epochs, validation, devices, progress and checkpoints."""

import logging
import time
from collections.abc import Callable
from functools import lru_cache, wraps
from os import PathLike
from pathlib import Path
from typing import Any, ParamSpec

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxuq.core.checks import check_number
from jaxuq.core.errors import InputError, TrainingStopped
from jaxuq.training.arrays import named_leaves, to_host
from jaxuq.training.batches import BatchSource, read_rows, shuffled_rows
from jaxuq.training.checkpoint import Checkpoint, fingerprint
from jaxuq.training.hosts import from_each_process
from jaxuq.training.layout import MEMBERS, ROWS, Layout, make_mesh
from jaxuq.training.progress import progress
from jaxuq.training.signals import deferred_signals
from jaxuq.training.state import EnsembleState, check_not_donated
from jaxuq.training.step import TrainSteps
from jaxuq.training.update import Loss, Penalty, UpdateRule
from jaxuq.training.validation import Validate, keep_best, mean_loss_on, start_best, with_best

logger = logging.getLogger(__name__)
Arguments = ParamSpec("Arguments")
_kept_steps = lru_cache(maxsize=16)(TrainSteps)


def _outside_any_mesh(
    fit: Callable[Arguments, EnsembleState],
) -> Callable[Arguments, EnsembleState]:
    """A fit makes its own mesh. Under `jax.set_mesh`, its result goes back onto the caller's."""

    @wraps(fit)
    def fit_outside(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> EnsembleState:
        callers_mesh = jax.sharding.get_mesh()
        if callers_mesh.empty:  # Under `set_mesh`, even of None, programs compile anew.
            return fit(*arguments, **keywords)
        with jax.set_mesh(None):
            state = fit(*arguments, **keywords)
        return Layout(mesh=callers_mesh).place(state)

    return fit_outside


@_outside_any_mesh
def fit_ensemble(
    state: EnsembleState,
    loss: Loss,
    optimizer: optax.GradientTransformation,
    data: Any,
    *,
    epochs: int = 10,
    batch_size: int = 32,
    validation: Any = None,
    checkpoint: str | PathLike[str] | Checkpoint | None = None,
    patience: int | None = None,
    penalty: Penalty | None = None,
    has_aux: bool = False,
    same_batch: bool | None = None,
    layout: Layout | None = None,
    keep_programs: bool = False,
    label: str = "Training",
    on_progress: Callable[[int], None] | None = None,
) -> EnsembleState:
    """Train every member, on all devices, and return the state. The one passed in is donated.

    `loss`, `optimizer`, `penalty` and `has_aux` are as for `make_train_step`.

    Args:
        data: A tree of arrays with rows on axis 0, or a `BatchSource`.
        validation: Such a tree, or a function from the state to each member's loss. Each member
            then ends with the weights of its best epoch, and not of its last.
        checkpoint: A folder to save to now and then, on a signal and at the end, and to go on
            from. It refuses other data or keys, but cannot tell another loss or optimizer.
        patience: A member stops after this many epochs without a better validation loss.
        same_batch: Whether all members see the rows in one order. By default only coupled
            members do, because a mean over members needs the same rows.
        layout: By default members get devices of their own, and each device's run at once.
        keep_programs: Keep the compiled step for later calls with an equal loss, optimizer and
            penalty. They must then be hashable, and read nothing that changes.
        label: What the progress bar says. It shows when jaxuq's logger is set to INFO.
        on_progress: Called every few steps with the number that the devices have finished.
    """
    check_not_donated(state)
    epochs = check_number("epochs", epochs, 1, 10**9)
    if patience is not None and validation is None:
        raise InputError("patience needs validation, to tell whether a member still improves.")
    patience = epochs + 1 if patience is None else check_number("patience", patience, 1, 10**9)
    rule = UpdateRule(loss, optimizer, penalty, has_aux)
    steps = _kept_steps(rule) if keep_programs else TrainSteps(rule)
    state = _fresh_run(state)

    if isinstance(data, BatchSource):
        source = data
    else:
        data, _ = read_rows("data", data)
        batch_size = check_number("batch_size", batch_size, 1, 10**9)
        seeds = np.c_[to_host(state.key), to_host(state.step)][: state.members]
        source = shuffled_rows(data, batch_size, seeds)
        if steps.couples_members(state, source.make(0, 0)) if same_batch is None else same_batch:
            source = shuffled_rows(data, batch_size, seeds[[0] * state.members])
    if layout is None:
        coupled = steps.couples_members(state, source.make(0, 0))
        layout = Layout(mesh=make_mesh(state.members, spares=not coupled))

    validate = validation
    if validation is not None and not callable(validation):
        validation, _ = read_rows("validation", validation)
        validate = mean_loss_on(validation, rule)
    elif validation is not None and layout.spares(len(state.alive)):
        validate = _without_spares(validation)
    if checkpoint is not None and not isinstance(checkpoint, Checkpoint):
        identity = _identity(state, source, validation, same_batch, patience <= epochs and patience)
        checkpoint = Checkpoint(Path(checkpoint), identity, at_end=True)

    adds_spares = layout.spares(len(state.alive))
    state = layout.place_state(state)
    state = _run(
        state, steps, source, epochs, validate, patience, checkpoint, layout, label, on_progress
    )
    _report_deaths(to_host(state.alive)[: state.members], to_host(state.step))
    if validate is not None:
        if not callable(validation):
            _report_unjudged(to_host(state.alive & jnp.isinf(state.best_loss))[: state.members])
        state = with_best(state)
    return state.take(range(state.members)) if adds_spares else state


def _run(
    state: EnsembleState,
    steps: TrainSteps,
    source: BatchSource,
    epochs: int,
    validate: Validate | None,
    patience: int,
    checkpoint: Checkpoint | None,
    layout: Layout,
    label: str,
    on_progress: Callable[[int], None] | None,
) -> EnsembleState:
    own_steps = np.broadcast_to(source.steps_per_epoch, state.members).astype(int)
    epoch_steps, position = int(own_steps.max()), 0
    total = epochs * epoch_steps
    if validate is not None:
        state = start_best(state)
    if checkpoint is not None and (resumed := checkpoint.restore(state)):
        state, position = layout.place_state(resumed[0]), resumed[1]
        if position > total:
            raise InputError(f"The checkpoint {checkpoint.path} is already past {epochs} epochs.")
        logger.info("Resuming at step %d of %d.", position, total)
    saved_at, saved_position, running = time.monotonic(), position, None

    with (
        deferred_signals(checkpoint is not None) as signals,
        progress(label, total, position) as report,
    ):
        while position < total:
            epoch, first = divmod(position, epoch_steps)
            counts = np.clip(own_steps - first, 0, source.steps_per_call)
            # The host prepares this call while the device still runs the last.
            batches = layout.place(source.make(epoch, first), MEMBERS, None, ROWS)
            if running is not None:
                running.block_until_ready()
                report(position)
                if on_progress is not None:
                    on_progress(position)
            state, running = steps(state, batches, counts, layout)
            position += int(counts.max())
            if position % epoch_steps == 0 and validate is not None:
                losses = np.asarray(to_host(validate(state)), np.float32)[: state.members]
                logger.debug("Epoch %d: validation losses %s", epoch + 1, losses)
                state = keep_best(state, layout.place(losses, MEMBERS), patience)
                if (~to_host(state.alive) | to_host(state.finished)).all():
                    break
            if checkpoint is not None:
                overdue = time.monotonic() - saved_at > checkpoint.seconds
                stop, due = _agree(max(signals, default=0), overdue)
                if stop or due:
                    checkpoint.save(state, position)
                    saved_at, saved_position = time.monotonic(), position
                if stop:
                    checkpoint.wait()
                    raise TrainingStopped(stop)
        if checkpoint is not None:
            if checkpoint.at_end and position > saved_position:
                checkpoint.save(state, position)
            checkpoint.wait()
    return state


def _fresh_run(state: EnsembleState) -> EnsembleState:
    """Forget an earlier fit's validation, which may have been on other rows."""
    rows = len(state.alive)
    return state.replace(
        finished=np.arange(rows) >= state.members,
        best_loss=np.full(rows, np.inf, np.float32),
        stale_epochs=np.zeros(rows, np.int32),
    )


def _without_spares(validate: Validate) -> Callable[[EnsembleState], Any]:
    return lambda state: validate(state.take(range(state.members)))


def _identity(state: EnsembleState, source: BatchSource, validation: Any, *settings: Any) -> str:
    """The first epoch's batches stand for the data, its order and the batch size."""
    firsts = range(0, np.max(source.steps_per_epoch), source.steps_per_call)
    batches = [fingerprint(*jax.tree.leaves(to_host(source.make(0, first)))) for first in firsts]
    held_out = [True] if callable(validation) else jax.tree.leaves(validation)
    # What has one number a member: its hyperparameters, such as the learning rate.
    numbers = [leaf for leaf in named_leaves(state.opt_state).values() if leaf.ndim == 1]
    own = [leaf[: state.members] for leaf in to_host([state.key, *numbers])]
    return fingerprint(batches, *held_out, *own, *settings)


def _agree(signal_number: int, overdue: bool) -> tuple[int, int]:
    """Processes must save at the same step, though a signal may reach only one of them."""
    wishes = from_each_process(np.array([signal_number, overdue])).max(axis=0)
    return int(wishes[0]), int(wishes[1])


def _report_deaths(alive: np.ndarray, steps: np.ndarray) -> None:
    if not alive.any():
        raise InputError(
            "Every member's loss stopped being finite. If the data hold no NaN, try a lower "
            "learning_rate."
        )
    for member in np.flatnonzero(~alive):
        logger.warning(
            "Member %d of %d stopped at step %d, where its loss or gradient was not finite. "
            "The others are unaffected.",
            member + 1,
            len(alive),
            steps[member] + 1,
        )


def _report_unjudged(unjudged: np.ndarray) -> None:
    if unjudged.any():
        logger.warning(
            "%d member(s) never had a finite validation loss, so no best epoch was chosen for "
            "them. Look for NaN in validation.",
            unjudged.sum(),
        )
