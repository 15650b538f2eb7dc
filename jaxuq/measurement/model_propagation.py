"""Uncertain inputs, carried through a model by Monte Carlo as in GUM Supplement 1."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxuq.measurement.uncertain_inputs import unit_draws
from jaxuq.methods.measurement.method import Estimate

DRAWS = 1024
_BLOCK_ROWS = 64


def propagate(
    predict: Callable[[np.ndarray], Estimate],
    x: np.ndarray,
    uncertainty: np.ndarray,
    distributions: Sequence[str],
    correlation: np.ndarray,
) -> tuple[Estimate, np.ndarray]:
    """The estimate averaged over draws of the inputs, and the variance of its mean over them.

    `uncertainty` holds the standard uncertainty of each cell of `x`.
    Every row uses the same draws, so its result does not depend on the rows beside it.
    """
    draws = unit_draws(distributions, correlation, DRAWS)
    parts = []
    for start in range(0, len(x), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        drawn = x[block, None] + uncertainty[block, None] * draws
        estimates = np.reshape(predict(drawn.reshape(-1, x.shape[1])), (3, -1, DRAWS))
        offsets = estimates[0] - estimates[0, :, :1]
        parts.append([*estimates.mean(2), offsets.var(1)])
    mean, aleatoric, epistemic, from_inputs = np.concatenate(parts, axis=1)
    return Estimate(mean, aleatoric, epistemic), from_inputs
