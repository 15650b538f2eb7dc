import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from threadpoolctl import threadpool_info, threadpool_limits

from jaxuq import InputError, Regressor
from jaxuq.methods.exact_gp import Kernel, log_evidence, maximise
from jaxuq.methods.measurement.sparse_gp import collapsed_bound

SMOOTHNESS = {"rbf": np.inf, "matern32": 1.5, "matern52": 2.5}


def sample(rows, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.uniform(-2, 2, (rows, 2))
    return x, 7 + np.sin(2 * x[:, 0]) + np.cos(x[:, 1]) + generator.normal(0, 0.1, rows)


def fitted(method, x, y, **settings):
    return Regressor(method, calibration=0, settings=settings).fit(x, y)


@pytest.mark.parametrize("shape", SMOOTHNESS)
def test_the_exact_gp_agrees_with_scikit_learn(shape):
    (x, y), (new, _) = sample(60), sample(30, 1)
    model = fitted("gp", x, y, kernel=shape)
    lengths, signal, noise = model.hyperparameters().values()

    def peer(lengths, signal, noise, **options):
        matern = kernels.Matern(lengths, nu=SMOOTHNESS[shape])
        kernel = kernels.ConstantKernel(signal) * matern + kernels.WhiteKernel(noise)
        process = GaussianProcessRegressor(kernel, alpha=0, normalize_y=True, **options)
        return process.fit((x - x.mean(0)) / x.std(0), y)

    same = peer(lengths, signal, noise, optimizer=None)
    mean, deviation = same.predict((new - x.mean(0)) / x.std(0), return_std=True)
    ours = model.predict_distribution(new)
    np.testing.assert_allclose(ours.mean, mean, rtol=0, atol=1e-9)
    np.testing.assert_allclose(ours.variance**0.5, deviation, rtol=0, atol=1e-9)
    best = peer([1.0, 1.0], 1.0, 0.1).log_marginal_likelihood_value_
    assert same.log_marginal_likelihood_value_ == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize("shape", SMOOTHNESS)
def test_the_sparse_gp_is_exact_when_every_point_is_inducing(shape):
    (x, y), (new, _) = sample(80), sample(30, 1)
    exact = fitted("gp", x, y, kernel=shape).predict_distribution(new)
    sparse = fitted("sparse-gp", x, y, kernel=shape, inducing=80).predict_distribution(new)
    for part in ("mean", "aleatoric", "epistemic"):
        np.testing.assert_allclose(getattr(sparse, part), getattr(exact, part), rtol=0, atol=1e-6)


@pytest.mark.parametrize("shape", SMOOTHNESS)
def test_the_bound_lies_below_the_evidence_and_has_the_right_gradient(shape):
    x, y = sample(40)
    y, logs = y - y.mean(), np.log([0.6, 0.9, 1.3, 0.05])
    evidence, _ = log_evidence(kernel := Kernel(shape, logs), x, y)
    assert collapsed_bound(kernel, x, x, y)[0] == pytest.approx(evidence, abs=1e-5)
    bound, gradient = collapsed_bound(kernel, x[:12], x, y)
    assert bound < evidence
    numeric = approx_fprime(logs, lambda at: collapsed_bound(Kernel(shape, at), x[:12], x, y)[0])
    np.testing.assert_allclose(gradient, numeric, rtol=1e-4)


def test_a_table_too_large_for_the_exact_gp_goes_to_the_sparse_one():
    (x, y), (new, new_y) = sample(12_000), sample(500, 1)
    with pytest.raises(InputError, match=r"12,000.*sparse-gp.*deep-gp"):
        fitted("gp", x, y)
    prediction = fitted("sparse-gp", x, y, inducing=60, tuning_rows=1000).predict_distribution(new)
    assert prediction.aleatoric[0] == pytest.approx(0.01, rel=0.15)
    assert np.std(prediction.mean - new_y) == pytest.approx(0.1, rel=0.1)


def test_given_hyperparameters_stay_fixed():
    given = {"length_scale": [0.5, 2.0], "noise_variance": 0.25}
    found = fitted("gp", *sample(30), **given).hyperparameters()
    assert found["length_scale"] == pytest.approx([0.5, 2.0])
    assert found["noise_variance"] == pytest.approx(0.25)


def test_repeated_rows_do_not_hide_the_noise_from_the_sparse_gp():
    generator = np.random.default_rng(0)
    x, new = generator.normal(size=(2, 200, 6))
    y = x[:, 0] + generator.normal(0, 1, 200)
    model = fitted("sparse-gp", np.r_[x, x[:60]], np.r_[y, y[:60]], inducing=40)
    assert np.std(model.predict(new) - new[:, 0]) < 0.4


def test_rows_entered_twice_count_once_but_repeated_readings_all_count():
    x, noise = np.random.default_rng(0).normal(size=(2, 30, 1))
    y = np.sin(x[:, 0]) + 0.3 * noise[:, 0]
    once, twice = (fitted("gp", np.tile(x, (n, 1)), np.tile(y, n)) for n in (1, 2))
    np.testing.assert_allclose(
        twice.predict_distribution(x).variance, once.predict_distribution(x).variance, rtol=1e-4
    )
    readings = fitted("gp", np.r_[x, x], np.r_[y, y[:15], y[15:] + 0.1])
    assert len(readings._fitted[0].state["x"]) == 60


def test_a_fast_wiggle_is_not_taken_for_noise():
    x = np.linspace(0, 1, 150)[:, None]
    y = np.sin(60 * x[:, 0]) + np.random.default_rng(0).normal(0, 0.1, 150)
    assert fitted("gp", x, y).predict_distribution(x).aleatoric[0] == pytest.approx(0.01, rel=0.4)


def test_a_small_search_runs_on_one_thread_and_leaves_the_setting_as_it_was():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def objective(kernel):
        during.update(threads())
        return -(kernel.logs**2).sum(), -2 * kernel.logs

    during = set()
    with threadpool_limits(2, "blas"):
        before = threads()
        maximise(objective, Kernel("rbf", np.ones(3)), np.array([(-5, 5)] * 3), rows=50)
        assert during <= {1}
        assert threads() == before
