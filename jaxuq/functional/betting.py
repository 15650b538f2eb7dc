"""How many errors an audit can have missed: a confidence sequence for sampling without replacement.

Each answer has a weight, and a stake between 0 and 1. A draw picks an answer from those left in
the pool with a chance of `weight / stake / pool`, where `pool` is the sum of `weight / stake`. If
the wrong answers in the pool weigh `m`, then `stake * wrong` has the mean `m / pool`. So a gambler
whose wealth is multiplied by `1 + m / pool - stake * wrong` plays a fair game, and by Ville's
inequality ever reaches `1 / (1 - confidence)` with a chance of at most `1 - confidence`.

The idea is that of Waudby-Smith and Ramdas (2020), here with unequal chances.
"""

from bisect import bisect_left

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxuq.core.checks import check_number
from jaxuq.functional.guards import equal_shaped, refuse_where


def log_wealth(
    missed: ArrayLike,
    found_since: Float[np.ndarray, " draw"],
    pools: Float[np.ndarray, " draw"],
    losses: Float[np.ndarray, " draw"],
) -> Float[np.ndarray, "*missed draw"]:
    """After each draw, if the wrong answers that are still in the pool weigh `missed`.

    Args:
        found_since: The weight of the wrong answers that left the pool with this draw or later.
        losses: The stake of a draw that was wrong, and 0 for one that was right.

    >>> np.exp(log_wealth(4, np.array([1, 1]), np.array([20, 10]), np.array([0, 0.5]))).round(2)
    array([1.25, 1.25])
    """
    equal_shaped(found_since=found_since, pools=pools, losses=losses)
    refuse_where(np.abs(np.subtract(losses, 0.5)) > 0.5, losses, "`losses` must be from 0 to 1.")
    in_pool = np.asarray(missed)[..., None] + found_since
    return np.cumsum(np.log1p(in_pool / pools - losses), axis=-1)


def most_missed(
    found_since: Float[np.ndarray, " draw"],
    pools: Float[np.ndarray, " draw"],
    losses: Float[np.ndarray, " draw"],
    *,
    left: int,
    confidence: float,
) -> int:
    """The most that the wrong answers in the pool can weigh, when all in it weigh `left`.

    It holds at every stopping time at once.

    >>> pools = np.arange(1000, 900, -1) / 0.9  # 100 of 1,000 answers drawn, and none wrong
    >>> most_missed(np.zeros(100), pools, np.zeros(100), left=900, confidence=0.9)
    24
    """
    check_number("`confidence`", confidence, 0.0, 1.0, strict=True)

    def is_refuted(missed: int) -> bool:
        wealth = log_wealth(missed, found_since, pools, losses)
        return bool(wealth.max(initial=0) >= -np.log1p(-confidence))

    # Wealth rises with `missed`, so all above the first refuted weight are refuted too.
    return bisect_left(range(1, left + 1), True, key=is_refuted)
