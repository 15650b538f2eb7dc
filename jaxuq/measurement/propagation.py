"""Uncertain inputs carried through a measurement formula: GUM's law beside Monte Carlo."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import norm

from jaxuq.core import InputError, check_number
from jaxuq.measurement.uncertain_inputs import (
    Correlations,
    check_coverage_factor,
    check_distribution,
    correlation_matrix,
    standard_uncertainties,
    unit_draws,
)
from jaxuq.methods.formulas import (
    as_parsed,
    call_function,
    derivative,
    evaluate_formula,
    formula_names,
)
from jaxuq.tables.wording import listed

logger = logging.getLogger(__name__)

Inputs = dict[str, np.ndarray]

DRAWS = 8192
_LEAST_DRAWS, _MOST_DRAWS = 1024, 2**22
# Values of one input that are drawn at once. So few stay in the processor's cache.
_BLOCK_VALUES = 2**15
# How far the two results may differ, in standard uncertainties.
_DEVIATION_TOLERANCE, _POSITION_TOLERANCE = 0.05, 0.1


@dataclass(frozen=True, eq=False)
class Propagated:
    """A formula's result, one value a row. It is NaN where the formula has no finite value.

    Attributes:
        mean: Of the Monte Carlo draws.
        variance: Of the draws.
        expanded: The coverage factor times their standard deviation.
        low: The lower end of the central interval that holds the share `coverage` of them.
        high: Its upper end.
        first_order: The formula at the inputs' values, which is GUM's estimate.
        first_order_variance: By GUM's law of propagation.
        sensitivities: The formula's slope by each uncertain input.
        contributions: Each input's sensitivity times its standard uncertainty.
        shares: Each input's part of `first_order_variance`, with half of each covariance that it
            is in. They sum to 1, and one is negative where a correlation lowers the variance.
        disagrees: Whether the two methods differ in the value, its uncertainty or the interval.
    """

    mean: np.ndarray
    variance: np.ndarray
    expanded: np.ndarray
    low: np.ndarray
    high: np.ndarray
    first_order: np.ndarray
    first_order_variance: np.ndarray
    sensitivities: dict[str, np.ndarray]
    contributions: dict[str, np.ndarray]
    shares: dict[str, np.ndarray]
    disagrees: np.ndarray


def propagate(
    formula: str | Callable[..., Any],
    values: Any,
    input_uncertainty: Mapping[str, ArrayLike],
    *,
    input_distribution: str | Mapping[str, str] = "normal",
    input_correlation: Correlations | None = None,
    coverage: float = 0.95,
    coverage_factor: float = 2.0,
    draws: int = DRAWS,
    where: Callable[[int], str] = "row {} (counting from 0)".format,
) -> Propagated:
    """The uncertainty of a formula's result, with no fit.

    Args:
        formula: Arithmetic in the names of `values`, or a NumPy function that takes all of
            them as keywords and works element by element.
        values: A dictionary or a data frame: by name, a number or one a row.
        input_uncertainty: Standard uncertainties, likewise. An input that has none is exact.
        input_distribution: "normal", "rectangular" or "triangular", for all inputs or by name.
        input_correlation: By pairs of names, or a matrix in the order of `input_uncertainty`.
        coverage: The probability of the interval from `low` to `high`.
        coverage_factor: k of the expanded uncertainty.
        draws: For each row, rounded up to a power of 2. All rows use the same ones.
        where: Names a row in a warning.

    >>> found = propagate("V / I", {"V": 5.0, "I": 0.02}, {"V": 0.003, "I": 1.6e-5})
    >>> found.mean.round(2).tolist(), (found.variance**0.5).round(3).tolist()
    ([250.0], [0.25])
    >>> found.shares["V"].round(2).tolist()
    [0.36]
    """
    coverage = check_number("`coverage`", coverage, 0.0, 1.0, strict=True)
    coverage_factor = check_coverage_factor(coverage_factor)
    draws = 1 << (check_number("`draws`", draws, _LEAST_DRAWS, _MOST_DRAWS) - 1).bit_length()
    inputs, uncertainties = _checked_inputs(formula, values, dict(input_uncertainty))
    names = list(uncertainties)
    correlation = correlation_matrix(names, input_correlation)
    offsets = unit_draws(_distributions(names, input_distribution), correlation, draws)

    def measure(at: Inputs) -> np.ndarray:
        value = call_function(formula, **at) if callable(formula) else evaluate_formula(formula, at)
        return np.broadcast_to(value, np.broadcast_shapes(*map(np.shape, at.values())))

    with np.errstate(all="ignore"):
        value = measure(inputs)
        value = np.where(np.isfinite(value), value, np.nan)
        slopes = _sensitivities(measure, inputs, uncertainties, analytic=not callable(formula))
        slopes = {name: np.where(np.isnan(value), np.nan, slope) for name, slope in slopes.items()}
        parts = {n: np.where(u > 0, u * slopes[n], 0 * value) for n, u in uncertainties.items()}
        stacked = np.array(list(parts.values()))
        terms = stacked * (correlation @ stacked)
        first_variance = np.maximum(terms.sum(0), 0)
        # Where the terms cancel, what is left is rounding, of which nothing has a share.
        shares = np.where(
            first_variance > 1e-12 * (stacked**2).sum(0), terms / first_variance, np.nan
        )
        sampled = _monte_carlo(measure, inputs, uncertainties, offsets, value, coverage)
    shift, variance, low, high = sampled
    return Propagated(
        mean=value + shift,
        variance=variance,
        expanded=coverage_factor * np.sqrt(variance),
        low=value + low,
        high=value + high,
        first_order=value,
        first_order_variance=first_variance,
        sensitivities=slopes,
        contributions=parts,
        shares=dict(zip(names, shares, strict=True)),
        disagrees=_compare(value, stacked, first_variance, sampled, coverage, draws, where),
    )


def _checked_inputs(
    formula: str | Callable[..., Any], values: Any, stated: dict[str, Any]
) -> tuple[Inputs, Inputs]:
    """The values that the formula uses and the uncertainties, each with one number a row."""
    used = list(values.keys())
    if not callable(formula):
        used = [name for name in used if as_parsed(str(name)) in formula_names(formula)]
        with np.errstate(all="ignore"):
            evaluate_formula(formula, dict.fromkeys(map(str, values.keys()), 1.0))
    if not stated:
        raise InputError("Give the standard uncertainty of at least one input.")
    for name in (name for name in stated if name not in used):
        raise InputError(
            f"{name!r} has an uncertainty, but the formula's inputs are {listed(used)}."
        )
    try:
        arrays = [
            np.asarray(given, float) for given in (*(values[n] for n in used), *stated.values())
        ]
        (rows,) = np.broadcast_shapes((1,), *(array.shape for array in arrays))
    except (TypeError, ValueError):
        raise InputError(
            "Each value and uncertainty must be a number, or a list of numbers of one length."
        ) from None
    inputs = {name: np.broadcast_to(array, rows) for name, array in zip(used, arrays, strict=False)}
    for name, column in inputs.items():
        for row in np.flatnonzero(~np.isfinite(column))[:1]:
            raise InputError(f"Row {row} (counting from 0) of {name} is NaN or inf.")
    return inputs, {
        n: standard_uncertainties(u, (rows,), f"that of {n}") for n, u in stated.items()
    }


def _distributions(names: list[str], stated: str | Mapping[str, str]) -> list[str]:
    by_name = stated if isinstance(stated, Mapping) else dict.fromkeys(names, stated)
    for name in (name for name in by_name if name not in names):
        raise InputError(f"{name!r} has a distribution, but no uncertainty.")
    return [check_distribution(by_name.get(name, "normal")) for name in names]


def _sensitivities(
    measure: Callable[[Inputs], np.ndarray], inputs: Inputs, uncertainties: Inputs, analytic: bool
) -> Inputs:
    def by(name: str) -> np.ndarray:
        size = np.maximum(np.abs(inputs[name]), uncertainties[name])
        scale = np.where(size > 0, size, 1.0)
        return derivative(
            lambda moved: measure(inputs | {name: moved}), inputs[name], scale, analytic=analytic
        )

    return {name: by(name) for name in uncertainties}


def _monte_carlo(
    measure: Callable[[Inputs], np.ndarray],
    inputs: Inputs,
    uncertainties: Inputs,
    offsets: np.ndarray,
    value: np.ndarray,
    coverage: float,
) -> np.ndarray:
    """The mean, the variance and the interval's ends of the results less `value`, `[4, row]`."""
    draws, by_input = len(offsets), np.ascontiguousarray(offsets.T)
    # Draw i stands for the probability (i + 0.5) / draws.
    ends = np.clip(draws * np.array([1 - coverage, 1 + coverage]) / 2 - 0.5, 0, draws - 1)
    below, above = np.floor(ends).astype(int), np.ceil(ends).astype(int)
    found, block_rows = np.empty((4, len(value))), max(_BLOCK_VALUES // draws, 1)
    for start in range(0, len(value), block_rows):
        block = slice(start, start + block_rows)
        drawn = {name: column[block, None] for name, column in inputs.items()}
        for (name, uncertainty), offset in zip(uncertainties.items(), by_input, strict=True):
            drawn[name] = drawn[name] + uncertainty[block, None] * offset
        results = np.sort(measure(drawn) - value[block, None])
        limits = results[:, below] + (ends - below) * (results[:, above] - results[:, below])
        found[:, block] = [results.mean(1), results.var(1), *limits.T]
    return np.where(np.isfinite(found).all(0), found, np.nan)


def _compare(
    value: np.ndarray,
    contributions: np.ndarray,
    first_variance: np.ndarray,
    sampled: np.ndarray,
    coverage: float,
    draws: int,
    where: Callable[[int], str],
) -> np.ndarray:
    """Where first order misses the Monte Carlo result. Each kind of miss gets one warning."""
    shift, variance, low, high = sampled
    deviation, first = np.sqrt(variance), np.sqrt(first_variance)
    rounding = 1e-15 * np.abs(value) + 1e-7 * np.abs(contributions).sum(0)
    tail = (1 - coverage) / 2
    half_width = norm.isf(tail) * first
    sampling_error = np.sqrt(tail / draws) / norm.pdf(norm.isf(tail))
    reach = max(_POSITION_TOLERANCE, 3 * sampling_error) * deviation + rounding
    same_size = np.abs(first - deviation) <= _DEVIATION_TOLERANCE * deviation + rounding
    same_moments = same_size & (np.abs(shift) <= _POSITION_TOLERANCE * deviation + rounding)
    same_ends = np.maximum(np.abs(low + half_width), np.abs(high - half_width)) <= reach
    defined, drawn = ~np.isnan(value), ~np.isnan(variance)
    for rows, message in (
        (~defined, "The formula has no finite value at {}."),
        (
            defined & ~drawn,
            "Some draws leave the formula's domain at {}, so there is no Monte Carlo result, and "
            "the first-order one is doubtful. A rectangular or triangular input has bounds.",
        ),
        (
            drawn & ~same_moments,
            "The first-order and Monte Carlo results disagree at {}: the formula is not linear "
            "over its inputs' uncertainties. Use the Monte Carlo result.",
        ),
        (
            same_moments & ~same_ends,
            "The result is not normally distributed at {}. Its standard uncertainty holds, but "
            "take the interval from Monte Carlo and not from the coverage factor.",
        ),
    ):
        if count := int(rows.sum()):
            place = where(int(rows.argmax())) + (f" and {count - 1:,} more" if count > 1 else "")
            logger.warning(message.format(place))
    return defined & ~(same_moments & same_ends)
