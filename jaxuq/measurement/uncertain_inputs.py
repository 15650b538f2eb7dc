"""What is stated about uncertain inputs, checked, and the draws that follow from it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from scipy.stats import qmc, triang

from jaxuq.core import InputError, check_choice, check_number

# Coefficients by pairs of names, such as {("V", "I"): -0.36}, or a whole matrix.
Correlations = Mapping[tuple[str, str], float] | ArrayLike

_ROUNDING = 1e-10


# From a probability to a draw, up to scale.
DISTRIBUTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "normal": ndtri,
    "rectangular": lambda probability: probability - 0.5,
    "triangular": lambda probability: triang.ppf(probability, 0.5) - 0.5,
}

check_distribution = partial(check_choice, "A distribution", choices=DISTRIBUTIONS)
check_coverage_factor = partial(
    check_number, "`coverage_factor`", least=0.0, most=np.inf, strict=True
)


def standard_uncertainties(stated: ArrayLike, shape: tuple[int, ...], name: str) -> np.ndarray:
    """`stated` for values of this shape: one for all, one a column, one a row, or one each."""
    try:
        given = np.asarray(stated, float)
        if len(shape) == 2 and given.shape == shape[:1] != shape[1:]:
            given = given[:, None]
        given = np.broadcast_to(given.ravel() if given.shape == (*shape, 1) else given, shape)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be a number, or numbers that fit the shape {shape}."
        ) from None
    if not np.all(np.isfinite(given) & (given >= 0)):
        raise InputError(f"A standard uncertainty must be a finite number, 0 or more, in {name}.")
    return given


def correlation_matrix(names: Sequence[str], stated: Correlations | None) -> np.ndarray:
    """The inputs' correlations, with 0 for each pair that is not stated."""
    if stated is None or isinstance(stated, Mapping):
        matrix = _from_pairs(list(names), stated or {})
    else:
        matrix = _from_matrix(len(names), stated)
    if _is_possible(matrix):
        return matrix
    # Leave out every input that has no part in the contradiction.
    guilty = list(range(len(names)))
    for index in range(len(names)):
        others = [other for other in guilty if other != index]
        if not _is_possible(matrix[np.ix_(others, others)]):
            guilty = others
    pairs = [f"{names[a]},{names[b]}={matrix[a, b]:g}" for a in guilty for b in guilty if a < b]
    raise InputError(
        f"No covariance has the correlations {'; '.join(pairs)}: they contradict each other (their "
        "matrix is not positive semi-definite). A pair that is not given counts as 0."
    )


def unit_draws(distributions: Sequence[str], correlation: np.ndarray, count: int) -> np.ndarray:
    """`[draw, input]`, with mean 0 and exactly this covariance, so that a linear model is exact.

    They are Sobol points, joined by a Gaussian copula. `count` is a power of 2.
    """
    points = qmc.Sobol(len(distributions), seed=0).random(count)
    colour = _matrix_power(correlation, 0.5)
    joined = ndtri((np.floor(points * count) + 0.5) / count) @ colour
    midpoints = (joined.argsort(0).argsort(0) + 0.5) / count
    columns = zip(distributions, midpoints.T, strict=True)
    draws = np.column_stack([DISTRIBUTIONS[name](column) for name, column in columns])
    draws /= draws.std(0)
    # The correlations are nearly right already, so this symmetric correction barely moves a point.
    return draws @ _matrix_power(draws.T @ draws / count, -0.5) @ colour


def _from_pairs(names: list[str], pairs: Mapping[Any, Any]) -> np.ndarray:
    matrix, seen = np.eye(len(names)), set()
    for pair, value in pairs.items():
        if not isinstance(pair, tuple) or len(pair) != 2 or pair[0] == pair[1]:
            raise InputError(f"A correlation is between two different inputs, not {pair!r}.")
        for name in (name for name in pair if name not in names):
            known = ", ".join(map(repr, names))
            raise InputError(f"A correlation names {name!r}. The uncertain inputs are {known}.")
        a, b = map(names.index, pair)
        label = f"The correlation of {pair[0]} and {pair[1]}"
        value = check_number(label, value, -1.0, 1.0)
        if (b, a) in seen and matrix[a, b] != value:
            raise InputError(f"{label} is given twice.")
        seen.add((a, b))
        matrix[a, b] = matrix[b, a] = value
    return matrix


def _from_matrix(size: int, stated: ArrayLike) -> np.ndarray:
    try:
        matrix = np.asarray(stated, float)
    except (TypeError, ValueError):
        matrix = np.zeros(0)
    is_square = matrix.shape == (size, size)
    if not (is_square and np.allclose(matrix, matrix.T) and np.allclose(matrix.diagonal(), 1)):
        raise InputError(
            "Correlations are pairs of names with a number, such as {('a', 'b'): 0.5}, or a "
            f"symmetric {size} by {size} matrix with 1 on its diagonal."
        )
    return matrix


def _is_possible(correlation: np.ndarray) -> bool:
    return bool(np.all(np.linalg.eigvalsh(correlation) > -_ROUNDING))


def _matrix_power(matrix: np.ndarray, power: float) -> np.ndarray:
    """Of a symmetric matrix. A direction with no variance, as at a correlation of 1, stays 0."""
    scales, axes = np.linalg.eigh(matrix)
    kept = scales > _ROUNDING
    return (axes[:, kept] * scales[kept] ** power) @ axes[:, kept].T
