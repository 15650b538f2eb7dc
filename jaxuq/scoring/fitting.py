"""From trained members to a model: the method's arrays, the defence, and the calibration rows."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from jaxuq import text
from jaxuq.methods.calibration import CalibrationSet
from jaxuq.methods.scoring.method import State
from jaxuq.methods.scoring.novelty import fit_novelty
from jaxuq.scoring.gaming.defence import Defence, Marked, unit_marks
from jaxuq.scoring.members import TrainedMembers
from jaxuq.scoring.model import Group, ScoringModel
from jaxuq.scoring.plan import GroupRows, ScorerPlan
from jaxuq.scoring.reading import ByTarget, Reading, in_row_order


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
