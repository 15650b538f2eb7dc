"""`gp`: an exact RBF Gaussian process on the fine-tuned vectors, in float64."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np

from jaxuq.core import Prediction
from jaxuq.functional import Moments, level_probabilities
from jaxuq.methods import exact_gp
from jaxuq.methods.exact_gp import Kernel, squared_distances
from jaxuq.methods.scoring.gaussian import OBJECTIVE, fit_rescaling, rescale
from jaxuq.methods.scoring.method import MemberOutputs, Method, State, gather

logger = logging.getLogger(__name__)
_TUNING_ROWS = 500


def fit_gp(vectors: np.ndarray, targets: np.ndarray) -> State:
    """One length scale for all dimensions, and both variances, by marginal likelihood."""
    kept = np.random.default_rng(0).permutation(len(vectors))[: exact_gp.MAX_ROWS]
    if len(kept) < len(vectors):
        logger.warning("The exact gp keeps %d of the %d training answers.", len(kept), len(vectors))
    vectors, targets = vectors[kept].astype(np.float32), targets[kept]
    x = vectors[:_TUNING_ROWS].astype(float)
    y = targets[:_TUNING_ROWS] - targets.mean()
    usual_distance = np.sqrt(squared_distances(x, x).mean()) + 1e-6
    start = Kernel("rbf", np.log([usual_distance, y.var() + 1e-4, 0.01]))
    bounds = np.array([(start.logs[0] - 3, start.logs[0] + 3), (-10, 2), (-10, 0)])
    kernel = exact_gp.maximise(partial(exact_gp.log_evidence, x=x, y=y), start, bounds, len(x))
    return {"vectors": vectors, "targets": targets, "kernel": np.exp(kernel.logs)}


def posterior(state: State, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of the latent function."""
    kernel = Kernel("rbf", np.log(state["kernel"]))
    prior_mean = state["targets"].mean()
    known = exact_gp.condition(
        kernel, state["vectors"].astype(float), state["targets"] - prior_mean
    )
    mean, variance = exact_gp.posterior(kernel, known, vectors.astype(float))
    return prior_mean + mean, variance


def _moments(state: State, outputs: MemberOutputs) -> Moments:
    mean, epistemic = posterior(state, outputs.vectors)
    noise = np.full(len(mean), state["kernel"][2])
    if "rescaling" in state:
        noise = rescale(state["rescaling"], noise)
    return Moments(mean, noise, epistemic, noise + epistemic)


def fit(train: Sequence[MemberOutputs], validation: Sequence[MemberOutputs]) -> State:
    state = fit_gp(
        gather(train, lambda one: one.vectors), gather(train, lambda one: one.human_units)
    )
    rescaling = fit_rescaling(validation, partial(_moments, state))
    return state | {"rescaling": rescaling, "format": np.array([2])}


def predict(state: State, outputs: MemberOutputs) -> Prediction:
    moments = _moments(state, outputs)
    probabilities = level_probabilities(moments.mean[None], moments.total[None], outputs.units)
    # A state without "format" counts all epistemic variance as disagreement in its review reasons.
    disagreement = np.zeros(len(probabilities)) if "format" in state else None
    return outputs.prediction(probabilities, moments, disagreement=disagreement)


GP = Method(OBJECTIVE, fit, predict, single=True, reads_training=1)
