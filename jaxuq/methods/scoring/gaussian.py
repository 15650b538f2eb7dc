"""`ensemble` and its variants: members that each predict a mean and a variance."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from jaxuq.core import Prediction
from jaxuq.functional import Moments, level_probabilities, mixture_moments
from jaxuq.methods.scoring.method import MemberOutputs, Method, State, gather
from jaxuq.methods.scoring.objective import Objective

OBJECTIVE = Objective(gaussian=1.0)


def fit_rescaling(
    validation: Sequence[MemberOutputs], moments: Callable[[MemberOutputs], Moments]
) -> np.ndarray:
    """A factor and a floor for the aleatoric part, so that the total matches the residuals.

    A variance that was fitted to training residuals is too small on new rows. The epistemic part
    stays as it is: rescaling each member would count its model error twice.
    """
    mean, aleatoric, epistemic, _ = gather(validation, lambda one: np.transpose(moments(one))).T
    squares = np.square(gather(validation, lambda one: one.human_units) - mean)
    # A few rows rarely show the rare miss, so one is added: the surest row, a level off.
    step = np.mean([outputs.units[1] - outputs.units[0] for outputs in validation])
    surest = np.argmin(aleatoric + epistemic)
    aleatoric, epistemic = np.r_[aleatoric, aleatoric[surest]], np.r_[epistemic, epistemic[surest]]
    squares = np.r_[squares, step**2]

    def loss(logs: np.ndarray) -> float:
        total = np.exp(logs[0]) * aleatoric + np.exp(logs[1]) + epistemic
        return float(np.mean(squares / total + np.log(total)))

    start = np.log([squares.mean() / aleatoric.mean() / 2, squares.mean() / 2])
    return np.exp(minimize(loss, start, method="L-BFGS-B", bounds=[(-12, 12), (-20, 2)]).x)


def rescale(rescaling: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return rescaling[0] * variances + rescaling[1]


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
# One model, whose samples under dropout stand in for members.
MC_DROPOUT = ENSEMBLE._replace(single=True, samples_dropout=True)
# Members share each kernel (Wen et al. 2020). Each has only its head, its biases, and a factor for
# each input and output of a layer.
BATCH_ENSEMBLE = ENSEMBLE._replace(batch_ensemble=True)
