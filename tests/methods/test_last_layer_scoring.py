"""`laplace` and `sngp` for text, on features made up here."""

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.stats import zscore
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize

from jaxuq import Scale
from jaxuq.methods.scoring import Heads, MemberOutputs, laplace
from jaxuq.methods.scoring.levels import SharedLevels
from jaxuq.methods.scoring.sngp import GaussianProcessHead

SCALE = SharedLevels([[Scale(0, 100)]]).unit_scales[0][0]
MISSES = np.full(99, 0.05)


def outputs(vectors, scores):
    rows, human = np.arange(len(scores)), SCALE.scale.index(100 * scores)
    heads = Heads(None, None, None, vectors[None])
    return MemberOutputs(heads, rows, 0, SCALE, [], human, np.ones(len(rows)))


@pytest.mark.parametrize("rows", [10, 200])
def test_the_posterior_is_scikit_learns_gp_with_a_tuned_linear_kernel(rows):
    generator = np.random.default_rng(rows)
    x, new = map(normalize, generator.normal(3, 1, (2, rows, 20)))
    train = outputs(7 * x, 0.2 + 1.5 * x[:, 0] + generator.normal(0, 0.05, rows))
    y, noise = train.human_units, np.mean(np.r_[MISSES, 0.01] ** 2)
    kernel = ConstantKernel(0.1) * DotProduct(0, "fixed")
    peer = GaussianProcessRegressor(kernel, alpha=noise).fit(x - x.mean(0), y - y.mean())
    mean, deviation = peer.predict(new - x.mean(0), return_std=True)
    found = laplace.posterior(laplace.fit_last_layer([train], MISSES), 3 * new)
    np.testing.assert_allclose(found, [y.mean() + mean, deviation**2 + noise / rows], rtol=1e-3)


@pytest.mark.parametrize("rows", [20, 400])
def test_the_variance_is_the_squared_error_of_the_mean_in_simulation(rows):
    generator, squares, variances = np.random.default_rng(0), [], []
    for _ in range(100):
        x, new = map(normalize, generator.normal(size=(2, rows, 10)))
        weights = generator.normal(0, 0.1, 10)
        train = outputs(x, 0.5 + x @ weights + generator.normal(0, 0.05, rows))
        mean, variance = laplace.posterior(laplace.fit_last_layer([train], MISSES), new)
        squares.append((mean - 0.5 - new @ weights) ** 2)
        variances.append(variance)
    assert np.mean(squares) == pytest.approx(np.mean(variances), rel=0.2)


def test_scores_with_no_pattern_still_leave_doubt_about_a_new_direction():
    x = np.random.default_rng(0).normal(size=(200, 4)) * [1, 1, 1, 0]
    state = laplace.fit_last_layer([outputs(x, np.full(200, 0.5))], MISSES)
    usual, far = laplace.posterior(state, np.array([[1.0, 1, 1, 0], [1, 1, 1, 9]]))[1]
    assert far > 5 * usual


def test_identical_answers_tell_their_mean_and_nothing_else():
    train = outputs(np.ones((40, 3)), np.arange(40) % 2 * 1.0)
    new = np.array([[1.0, 1, 1], [1, 0, 0]])
    found = laplace.posterior(laplace.fit_last_layer([train], MISSES), new)
    np.testing.assert_allclose(found, [[0.5, 0.5], [0.05**2 / 40, 0.25]], rtol=0.02)


def test_sngps_layer_is_bounded_and_its_features_give_the_rbf_kernel():
    head = nnx.jit(lambda: GaussianProcessHead(jnp.zeros((1, 2)), 17, nnx.Rngs(0)))()
    generator, call = np.random.default_rng(0), nnx.jit(lambda head, x: head(x).features)
    kernel = generator.normal(size=(16, 16))
    vectors = generator.normal(size=17) + generator.normal(size=(30, 17)) * np.c_[:30] / 10
    head.kernel[...] = jnp.float32(kernel)
    for _ in range(60):
        features = np.asarray(call(head, vectors))
    bounded = 0.95 * kernel / np.linalg.norm(kernel, 2)
    np.testing.assert_allclose(nnx.jit(type(head).bounded_kernel)(head), bounded, atol=1e-3)
    hidden = zscore(vectors[:, :-1], axis=1)
    expected = rbf_kernel(hidden + (hidden @ bounded).clip(min=0), gamma=1 / (2 * 16))
    assert np.abs(features @ features.T / 256 - expected).mean() < 0.03 < expected.std() / 3
