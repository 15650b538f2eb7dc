import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator

from jaxuq import Classifier, InputError, Regressor

X = np.random.default_rng(0).normal(size=(60, 2))
Y = np.sin(X[:, 0]) + X[:, 1] + np.random.default_rng(1).normal(0, 0.1, 60)
# The checks compile it anew for each number of features.
SMALL_ENSEMBLE = Regressor(members=2, epochs=20, settings={"layers": 1})


@pytest.mark.parametrize("estimator", [SMALL_ENSEMBLE, Regressor("gp")], ids=["ensemble", "gp"])
def test_scikit_learns_estimator_checks(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


@pytest.mark.parametrize(
    ("method", "settings"), [("ensemble", {"layers": 1}), ("gp", {}), ("fisher", {"degree": 3})]
)
def test_units_and_offsets_do_not_matter(method, settings):
    model = Regressor(method, members=2, epochs=20, settings=settings)
    plain = model.fit(X, Y).predict_distribution(X)
    shifted = X * [1e-9, 1e3] + [5e-7, 1e9]
    other = model.fit(shifted, 1e-6 * Y + 3).predict_distribution(shifted)
    np.testing.assert_allclose((other.low - 3) * 1e6, plain.low, atol=1e-3)
    np.testing.assert_allclose(other.variance * 1e12, plain.variance, rtol=1e-3)


def test_conformal_ranges_cover_under_a_wrong_model():
    generator, covered = np.random.default_rng(0), []
    for seed in range(150):
        x = generator.uniform(0, 3, (200, 1))
        y = np.exp(x[:, 0]) + x[:, 0] * generator.standard_t(2, 200)
        model = Regressor("fisher", calibration=0.2, seed=seed).fit(x[:95], y[:95])
        found = model.predict_distribution(x[95:])
        covered.append((found.low <= y[95:]) & (y[95:] <= found.high))
    # 19 calibration rows give exactly 18 / 20.
    assert np.mean(covered) == pytest.approx(0.9, abs=0.02)


def test_a_small_table_keeps_its_rows_until_it_is_calibrated():
    model = Regressor("fisher").fit(X[:40], Y[:40])
    assert (model.training_rows_, model.predict_distribution(X).low) == (40, None)
    found = model.calibrate(X[41:], Y[41:]).predict_distribution(X[41:])
    assert np.sum(np.abs(Y[41:] - found.mean) <= found.high - found.mean + 1e-12) == 18


def test_saving_keeps_targets_names_and_ranges(tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = Regressor("gp", seed=np.int64(1)).fit(frame, np.c_[Y, -Y])
    model.save(tmp_path / "model")
    loaded = Regressor.load(tmp_path / "model")
    for name, array in model.predict_distribution(frame).arrays().items():
        np.testing.assert_allclose(getattr(loaded.predict_distribution(frame), name), array)
    assert loaded.predict_members(frame)[1].shape == (1, 60, 2)
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(frame[["b", "a"]])
    with pytest.raises(InputError, match="not a classifier"):
        Classifier.load(tmp_path / "model")


def test_a_python_function_is_never_saved(tmp_path):
    settings = {"function": lambda x, a: a * x[:, 1], "initial": {"a": 1}}
    with pytest.raises(InputError, match="formula"):
        Regressor("fisher", settings=settings).fit(X, Y).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"method": "reliable"}, "no method 'reliable'"),
        ({"settings": {"kernel": "rbf"}}, "no setting 'kernel'"),
        ({"settings": {"hidden": 2.5}}, "whole number"),
        ({"settings": {"learning_rate": "fast"}}, "number above 0"),
        ({"settings": {"likelihood": "cauchy"}}, "gaussian, laplace, student-t"),
        ({"members": 0}, "members must be"),
        ({"calibration": 1}, "`calibration` must be a number from 0.0 to 0.8"),
        ({"calibration": "some"}, "`calibration` must be a number from 0.0 to 0.8"),
        ({"method": "deming"}, "one feature"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(InputError, match=message):
        Regressor(**parameters).fit(X, Y)


def test_a_missing_value_is_named():
    frame = pd.DataFrame(X, columns=["a", "b"])
    frame.loc[7, "b"] = np.nan
    with pytest.raises(InputError, match=r"Row 7 .* feature b"):
        Regressor("fisher").fit(frame, Y)


def test_pasted_rows_are_no_evidence(caplog):
    x = np.random.default_rng(0).normal(size=(300, 1))
    y = x[:, 0] ** 2
    twice = Regressor("fisher", calibration=0.5).fit(np.tile(x[:100], (2, 1)), np.tile(y[:100], 2))
    held = twice.calibration_.targets[:, 0]
    # A record is held out whole one time in four.
    assert 15 < len(held) == len(set(held)) < 35
    assert "pasted" in caplog.text


def test_an_absurd_ensemble_is_refused():
    with pytest.raises(InputError, match="members must be a whole number from 1 to 4096"):
        Regressor(members=10**6).fit(X, Y)
