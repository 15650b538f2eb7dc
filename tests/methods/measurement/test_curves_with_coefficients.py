import math

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

from jaxuq import InputError, Regressor

X = np.arange(1.0, 11.0)
Y = 2 + 0.5 * X + np.random.default_rng(0).normal(0, 0.1, 10)
DECAY = 3 * np.exp(-X / 4) + np.random.default_rng(1).normal(0, 0.02, 10)


def fitted(method, x=X, y=Y, **settings):
    return Regressor(method, settings=settings).fit(np.reshape(x, (len(y), -1)), y)


def test_fisher_gives_the_textbook_intervals_from_ten_points():
    model, peer = fitted("fisher"), stats.linregress(X, Y)
    fit = model.coefficients()
    values, errors = np.array([[peer.intercept, peer.slope], [peer.intercept_stderr, peer.stderr]])
    np.testing.assert_allclose(fit.intervals().T, stats.t.interval(0.95, 8, values, errors))
    noise = np.sum((Y - values @ [np.ones(10), X]) ** 2) / 8
    new = np.array([0.0, 5.5, 20.0])
    prediction = model.predict_distribution(new[:, None])
    leverage = 1 / 10 + (new - X.mean()) ** 2 / np.sum((X - X.mean()) ** 2)
    np.testing.assert_allclose(prediction.epistemic, noise * leverage)
    np.testing.assert_allclose(prediction.aleatoric, noise)


def test_a_polynomial_in_two_features_has_the_normal_equations_covariance():
    generator = np.random.default_rng(0)
    x, y = generator.normal(3, 2, (30, 2)), generator.normal(size=30)
    design = np.column_stack([np.ones(30), x[:, 0], x[:, 0] ** 2, x[:, 1], x[:, 1] ** 2])
    values, (squares,), *_ = np.linalg.lstsq(design, y)
    fit = fitted("fisher", x, y, degree=2).coefficients()
    assert fit.names == ["intercept", "x1", "x1^2", "x2", "x2^2"]
    np.testing.assert_allclose(fit.values, values)
    np.testing.assert_allclose(fit.covariance, squares / 25 * np.linalg.inv(design.T @ design))


@pytest.mark.parametrize(
    "function", ["a * exp(-x / tau)", lambda x, a, tau: a * jnp.exp(-x[:, 0] / tau)]
)
@pytest.mark.parametrize("unit", [1.0, 1e-9])
def test_a_users_function_agrees_with_curve_fit_in_any_unit(function, unit):
    values, covariance = optimize.curve_fit(lambda x, a, tau: a * np.exp(-x / tau), X, DECAY)
    initial = {"a": unit, "tau": unit}
    fit = fitted(
        "fisher", X * unit, DECAY * unit, function=function, initial=initial
    ).coefficients()
    np.testing.assert_allclose(fit.values / unit, values, rtol=1e-6)
    np.testing.assert_allclose(fit.covariance / unit**2, covariance, rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"function": "a * open(x)", "initial": {"a": 1}}, "cannot use 'open"),
        ({"function": "a * x.real", "initial": {"a": 1}}, "cannot use 'x.real"),
        ({"function": "a * x + b", "initial": {"a": 1}}, "cannot use 'b'"),
        ({"function": "a *", "initial": {"a": 1}}, "not arithmetic"),
        ({"function": "log(a - x)", "initial": {"a": 1}}, "not finite"),
        ({"function": "a * b * x", "initial": {"a": 1, "b": 1}}, "do not determine"),
        ({"function": "a * x"}, "go together"),
        ({"degree": 9}, "at least 11 training rows"),
    ],
)
def test_a_curve_that_cannot_be_fitted_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        fitted("fisher", **settings)


@pytest.mark.parametrize("ratio", [0.01, 1.0, 30.0])
def test_deming_is_total_least_squares_after_scaling(ratio):
    centred = np.column_stack([X - X.mean(), (Y - Y.mean()) / ratio**0.5])
    direction = np.linalg.svd(centred)[2][0]
    slope = ratio**0.5 * direction[1] / direction[0]
    values = fitted("deming", variance_ratio=ratio).coefficients().values
    np.testing.assert_allclose(values, [Y.mean() - slope * X.mean(), slope], rtol=1e-12)


def test_deming_becomes_least_squares_when_x_is_exact():
    ours, ordinary = fitted("deming", variance_ratio=1e14).coefficients(), fitted("fisher")
    np.testing.assert_allclose(ours.values, ordinary.coefficients().values)
    np.testing.assert_allclose(ours.covariance, ordinary.coefficients().covariance)


