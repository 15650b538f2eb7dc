"""`classifier` and `classifier-ensemble`: a softmax over the levels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from jaxuq.core import Prediction
from jaxuq.functional import entropy_split, mixture_moments
from jaxuq.methods.scoring.method import MemberOutputs, Method, State, gather
from jaxuq.methods.scoring.objective import Objective

OBJECTIVE = Objective(softmax=1.0)


def member_probabilities(temperature: float, outputs: MemberOutputs) -> np.ndarray:
    return softmax(outputs.heads.logits / temperature, axis=-1)


def level_moments(probabilities: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of each distribution in `[member, row, level]`."""
    means = probabilities @ units
    variances = (probabilities * np.square(units - means[..., None])).sum(-1)
    return means, variances.clip(min=1e-12)


def members(state: State, outputs: MemberOutputs) -> tuple[np.ndarray, np.ndarray]:
    return level_moments(member_probabilities(state["temperature"][0], outputs), outputs.units)


def fit(train: Sequence[MemberOutputs], validation: Sequence[MemberOutputs]) -> State:
    def loss(log_temperature: float) -> float:
        def chance(outputs: MemberOutputs) -> np.ndarray:
            mean = member_probabilities(np.exp(log_temperature), outputs).mean(0)
            return mean[np.arange(len(mean)), outputs.human]

        # The prior keeps a handful of rows that are all right from making it certain.
        return float(log_temperature**2 - np.log(gather(validation, chance) + 1e-12).sum())

    return {"temperature": np.exp([minimize_scalar(loss, bounds=(-3, 3)).x])}


def predict(state: State, outputs: MemberOutputs) -> Prediction:
    each = member_probabilities(state["temperature"][0], outputs)
    mean, entropy = each.mean(0), entropy_split(each)
    moments = mixture_moments(*level_moments(each, outputs.units))
    prediction = outputs.prediction(mean, moments, level=mean.argmax(-1), uncertainty=-mean.max(-1))
    return replace(
        prediction, aleatoric_entropy=entropy.aleatoric, epistemic_entropy=entropy.epistemic
    )


def predict_single(state: State, outputs: MemberOutputs) -> Prediction:
    whole = replace(predict(state, outputs), aleatoric=None, epistemic=None)
    return replace(whole, aleatoric_entropy=None, epistemic_entropy=None)


CLASSIFIER_ENSEMBLE = Method(OBJECTIVE, fit, predict, members)
CLASSIFIER = Method(OBJECTIVE, fit, predict_single, single=True)
