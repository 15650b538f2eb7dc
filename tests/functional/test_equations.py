import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxuq import functional as F

GENERATOR = np.random.default_rng(0)
MEANS, VARIANCES = GENERATOR.normal(1.5, 1, (5, 40)), GENERATOR.uniform(0.05, 2, (5, 40))
LEVELS = np.arange(4.0)


def test_the_loss_is_the_normal_log_density_less_its_constant():
    targets = GENERATOR.normal(size=MEANS.shape)
    expected = -stats.norm.logpdf(targets, MEANS, VARIANCES**0.5) - 0.5 * np.log(2 * np.pi)
    loss = jax.jit(jax.vmap(F.gaussian_nll))(MEANS, np.log(VARIANCES), targets)
    np.testing.assert_allclose(loss, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("log_variance", [-100.0, 100.0])
def test_extreme_variances_give_finite_losses_and_gradients(log_variance):
    loss, gradients = jax.value_and_grad(F.gaussian_nll, (0, 1))(0.2, log_variance, 60.0)
    assert np.isfinite([loss, *gradients]).all()


def test_bfloat16_arguments_give_a_float32_loss():
    assert F.gaussian_nll(*[jnp.ones(3, jnp.bfloat16)] * 3).dtype == jnp.float32


@pytest.mark.parametrize(
    "call",
    [
        lambda: F.gaussian_nll(np.ones(3), np.ones(3), np.ones((3, 1))),
        lambda: F.mixture_moments(np.ones((2, 3)), np.ones(3)),
        lambda: F.level_probabilities(np.ones((2, 3)), np.ones((2, 1)), LEVELS),
    ],
)
def test_unequal_shapes_are_refused(call):
    with pytest.raises(ValueError, match="Shapes must be equal"):
        call()


def test_moments_worked_by_hand():
    assert tuple(F.mixture_moments([5.0], [9.0])) == (5, 9, 0, 9)
    assert tuple(F.mixture_moments([1.0, 3.0], [1.0, 9.0])) == (2, 5, 1, 6)


def test_close_large_means_do_not_cancel():
    means = np.float32(1000 + np.array([-1e-3, -4e-4, 0, 3e-4, 9e-4]))
    assert 0 <= F.mixture_moments(means, np.ones(5)).epistemic <= 1e-6


def test_moments_and_levels_agree_with_draws_from_the_mixture():
    draws = np.random.default_rng(1).normal(MEANS, VARIANCES**0.5, (20_000, 5, 40)).reshape(-1, 40)
    moments = jax.jit(F.mixture_moments)(MEANS, VARIANCES)
    np.testing.assert_allclose(moments.mean, draws.mean(0), atol=0.02)
    np.testing.assert_allclose(moments.total, draws.var(0), rtol=0.02)
    shares = (draws.round().clip(0, 3)[..., None] == LEVELS).mean(0)
    probabilities = jax.jit(F.level_probabilities)(MEANS, VARIANCES, LEVELS)
    np.testing.assert_allclose(probabilities, shares, atol=0.006)
    np.testing.assert_allclose(probabilities.sum(-1), 1, atol=1e-6)


def test_far_levels_keep_their_tiny_probabilities():
    probabilities = F.level_probabilities([0.0], [0.01], [0.0, 2.0])
    np.testing.assert_allclose(probabilities[1], stats.norm.sf(10), rtol=1e-4)


def test_level_probabilities_have_finite_gradients():
    gradient = jax.grad(lambda m: F.level_probabilities(m, VARIANCES, LEVELS)[:, 0].sum())(MEANS)
    assert (gradient <= 0).all()


def test_the_entropy_split_agrees_with_scipy_and_survives_zeros():
    probabilities = GENERATOR.dirichlet(np.ones(4), (5, 30))
    probabilities[0, 0] = [1, 0, 0, 0]
    split = jax.jit(F.entropy_split)(probabilities)
    total = stats.entropy(probabilities.mean(0), base=2, axis=-1)
    aleatoric = stats.entropy(probabilities, base=2, axis=-1).mean(0)
    np.testing.assert_allclose(split, [total, aleatoric, total - aleatoric], atol=1e-5)
    assert np.isfinite(jax.grad(lambda p: F.entropy_split(p).epistemic.sum())(probabilities)).all()
