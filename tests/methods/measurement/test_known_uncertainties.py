import numpy as np
import pytest
from GTC import type_a
from scipy import optimize, stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from jaxuq import InputError, Regressor
from jaxuq.methods.exact_gp import Kernel, log_evidence
from jaxuq.methods.measurement.sparse_gp import collapsed_bound

X = np.linspace(1, 6, 40)
U = 0.02 * X
NOISE = np.random.default_rng(1).normal(0, U)


def fitted(method, y, x=X, u=U, ux=None, **settings):
    model = Regressor(method, settings=settings)
    return model.fit(np.reshape(x, (len(y), -1)), y, target_uncertainty=u, feature_uncertainty=ux)


def assert_same_line(model, peer, rtol):
    fit, (a, b) = model.coefficients(), peer.a_b
    np.testing.assert_allclose(fit.values, [a.x, b.x], rtol=rtol)
    np.testing.assert_allclose(fit.standard_uncertainties, [a.u, b.u], rtol=rtol)
    assert model.chi_squared().value == pytest.approx(peer.ssr, rel=rtol)


def test_a_weighted_line_is_gtcs(caplog):
    model = fitted("fisher", y := 1 + 2 * X + NOISE)
    assert_same_line(model, type_a.line_fit_wls(X, y, U), 1e-9)
    fit, scatter = model.coefficients(), model.chi_squared()
    normal = stats.norm.interval(0.95, fit.values, fit.standard_uncertainties)
    np.testing.assert_allclose(fit.intervals().T, normal)
    assert scatter.p_value == pytest.approx(stats.chi2.sf(scatter.value, 38))
    assert not caplog.text


def test_a_weighted_formula_is_curve_fits():
    y = 3 * np.exp(-X / 4) + NOISE
    values, covariance = optimize.curve_fit(
        lambda x, a, tau: a * np.exp(-x / tau), X, y, sigma=U, absolute_sigma=True
    )
    fit = fitted(
        "fisher", y, function="a * exp(-x / tau)", initial={"a": 1, "tau": 1}
    ).coefficients()
    np.testing.assert_allclose(fit.values, values, rtol=1e-6)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=1e-4)


def test_yorks_fit_of_pearsons_points():
    x = [0.0, 0.9, 1.8, 2.6, 3.3, 4.4, 5.2, 6.1, 6.5, 7.4]
    y = [5.9, 5.4, 4.4, 4.6, 3.5, 3.7, 2.8, 2.8, 2.4, 1.5]
    ux = np.array([1000, 1000, 500, 800, 200, 80, 60, 20, 1.8, 1]) ** -0.5
    uy = np.array([1, 1.8, 4, 8, 20, 20, 70, 70, 100, 500]) ** -0.5
    model = fitted("deming", y, x, uy, ux)
    fit = model.coefficients()
    np.testing.assert_allclose(fit.values, [5.4799, -0.4805], atol=5e-5)
    peer = type_a.line_fit_wtls(x, y, ux, uy)
    np.testing.assert_allclose(fit.values, [part.x for part in peer.a_b], rtol=1e-6)
    # GTC takes its covariance from the curvature of χ², and York from the adjusted points.
    assert_same_line(model, peer, 0.015)


@pytest.mark.parametrize("seed", range(5))
def test_yorks_fit_is_the_same_line_with_the_axes_swapped(seed):
    generator = np.random.default_rng(seed)
    ux, uy = 10 ** generator.uniform(-2, 0, (2, 40)) * [[1], [1e-6]]
    x, y = generator.normal([1e6 + X, -3e-6 * X], [ux, uy])
    one, other = fitted("deming", y, x, uy, ux), fitted("deming", x, y, ux, uy)
    assert one.coefficients().values[1] * other.coefficients().values[1] == pytest.approx(1)
    relative = [
        m.coefficients().standard_uncertainties / m.coefficients().values for m in (one, other)
    ]
    assert relative[0][1] == pytest.approx(relative[1][1])


def test_yorks_fit_has_deming_and_weighted_least_squares_as_its_limits():
    y = 1 + 2 * X + NOISE
    deming = fitted("deming", y, u=None, variance_ratio=4).coefficients()
    np.testing.assert_allclose(
        fitted("deming", y, u=0.06, ux=0.03).coefficients().values, deming.values
    )
    assert_same_line(fitted("deming", y, ux=0), type_a.line_fit_wls(X, y, U), 1e-9)


