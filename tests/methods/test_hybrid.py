"""`hybrid`'s pooling, against its description in docs/methods.md worked out an answer at a time."""

import numpy as np
import pytest
from scipy.special import ndtr
from scipy.stats import norm

from jaxuq import Scale
from jaxuq.methods.scoring import Heads, MemberOutputs, hybrid
from jaxuq.methods.scoring.levels import SharedLevels
from jaxuq.methods.scoring.side_models import fit_side_models, side_outputs
from tests.tiny import WORDS, answers

SCALE = SharedLevels([[Scale(0, 3)]]).unit_scales[0][0]
WORD_VECTORS = np.random.default_rng(0).standard_normal((len(WORDS), 6), np.float32)


def outputs(rows, seed, members, has_tokens):
    """Of members whose Gaussian head knows the score roughly, and whose softmax knows nothing."""
    generator, (texts, scores) = np.random.default_rng(seed), answers(rows, seed, noise=0.3)
    heads = Heads(
        mean=scores / 3 + generator.normal(0, 0.15, (members, rows)),
        log_variance=generator.normal(-3.5, 0.5, (members, rows)),
        logits=generator.normal(0, 2, (members, rows, 4)),
        features=generator.normal(size=(members, rows, 3)),
    )
    tokens = [WORD_VECTORS[list(map(WORDS.index, text.split()))] for text in texts]
    return MemberOutputs(
        *(heads, np.arange(rows), 0, SCALE, texts, scores.astype(int), np.ones(rows)),
        read_tokens=(lambda: iter(tokens)) if has_tokens else None,
        numbers=1000 * seed + np.arange(rows),
        consensus=scores / 3,
    )


def on_levels(mean, variance):
    return np.diff([0, *ndtr((np.array([1, 3, 5]) / 6 - mean) / variance**0.5), 1])


def plainly_pooled(state, outputs, side):
    """`[member, answer, level]`."""
    heads, (slip,) = outputs.heads, state["slip"]
    moves = np.array([[0, 1, 0, 0], [0.5, 0, 0.5, 0], [0, 0.5, 0, 0.5], [0, 0, 1, 0]])
    pooled = np.empty((*heads.mean.shape, 4))
    for at in np.ndindex(heads.mean.shape):
        odds = np.exp(heads.logits[at])
        experts = [on_levels(heads.mean[at], np.exp(heads.log_variance[at]) + 1 / 180)]
        experts += [
            odds / odds.sum(),
            *map(on_levels, side.means[:, at[1]], state["lexical_variance"]),
        ]
        if side.shares is not None:
            experts.append(np.maximum(side.shares[at[1]], 0.025))
        product = np.ones(4)
        for expert, exponent in zip(experts, state["exponents"], strict=True):
            product *= (expert + 1e-4) ** exponent
        pooled[at] = product / product.sum() @ ((1 - slip) * np.eye(4) + slip * moves)
    return pooled


@pytest.fixture(scope="module", params=[False, True], ids=["trees", "trees and ridge"])
def fitted(request):
    train, validation = outputs(30, 1, 1, request.param), outputs(60, 2, 1, request.param)
    return hybrid.fit([train], [validation]), train, validation


def test_the_prediction_is_the_mean_of_each_members_product_of_experts(fitted):
    state, train, _ = fitted
    new = outputs(20, 3, 3, train.read_tokens is not None)
    assert len(state["exponents"]) == (5 if train.read_tokens else 3)
    each, found = plainly_pooled(state, new, side_outputs(state, new)), hybrid.predict(state, new)
    means, levels = each @ np.arange(4), np.arange(4)
    np.testing.assert_allclose(found.probabilities, each.mean(0), atol=1e-6)
    np.testing.assert_allclose(found.mean, means.mean(0), atol=1e-6)
    np.testing.assert_allclose(found.aleatoric, (each @ levels**2 - means**2).mean(0), atol=1e-6)
    np.testing.assert_allclose(found.disagreement, means.var(0), atol=1e-6)
    chosen = each.mean(0)[np.arange(20), found.score.astype(int)]
    np.testing.assert_allclose(found.p_error, 1 - chosen, atol=1e-6)


def test_the_exponents_are_the_likeliest_on_unseen_answers_under_their_prior(fitted):
    state, train, validation = fitted
    (unseen,) = fit_side_models([train], [validation])[1]
    prior = hybrid._PRIOR_WITH_RIDGE if train.read_tokens else hybrid._PRIOR

    def log_posterior(exponents):
        (pooled,) = plainly_pooled(state | {"exponents": exponents}, validation, unseen)
        likelihood = np.log(pooled[np.arange(60), validation.human]).sum()
        return likelihood - 4 * np.square(np.log(exponents / prior)).sum()

    best, steps = state["exponents"], 0.03 * np.eye(len(prior))
    assert log_posterior(best) > max(log_posterior(best * (1 + s)) for s in [*steps, *-steps])
    assert best[0] > prior[0]
    assert best[1] < prior[1]


def test_gaussian_experts_pool_by_their_precisions_and_a_slip_adds_its_chance_to_the_variance():
    levels, exponents = np.arange(61), np.array([0.7, 0.4])
    means, deviations = np.array([25.0, 34.0]), np.array([2.0, 4.0])
    logs = norm.logpdf(levels[:, None], means, deviations)
    pooled = hybrid._pool(logs, exponents, slip=np.array([0.1]))
    precisions = exponents / deviations**2
    mean = precisions @ means / precisions.sum()
    assert pooled @ levels == pytest.approx(mean)
    assert pooled @ (levels - mean) ** 2 == pytest.approx(1 / precisions.sum() + 0.1)
