"""`classifier` and `classifier-ensemble`: a softmax over the levels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from jaxuq.core.prediction import Prediction
from jaxuq.functional.moments import Moments, entropy_split_of, moments_of
from jaxuq.methods.scoring.readout import Method, Readout, State, gather
from jaxuq.training.objective import Objective

OBJECTIVE = Objective(softmax=1.0)


def member_probabilities(temperature: float, readout: Readout) -> np.ndarray:
    return softmax(readout.heads.logits / temperature, axis=-1)


def discrete_moments(probabilities: np.ndarray, units: np.ndarray) -> Moments:
    """The mixture moments of `[member, row, level]` probabilities."""
    means = probabilities @ units
    variances = (probabilities * np.square(units - means[..., None])).sum(-1)
    return moments_of(means, variances.clip(min=1e-12))


def fit(train: Sequence[Readout], validation: Sequence[Readout]) -> State:
    def loss(log_temperature: float) -> float:
        def chance(readout: Readout) -> np.ndarray:
            mean = member_probabilities(np.exp(log_temperature), readout).mean(0)
            return mean[np.arange(len(mean)), readout.human]

        # The prior keeps a handful of rows that are all right from making it certain.
        return float(log_temperature**2 - np.log(gather(validation, chance) + 1e-12).sum())

    return {"temperature": np.exp([minimize_scalar(loss, bounds=(-3, 3)).x])}


def predict(state: State, readout: Readout) -> Prediction:
    each = member_probabilities(state["temperature"][0], readout)
    mean, entropy = each.mean(0), entropy_split_of(each)
    prediction = readout.prediction(
        mean,
        discrete_moments(each, readout.units),
        level=mean.argmax(-1),
        uncertainty=-mean.max(-1),
    )
    return replace(
        prediction, aleatoric_entropy=entropy.aleatoric, epistemic_entropy=entropy.epistemic
    )


def predict_single(state: State, readout: Readout) -> Prediction:
    whole = replace(predict(state, readout), aleatoric=None, epistemic=None)
    return replace(whole, aleatoric_entropy=None, epistemic_entropy=None)


CLASSIFIER_ENSEMBLE = Method(OBJECTIVE, False, fit, predict)
CLASSIFIER = Method(OBJECTIVE, True, fit, predict_single)
