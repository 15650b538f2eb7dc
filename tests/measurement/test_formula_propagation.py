import GTC
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxuq import InputError, Regressor
from jaxuq.measurement.propagation import propagate
from jaxuq.measurement.uncertain_inputs import DISTRIBUTIONS, unit_draws

# GUM, example H.2.
VALUES = {"V": 4.9990, "I": 0.019661, "phi": 1.04446}
STATED = {"V": 0.0032, "I": 9.5e-6, "phi": 0.00075}
PAIRS = {("V", "I"): -0.36, ("V", "phi"): 0.86, ("I", "phi"): -0.65}
PEERS = {
    "normal": stats.norm(),
    "rectangular": stats.uniform(-(3**0.5), 12**0.5),
    "triangular": stats.triang(0.5, -(6**0.5), 24**0.5),
}


@pytest.mark.parametrize(("pairs", "deviation"), [(PAIRS, 0.070), ({}, 0.194)])
@pytest.mark.parametrize(
    "formula",
    ["V * cos(phi) / I", lambda **at: np.abs(at["V"] * np.exp(1j * at["phi"]).real / at["I"])],
)
def test_gums_resistance_agrees_with_gtc(formula, pairs, deviation, caplog):
    inputs = {name: GTC.ureal(VALUES[name], STATED[name], independent=False) for name in VALUES}
    for (a, b), correlation in pairs.items():
        GTC.set_correlation(correlation, inputs[a], inputs[b])
    peer = inputs["V"] * GTC.cos(inputs["phi"]) / inputs["I"]
    found = propagate(formula, VALUES, STATED, input_correlation=pairs)
    np.testing.assert_allclose(
        [found.first_order, found.first_order_variance], [[peer.x], [peer.v]]
    )
    np.testing.assert_allclose(
        [found.mean, found.variance**0.5], [[127.732], [deviation]], atol=5e-4
    )
    for name, one in inputs.items():
        assert found.sensitivities[name][0] == pytest.approx(GTC.rp.sensitivity(peer, one))
        if not pairs:
            assert found.shares[name][0] == pytest.approx(GTC.component(peer, one) ** 2 / peer.v)
    assert sum(found.shares.values()) == pytest.approx(1)
    assert not found.disagrees[0]
    assert not caplog.text


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_each_shape_has_its_own_interval(name):
    found = propagate("x", {"x": 1e9}, {"x": 0.01}, input_distribution=name, coverage=0.99)
    ends = (np.r_[found.low, found.high] - 1e9) / 0.01
    np.testing.assert_allclose(ends, PEERS[name].interval(0.99), rtol=1e-3)
    assert found.disagrees[0] == (name != "normal")


@pytest.mark.parametrize("seed", range(5))
def test_draws_have_the_stated_covariance_and_keep_their_shapes(seed):
    generator = np.random.default_rng(seed)
    shapes = generator.choice(list(DISTRIBUTIONS), 4).tolist()
    correlation = np.corrcoef(generator.normal(size=(4, 9)))
    draws = unit_draws(shapes, correlation, 4096)
    np.testing.assert_allclose(draws.T @ draws / 4096, correlation, atol=1e-12)
    for shape, column in zip(shapes, draws.T, strict=True):
        assert stats.kstest(column, PEERS[shape].cdf).statistic < 0.02


@pytest.mark.parametrize(("correlation", "deviation"), [(1, 0), (-1, 0.2)])
def test_inputs_may_be_fully_correlated(correlation, deviation):
    stated = {"input_correlation": {("a", "b"): correlation}}
    found = propagate("a - b", {"a": 3, "b": 1}, {"a": 0.1, "b": 0.1}, **stated)
    np.testing.assert_allclose(found.variance**0.5, deviation, atol=1e-9)
    assert not found.disagrees[0]


def test_first_order_fails_for_a_square_near_zero_and_says_so(caplog):
    found = propagate("x^2", pd.DataFrame({"x": [100, 0, 5], "id": list("abc")}), {"x": [1, 1, 0]})
    assert found.disagrees.tolist() == [False, True, False]
    assert "disagree at row 1 " in caplog.text
    assert found.first_order_variance == pytest.approx([40_000, 0, 0])
    sampled = [part[1] for part in (found.mean, found.variance, found.low, found.high)]
    np.testing.assert_allclose(sampled, [1, 2, *stats.chi2.interval(0.95, 1)], rtol=0.01)


def test_an_infinite_sensitivity_is_no_number():
    assert np.isnan(propagate("sqrt(x)", {"x": 0}, {"x": 0.1}).sensitivities["x"][0])


def test_rows_outside_the_formulas_domain_spoil_no_other(caplog):
    found = propagate("sqrt(x)", {"x": [-1, 0.1, 100]}, {"x": 0.1})
    assert np.isnan(found.first_order).tolist() == [True, False, False]
    assert np.isnan(found.mean).tolist() == [True, True, False]
    assert found.variance[2] == propagate("sqrt(x)", {"x": 100}, {"x": 0.1}).variance[0]
    assert "no finite value at row 0" in caplog.text
    assert "domain at row 1" in caplog.text


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (
            {("a", "b"): 0.9, ("b", "d"): 0.9, ("a", "c"): 0.1},
            "correlations a,b=0.9; a,d=0; b,d=0.9:",
        ),
        ({("a", "b"): 1.2}, "a and b must be a number from -1"),
        ({("a", "b"): np.nan}, "a and b must be"),
        ({("a", "a"): 0.5}, "two different"),
        ({("a", "e"): 0.5}, "names 'e'"),
        ({("a", "b"): 0.5, ("b", "a"): 0.4}, "twice"),
        (np.eye(3), "4 by 4"),
    ],
)
def test_impossible_correlations_are_refused_by_name(pairs, message):
    ones = dict.fromkeys("abcd", 1)
    with pytest.raises(InputError, match=message):
        propagate("a + b + c + d", ones, ones, input_correlation=pairs)


@pytest.mark.parametrize(
    ("formula", "values", "message"),
    [
        ("R = x", {"x": 1}, "right-hand side"),
        ("x * y", {"x": 1}, "cannot use 'y'"),
        ("y", {"x": 1, "y": 1}, "'x' has an uncertainty"),
        ("x * y", {"x": [1, 2], "y": [1, 2, 3]}, "one length"),
        ("x", {"x": [1, np.nan]}, "Row 1"),
    ],
)
def test_bad_inputs_are_named(formula, values, message):
    with pytest.raises(InputError, match=message):
        propagate(formula, values, {"x": 0.1})


def test_a_fitted_plane_follows_gums_law_for_correlated_features():
    x = np.random.default_rng(0).normal(size=(20, 2))
    found = (
        Regressor("fisher")
        .fit(x, x @ [2.0, -3.0])
        .predict_distribution(
            x,
            input_uncertainty=[0.1, 0.2],
            input_distribution=["triangular", "rectangular"],
            input_correlation={("x2", "x1"): 0.7},
        )
    )
    np.testing.assert_allclose(found.input_variance, 0.2**2 + 0.6**2 - 2 * 0.7 * 0.2 * 0.6)
