import numpy as np
import pytest

from jaxuq import InputError, Regressor

X = np.random.default_rng(0).normal(size=(30, 3))
Y = X @ [2.0, -3.0, 0.5] + np.random.default_rng(1).normal(0, 0.2, 30)


@pytest.mark.parametrize("shapes", ["normal", ["rectangular", "normal", "rectangular"]])
def test_a_linear_model_follows_gums_law(shapes):
    model = Regressor("fisher").fit(X, Y)
    fit, new = model.coefficients(), np.tile(X, (3, 1))
    stated = np.random.default_rng(2).uniform(0, 0.5, new.shape)
    exact = model.predict_distribution(new)
    found = model.predict_distribution(new, input_uncertainty=stated, input_distribution=shapes)
    np.testing.assert_allclose(found.mean, exact.mean)
    np.testing.assert_allclose(found.input_variance, stated**2 @ fit.values[1:] ** 2)
    crossed = stated**2 @ fit.covariance.diagonal()[1:]
    np.testing.assert_allclose(found.epistemic, exact.epistemic + crossed)
    np.testing.assert_allclose(
        found.variance, found.input_variance + found.epistemic + exact.aleatoric
    )


@pytest.mark.parametrize(("shape", "kurtosis"), [("normal", 3.0), ("rectangular", 1.8)])
def test_a_square_shows_the_shape_that_first_order_misses(shape, kurtosis):
    model = Regressor("fisher", settings={"degree": 2}).fit(X[:, :1], X[:, 0] ** 2)
    found = model.predict_distribution([[0.0]], input_uncertainty=0.5, input_distribution=shape)
    assert found.mean[0] == pytest.approx(0.25)
    assert found.input_variance[0] == pytest.approx((kurtosis - 1) * 0.5**4, rel=0.02)


@pytest.mark.parametrize("stated", [-0.1, np.nan])
def test_an_impossible_uncertainty_is_refused(stated):
    with pytest.raises(InputError, match="0 or more"):
        Regressor("fisher").fit(X, Y).predict_distribution(X, input_uncertainty=stated)
