"""Uncertain inputs, carried through a model by Monte Carlo as in GUM Supplement 1."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from jaxuq.methods.measurement.method import Estimate

DRAWS = 1024
_BLOCK_ROWS = 64
# From a probability to a draw, up to scale.
DISTRIBUTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "normal": ndtri,
    "rectangular": lambda probability: probability - 0.5,
}


def propagate(
    predict: Callable[[np.ndarray], Estimate],
    x: np.ndarray,
    uncertainty: np.ndarray,
    distributions: Sequence[str],
) -> tuple[Estimate, np.ndarray]:
    """The estimate averaged over draws of the inputs, and the variance of its mean over them.

    `uncertainty` holds the standard uncertainty of each cell of `x`; inputs are independent.
    Every row uses the same draws, so its result does not depend on the rows beside it.
    """
    draws = _unit_draws(distributions)
    parts = []
    for start in range(0, len(x), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        drawn = x[block, None] + uncertainty[block, None] * draws
        estimates = np.reshape(predict(drawn.reshape(-1, x.shape[1])), (3, -1, DRAWS))
        offsets = estimates[0] - estimates[0, :, :1]
        parts.append([*estimates.mean(2), offsets.var(1)])
    mean, aleatoric, epistemic, from_inputs = np.concatenate(parts, axis=1)
    return Estimate(mean, aleatoric, epistemic), from_inputs


def _unit_draws(distributions: Sequence[str]) -> np.ndarray:
    """Sobol points with mean 0 and identity covariance, so that a linear model is exact."""
    points = qmc.Sobol(len(distributions), seed=0).random(DRAWS)
    midpoints = (np.floor(points * DRAWS) + 0.5) / DRAWS
    columns = zip(distributions, midpoints.T, strict=True)
    draws = np.column_stack([DISTRIBUTIONS[name](column) for name, column in columns])
    draws /= draws.std(0)
    # Only chance correlation is left, so this symmetric whitening barely moves a point.
    scales, axes = np.linalg.eigh(draws.T @ draws / DRAWS)
    return draws @ (axes / np.sqrt(np.maximum(scales, 1e-12))) @ axes.T
