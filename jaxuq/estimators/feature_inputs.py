"""Numeric features and their stated uncertainties, from a table's columns."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxuq.core.errors import InputError
from jaxuq.data.header import name_key
from jaxuq.data.tables import Table
from jaxuq.methods.measurement.propagation import DISTRIBUTIONS


class StatedUncertainty(NamedTuple):
    """What one `--input-uncertainty` option says. The source is a column's name or a number."""

    source: str
    distribution: str


def numeric_columns(table: Table, names: list[str]) -> np.ndarray:
    if not len(table):
        raise InputError(f"{table.source} has a header and no rows.")
    return np.column_stack([table.numbers(name) for name in names])


def check_coverage_factor(factor: float) -> None:
    if not 0 < factor < math.inf:
        raise InputError(f"The coverage factor must be above 0, such as 2, not {factor:g}.")


def standard_uncertainty(table: Table, source: str) -> np.ndarray:
    """One value a row, from a column's name or a number."""
    try:
        values = None if table.find(source) else np.full(len(table), float(source))
    except ValueError:
        values = None
    if values is None:
        values = table.numbers(source)
        for row in np.flatnonzero(values < 0)[:1]:
            raise table.fault(row, source, "is negative, which an uncertainty cannot be")
    return values


def stated_uncertainties(
    table: Table, features: Sequence[str], options: Sequence[str]
) -> dict[int, StatedUncertainty]:
    """Read `FEATURE=COL_OR_VALUE[:rectangular]` options, by the feature's position."""
    keys, stated = [name_key(feature) for feature in features], {}
    for option in options:
        feature, _, source = option.partition("=")
        if not source or name_key(feature) not in keys:
            raise InputError(
                f"--input-uncertainty takes FEATURE=COL_OR_VALUE[:rectangular], not {option!r}. "
                f"The features are {', '.join(map(repr, features))}."
            )
        if (index := keys.index(name_key(feature))) in stated:
            raise InputError(f"--input-uncertainty names {feature!r} twice.")
        distribution = "normal"
        if ":" in source and not table.find(source):
            source, _, shape = source.rpartition(":")
            if (distribution := shape.strip().lower()) not in DISTRIBUTIONS:
                raise InputError(f"A distribution is normal or rectangular, not {shape!r}.")
        stated[index] = StatedUncertainty(source, distribution)
    return stated
