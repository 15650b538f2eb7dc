"""`hybrid`: each member is a product of its branches' heads, and a rule fitted for QWK."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from jaxuq.core import Prediction
from jaxuq.functional import level_probabilities, mixture_moments
from jaxuq.methods.scoring.classifier import level_moments
from jaxuq.methods.scoring.laplace import fit_last_layer, posterior
from jaxuq.methods.scoring.method import MemberOutputs, Method, State, gather
from jaxuq.methods.scoring.objective import Objective
from jaxuq.methods.scoring.side_models import side_experts

# β = ½ multiplies the Gaussian loss by a deviation of about a quarter, which the 4 undoes.
OBJECTIVE = Objective(gaussian=4.0, softmax=1.0, beta=0.5)
# The exponents before any data: each branch's Gaussian head, and then each one's softmax.
_PRIOR, _PRIOR_WITHOUT_BRANCHES = np.array([0.08, 0.14, 0.12, 0.14, 0.25, 0.15]), np.full(2, 0.5)
# A hundred or so rows move the exponents only a little. Their common factor and the tilt too.
_PRIOR_WEIGHT = 2
_MOST_STRETCH, _SURE = 1.5, 2 / 3


def fit(train: Sequence[MemberOutputs], validation: Sequence[MemberOutputs]) -> State:
    human = gather(validation, lambda one: one.human_units)
    # Even n rows without a miss leave it a chance of 1 in 2n (Jeffreys), so no answer is surer.
    state = {"slip": np.array([max(0.5 / (len(human) + 1), 0.002)])}
    experts = [_log_experts(state, outputs) for outputs in validation]
    prior = _PRIOR if experts[0].shape[-1] == len(_PRIOR) else _PRIOR_WITHOUT_BRANCHES

    def fitted(free: np.ndarray) -> State:
        return state | {"exponents": prior * np.exp(free[0] + free[3:]), "tilt": free[1:3]}

    def pooled(free: np.ndarray) -> list[tuple[np.ndarray, MemberOutputs]]:
        pairs = zip(experts, validation, strict=True)
        return [
            (_pool(fitted(free), one, outputs.units).mean(0), outputs) for one, outputs in pairs
        ]

    def loss(free: np.ndarray) -> float:
        chances = [p[np.arange(len(p)), outputs.human] for p, outputs in pooled(free)]
        return float(_PRIOR_WEIGHT * free @ free - np.log(np.concatenate(chances) + 1e-12).sum())

    size = 3 + len(prior)
    free = minimize(loss, np.zeros(size), method="L-BFGS-B", bounds=[(-5, 3)] * size).x
    state = fitted(free)
    means = np.concatenate([p @ outputs.units for p, outputs in pooled(free)])
    # Expected scores huddle towards the middle, and QWK is highest at the humans' own spread.
    stretch = np.clip(np.sqrt((human.var() + 1e-9) / (means.var() + 1e-9)), 1, _MOST_STRETCH)
    rule = np.array([means.mean(), stretch])
    if len(train[0].heads.features):  # A posterior needs the training answers' features.
        state |= fit_last_layer(train, human - means)
    return state | {"rule": rule}


def predict(state: State, outputs: MemberOutputs) -> Prediction:
    each = _member_probabilities(state, outputs)
    moments, (centre, stretch) = mixture_moments(*level_moments(each, outputs.units)), state["rule"]
    probabilities, stretched = each.mean(0), centre + stretch * (moments.mean - centre)
    level = np.abs(stretched[:, None] - outputs.units).argmin(-1)
    # The stretch settles doubtful answers. It never overrules a level that is all but sure.
    level = np.where(probabilities.max(-1) > _SURE, probabilities.argmax(-1), level)
    # Members that share an encoder agree even on text that they know nothing about.
    if "root" in state:
        unknown, disagreement = posterior(state, outputs.vectors)[1], moments.epistemic
    else:  # A state with no posterior over the last layer goes by how rare the words are.
        unknown, disagreement = outputs.units.var() / (1 + outputs.similar_rows), None
    moments = moments._replace(epistemic=moments.epistemic + unknown, total=moments.total + unknown)
    prediction = outputs.prediction(probabilities, moments, level=level, disagreement=disagreement)
    assert prediction.p_error is not None
    return replace(prediction, uncertainty=prediction.p_error)


def members(state: State, outputs: MemberOutputs) -> tuple[np.ndarray, np.ndarray]:
    return level_moments(_member_probabilities(state, outputs), outputs.units)


def _member_probabilities(state: State, outputs: MemberOutputs) -> np.ndarray:
    return _pool(state, _log_experts(state, outputs), outputs.units)


def _log_experts(state: State, outputs: MemberOutputs) -> np.ndarray:
    """Log probabilities, `[member, row, level, expert]`."""
    heads, units = outputs.heads, outputs.units
    means, log_variances = np.atleast_3d(heads.mean, heads.log_variance)
    variances = np.exp(log_variances) + (units[1] - units[0]) ** 2 / 20
    gaussians = level_probabilities(means[None], variances[None], units)
    softmaxes = softmax(heads.logits, axis=-1).reshape(gaussians.shape)
    experts = [*np.moveaxis(gaussians, 2, 0), *np.moveaxis(softmaxes, 2, 0)]
    if "asked" in state:
        experts = list(np.broadcast_arrays(*experts, *side_experts(state, outputs)))
    # The floor keeps any one expert from vetoing a level.
    return np.log(np.stack(experts, -1) + 4e-4 / len(units))


def _pool(state: State, log_experts: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Each member's weighted product of experts, with a chance of slipping by one level.

    Every expert knows which levels are common, so their product counts that too often or too
    seldom. The tilt, a parabola over the levels, sets it right.
    """
    slip, centred = state["slip"], 2 * units - 1
    tilt = state.get("tilt", np.zeros(2)) @ [centred, centred**2]
    product = softmax(log_experts @ state["exponents"] + tilt, axis=-1)
    slipped = np.zeros_like(product)
    leaving = product / np.r_[1, np.full(product.shape[-1] - 2, 2), 1]
    slipped[..., 1:] += leaving[..., :-1]
    slipped[..., :-1] += leaving[..., 1:]
    return (1 - slip) * product + slip * slipped


HYBRID = Method(OBJECTIVE, fit, predict, members, reads_training=1, folds=True, branches=True)
