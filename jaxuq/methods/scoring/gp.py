"""`gp`: an exact RBF Gaussian process on the fine-tuned vectors, in float64."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel

from jaxuq.core.prediction import Prediction
from jaxuq.functional.levels import level_probabilities_of
from jaxuq.functional.moments import Moments
from jaxuq.methods.scoring.gaussian import OBJECTIVE
from jaxuq.methods.scoring.readout import Method, Readout, State, gather
from jaxuq.methods.scoring.rescaling import fit_rescaling, rescale

logger = logging.getLogger(__name__)
_MOST_ROWS, _TUNING_ROWS = 5000, 500


def fit_gp(vectors: np.ndarray, targets: np.ndarray) -> State:
    """One length scale for all dimensions, and both variances, by marginal likelihood."""
    order = np.random.default_rng(0).permutation(len(vectors))
    if len(order) > _MOST_ROWS:
        logger.warning("The exact gp keeps %d of the %d training answers.", _MOST_ROWS, len(order))
    vectors, targets = vectors[order[:_MOST_ROWS]].astype(np.float32), targets[order[:_MOST_ROWS]]
    squares = euclidean_distances(vectors[:_TUNING_ROWS].astype(float), squared=True)
    centred = targets[:_TUNING_ROWS] - targets.mean()

    def loss(logs: np.ndarray) -> float:
        length, signal, noise = np.exp(logs)
        covariance = signal * np.exp(-0.5 * squares / length**2) + noise * np.eye(len(squares))
        factor = cholesky(covariance, lower=True)
        whitened = solve_triangular(factor, centred, lower=True)
        return float(0.5 * np.mean(whitened**2) + np.log(factor.diagonal()).mean())

    start = np.log([np.sqrt(squares.mean()) + 1e-6, centred.var() + 1e-4, 0.01])
    bounds = [(start[0] - 3, start[0] + 3), (-10, 2), (-10, 0)]
    kernel = np.exp(minimize(loss, start, method="L-BFGS-B", bounds=bounds).x)
    return {"vectors": vectors, "targets": targets, "kernel": kernel}


def posterior(state: State, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of the latent function."""
    length, signal, noise = state["kernel"]
    known, prior_mean = state["vectors"].astype(float), state["targets"].mean()
    correlation = partial(rbf_kernel, known, gamma=0.5 / length**2)
    factor = cholesky(signal * correlation() + noise * np.eye(len(known)), lower=True)
    cross = solve_triangular(factor, signal * correlation(vectors), lower=True)
    whitened = solve_triangular(factor, state["targets"] - prior_mean, lower=True)
    return prior_mean + whitened @ cross, (signal - np.square(cross).sum(0)).clip(min=0)


def _moments(state: State, readout: Readout) -> Moments:
    mean, epistemic = posterior(state, readout.vectors)
    noise = np.full(len(mean), state["kernel"][2])
    if "rescaling" in state:
        noise = rescale(state["rescaling"], noise)
    return Moments(mean, noise, epistemic, noise + epistemic)


def fit(train: Sequence[Readout], validation: Sequence[Readout]) -> State:
    state = fit_gp(gather(train, lambda r: r.vectors), gather(train, lambda r: r.human_units))
    return state | {"rescaling": fit_rescaling(validation, partial(_moments, state))}


def predict(state: State, readout: Readout) -> Prediction:
    moments = _moments(state, readout)
    probabilities = level_probabilities_of(moments.mean[None], moments.total[None], readout.units)
    return readout.prediction(probabilities, moments)


GP = Method(OBJECTIVE, True, fit, predict)
