"""`ensemble` takes members with ramps where they help, and keeps its plain ones elsewhere."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingRegressor

from jaxuq import Regressor
from jaxuq.measurement.regressor import fit_in_place, fit_many
from jaxuq.methods.measurement import Estimate
from jaxuq.methods.measurement.embedding import Ramps
from jaxuq.methods.measurement.ensemble import Embedded, clearly_better
from jaxuq.methods.measurement.gradient import _best_scale

ROWS, NOISE = 600, 0.1
GENERATOR = np.random.default_rng(0)
# The last two features are binary and constant.
X, NEW = (
    np.c_[GENERATOR.uniform(-2, 2, (ROWS, 2)), GENERATOR.integers(2, size=ROWS), np.ones(ROWS)]
    for _ in range(2)
)
ERRORS = NOISE * GENERATOR.normal(size=ROWS)


def saw(x):
    return np.abs(2 * x[:, 0] % 1 - 0.5) * 4 + x[:, 1] + x[:, 2]


def smooth(x):
    return np.sin(x[:, 0]) + x[:, 1] + x[:, 2]


def rmse(model, function):
    return np.mean((model.predict(NEW) - function(NEW)) ** 2) ** 0.5


def fitted(**settings):
    regressor = Regressor(members=3, epochs=200, calibration=0, settings=settings)
    return fit_many(regressor, [(X, function(X) + ERRORS) for function in (saw, smooth)])


@pytest.fixture(scope="module")
def default():
    return fitted()


@pytest.fixture(scope="module")
def plain():
    return fitted(bins=0)


def test_ramps_interpolate_between_a_features_values():
    levels = np.array([-1.0, 0.0, 0.5, 3.0], np.float32)
    ramps = Ramps(np.repeat(levels, 10)[:, None], 16, np.random.default_rng(0))
    x = np.linspace(-3, 5, 33, dtype=np.float32)
    found = 4 * np.asarray(ramps(x[:, None]))[:, 0]
    for index in range(3):
        expected = np.interp(x, levels[index : index + 2], [0, 2])
        np.testing.assert_allclose(found[:, index] - found[0, index], expected, atol=1e-5)
    assert not found[:, 3:].any()


def test_kinks_are_fitted_better_than_by_plain_members_or_boosted_trees(default, plain):
    trees = HistGradientBoostingRegressor().fit(X, saw(X) + ERRORS)
    assert rmse(default[0], saw) < min(rmse(plain[0], saw), rmse(trees, saw))


def test_a_smooth_table_keeps_its_plain_members(default, plain):
    np.testing.assert_array_equal(default[1].predict(NEW), plain[1].predict(NEW))


def test_members_with_ramps_know_their_errors_and_doubt_what_lies_past_the_range(default):
    inside = default[0].predict_distribution(NEW)
    squared_errors = (inside.mean - saw(NEW)) ** 2 + NOISE**2
    assert 0.5 < np.mean(squared_errors / inside.variance) < 1.5
    for feature in (0, 1):
        near, far = (
            default[0].predict_distribution(np.where(np.arange(4) == feature, value, NEW))
            for value in (4.0, 8.0)
        )
        assert 2 * inside.epistemic.mean() < near.epistemic.mean() < far.epistemic.mean() / 2


def test_members_with_ramps_are_saved(default, tmp_path):
    default[0].save(tmp_path / "model")
    loaded = Regressor.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(NEW), default[0].predict(NEW))


def test_both_kinds_of_member_resume(tmp_path, caplog):
    models = [Regressor(members=3, epochs=30, calibration=0) for _ in range(2)]
    fit_in_place(models[:1], [(X, saw(X))], tmp_path)
    with caplog.at_level("INFO", "jaxuq"):
        fit_in_place(models[1:], [(X, saw(X))], tmp_path, resume=True)
    assert caplog.text.count("Resuming at step") == 2
    np.testing.assert_array_equal(models[0].predict(NEW), models[1].predict(NEW))


def test_a_wide_table_gets_fewer_ramps_for_each_feature():
    module = Embedded().module(np.eye(100), 0, np.random.default_rng(0))
    assert module.ramps.centres.shape == (100, 5)


def test_an_equal_rival_wins_as_rarely_as_its_margin_says():
    generator, ones = np.random.default_rng(0), np.ones(40)
    wins = []
    for _ in range(300):
        y, first, second = generator.normal(size=(3, 40))
        wins.append(clearly_better(*(Estimate(m / 3, ones, 0 * ones) for m in (first, second)), y))
    assert np.mean(wins) == pytest.approx(norm.sf(1.5), abs=0.04)


def test_members_that_fit_their_own_rows_too_closely_get_their_noise_scaled_up():
    y = np.random.default_rng(0).normal(size=2000)
    overconfident = Estimate(0 * y, np.full_like(y, 0.02), 0 * y)
    found = _best_scale(Embedded.aleatoric_scales, overconfident, y)
    assert found == pytest.approx(np.mean(y**2) / 0.02, rel=0.02)
