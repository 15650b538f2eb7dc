"""`hybrid`: a product of experts (two heads and two side models), and a rule fitted for QWK."""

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
from jaxuq.methods.scoring.side_models import SideOutputs, fit_side_models, side_outputs

# β = ½ multiplies the Gaussian loss by a deviation of about a quarter, which the 4 undoes.
OBJECTIVE = Objective(gaussian=4.0, softmax=1.0, beta=0.5)
# The exponents before any data, of the Gaussian head, the softmax head and the trees. Where frozen
# layers allow a ridge, its mean and its shares of the levels follow.
_PRIOR, _PRIOR_WITH_RIDGE = np.array([0.25, 0.25, 0.55]), np.array([0.15, 0.2, 0.24, 0.3, 0.25])
# A hundred or so rows move them only a little.
_PRIOR_WEIGHT = 4
_MOST_STRETCH, _SURE = 1.5, 2 / 3


def fit(train: Sequence[MemberOutputs], validation: Sequence[MemberOutputs]) -> State:
    state, unseen = fit_side_models(train, validation)
    prior = _PRIOR if unseen[0].shares is None else _PRIOR_WITH_RIDGE
    human = gather(validation, lambda one: one.human_units)
    missed = human - np.hstack([side.means for side in unseen])
    # The stored key names only the trees, but each side model has an entry.
    state["lexical_variance"] = np.mean(missed**2, axis=1) + 1e-3
    # Even n rows without a miss leave it a chance of 1 in 2n (Jeffreys), so no answer is surer.
    state["slip"] = np.array([max(0.5 / (len(human) + 1), 0.002)])
    experts = [_log_experts(state, *both) for both in zip(validation, unseen, strict=True)]

    def pooled(logs: np.ndarray) -> list[tuple[np.ndarray, MemberOutputs]]:
        exponents = prior * np.exp(logs)
        each = (_pool(one, exponents, state["slip"]).mean(0) for one in experts)
        return list(zip(each, validation, strict=True))

    def loss(logs: np.ndarray) -> float:
        chances = [p[np.arange(len(p)), outputs.human] for p, outputs in pooled(logs)]
        return float(_PRIOR_WEIGHT * logs @ logs - np.log(np.concatenate(chances) + 1e-12).sum())

    logs = minimize(loss, 0 * prior, method="L-BFGS-B", bounds=[(-5, 3)] * len(prior)).x
    means = np.concatenate([p @ outputs.units for p, outputs in pooled(logs)])
    # Expected scores huddle towards the middle, and QWK is highest at the humans' own spread.
    stretch = np.clip(np.sqrt((human.var() + 1e-9) / (means.var() + 1e-9)), 1, _MOST_STRETCH)
    rule = np.array([means.mean(), stretch])
    if len(train[0].heads.features):  # A posterior needs the training answers' features.
        state |= fit_last_layer(train, human - means)
    return state | {"exponents": prior * np.exp(logs), "rule": rule}


def predict(state: State, outputs: MemberOutputs) -> Prediction:
    each = _member_probabilities(state, outputs)
    moments, (centre, stretch) = mixture_moments(*level_moments(each, outputs.units)), state["rule"]
    probabilities, stretched = each.mean(0), centre + stretch * (moments.mean - centre)
    level = np.abs(stretched[:, None] - outputs.units).argmin(-1)
    # The stretch settles doubtful answers. It never overrules a level that is all but sure.
    level = np.where(probabilities.max(-1) > _SURE, probabilities.argmax(-1), level)
    # Members that share an encoder and trees agree even on text that they know nothing about.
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
    experts = _log_experts(state, outputs, side_outputs(state, outputs))
    return _pool(experts, state["exponents"], state["slip"])


def _log_experts(state: State, outputs: MemberOutputs, side: SideOutputs) -> np.ndarray:
    """Log probabilities, `[member, row, level, expert]`."""
    heads, units = outputs.heads, outputs.units
    rounding = (units[1] - units[0]) ** 2 / 20
    gaussian = level_probabilities(
        heads.mean[None], np.exp(heads.log_variance)[None] + rounding, units
    )
    variances = np.broadcast_to(state["lexical_variance"][:, None], side.means.shape)
    beside = list(level_probabilities(side.means[None], variances[None], units))
    if side.shares is not None:
        # A linear estimate can be negative, and is noisier the more levels share the answers.
        shares = side.shares[:, outputs.unit_scale.classes].clip(min=0.1 / len(units))
        beside.append(shares ** min(1, 4 / len(units)))
    experts = np.broadcast_arrays(gaussian, softmax(heads.logits, axis=-1), *beside)
    # The floor keeps any one expert from vetoing a level.
    return np.log(np.stack(experts, -1) + 4e-4 / len(units))


def _pool(log_experts: np.ndarray, exponents: np.ndarray, slip: np.ndarray) -> np.ndarray:
    """Each member's weighted product of experts, with a chance of slipping by one level."""
    product = softmax(log_experts @ exponents, axis=-1)
    slipped = np.zeros_like(product)
    leaving = product / np.r_[1, np.full(product.shape[-1] - 2, 2), 1]
    slipped[..., 1:] += leaving[..., :-1]
    slipped[..., :-1] += leaving[..., 1:]
    return (1 - slip) * product + slip * slipped


HYBRID = Method(OBJECTIVE, fit, predict, members, reads_training=1, folds=True)
