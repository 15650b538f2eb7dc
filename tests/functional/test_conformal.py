import jax
import numpy as np
import pytest

from jaxuq import functional as F
from jaxuq.functional.conformal import conformal_rank, rows_for_coverage


def test_hand_worked_thresholds():
    threshold = jax.jit(F.conformal_threshold, static_argnums=1)
    assert threshold(np.arange(19.0, 0, -1), 0.9) == 18
    assert threshold(np.arange(8.0), 0.9) == np.inf
    assert threshold(np.arange(9.0), 0.9) == 8
    assert threshold(np.zeros(0), 0.9) == np.inf


def test_ranks_agree_with_integer_arithmetic():
    for percent in range(1, 100):
        for rows in (0, 9, 19, 24, 49, 99, 199):
            assert conformal_rank(rows, percent / 100) == -(-(rows + 1) * percent // 100)
        needed = rows_for_coverage(percent / 100)
        assert conformal_rank(needed, percent / 100) <= needed
        assert conformal_rank(needed - 1, percent / 100) > needed - 1


def test_p_values_count_ties_and_sets_keep_those_above_the_level():
    generator = np.random.default_rng(0)
    scores, candidates = generator.integers(0, 30, 39), generator.integers(-1, 32, (50, 3))
    as_strange = (scores >= candidates[..., None]).sum(axis=-1) + 1
    np.testing.assert_allclose(F.conformal_p_values(scores, candidates), as_strange / 40, atol=1e-6)
    np.testing.assert_array_equal(F.conformal_label_sets(scores, candidates, 0.9), as_strange > 4)


@pytest.mark.parametrize("coverage", [0, 1, 90, float("nan")])
def test_a_coverage_that_is_no_probability_is_refused(coverage):
    with pytest.raises(ValueError, match="between 0 and 1"):
        F.conformal_threshold([1.0], coverage)
