"""A row's result is the same alone, and at any place among any other rows."""

from pathlib import Path

import numpy as np
import pytest

from jaxuq import Regressor, propagate
from jaxuq.tables.predicting import load_model

SAVED = Path(__file__).parents[1] / "saved_models" / "measurement"
ROWS = np.random.default_rng(0).uniform(0.5, 6, (300, 1))
# The first and last of a block of rows, and some of the next.
PLACES = [0, 63, 64, 255, 256, 299]


def assert_same_anywhere(results, rows=ROWS, places=PLACES):
    together = results(rows)
    np.testing.assert_allclose(results(rows[::-1])[:, ::-1], together, rtol=1e-5)
    for place in places:
        np.testing.assert_allclose(results(rows[[place]]), together[:, [place]], rtol=1e-5)


@pytest.mark.parametrize("name", ["mc-dropout", "bnn", "deep-gp", "swag", "ensemble-classifier"])
def test_a_method_that_samples(name):
    model = load_model(SAVED / name)

    def results(rows):
        found = model.predict_distribution(rows)
        return np.array([found.aleatoric, found.epistemic, found.uncertainty])

    assert_same_anywhere(results)


def test_uncertain_inputs_through_a_model():
    model = Regressor.load(SAVED / "mc-dropout")

    def results(rows):
        found = model.predict_distribution(rows, input_uncertainty=rows / 20)
        return np.array([found.mean, found.epistemic, found.input_variance])

    assert_same_anywhere(results, ROWS[:66], [0, 65])


@pytest.mark.parametrize("formula", ["abs(x - 3)^3", lambda x: np.abs(x - 3) ** 3])
def test_uncertain_inputs_through_a_formula(formula):
    def results(rows):
        found = propagate(formula, {"x": rows[:, 0]}, {"x": rows[:, 0] / 20}, draws=1024)
        return np.array([found.mean, found.variance, found.low, found.first_order_variance])

    assert_same_anywhere(results)
