"""Reliable classification: how plausible each of two classes is, over logistic hypotheses."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, log_expit

from jaxuq.methods.measurement.method import ClassEstimate, Method, State
from jaxuq.methods.measurement.version_space import signed_rows, with_intercept

# Separable rows never attain the likelihood's supremum. This stops the weights just short of it.
_RIDGE = 1e-13
_LOG_PULL = 18.0


@dataclass(frozen=True)
class Reliable(Method):
    def fit(self, x: np.ndarray, y: np.ndarray, seed: int) -> State:
        rows, counts = np.unique(signed_rows(x, y), axis=0, return_counts=True)
        weights = _logistic(rows, counts, np.zeros(rows.shape[1]))
        return {"rows": rows, "counts": counts, "weights": weights}

    def classify(self, state: State, x: np.ndarray) -> ClassEstimate:
        points = with_intercept(x)
        pairs = [[_plausibility(state, sign * point) for sign in (-1, 1)] for point in points]
        plausibilities = np.reshape(pairs, (len(x), 2))
        best = (points @ state["weights"] > 0).astype(int)
        aleatoric, epistemic = 1 - plausibilities.max(1), plausibilities.min(1)
        # The other label stays while the doubt outweighs the preference, which is the rest of 1.
        possible = (best[:, None] == np.arange(2)) | (aleatoric + epistemic >= 0.5)[:, None]
        return ClassEstimate(best, aleatoric, epistemic, possible, None, plausibilities)


def _plausibility(state: State, point: np.ndarray) -> float:
    """The supremum of min(normalised likelihood, support for the signed `point`).

    Adding the point as a training row of growing weight traces the best trade of likelihood
    for support. One falls as the other rises, so the supremum is where they cross.
    """
    rows, counts, weights = state["rows"], state["counts"], state["weights"]
    joined = np.vstack([rows, point])
    supremum = counts @ log_expit(rows @ weights)
    reached = [0.0]

    def lead(log_pull: float) -> float:
        nonlocal weights
        weights = _logistic(joined, np.r_[counts, np.exp(log_pull)], weights)
        likelihood = np.exp(min(counts @ log_expit(rows @ weights) - supremum, 0))
        support = np.tanh(point @ weights / 2)
        reached.append(min(likelihood, support))
        return likelihood - support

    if lead(-_LOG_PULL) > 1e-7 and lead(_LOG_PULL) < -1e-7:
        brentq(lead, -_LOG_PULL, _LOG_PULL, xtol=1e-6, disp=False)
    return max(reached)


def _logistic(rows: np.ndarray, counts: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The weights of greatest likelihood, by Newton's method with step halving."""

    def loss(weights: np.ndarray) -> float:
        return 0.5 * _RIDGE * weights @ weights - counts @ log_expit(rows @ weights)

    weights = min(start, np.zeros_like(start), key=loss)
    current = loss(weights)
    for _ in range(200):
        misses = expit(-rows @ weights)
        descent = (counts * misses) @ rows - _RIDGE * weights
        curvature = (rows.T * (counts * misses * (1 - misses))) @ rows
        scales, axes = np.linalg.eigh(curvature)
        step = axes @ (descent @ axes / (np.maximum(scales, 1e-15 * scales[-1]) + _RIDGE))
        if descent @ step < 1e-13 * (1 + current):
            break
        while (trial := loss(weights + step)) > current:
            step /= 2
        if trial == current:
            break
        weights, current = weights + step, trial
    return weights
