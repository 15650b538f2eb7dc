"""From trained members to a model: what a method fits afterwards, and the calibration rows."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from jaxuq.core.prediction import Prediction
from jaxuq.estimators.scorer_defence import with_defence
from jaxuq.estimators.scorer_members import TrainedMembers
from jaxuq.estimators.scorer_plan import ScorerPlan
from jaxuq.estimators.scoring_model import Group, ScoringModel, in_row_order
from jaxuq.methods.scoring.hybrid import HYBRID
from jaxuq.methods.scoring.levels import SharedLevels
from jaxuq.methods.scoring.novelty import fit_novelty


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
        plan.geometry,
        plan.classes,
        groups=[],
    )
    groups, predictions, held_out = [], [], []
    for rows, (encoded, load, began_in_format_1) in zip(plan.groups, trained, strict=True):
        answers, scores = plan.answers.take(rows.rows), plan.scores[rows.rows]
        train, validation, calibration = rows.split
        levels = SharedLevels([plan.scales[question] for question in rows.questions])
        word_rarity = fit_novelty(encoded.windows, train, plan.backbone.tokenizer)
        group = Group(rows.questions, levels, load, [], word_rarity)

        readers = plan.method.reads_training
        if began_in_format_1 and plan.method is HYBRID:
            readers = 0
        of_training = model.member_outputs(group, answers, encoded, train, scores, members=readers)
        of_validation = model.member_outputs(group, answers, encoded, validation, scores)
        group = replace(group, fitted=list(map(plan.method.fit, of_training, of_validation)))
        if not began_in_format_1:
            learnt = np.concatenate([train, validation])
            group = with_defence(model, group, answers, scores, encoded, learnt, plan.request.seed)
        groups.append(group)
        if len(calibration):
            predictions.append(model.predict_encoded(group, answers, encoded, calibration))
            held_out.append(rows.rows[calibration])
    model = replace(model, groups=groups)
    if not predictions:
        return model, None, np.array([], int)
    return model, in_row_order(predictions, held_out), np.sort(np.concatenate(held_out))
