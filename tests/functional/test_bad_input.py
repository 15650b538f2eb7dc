import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxuq import InputError
from jaxuq import functional as F

# [member, row]. The first row is sound, and the second is not.
VARIANCES = np.array([[1.0, -0.5], [2.0, 3.0]])
CHECKED = {
    "moments": (lambda v: F.mixture_moments(jnp.zeros_like(v), v).total, VARIANCES),
    "levels": (lambda v: F.level_probabilities(jnp.zeros_like(v), v, [0, 1])[..., 0], VARIANCES),
    "logits": (lambda p: F.entropy_split(p).total, np.array([[[0.5, 0.5], [2.0, -1.0]]])),
    "percent": (lambda p: F.entropy_split(p).epistemic, np.array([[[0.5, 0.5], [50, 50]]])),
    "sigmoids": (lambda p: F.entropy_split(p).aleatoric, np.array([[[0.5, 0.5], [0.9, 0.7]]])),
}


@pytest.mark.parametrize("name", CHECKED)
def test_bad_values_are_refused_or_else_turn_nan(name):
    function, values = CHECKED[name]
    for array in (values, jnp.asarray(values)):
        with pytest.raises(InputError, match="0 or more"):
            function(array)
    for traced in (jax.jit(function), jax.vmap(function, 1)):
        assert np.isnan(traced(values)).tolist() == [False, True]
    gradient = jax.jit(jax.grad(lambda values: function(values).sum()))(values)
    assert np.isfinite(gradient[:, 0]).all()
    assert np.isnan(gradient[:, 1]).any()


@pytest.mark.parametrize("name", CHECKED)
def test_a_diverged_members_nan_passes_through(name):
    function, values = CHECKED[name]
    values = values.copy()
    values[0, 1] = np.nan
    assert np.isnan(function(values)).tolist() == [False, True]


def test_rounded_probabilities_are_probabilities():
    logits = jnp.asarray(np.random.default_rng(0).normal(0, 3, (2, 500, 50)), jnp.bfloat16)
    assert np.isfinite(F.entropy_split(jax.nn.softmax(logits)).total).all()
    assert F.entropy_split([[0.33] * 3]).total == pytest.approx(np.log2(3), abs=0.01)


@pytest.mark.parametrize("function", [F.level_probabilities, jax.jit(F.level_probabilities)])
def test_levels_may_come_in_any_order(function):
    low, middle, high = np.diff(stats.norm.cdf([-np.inf, 0.5, 2, np.inf], 0.7, 2))
    found = function(np.array([0.7]), np.array([4.0]), np.array([1.0, 3, 0]))
    np.testing.assert_allclose(found, [middle, high, low], rtol=1e-5)


def test_nan_gives_no_conformal_number_and_rules_nothing_out():
    scores, spoiled = np.arange(19.0), np.r_[np.arange(19.0), np.nan]
    assert np.isnan(F.conformal_threshold(spoiled, 0.5))
    assert np.isnan(F.conformal_p_values(spoiled, 3.0))
    np.testing.assert_allclose(F.conformal_p_values(scores, [np.nan, 99]), [np.nan, 0.05], 1e-5)
    assert F.conformal_label_sets(scores, [np.nan, 99], 0.9).tolist() == [True, False]


ONES = np.ones(3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.conformal_threshold(ONES, 90), "between 0 and 1"),
        (lambda: F.rows_for_error_rate(10, 0.9), "max_error_rate"),
        (lambda: F.rows_for_error_rate(0.1, 90), "confidence"),
        (lambda: F.rows_for_error_rate(0.1, 0.9, observed=5), "observed"),
        (lambda: F.rows_for_rmse(0.5, 90, worst=4), "confidence"),
        (lambda: F.rows_for_rmse(-0.5, 0.9, worst=4), "max_rmse"),
        (lambda: F.most_missed(ONES, ONES, ONES, left=9, confidence=90), "confidence"),
        (lambda: F.log_wealth(1, ONES, ONES[:, None], ONES), "Shapes"),
        (lambda: F.log_wealth(1, ONES, ONES, -ONES), "losses"),
        (lambda: F.student_t_nll(0.0, 0.0, 0.0, 2), "degrees_of_freedom"),
        (lambda: F.level_probabilities(ONES, ONES, np.ones((3, 3))), "levels"),
        (lambda: F.last_layer_root(np.eye(3), -ONES, 1.0), "curvature"),
        (lambda: F.last_layer_weights(np.eye(3), np.eye(3), ONES[:, None], ONES), "curvature"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_column_of_targets_gives_a_column_of_weights():
    weights = F.last_layer_weights(np.eye(3), np.eye(3), [1, 2, 3], ONES[:, None])
    assert weights.tolist() == [[1], [2], [3]]
