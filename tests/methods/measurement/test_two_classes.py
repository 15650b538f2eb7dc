import numpy as np
import pytest
from scipy.optimize import brentq, linprog
from scipy.special import log_expit

from jaxuq import Classifier, InputError


def predicted(method, x, y, new):
    model = Classifier(method).fit(np.reshape(x, (len(y), -1)), y)
    return model.predict_distribution(np.reshape(new, (len(new), -1)))


def test_the_version_space_is_open_exactly_between_the_classes():
    new = [-50, 1, 1.0001, 2, 2.9999, 3, 50]
    found = predicted("version-space", [0, 1, 3, 4], ["no", "no", "yes", "yes"], new)
    assert found.epistemic.tolist() == [1, 1, 2, 2, 2, 1, 1]
    assert found.label[[0, 1, 5, 6]].tolist() == ["no", "no", "yes", "yes"]


@pytest.mark.parametrize("width", [2, 5])
def test_label_sets_agree_with_a_linear_program_for_each_label(width):
    generator = np.random.default_rng(width)
    x, new = generator.normal(size=(2, 25, width))
    y = (x @ generator.normal(size=width) > 0.2).astype(int)

    def consistent(point, label):
        rows = np.c_[np.vstack([x, point]), np.ones(26)] * (2 * np.r_[y, label][:, None] - 1)
        return linprog(np.zeros(width + 1), -rows, -np.ones(26), bounds=(None, None)).success

    expected = [[consistent(point, label) for label in (0, 1)] for point in new]
    assert 25 < np.sum(expected) < 50
    assert predicted("version-space", x, y, new).label_set.tolist() == expected


def test_rows_that_fit_no_hypothesis_are_refused():
    with pytest.raises(InputError, match="reliable"):
        predicted("version-space", [0, 1, 2], [0, 1, 0], [0])
    with pytest.raises(InputError, match="exactly two classes"):
        predicted("reliable", [0, 1, 2], [0, 1, 2], [0])


@pytest.mark.parametrize("seed", range(3))
def test_reliable_agrees_with_brute_force(seed):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=12)
    y = np.r_[(x[:-2] + generator.normal(size=10) > 0), 0, 1].astype(int)
    slope, intercept = np.meshgrid(*[np.sinh(np.linspace(-4, 4, 1001))] * 2)
    logs = sum(log_expit((2 * c - 1) * (slope * v + intercept)) for v, c in zip(x, y, strict=True))
    likelihood, new = np.exp(logs - logs.max()), [-3.0, -0.5, 0.0, 1.0, 4.0]
    supports = ([np.tanh(sign * (slope * v + intercept) / 2) for sign in (-1, 1)] for v in new)
    grid = np.array([np.minimum(likelihood, np.maximum(s, 0)).max((1, 2)) for s in supports])
    excess = predicted("reliable", x, y, new).plausibilities - grid
    # A grid can only fall short of a supremum.
    assert -1e-4 < excess.min() <= excess.max() < 0.005


def test_on_separable_rows_the_likelihood_is_normalised_by_its_supremum():
    found = predicted("reliable", [0, 1, 3, 4], [0, 0, 1, 1], [2, 1.01, 0, 10, 1])
    np.testing.assert_allclose(found.plausibilities[:2], 1, atol=1e-4)
    np.testing.assert_allclose(found.plausibilities[[2, 3], [0, 1]], 1, atol=1e-4)
    assert found.plausibilities[2, 1] < 0.2
    # At a training row of class 0, support 2p - 1 meets the likelihood 1 - p at a third.
    assert found.plausibilities[4, 1] == pytest.approx(1 / 3, abs=1e-4)
    assert found.label_set[[0, 3]].tolist() == [[True, True], [False, True]]


def test_a_fair_coin_moves_from_epistemic_to_aleatoric():
    for pairs in (1, 10, 1000, 50_000):
        found = predicted("reliable", np.zeros(2 * pairs), [0, 1] * pairs, [0])
        exact = brentq(lambda support, n=pairs: (1 - support**2) ** n - support, 0, 1)
        assert found.epistemic[0] == pytest.approx(exact, abs=1e-5)
        assert found.aleatoric[0] == pytest.approx(1 - exact, abs=1e-5)
    assert found.aleatoric[0] > 0.99
    # The rows say nothing about a coin that was never tossed.
    assert predicted("reliable", [0, 0], [0, 1], [1]).epistemic[0] == pytest.approx(1, abs=1e-4)
