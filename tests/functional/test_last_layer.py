import jax
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct

from jaxuq import functional as F


@pytest.mark.parametrize("rows", [3, 40])
def test_the_posterior_is_that_of_a_gp_with_a_linear_kernel(rows):
    generator = np.random.default_rng(rows)
    x, new = generator.normal(size=(2, rows, 6))
    y, noise = generator.normal(size=rows), generator.uniform(0.1, 1, rows)
    kernel = ConstantKernel(1 / 2.5) * DotProduct(1e-9)
    peer = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None).fit(x, y)
    mean, deviation = peer.predict(new, return_std=True)
    root = F.last_layer_root(x, 1 / noise, 2.5)
    np.testing.assert_allclose(new @ F.last_layer_weights(root, x, 1 / noise, y), mean)
    np.testing.assert_allclose(F.last_layer_variance(root, new), deviation**2)


def test_the_prior_precision_maximises_the_laplace_evidence():
    generator = np.random.default_rng(0)
    x, weights = generator.normal(size=(30, 5)), generator.normal(size=5)

    def loss(precision):
        _, log_determinant = np.linalg.slogdet(0.2 * x.T @ x + precision * np.eye(5))
        return precision * weights @ weights - 5 * np.log(precision) + log_determinant

    best = minimize_scalar(loss, bounds=(1e-3, 1e3)).x
    assert F.last_layer_prior_precision(x, 0.2, weights) == pytest.approx(best, rel=1e-4)
    assert F.last_layer_prior_precision(x, 0.2, 0 * weights) == pytest.approx(1e6)


def test_fourier_features_give_the_rbf_gps_posterior():
    generator = np.random.default_rng(0)
    x, new = generator.normal(size=(20, 2)), generator.normal(0, 3, (30, 2))
    peer = GaussianProcessRegressor(RBF(1.5), alpha=0.1, optimizer=None).fit(x, np.sin(x[:, 0]))
    frequencies = F.fourier_frequencies(generator, 2, 1000, length_scale=1.5)
    root = F.last_layer_root(F.fourier_features(x, frequencies), 10.0, 1.0)
    features = F.fourier_features(new, frequencies)
    deviation = peer.predict(new, return_std=True)[1]
    np.testing.assert_allclose(F.last_layer_variance(root, features), deviation**2, atol=0.08)
    np.testing.assert_allclose(jax.jit(F.fourier_features)(new, frequencies), features, atol=1e-6)


def test_a_curvature_of_another_shape_is_refused():
    with pytest.raises(ValueError, match="curvature"):
        F.last_layer_root(np.ones((4, 2)), np.ones((4, 1)), 1.0)
