"""`gaussian` and `ensemble`: members that each predict a mean and a variance."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxuq.core import Prediction
from jaxuq.functional import Moments, level_probabilities, mixture_moments
from jaxuq.methods.scoring.method import MemberOutputs, Method, State
from jaxuq.methods.scoring.objective import Objective
from jaxuq.methods.scoring.rescaling import fit_rescaling, rescale

OBJECTIVE = Objective(gaussian=1.0)


def fit(train: Sequence[MemberOutputs], validation: Sequence[MemberOutputs]) -> State:
    def moments(outputs: MemberOutputs) -> Moments:
        return mixture_moments(outputs.heads.mean, np.exp(outputs.heads.log_variance))

    return {"rescaling": fit_rescaling(validation, moments)}


def members(state: State, outputs: MemberOutputs) -> tuple[np.ndarray, np.ndarray]:
    return outputs.heads.mean, rescale(state["rescaling"], np.exp(outputs.heads.log_variance))


def predict(state: State, outputs: MemberOutputs) -> Prediction:
    means, variances = members(state, outputs)
    probabilities = level_probabilities(means, variances, outputs.units)
    return outputs.prediction(probabilities, mixture_moments(means, variances))


def predict_single(state: State, outputs: MemberOutputs) -> Prediction:
    """One model cannot tell noise from its own ignorance, so it reports no split."""
    return replace(predict(state, outputs), aleatoric=None, epistemic=None)


ENSEMBLE = Method(OBJECTIVE, fit, predict, members)
GAUSSIAN = Method(OBJECTIVE, fit, predict_single, single=True)