def test_demings_covariance_and_noise_match_simulation():
    generator, fits = np.random.default_rng(0), []
    for _ in range(600):
        true, x_error, y_error = generator.normal([[3], [0], [0]], [[2], [0.8], [0.4]], (3, 44))
        x, y = true + x_error, 1 + 2 * true + y_error
        fits.append(fitted("deming", x, y, variance_ratio=0.25).coefficients())
    values = np.array([fit.values for fit in fits])
    np.testing.assert_allclose(values.mean(0), [1, 2], atol=0.05)
    stated = np.mean([fit.covariance for fit in fits], 0)
    np.testing.assert_allclose(stated, np.cov(values.T), rtol=0.15)
    assert np.mean([fit.noise_variance for fit in fits]) == pytest.approx(0.16, rel=0.05)


def test_inversion_is_the_classical_calibration_formula():
    model, readings = fitted("fisher"), np.array([2.5, 4.75, 9.0])
    fit = model.coefficients()
    intercept, slope = fit.values
    line = 1 / 10 + (readings - Y.mean()) ** 2 / (slope**2 * np.sum((X - X.mean()) ** 2))
    found = model.invert(readings)
    np.testing.assert_allclose(found.mean, (readings - intercept) / slope)
    np.testing.assert_allclose(found.variance, fit.noise_variance / slope**2 * (1 + line))
    np.testing.assert_allclose(model.invert(readings, uncertainty=0.3).aleatoric, 0.09 / slope**2)


def test_only_a_sloping_line_inverts():
    with pytest.raises(InputError, match="slope"):
        fitted("fisher", y=(-1) ** X).invert([3.0])


