from pathlib import Path

import numpy as np
import pytest
from GTC import sqrt, ureal
from GTC.core import multiple_ureal, set_correlation

from jaxuq import InputError, Regressor

X = np.linspace(1, 10, 19)
NOISE = np.random.default_rng(0).normal(0, 1e-3, 19)
SAVED = Path(__file__).parents[2] / "saved_models" / "measurement"


def fitted(y, x=X, method="fisher", **settings):
    return Regressor(method, settings=settings).fit(x[:, None], y + NOISE)


@pytest.mark.parametrize(
    ("y", "settings"),
    [
        (X - 0.04 * X**2, {"degree": 2}),
        (-((X - 5) ** 3) - X, {"degree": 3}),
        (2 * np.log(X), {"function": "a * log(x) + b", "initial": {"a": 1, "b": 0}}),
        (3 / (1 + (X / 4) ** 2), {"function": "a / (1 + (x / c)^2)", "initial": {"a": 1, "c": 1}}),
        (np.sqrt(X), {"function": lambda x, a: a * np.abs(x[:, 0]) ** 0.5, "initial": {"a": 2}}),
        (np.sqrt(X), {"method": "gp"}),
    ],
)
def test_inverting_a_fitted_value_returns_its_feature(y, settings, caplog):
    model, x = fitted(y, **settings), np.array([1, 2.345, 7, 10])
    forward = model.predict_distribution(x[:, None])
    found = model.invert(forward.mean)
    np.testing.assert_allclose(found.mean, x, rtol=1e-9)
    slope = (model.predict(x[:, None] + 1e-4) - model.predict(x[:, None] - 1e-4)) / 2e-4
    np.testing.assert_allclose(found.variance, forward.variance / slope**2, rtol=1e-4)
    assert not caplog.text


def test_a_quadratics_inverse_has_gtcs_uncertainty():
    model = fitted(X - 0.04 * X**2, degree=2)
    fit = model.coefficients()
    deviations = fit.standard_uncertainties
    c, b, a = parts = multiple_ureal(fit.values, deviations, np.inf)
    for i, j in ((0, 1), (0, 2), (1, 2)):
        set_correlation(fit.covariance[i, j] / deviations[i] / deviations[j], parts[i], parts[j])
    peer = (sqrt(b**2 - 4 * a * (c - ureal(5.0, 0.002))) - b) / (2 * a)
    found = model.invert([5.0], uncertainty=0.002)
    np.testing.assert_allclose([found.mean[0], found.variance[0]], [peer.x, peer.v], rtol=1e-8)


@pytest.mark.parametrize(
    ("y", "settings", "message"),
    [
        ((X - 8) ** 2, {"degree": 2}, "not monotonic .* near (8|7.99)"),
        ((X - 2) ** 2, {"degree": 2}, "not monotonic .* near 2"),
        ((X - 5.5) ** 2, {"degree": 2}, "not monotonic"),
        ((X - 5) ** 3 - X, {"degree": 3}, "near 4.42"),
        (1 / (X - 5.2), {"function": "a / (x - 5.2)", "initial": {"a": 2}}, "not monotonic"),
        (X + 2 * np.sin(X), {"method": "gp"}, "not monotonic"),
    ],
)
def test_a_curve_that_turns_or_breaks_is_refused(y, settings, message):
    with pytest.raises(InputError, match=message):
        fitted(y, **settings).invert([3.0])


def test_beyond_the_standards_a_value_is_flagged_and_beyond_the_curve_there_is_none(caplog):
    model = fitted(X - 0.04 * X**2, degree=2)
    values = model.invert([4.0, -1.04, 6.24, 6.3]).mean
    np.testing.assert_allclose(values, [5, -1, 12, np.nan], rtol=0.01)
    assert model.extrapolates(values).tolist() == [False, True, True, True]
    assert "3 of 4 readings" in caplog.text
    assert "never reaches 1" in caplog.text


def test_a_curve_is_followed_to_the_edge_of_its_domain():
    model, x = fitted(np.log(X), function="a * log(x)", initial={"a": 2}), np.array([1e-6, 1e9])
    np.testing.assert_allclose(model.invert(model.predict(x[:, None])).mean, x)


def test_with_weights_the_intervals_cover_everywhere_under_proportional_noise():
    generator, held = np.random.default_rng(0), []
    standards, samples = np.array([1.0, 3, 10, 30, 60, 100]), np.tile([1.0, 7, 45, 100], (30, 1))
    for _ in range(120):
        signal = 2 * standards * generator.normal(1, 0.02, 6)
        line = Regressor("fisher").fit(standards[:, None], signal, target_uncertainty=0.02 * signal)
        found = line.invert(2 * samples * generator.normal(1, 0.02, samples.shape))
        held.append(np.abs(found.mean - samples.ravel()) <= 1.96 * found.variance**0.5)
    np.testing.assert_allclose(np.reshape(held, (-1, 4)).mean(0), 0.95, atol=0.02)


def test_a_released_line_still_inverts_and_a_released_curve_asks_to_be_trained_again(caplog):
    line = Regressor.load(SAVED / "deming")
    np.testing.assert_allclose(line.invert(line.predict([[0.5], [60.0]])).mean, [0.5, 60])
    assert "no extrapolation is flagged" in caplog.text
    with pytest.raises(InputError, match="Train it again"):
        Regressor.load(SAVED / "fisher-formula").invert([1.0])
