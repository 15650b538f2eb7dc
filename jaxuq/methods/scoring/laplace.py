"""`laplace`: one model, with a Gaussian posterior over its last layer (Daxberger et al. 2021).

The mean's layer is refitted without its sigmoid. The posterior is then exact, and does not
shrink to nothing at the ends of the scale, where off-topic answers fall.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.optimize import minimize_scalar
from sklearn.preprocessing import normalize

from jaxuq.core import Prediction
from jaxuq.functional import (
    Moments,
    last_layer_root,
    last_layer_variance,
    last_layer_weights,
    level_probabilities,
)
from jaxuq.methods.scoring.gaussian import OBJECTIVE, fit_rescaling, rescale
from jaxuq.methods.scoring.method import MemberOutputs, Method, State, gather

# The prior lets the features explain at least this much variance, as a share of the noise.
_LEAST_SIGNAL = 0.1
# No score from 0 to 1 can vary more.
_MOST_VARIANCE = 0.25


def fit_last_layer(train: Sequence[MemberOutputs], misses: np.ndarray) -> State:
    """A Bayesian linear regression of the scores on the first member's features, at length 1.

    The noise comes from the `misses` on held-out answers, since the features were trained to fit
    the others. The bias has a flat prior.
    """
    features = normalize(gather(train, lambda one: one.vectors))
    scores = gather(train, lambda one: one.human_units)
    # A few rows rarely show the rare miss, so one is added, a level off.
    step = np.mean([one.units[1] - one.units[0] for one in train])
    noise = float(np.mean(np.square(np.r_[misses, step])))
    centre, bias = features.mean(0), scores.mean()
    features, scores = features - centre, scores - bias
    root = last_layer_root(features, 1 / noise, _likeliest_precision(features, scores, noise))
    return {
        "centre": centre,
        "root": root.astype(np.float32),
        "weights": last_layer_weights(root, features, 1 / noise, scores),
        "bias": np.array([bias, noise / len(scores)]),  # its mean and variance
    }


def posterior(state: State, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of the layer's output."""
    features, (bias, bias_variance) = normalize(vectors) - state["centre"], state["bias"]
    variance = bias_variance + last_layer_variance(state["root"], features)
    return bias + features @ state["weights"], variance.clip(max=_MOST_VARIANCE)


def fit(train: Sequence[MemberOutputs], validation: Sequence[MemberOutputs]) -> State:
    misses = gather(validation, lambda one: one.human_units - one.heads.mean[0])
    state = fit_last_layer(train, misses) | {"rescaling": np.array([1.0, 0.0])}
    return state | {"rescaling": fit_rescaling(validation, partial(_moments, state))}


def predict(state: State, outputs: MemberOutputs) -> Prediction:
    moments = _moments(state, outputs)
    probabilities = level_probabilities(moments.mean[None], moments.total[None], outputs.units)
    return outputs.prediction(probabilities, moments, disagreement=np.zeros(len(probabilities)))


def _moments(state: State, outputs: MemberOutputs) -> Moments:
    mean, epistemic = posterior(state, outputs.vectors)
    noise = rescale(state["rescaling"], np.exp(outputs.heads.log_variance[0]))
    return Moments(mean.clip(0, 1), noise, epistemic, noise + epistemic)


def _likeliest_precision(features: np.ndarray, scores: np.ndarray, noise: float) -> float:
    """The weights' prior precision of greatest marginal likelihood."""
    strengths, axes = np.linalg.eigh(features.T @ features / noise)
    strengths, pulls = strengths.clip(min=0), scores @ features @ axes / noise

    def loss(log_precision: float) -> float:
        precision = np.exp(log_precision)
        return np.sum(np.log1p(strengths / precision) - pulls**2 / (strengths + precision))

    # Scores that show no pattern would give a prior of no width, which is sure of every answer.
    most = np.log(strengths.sum() / len(scores) / _LEAST_SIGNAL + 1e-6)
    return float(np.exp(minimize_scalar(loss, bounds=(most - 20, most)).x))


LAPLACE = Method(OBJECTIVE, fit, predict, single=True, reads_training=1)
