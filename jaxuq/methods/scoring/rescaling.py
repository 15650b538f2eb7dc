"""A variance fitted to training residuals is too small on new rows. This widens it."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize

from jaxuq.functional import Moments
from jaxuq.methods.scoring.method import MemberOutputs, gather


def fit_rescaling(
    validation: Sequence[MemberOutputs], moments: Callable[[MemberOutputs], Moments]
) -> np.ndarray:
    """A factor and a floor for the aleatoric part, so that the total matches the residuals.

    The epistemic part stays as it is: rescaling each member would count its model error twice.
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
