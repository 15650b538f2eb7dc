"""Split conformal prediction. A score says how strange an outcome is; larger is stranger.

A NaN score or candidate gives a NaN threshold or p-value, and rules no label out.
"""

import math
from fractions import Fraction

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxuq.core.errors import InputError
from jaxuq.functional.guards import equal_shaped


def conformal_threshold(scores: Float[ArrayLike, " row"], coverage: float) -> Float[Array, ""]:
    """The ceil((n + 1) coverage)-th smallest of n scores, or infinity if that is past the last.

    >>> float(conformal_threshold(jnp.arange(1, 20), 0.9))
    18.0
    >>> float(conformal_threshold(jnp.arange(8), 0.9))
    inf
    """
    ordered = _ordered(scores)
    return jnp.append(ordered, jnp.inf)[conformal_rank(len(ordered), coverage) - 1]


def conformal_p_values(
    scores: Float[ArrayLike, " row"], candidates: Float[ArrayLike, "*candidate"]
) -> Float[Array, "*candidate"]:
    """The share of the n + 1 scores, a candidate's own included, that are at least as strange.

    >>> conformal_p_values([1.0, 2.0, 3.0], [0.0, 3.0, 4.0]).tolist()
    [1.0, 0.5, 0.25]
    """
    ordered, candidates = _ordered(scores), jnp.asarray(candidates)
    p_values = 1 - jnp.searchsorted(ordered, candidates) / (len(ordered) + 1)
    return jnp.where(jnp.isnan(candidates) | jnp.isnan(ordered).any(), jnp.nan, p_values)


def conformal_label_sets(
    scores: Float[ArrayLike, " row"], candidates: Float[ArrayLike, "*new label"], coverage: float
) -> Bool[Array, "*new label"]:
    """Which labels have a p-value above 1 - coverage, given the score that each would get.

    >>> conformal_label_sets([0.1, 0.2, 0.6], [[0.05, 0.95], [0.4, 0.6]], 0.75).tolist()
    [[True, False], [True, True]]
    """
    return ~(jnp.asarray(candidates) > conformal_threshold(scores, coverage))


def conformal_rank(rows: int, coverage: float) -> int:
    """Which calibration score is the threshold, counting from 1 for the smallest."""
    return math.ceil((rows + 1) * _exact(coverage))


def rows_for_coverage(coverage: float) -> int:
    """The fewest calibration rows that give a finite threshold.

    >>> rows_for_coverage(0.9)
    9
    """
    return math.ceil(_exact(coverage) / (1 - _exact(coverage)))


def _exact(coverage: float) -> Fraction:
    if not 1e-9 < coverage < 1 - 1e-9:
        raise InputError(f"The coverage must be between 0 and 1, such as 0.9, not {coverage:g}.")
    # In floating point 100 * 0.55 is above 55, and its ceiling one rank too high.
    return Fraction(float(coverage)).limit_denominator(10**9)


def _ordered(scores: ArrayLike) -> Array:
    (scores,) = equal_shaped(scores=scores)
    if scores.ndim != 1:
        raise ValueError(f"Calibration scores are one value a row, not {scores.shape}.")
    return jnp.where(jnp.isnan(scores).any(), jnp.nan, jnp.sort(scores))