@pytest.mark.parametrize("start", [{"b1": 250, "b2": 5e-4}, {"b1": 500, "b2": 1e-4}])
def test_nists_certified_values_for_misra1a(shared_data, start):
    path = shared_data.parent / "inputs" / "measurement" / "misra1a.csv"
    x, y = np.loadtxt(path, delimiter=",", skiprows=1).T
    settings = {"function": "b1*(1-exp(-b2*x))", "initial": start}
    found = Regressor("fisher", settings=settings).fit(x[:, None], y).coefficients()
    np.testing.assert_allclose(found.values, [238.94212918, 5.5015643181e-4], rtol=1e-7)
    deviations = np.sqrt(np.diag(found.covariance))
    np.testing.assert_allclose(deviations, [2.7070075, 7.2668688e-6], rtol=1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_a_precise_line_fits_as_a_formula_in_any_unit(seed):
    generator = np.random.default_rng(seed)
    x, unit = X * 10.0 ** generator.integers(-6, 7), 10.0 ** generator.integers(-9, 10)
    y = unit * (2 + 0.5 * X + generator.normal(0, 10.0 ** generator.integers(-16, -2), 10))
    fit = fitted("fisher", x, y, function="a + b * x", initial={"a": seed % 2, "b": 1})
    np.testing.assert_allclose(fit.coefficients().values, np.polyfit(x, y, 1)[::-1], rtol=1e-10)


@pytest.mark.parametrize(
    ("function", "initial"),
    [
        ("a * (1 - exp(-b * x))", {"a": 1, "b": 100}),
        ("a * exp(-(x - c)^2)", {"a": 1, "c": 40}),
        ("a * exp(-(x - c)^2)", {"a": 1, "c": 1000}),
        ("c + a * exp(-x / tau)", {"c": 1, "a": 1, "tau": 1e-3}),
        ("a * tanh(b * x)", {"a": 1, "b": 30}),
    ],
)
def test_a_start_on_a_plateau_is_refused_with_advice(function, initial):
    with pytest.raises(InputError, match="`initial`"):
        fitted("fisher", function=function, initial=initial)


def test_a_coefficient_that_may_be_zero_is_no_fault(caplog):
    y = np.sin(X) + 0.01 * (-1) ** X
    found = fitted("fisher", y=y, function="a * sin(x + phase)", initial={"a": 2, "phase": 0.3})
    fit = found.coefficients()
    assert abs(fit.values[1]) < fit.standard_uncertainties[1]
    assert not caplog.text


@pytest.mark.parametrize(
    "function",
    [
        "a * abs(x - c) + b",
        lambda x, a, b, c: a * np.abs(x[:, 0] - c) + b,
        lambda x, a, b, c: a * np.hypot(x[:, 0] - c, 0) + b,
        lambda x, a, b, c: np.array([math.fabs(at - c) * float(a) + b for at in x[:, 0]]),
        lambda x, a, b, c: a * np.real(x[:, 0] - c) * np.sign(np.real(x[:, 0] - c)) + np.conj(b),
    ],
)
def test_a_function_that_is_not_analytic_agrees_with_curve_fit(function):
    y = 2 * np.abs(X - 4.4) + Y / 5
    values, covariance = optimize.curve_fit(
        lambda x, a, b, c: a * abs(x - c) + b, X, y, [1, 0, 5.5]
    )
    fit = fitted(
        "fisher", y=y, function=function, initial={"a": 1, "b": 0, "c": 5.5}
    ).coefficients()
    np.testing.assert_allclose(fit.values, values, rtol=1e-6)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_a_minimum_that_lies_on_a_kink_is_found(seed):
    y = 2 * np.abs(X - 5) + np.random.default_rng(seed).normal(0, 0.1, 10) - (X == 5)
    fit = fitted("fisher", y=y, function="a * abs(x - c) + b", initial={"a": 1, "b": 0, "c": 4.2})
    peer = min(np.polyfit(np.abs(X - c), y, 1, full=True)[1][0] for c in np.linspace(4.9, 5.1, 41))
    assert 7 * fit.coefficients().noise_variance <= peer + 1e-6


def test_a_callable_finds_a_narrow_peak_far_from_zero():
    x, y = 1e9 + X, np.exp(-((X - 5) ** 2) / 4) + DECAY / 100
    formula, function = (
        fitted("fisher", x, y, function=peak, initial={"c": 1e9 + 4, "w": 3}).coefficients()
        for peak in ("exp(-(x - c)^2 / w)", lambda x, c, w: np.exp(-(abs(x[:, 0] - c) ** 2) / w))
    )
    np.testing.assert_allclose(function.values - [1e9, 0], formula.values - [1e9, 0], rtol=1e-5)


@pytest.mark.parametrize("rows", [4, 44, 45, 300, 12_000])
def test_the_coefficients_are_those_of_all_rows_at_any_size(rows):
    x = np.linspace(1, 10, rows)
    y = 3 * np.exp(-x / 4) + np.random.default_rng(rows).normal(0, 0.02, rows)
    line, peer = fitted("fisher", x, y), stats.linregress(x, y)
    np.testing.assert_allclose(line.coefficients().values, [peer.intercept, peer.slope])
    assert line.coefficients().standard_uncertainties[1] == pytest.approx(peer.stderr)
    assert (line.predict_distribution([[2.0]]).low is None) == (rows < 45)
    decay = fitted("fisher", x, y, function="a * exp(-x / tau)", initial={"a": 1, "tau": 1})
    values, _ = optimize.curve_fit(lambda x, a, tau: a * np.exp(-x / tau), x, y)
    np.testing.assert_allclose(decay.coefficients().values, values, rtol=1e-6)
    across, up = np.linalg.eigh(np.cov(x, y))[1][:, -1]
    assert fitted("deming", x, y).coefficients().values[1] == pytest.approx(up / across)


def test_rows_are_held_out_of_a_curve_when_asked():
    x = np.arange(50.0)[:, None]
    assert Regressor("fisher", calibration=0.2).fit(x, np.sqrt(x)).training_rows_ == 40


@pytest.mark.parametrize("times", [1, 2])
def test_a_curve_is_calibrated_by_fits_without_each_row_and_its_copies(times):
    x, y = np.random.default_rng(0).normal(size=(2, 45))
    held = fitted("fisher", np.tile(x, times), np.tile(y, times), degree=3).calibration_
    assert len(held) == 45
    for row in range(0, 45, 9):
        others = (np.tile(np.delete(values, row), times) for values in (x, y))
        expected = fitted("fisher", *others, degree=3).predict_distribution([[x[row]]])
        found = held.prediction.rows(held.targets[:, 0] == y[row])
        np.testing.assert_allclose(found.mean[0], expected.mean)
        np.testing.assert_allclose(found.variance[0], expected.variance)


@pytest.mark.parametrize(
    ("method", "features", "settings"),
    [
        ("fisher", 20, {}),
        ("fisher", 1, {"function": "a * exp(x / b)", "initial": {"a": 1, "b": 1}}),
        ("deming", 1, {}),
    ],
)
def test_a_curves_ranges_cover_with_heavy_tails_and_a_wrong_law(method, features, settings):
    generator, covered = np.random.default_rng(0), []
    for _ in range(100):
        x = generator.uniform(0, 3, (249, features))
        y = np.exp(x[:, 0]) + 1 + x[:, 0] * generator.standard_t(3, 249) / 2
        found = fitted(method, x[:49], y[:49], **settings).predict_distribution(x[49:])
        covered.append((found.low <= y[49:]) & (y[49:] <= found.high))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.015)


def test_a_coverage_in_percent_is_refused():
    with pytest.raises(InputError, match="`coverage`"):
        fitted("fisher").coefficients().intervals(95)
