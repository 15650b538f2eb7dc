"""Fine-tuning an ensemble of encoders, for any head, loss and targets."""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxuq.core.checks import check_number
from jaxuq.core.device import this_device
from jaxuq.core.errors import InputError
from jaxuq.text import arguments
from jaxuq.text.applying import read_answers
from jaxuq.text.backbone import Backbone
from jaxuq.text.encoding import EncodedAnswers, encode
from jaxuq.text.ensemble import History, TextEnsemble, with_backbone, without_backbone
from jaxuq.text.member import Loss, MakeHead
from jaxuq.text.member_batches import MemberBatches
from jaxuq.text.placement import PlacedMembers, Weights
from jaxuq.text.planning import Options
from jaxuq.text.starting import prepare
from jaxuq.training.arrays import take_members, to_host
from jaxuq.training.checkpoint import Checkpoint, fingerprint
from jaxuq.training.fit import fit_ensemble
from jaxuq.training.layout import Layout
from jaxuq.training.state import MEMBER_AXIS, EnsembleState


def fit(
    backbone: Backbone,
    make_head: MakeHead,
    loss: Loss,
    texts: Sequence[str] | EncodedAnswers,
    targets: Any,
    *,
    members: int = 5,
    epochs: int = 4,
    learning_rate: ArrayLike = 1e-4,
    seed: ArrayLike = 0,
    rows: Any = None,
    validation_rows: Any = None,
    references: Sequence[str] | None = None,
    checkpoint: str | PathLike[str] | Checkpoint | None = None,
    batch_size: int = 16,
    validation_loss: Loss | None = None,
    patience: int | None = None,
    options: Options | None = None,
) -> TextEnsemble:
    """Train the members side by side, with clipped AdamW, a warm-up and a linear decay.

    Args:
        make_head: `make_head(width, rngs)` gives a module from `[answer, width]` to any tree of
            arrays with a row an answer.
        loss: `loss(outputs, targets)` gives one value an answer.
        targets: Any tree of arrays with a row an answer.
        learning_rate: The peak rate, for all members or for each.
        seed: For all members, which then differ, or for each, which then trains as it would alone.
        rows: Boolean `[member, answer]`, or each member's answer numbers; None for all answers.
        validation_rows: The same; None for none. A member that has some ends with the weights of
            the epoch that did best on them. They are not taken out of `rows`.
        references: A second text for each answer, such as a model answer.
        checkpoint: A folder to save to now and then, on a signal and at the end, and to go on
            from. It refuses other data or settings, but cannot tell another loss.
        batch_size: About how many answers a member reads in a step.
        validation_loss: Chooses the best epoch in place of `loss`. It gets NumPy arrays.
        patience: A member stops after this many epochs without a better validation loss.
    """
    options = options or Options()
    members = check_number("members", members, 1, 4096)
    epochs = check_number("epochs", epochs, 1, 10_000)
    rates = arguments.read_each("learning_rate", learning_rate, members, 0.0, np.inf)
    seeds = arguments.read_each("seed", seed, members, 0, 2**32 - 1)
    count = arguments.count_texts(texts)
    targets = arguments.read_targets(targets, count)
    training, held_out = arguments.read_split(rows, validation_rows, members, count)
    if patience is not None and held_out is None:
        raise InputError("patience needs validation_rows, to tell whether a member improves.")
    coupling = arguments.try_head_and_loss(make_head, loss, backbone.width, targets)
    if coupling.by_loss and not all(np.array_equal(own, training[0]) for own in training):
        raise InputError("loss couples the members, so rows must be the same for all of them.")

    if isinstance(texts, EncodedAnswers):
        answers = texts
    else:
        answers = encode(backbone, texts, references, batch_size=batch_size)
    run = prepare(
        backbone,
        make_head,
        loss,
        answers,
        targets,
        training,
        epochs=epochs,
        learning_rate=rates,
        seed=seeds,
        options=options,
        coupling=coupling,
    )
    validate = None
    if held_out is not None:
        judge = _each_member(validation_loss or loss, coupling.by_loss and not validation_loss)
        validate = _validation(backbone, run.batches, held_out, judge, run.layout)
    if checkpoint is not None and not isinstance(checkpoint, Checkpoint):
        settings = (backbone.description(), answers.geometry, epochs, patience, rates, seeds)
        data = (answers.windows.tokens, answers.windows.starts, *jax.tree.leaves(targets))
        split = (run.batches.steps_per_epoch, *training, *(held_out or ()))
        checkpoint = Checkpoint(
            Path(checkpoint), fingerprint(*settings, *data, *split), at_end=True
        )
    state = fit_ensemble(
        run.state,
        run.loss,
        run.optimizer,
        run.batches.source(this_device().steps_per_call),
        epochs=epochs,
        validation=validate,
        checkpoint=checkpoint,
        patience=patience,
        layout=run.layout,
        keep_programs=options.keep_programs,
        label=options.label,
        on_progress=options.on_progress,
    )
    return _trained(backbone, state, answers)


def _validation(
    backbone: Backbone,
    batches: MemberBatches,
    held_out: list[np.ndarray],
    judge: Callable[[Any, Any], np.ndarray],
    layout: Layout,
) -> Callable[[EnsembleState], np.ndarray]:
    """Each member's mean loss on its own rows; NaN if it has none."""
    rows = np.unique(np.concatenate(held_out))
    own = np.array([np.isin(rows, numbers) for numbers in held_out])
    targets = take_members(batches.targets, rows)

    def validate(state: EnsembleState) -> np.ndarray:
        weights = Weights(state.params, state.buffers, state.tied, state.shared)
        placed = PlacedMembers(state.graph, weights, state.members, layout)
        values = judge(read_answers(placed, batches.answers, rows, backbone.config.width), targets)
        means = values.sum(axis=1, where=own) / own.sum(axis=1).clip(min=1)
        return np.where(own.any(axis=1), np.nan_to_num(means, nan=np.inf, posinf=np.inf), np.nan)

    return validate


def _each_member(loss: Loss, coupled: bool) -> Callable[[Any, Any], np.ndarray]:
    """From outputs `[member, answer, ...]` to losses `[member, answer]`."""
    if coupled:
        return lambda *both: np.asarray(jax.vmap(loss, (0, None), axis_name=MEMBER_AXIS)(*both))

    def judge(outputs: Any, targets: Any) -> np.ndarray:
        members, answers = jax.tree.leaves(outputs)[0].shape[:2]
        values = [loss(take_members(outputs, member), targets) for member in range(members)]
        arguments.check_one_value_each("validation_loss", values[0], answers)
        return np.array(values, float)

    return judge


def _trained(backbone: Backbone, state: EnsembleState, answers: EncodedAnswers) -> TextEnsemble:
    history = History(*to_host((state.alive, state.step, state.best_loss)))
    own = to_host((state.params, state.buffers, history))
    params, buffers, history = take_members(own, slice(state.members))
    frozen = backbone.frozen_only()
    shared = with_backbone(to_host(without_backbone(state.shared)), frozen)
    weights = Weights(params, buffers, to_host(state.tied), shared)
    return TextEnsemble(
        frozen, state.graph, weights, history, answers.geometry, answers.has_references
    )
