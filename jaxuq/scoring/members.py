"""Training a scorer's members, and fitting the method and the defence to their outputs."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxuq import text
from jaxuq.core import InputError
from jaxuq.methods.calibration import CalibrationSet
from jaxuq.methods.scoring.method import State
from jaxuq.methods.scoring.novelty import fit_novelty
from jaxuq.methods.scoring.objective import starting_bias
from jaxuq.scoring.gaming.defence import Defence, Marked, unit_marks
from jaxuq.scoring.model import Group, ScoringModel
from jaxuq.scoring.plan import GroupRows, ScorerPlan
from jaxuq.scoring.reading import ByTarget, Reading, in_row_order
from jaxuq.training import Checkpoint, agreed

logger = logging.getLogger(__name__)

# A small table needs more epochs to make the steps that fine-tuning takes.
_LEAST_EPOCHS, _MOST_EPOCHS, _WANTED_STEPS = 4, 20, 160
_LEAST_FILLED_ROWS = 3


class TrainedMembers(NamedTuple):
    """One group's encoded answers, and a way to get its ensemble, which may lie on disk.

    Members that diverged keep their places in it, so that each of the others keeps its fold.
    """

    encoded: text.EncodedAnswers
    load: Callable[[], text.TextEnsemble]


def train_members(plan: ScorerPlan, checkpoints: Path | None) -> Iterator[TrainedMembers]:
    """Each group in its turn, so that memory holds one at a time."""
    for number, group in enumerate(plan.groups):
        encoded = text.encode(
            plan.backbone,
            *plan.answers.take(group.rows).lists(),
            shape=plan.model.shape,
            batch_size=plan.request.settings.batch_size,
            cache_megabytes=plan.request.settings.cache_megabytes,
        )
        if checkpoints is None:
            # `replace` gives a copy that holds no device's memory once it is dropped.
            yield TrainedMembers(encoded, partial(replace, _train(plan, number, encoded, None)))
        else:
            yield TrainedMembers(encoded, _train_or_resume(plan, number, encoded, checkpoints))


def _train_or_resume(
    plan: ScorerPlan, number: int, encoded: text.EncodedAnswers, folder: Path
) -> Callable[[], text.TextEnsemble]:
    recipe, settings = plan.recipe, plan.request.settings
    identity = recipe.identity("scorer", training=plan.training_facts(number), members=plan.members)
    running = Checkpoint(
        folder / f"state-{number}", identity, settings.checkpoint_seconds, recipe=recipe
    )
    finished, tokens = folder / f"members-{number}.safetensors", plan.backbone.config.vocabulary
    arrays = partial(running.finished, finished, plan.words[number], tokens)
    load_finished = partial(plan.model.restore_ensemble, arrays)
    if not agreed(not finished.exists())[0]:
        logger.info("Resuming with the finished members in %s.", finished)
        return load_finished
    # Fitting the method and the defence takes minutes more, and must not cost the members.
    with running.deferring_signals():
        ensemble = _train(plan, number, encoded, running)
        running.finish(finished, ensemble.arrays())
    if len(plan.groups) > 1 and jax.process_count() == 1:
        return load_finished  # on disk from here on, so that memory stays flat
    return partial(replace, ensemble)


def _train(
    plan: ScorerPlan, number: int, encoded: text.EncodedAnswers, checkpoint: Checkpoint | None
) -> text.TextEnsemble:
    group, request, objective = plan.groups[number], plan.request, plan.method.objective
    settings, train = request.settings, group.split.train
    question = np.searchsorted(group.questions, plan.answers.questions[group.rows])
    targets = group.levels.targets(plan.consensus[group.rows], question, plan.model.classes)

    # Every member gets its own share of the rows, and the same number of steps.
    share = 1 - 1 / settings.folds if group.folds else settings.member_share
    rows = [_own_rows(group, share, request.seed, member) for member in range(plan.members)]
    # Filled batches let all questions share one program. They need rows enough to hold the
    # longest answer, and to come close to `batch_size` answers.
    least_rows = max(encoded.windows.counts[train].max(), _LEAST_FILLED_ROWS)
    fill = plan.recipe.fills_batches or encoded.shape.rows >= least_rows
    steps = math.ceil(
        share * text.MemberBatches(encoded, None, [train], fill=fill).steps_per_epoch[0]
    )
    enough_epochs = min(max(math.ceil(_WANTED_STEPS / steps), _LEAST_EPOCHS), _MOST_EPOCHS)
    epochs = request.epochs or enough_epochs
    label = "Training" if len(plan.groups) == 1 else f"Ensemble {number + 1} of {len(plan.groups)}"
    logger.info("%s: %d answers, %d epochs of %d steps.", label, len(train), epochs, steps)

    ensemble = text.fit(
        plan.backbone,
        jax.tree_util.Partial(plan.method.make_head, starting_bias(targets, train)),
        objective,
        encoded,
        targets,
        members=plan.members,
        epochs=epochs,
        learning_rate=plan.learning_rate,
        head_learning_rate=plan.learning_rate,
        seed=request.seed,
        rows=rows,
        # A fold chooses no epoch, so that its predictions are as honest as new answers'.
        validation_rows=None if group.folds else [group.split.validation] * plan.members,
        validation_loss=None if group.folds else objective.validation_error,
        checkpoint=checkpoint,
        options=text.Options(
            precision=plan.precision,
            chunk=settings.chunk,
            remat=settings.remat,
            steps_per_epoch=steps,
            fill_batches=fill,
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


def fit_model(
    plan: ScorerPlan, trained: Iterable[TrainedMembers]
) -> tuple[ScoringModel, CalibrationSet | None]:
    model, held_out = replace(plan.model, groups=[]), plan.calibration_rows()
    groups, predictions, predicted = [], [], []
    for rows, (encoded, load) in zip(plan.groups, trained, strict=True):
        word_rarity = fit_novelty(encoded.windows, rows.split.train, plan.backbone.tokenizer)
        group = Group(rows.questions, rows.levels, partial(_living, load), [], word_rarity)
        reading = Reading(model, group, plan.answers.take(rows.rows), encoded)
        group = replace(group, fitted=_fit_method(plan, rows, reading, load))
        if plan.request.settings.check_gaming:
            group = replace(group, defence=_fit_defence(plan, rows, reading))
        groups.append(group)
        if len(own := np.flatnonzero(np.isin(rows.rows, held_out))):
            predictions.append(replace(reading, group=group).predict(own))
            predicted.append(rows.rows[own])
    calibration = None
    if predictions:
        scores, questions = plan.marked.scores[held_out], plan.answers.questions[held_out]
        calibration = CalibrationSet(in_row_order(predictions, predicted), scores, questions)
    return replace(model, groups=groups), calibration


def _fit_method(
    plan: ScorerPlan, rows: GroupRows, reading: Reading, load: Callable[[], text.TextEnsemble]
) -> list[State]:
    method, scores, agreed = plan.method, plan.marked.scores[rows.rows], plan.consensus[rows.rows]
    training = reading.outputs(rows.split.train, agreed, agreed, method.reads_training)
    if not method.reads_context:
        training = [[replace(o, references=None, read_tokens=None) for o in t] for t in training]
    if rows.folds:
        validation = _out_of_fold(reading, load(), rows.folds, scores, agreed)
    else:
        validation = reading.outputs(rows.split.validation, scores, agreed)
    return list(map(method.fit, training, validation))


def _out_of_fold(
    reading: Reading,
    ensemble: text.TextEnsemble,
    folds: list[np.ndarray],
    scores: np.ndarray,
    consensus: np.ndarray,
) -> ByTarget:
    """Each fold's answers, as read by one living member that was kept from them."""
    by_target: ByTarget = [[] for _ in scores.T]
    living = np.flatnonzero(ensemble.history.alive).tolist()
    for fold, member in {member % len(folds): member for member in living}.items():
        if len(folds[fold]):
            alone = replace(reading.group, load=partial(ensemble.take, [member]))
            of_fold = replace(reading, group=alone).outputs(folds[fold], scores, consensus)
            for each, more in zip(by_target, of_fold, strict=True):
                each += [replace(outputs, fold=fold) for outputs in more]
    return by_target


def _fit_defence(plan: ScorerPlan, rows: GroupRows, reading: Reading) -> Defence:
    """On the scored answers that the members learnt from, so on none that calibrates."""
    answers, agreed = reading.answers, plan.consensus[rows.rows]
    learnt = np.flatnonzero(plan.learnt[rows.rows] & ~np.isnan(agreed).all(axis=1))
    marks = unit_marks(plan.model.scales, answers.questions, agreed)
    questions = np.searchsorted(rows.questions, answers.questions)
    marked = Marked(answers.texts.tolist(), questions, marks)
    return Defence.fit(marked, learnt, len(rows.questions), reading, plan.request.seed)


def _living(load: Callable[[], text.TextEnsemble]) -> text.TextEnsemble:
    ensemble = load()
    return ensemble if ensemble.history.alive.all() else ensemble.living()
