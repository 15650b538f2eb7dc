import numpy as np
import pytest
from scipy.stats import binomtest

from jaxuq.functional.thresholds import (
    error_rate_threshold,
    rmse_threshold,
    rows_for_error_rate,
    rows_for_rmse,
)


@pytest.mark.parametrize("errors", range(5, 16))
def test_one_candidate_passes_as_an_exact_binomial_test_does(errors):
    passes = binomtest(errors, 100, 0.15, alternative="less").pvalue <= 0.1
    threshold = error_rate_threshold(np.full(100, 0.1), np.arange(100) < errors, 0.15)
    assert (threshold >= 0.1) == passes


def test_a_few_confident_mistakes_do_not_end_the_sequence():
    p_error = np.linspace(0.01, 0.15, 300)
    assert error_rate_threshold(p_error, np.arange(300) < 4, 0.15) == 1


def test_the_promise_holds_where_the_risk_is_not_monotone():
    # The model's surest answers are its worst, so every threshold breaks the promise.
    generator = np.random.default_rng(0)
    accepted = 0
    for _ in range(300):
        p_error = generator.uniform(0, 0.3, 200)
        wrong = generator.random(200) < 0.2 - p_error / 3.1
        accepted += error_rate_threshold(p_error, wrong, 0.15) > 0
    assert accepted <= 30


def test_a_timid_model_is_accepted_on_its_record():
    assert error_rate_threshold(np.linspace(0.6, 0.7, 200), np.arange(200) % 25 == 0, 0.1) == 1


def test_the_rows_said_to_be_needed_are_just_enough():
    needed = rows_for_rmse(0.3, 0.9, worst=9.0)
    for rows in (needed - 1, needed):
        threshold = rmse_threshold(np.ones(rows), np.zeros(rows), 0.3, worst=9.0)
        assert (threshold > 0) == (rows == needed)
    assert needed < np.log(10) / (2 * 0.01**2) / 40  # What Hoeffding's bound would take.
    assert rows_for_error_rate(0.1, 0.9, observed=0.05) > rows_for_error_rate(0.1, 0.9) == 22


def test_rows_of_infinite_risk_are_not_accepted():
    risk, wrong = np.repeat([0.05, np.inf], 100), np.repeat([0, 1], 100)
    assert error_rate_threshold(risk, wrong, 0.05) == 1
    assert rmse_threshold(risk, wrong, 0.2, worst=1.0) == 1
    assert error_rate_threshold(risk[100:], wrong[100:], 0.05) == -np.inf


def test_unequal_shapes_and_impossible_errors_are_refused():
    with pytest.raises(ValueError, match="shapes"):
        error_rate_threshold(np.zeros(3), np.zeros((3, 1)), 0.1)
    with pytest.raises(ValueError, match="above worst"):
        rmse_threshold([1.0], [4.0], 0.5, worst=1.0)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: error_rate_threshold([0.1], [False], 10), "max_error_rate"),
        (lambda: error_rate_threshold([0.1], [False], np.nan), "max_error_rate"),
        (lambda: error_rate_threshold([0.1], [False], 0.1, 90), "confidence"),
        (lambda: error_rate_threshold([10.0], [False], 0.1), "p_error"),
        (lambda: error_rate_threshold([0.1], [-1], 0.1), "wrong"),
        (lambda: rmse_threshold([0.1], [0.0], -5, worst=9), "max_rmse"),
        (lambda: rmse_threshold([0.1], [0.0], 1, 90, worst=9), "confidence"),
        (lambda: rmse_threshold([0.1], [-1.0], 1, worst=9), "squared_errors"),
    ],
)
def test_a_senseless_argument_is_named(call, name):
    with pytest.raises(ValueError, match=name):
        call()
