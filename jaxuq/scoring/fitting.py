"""From trained members to a model: what a method fits afterwards, and the calibration rows."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from jaxuq import text
from jaxuq.core import Prediction
from jaxuq.methods.scoring.levels import SharedLevels
from jaxuq.methods.scoring.method import MemberOutputs
from jaxuq.methods.scoring.novelty import fit_novelty
from jaxuq.scoring.answers import Answers
from jaxuq.scoring.defending import with_defence
from jaxuq.scoring.members import TrainedMembers
from jaxuq.scoring.model import Group, ScoringModel, in_row_order
from jaxuq.scoring.plan import ScorerPlan

# For each target, the outputs for each question.
ByTarget = list[list[MemberOutputs]]


def fit_model(
    plan: ScorerPlan, trained: Iterable[TrainedMembers]
) -> tuple[ScoringModel, Prediction | None, np.ndarray]:
    """The model, its predictions for the calibration rows, and those rows' numbers."""
    model = ScoringModel(
        plan.request.method,
        plan.request.settings,
        plan.origin,
        plan.scales,
        plan.answers.references is not None,
        plan.backbone.frozen_only(),
        plan.shape,
        plan.classes,
        groups=[],
    )
    groups, predictions, held_out = [], [], []
    for rows, (encoded, load) in zip(plan.groups, trained, strict=True):
        answers, scores = plan.answers.take(rows.rows), plan.scores[rows.rows]
        train, validation, calibration = rows.split
        levels = SharedLevels([plan.scales[question] for question in rows.questions])
        word_rarity = fit_novelty(encoded.windows, train, plan.backbone.tokenizer)
        group = Group(rows.questions, levels, partial(_living, load), [], word_rarity)

        agreed = plan.consensus[rows.rows]
        read = partial(_marked_outputs, model, answers, encoded, agreed)
        of_training = read(group, train, agreed, members=plan.method.reads_training)
        if not plan.method.reads_context:
            of_training = _without_context(of_training)
        if rows.folds:
            of_validation = _out_of_fold(read, group, load(), rows.folds, scores)
        else:
            of_validation = read(group, validation, scores)
        group = replace(group, fitted=list(map(plan.method.fit, of_training, of_validation)))
        if plan.request.settings.check_gaming:
            learnt = np.concatenate([train, validation])
            learnt = learnt[~np.isnan(agreed[learnt]).all(axis=1)]
            group = with_defence(model, group, answers, agreed, encoded, learnt, plan.request.seed)
        groups.append(group)
        if len(calibration):
            predictions.append(model.predict_encoded(group, answers, encoded, calibration))
            held_out.append(rows.rows[calibration])
    model = replace(model, groups=groups)
    if not predictions:
        return model, None, np.array([], int)
    return model, in_row_order(predictions, held_out), np.sort(np.concatenate(held_out))


def _marked_outputs(
    model: ScoringModel,
    answers: Answers,
    encoded: text.EncodedAnswers,
    consensus: np.ndarray,
    group: Group,
    rows: np.ndarray,
    scores: np.ndarray,
    members: int | None = None,
) -> ByTarget:
    """The members' outputs, with what only `fit` is told."""

    def marked(outputs: MemberOutputs) -> MemberOutputs:
        numbers, scale = rows[outputs.rows], outputs.unit_scale
        agreed = scale.level_shares(consensus[numbers, outputs.target]) @ scale.units
        return replace(outputs, numbers=numbers, consensus=agreed)

    by_target = model.member_outputs(group, answers, encoded, rows, scores, members=members)
    return [list(map(marked, by_question)) for by_question in by_target]


def _out_of_fold(
    read: Callable[..., ByTarget],
    group: Group,
    ensemble: text.TextEnsemble,
    folds: list[np.ndarray],
    scores: np.ndarray,
) -> ByTarget:
    """Each fold's answers, as read by one living member that was kept from them."""
    by_target: ByTarget = [[] for _ in scores.T]
    living = np.flatnonzero(ensemble.history.alive).tolist()
    for fold, member in {member % len(folds): member for member in living}.items():
        if len(folds[fold]):
            alone = replace(group, load=partial(ensemble.take, [member]))
            for each, more in zip(by_target, read(alone, folds[fold], scores), strict=True):
                each += [replace(outputs, fold=fold) for outputs in more]
    return by_target


def _living(load: Callable[[], text.TextEnsemble]) -> text.TextEnsemble:
    ensemble = load()
    return ensemble if ensemble.history.alive.all() else ensemble.living()


def _without_context(by_target: ByTarget) -> ByTarget:
    return [[replace(one, references=None, read_tokens=None) for one in each] for each in by_target]
