"""`hybrid`'s pooling, against its description in docs/methods.md worked out an answer at a time."""

import numpy as np
import pytest
from scipy.special import ndtr
from scipy.stats import norm

from jaxuq import Scale
from jaxuq.methods.scoring import Heads, MemberOutputs, hybrid
from jaxuq.methods.scoring.levels import SharedLevels

SCALE = SharedLevels([[Scale(0, 3)]]).unit_scales[0][0]


def outputs(rows, seed, members):
    """Of members whose Gaussian heads know the score roughly, and whose softmaxes know nothing."""
    generator = np.random.default_rng(seed)
    scores = generator.integers(4, size=rows)
    heads = Heads(
        mean=scores[:, None] / 3 + generator.normal(0, 0.25, (members, rows, 3)),
        log_variance=generator.normal(-3.5, 0.5, (members, rows, 3)),
        logits=generator.normal(0, 2, (members, rows, 3, 4)),
        features=generator.normal(size=(members, rows, 3)),
    )
    return MemberOutputs(heads, np.arange(rows), 0, SCALE, [], scores, np.ones(rows))


def on_levels(mean, variance):
    return np.diff([0, *ndtr((np.array([1, 3, 5]) / 6 - mean) / variance**0.5), 1])


def plainly_pooled(state, outputs):
    """`[member, answer, level]`."""
    heads, (slip,) = outputs.heads, state["slip"]
    moves = np.array([[0, 1, 0, 0], [0.5, 0, 0.5, 0], [0, 0.5, 0, 0.5], [0, 0, 1, 0]])
    pooled = np.empty((*heads.mean.shape[:2], 4))
    for at in np.ndindex(pooled.shape[:2]):
        experts = list(map(on_levels, heads.mean[at], np.exp(heads.log_variance[at]) + 1 / 180))
        experts += [odds / odds.sum() for odds in np.exp(heads.logits[at])]
        product = np.exp(np.polyval([*state["tilt"][::-1], 0], np.linspace(-1, 1, 4)))
        for expert, exponent in zip(experts, state["exponents"], strict=True):
            product *= (expert + 1e-4) ** exponent
        pooled[at] = product / product.sum() @ ((1 - slip) * np.eye(4) + slip * moves)
    return pooled


@pytest.fixture(scope="module")
def fitted():
    validation = outputs(60, 2, 1)
    return hybrid.fit([outputs(30, 1, 1)], [validation]), validation


def test_the_prediction_is_the_mean_of_each_members_product_of_experts(fitted):
    state, new = fitted[0], outputs(20, 3, 3)
    each, found = plainly_pooled(state, new), hybrid.predict(state, new)
    means, levels = each @ np.arange(4), np.arange(4)
    np.testing.assert_allclose(found.probabilities, each.mean(0), atol=1e-6)
    np.testing.assert_allclose(found.mean, means.mean(0), atol=1e-6)
    np.testing.assert_allclose(found.aleatoric, (each @ levels**2 - means**2).mean(0), atol=1e-6)
    np.testing.assert_allclose(found.disagreement, means.var(0), atol=1e-6)
    chosen = each.mean(0)[np.arange(20), found.score.astype(int)]
    np.testing.assert_allclose(found.p_error, 1 - chosen, atol=1e-6)


def test_the_exponents_are_the_likeliest_on_unseen_answers_under_their_prior(fitted):
    (state, validation), prior = fitted, hybrid._PRIOR

    def log_posterior(free):
        changed = {"exponents": prior * np.exp(free[0] + free[3:]), "tilt": free[1:3]}
        (pooled,) = plainly_pooled(state | changed, validation)
        return np.log(pooled[np.arange(60), validation.human]).sum() - 2 * free @ free

    logs = np.log(state["exponents"] / prior)
    common = logs.sum() / 7  # the split into a common factor and the rest that the prior likes best
    best, steps = np.r_[common, state["tilt"], logs - common], 0.03 * np.eye(9)
    assert log_posterior(best) > max(log_posterior(best + step) for step in [*steps, *-steps])
    assert logs[:3].min() > logs[3:].max()


def test_gaussian_experts_pool_by_their_precisions_and_a_slip_adds_its_chance_to_the_variance():
    levels, exponents = np.arange(61), np.array([0.7, 0.4])
    means, deviations = np.array([25.0, 34.0]), np.array([2.0, 4.0])
    logs = norm.logpdf(levels[:, None], means, deviations)
    pooled = hybrid._pool({"exponents": exponents, "slip": np.array([0.1])}, logs, levels / 60)
    precisions = exponents / deviations**2
    mean = precisions @ means / precisions.sum()
    assert pooled @ levels == pytest.approx(mean)
    assert pooled @ (levels - mean) ** 2 == pytest.approx(1 / precisions.sum() + 0.1)
