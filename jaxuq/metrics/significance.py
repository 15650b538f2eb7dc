"""Whether two methods differ by more than chance."""

import numpy as np
from numpy.typing import ArrayLike

from jaxuq.metrics.undefined import Undefined, complete_rows


def paired_t_test(a: ArrayLike, b: ArrayLike) -> float:
    """The two-sided p-value for equal means. Pairs with NaN are left out."""
    from scipy.special import stdtr  # Late, so that `evaluate` starts without SciPy.

    differences = np.subtract(*complete_rows(a, b))
    if (count := differences.size) < 2:
        return Undefined("fewer than two pairs")
    if not np.ptp(differences):
        return Undefined("every pair differs by the same amount")
    t = differences.mean() / differences.std(ddof=1) * count**0.5
    return float(2 * stdtr(count - 1, -abs(t)))