@pytest.mark.parametrize("method", ["gp", "sparse-gp"])
def test_a_gp_with_known_noise_is_scikit_learns(method, caplog):
    model = fitted(method, y := 50 * (np.sin(X) + NOISE), u=50 * U)
    lengths, signal, _ = model.hyperparameters().values()
    kernel = kernels.ConstantKernel(signal) * kernels.RBF(lengths[0] * X.std())
    options = {"alpha": (50 * U / y.std()) ** 2, "normalize_y": True}
    peer = GaussianProcessRegressor(kernel, **options).fit(X[:, None], y)
    mean, deviation = peer.predict(new := np.array([[1.1], [3.3], [5.9]]), return_std=True)
    found = model.predict_distribution(new)
    np.testing.assert_allclose([found.mean, found.epistemic**0.5], [mean, deviation], rtol=1e-3)
    np.testing.assert_allclose(found.aleatoric**0.5, new[:, 0])
    assert not caplog.text


def test_the_weighted_bound_meets_the_evidence_and_has_the_right_gradient():
    x, y, logs, relative = X[:, None], np.sin(X) + NOISE, np.log([0.6, 1.3, 0.05]), X / 2
    kernel = Kernel("matern32", logs)
    evidence = log_evidence(kernel, x, y, relative)[0]
    assert collapsed_bound(kernel, x, x, y, relative)[0] == pytest.approx(evidence, abs=1e-5)
    for objective in (
        lambda at: collapsed_bound(Kernel("matern32", at), x[::4], x, y, relative),
        lambda at: log_evidence(Kernel("matern32", at), x, y, relative),
    ):
        numeric = optimize.approx_fprime(logs, lambda at, objective=objective: objective(at)[0])
        np.testing.assert_allclose(objective(logs)[1], numeric, rtol=1e-4)


@pytest.mark.parametrize(("method", "settings"), [("sparse-gp", {}), ("deep-gp", {"layers": 1})])
def test_an_approximate_gp_ignores_rows_that_are_known_to_be_poor(method, settings):
    poor = np.arange(40) % 2 == 0
    y, u = np.sin(X) + 3 * poor, np.where(poor, 30, 0.1)
    model = Regressor(method, epochs=1000, settings={"inducing": 12, **settings})
    model.fit(X[:, None], y, target_uncertainty=u)
    assert np.abs(model.predict(X[:, None]) - np.sin(X)).max() < 0.2
    assert model.predict_distribution(X[:, None]).aleatoric.mean() == pytest.approx(np.mean(u**2))


@pytest.mark.parametrize("method", ["fisher", "gp"])
@pytest.mark.parametrize(("factor", "verdict"), [(5, "too small"), (0.2, "too large")])
def test_scatter_that_disagrees_with_the_uncertainties_is_reported(method, factor, verdict, caplog):
    scatter = fitted(method, X + factor * NOISE).chi_squared()
    assert scatter.birge_ratio == pytest.approx(factor, rel=0.2)
    assert verdict in caplog.text


def test_each_target_keeps_its_own_noise_through_saving(tmp_path):
    x = np.c_[X, np.cos(7 * X)]
    y = np.c_[X + x[:, 1] / 9, 10 * X]
    fitted("fisher", y, x, u=0.02 * y).save(tmp_path / "model")
    model = Regressor.load(tmp_path / "model")
    np.testing.assert_allclose(model.predict_distribution(x).aleatoric ** 0.5, 0.02 * y)
    assert model.chi_squared(1).degrees_of_freedom == 37


@pytest.mark.parametrize(
    ("method", "stated", "message"),
    [
        ("ensemble", {}, "ensemble cannot be fitted with the target's"),
        ("deming", {}, "the feature's together"),
        ("fisher", {"ux": 0.1}, "with exact features"),
        ("deming", {"ux": 0.1, "variance_ratio": 2}, "not both"),
        ("gp", {"noise_variance": 0.1}, "not both"),
        ("fisher", {"u": U * (X[3] != X)}, "row 3 .* is 0"),
        ("fisher", {"u": -U}, "0 or more"),
        ("fisher", {"u": U[1:]}, "shape"),
    ],
)
def test_uncertainties_that_cannot_be_used_are_refused(method, stated, message):
    with pytest.raises(InputError, match=message):
        fitted(method, X, **stated)
