"""Training a scorer's ensembles, one for each group of questions, with `text.fit`."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxuq import text
from jaxuq.core import InputError
from jaxuq.methods.scoring.levels import SharedLevels
from jaxuq.methods.scoring.objective import starting_bias
from jaxuq.scoring import format_1
from jaxuq.scoring.plan import ScorerPlan
from jaxuq.scoring.questions import GroupRows
from jaxuq.scoring.storage import restore_ensemble
from jaxuq.text.member_batches import steps_to_read
from jaxuq.training.checkpoint import Checkpoint, fingerprint
from jaxuq.training.hosts import from_each_process
from jaxuq.training.single_file import SingleFile

logger = logging.getLogger(__name__)

# A small table needs more epochs to make the steps that fine-tuning takes.
_LEAST_EPOCHS, _MOST_EPOCHS, _WANTED_STEPS = 4, 20, 160


class TrainedMembers(NamedTuple):
    """One group's encoded answers, and a way to get its ensemble, which may lie on disk.

    Members that diverged keep their places in it, so that each of the others keeps its fold.
    """

    encoded: text.EncodedAnswers
    load: Callable[[], text.TextEnsemble]
    began_in_format_1: bool = False


def train_members(plan: ScorerPlan, checkpoints: Path | None) -> Iterator[TrainedMembers]:
    """Each group in its turn, so that memory holds one at a time."""
    is_old = checkpoints is not None and format_1.has_checkpoint(checkpoints)
    if checkpoints is not None and is_old:
        format_1.remember_origin(checkpoints)
    for number, group in enumerate(plan.groups):
        encoded = text.encode(
            plan.backbone,
            *plan.answers.take(group.rows).lists(),
            geometry=plan.geometry,
            cache_megabytes=plan.request.settings.cache_megabytes,
        )
        if checkpoints is None:
            # `replace` gives a copy that holds no device's memory once it is dropped.
            yield TrainedMembers(encoded, partial(replace, _train(plan, number, encoded, None)))
        else:
            load = _train_or_resume(plan, number, encoded, checkpoints)
            yield TrainedMembers(encoded, load, is_old)


def _train_or_resume(
    plan: ScorerPlan, number: int, encoded: text.EncodedAnswers, folder: Path
) -> Callable[[], text.TextEnsemble]:
    identity = fingerprint((format_1.training_identity(plan, number), plan.members))
    seconds = plan.request.settings.checkpoint_seconds
    running = Checkpoint(
        folder / f"state-{number}", identity, seconds, format_1_name=format_1.state_leaf_name
    )
    finished = SingleFile(folder / f"members-{number}.safetensors", identity)
    backbone = plan.backbone.frozen_only()
    load_finished = partial(
        restore_ensemble,
        partial(_read_finished, finished, plan.words[number], backbone.config.vocabulary),
        backbone,
        plan.method,
        (plan.scores.shape[1], 2 + plan.classes),
        plan.geometry,
        encoded.has_references,
    )
    if from_each_process(np.array(finished.path.exists())).all():
        return load_finished
    ensemble = _train(plan, number, encoded, running)
    if len(plan.groups) > 1:
        finished.write(ensemble.arrays(), version=2)
        running.remove()
        if jax.process_count() == 1:  # on disk from here on, so that memory stays flat
            return load_finished
    return partial(replace, ensemble)


def _read_finished(file: SingleFile, words: np.ndarray, tokens: int) -> dict[str, np.ndarray]:
    arrays = file.read()
    return format_1.member_arrays(arrays, words, tokens) if "head.bias" in arrays else arrays


def _train(
    plan: ScorerPlan, number: int, encoded: text.EncodedAnswers, checkpoint: Checkpoint | None
) -> text.TextEnsemble:
    group, request, objective = plan.groups[number], plan.request, plan.method.objective
    settings, train = request.settings, group.split.train
    question = np.searchsorted(group.questions, plan.answers.questions[group.rows])
    levels = SharedLevels([plan.scales[name] for name in group.questions])
    targets = levels.targets(plan.consensus[group.rows], question, plan.classes)
    bias = starting_bias(targets, train)

    # Every member gets its own share of the rows, and the same number of steps.
    share = 1 - 1 / settings.folds if group.folds else settings.member_share
    rows = [_own_rows(group, share, request.seed, member) for member in range(plan.members)]
    steps = math.ceil(share * steps_to_read(encoded, train))
    enough_epochs = min(max(math.ceil(_WANTED_STEPS / steps), _LEAST_EPOCHS), _MOST_EPOCHS)
    epochs = request.epochs or enough_epochs
    label = "Training" if len(plan.groups) == 1 else f"Ensemble {number + 1} of {len(plan.groups)}"
    logger.info("%s: %d answers, %d epochs of %d steps.", label, len(train), epochs, steps)

    ensemble = text.fit(
        plan.backbone,
        jax.tree_util.Partial(plan.method.make_head, bias),
        objective,
        encoded,
        targets,
        members=plan.members,
        epochs=epochs,
        learning_rate=plan.learning_rate,
        seed=request.seed,
        rows=rows,
        # A fold chooses no epoch, so that its predictions are as honest as new answers'.
        validation_rows=None if group.folds else [group.split.validation] * plan.members,
        validation_loss=objective.validation_error,
        checkpoint=checkpoint,
        options=text.Options(
            precision=plan.precision,
            chunk=settings.chunk,
            remat=settings.remat,
            steps_per_epoch=steps,
            vocabulary=plan.backbone.vocabulary(plan.words[number], plan.word_table_rows),
            keep_programs=True,
            label=label,
        ),
    )
    return _usable(ensemble, steps)


def _own_rows(group: GroupRows, share: float, seed: int, member: int) -> np.ndarray:
    train = group.split.train
    if group.folds:
        return np.setdiff1d(train, group.folds[member % len(group.folds)])
    return np.random.default_rng([seed, member]).permutation(train)[: math.ceil(share * len(train))]


def _usable(ensemble: text.TextEnsemble, steps_per_epoch: int) -> text.TextEnsemble:
    """Marks as alive those that can be used. One that diverged may have a validated epoch."""
    history = ensemble.history
    has_weights = history.alive | np.isfinite(history.validation_loss)
    usable = has_weights & (history.steps >= steps_per_epoch)
    if not usable.any():
        raise InputError("No member finished with a finite loss. Lower the learning_rate.")
    if not usable.all():
        logger.warning("%d members did not finish, and are left out.", (~usable).sum())
    return replace(ensemble, history=history._replace(alive=usable))
