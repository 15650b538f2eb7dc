from itertools import permutations

import numpy as np
import pytest
from scipy.stats import hypergeom

from jaxuq.functional.betting import log_wealth, most_missed


@pytest.mark.parametrize("seed", range(3))
def test_the_game_is_fair_over_every_order_of_draws(seed):
    generator = np.random.default_rng(seed)
    weights, stakes = generator.integers(1, 9, 5), generator.uniform(0.1, 0.95, 5)
    wrong, mean = generator.permutation([1, 1, 0, 0, 0]), np.zeros(3)
    for order in map(list, permutations(range(5), 3)):
        rates = (weights / stakes)[order]
        pools = (weights / stakes).sum() - np.cumsum(rates) + rates
        found_since = np.cumsum((weights * wrong)[order][::-1])[::-1]
        missed = weights @ wrong - found_since[0]
        wealth = np.exp(log_wealth(missed, found_since, pools, (stakes * wrong)[order]))
        mean += np.prod(rates / pools) * wealth
    np.testing.assert_allclose(mean, 1)


def test_a_clean_audit_is_nearly_as_tight_as_the_exact_test_of_a_fixed_size():
    exact = max(m for m in range(900) if hypergeom.pmf(0, 1000, m, 100) > 0.1)
    pools = np.arange(1000, 900, -1) / 0.99
    bound = most_missed(np.zeros(100), pools, np.zeros(100), left=900, confidence=0.9)
    assert exact <= bound <= exact + 1


def test_without_draws_all_that_is_left_may_be_wrong():
    assert most_missed(*np.zeros((3, 0)), left=70, confidence=0.9) == 70
