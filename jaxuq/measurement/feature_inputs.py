"""Numeric features and their stated uncertainties, from a table's columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxuq.core import InputError
from jaxuq.measurement.uncertain_inputs import (
    check_distribution,
    correlation_matrix,
    standard_uncertainties,
)
from jaxuq.tables.header import name_key
from jaxuq.tables.numerals import readings
from jaxuq.tables.tables import Table


class StatedUncertainty(NamedTuple):
    """What one `--input-uncertainty` option says. The source is a column's name or a number."""

    source: str
    distribution: str


def numeric_columns(table: Table, names: list[str]) -> np.ndarray:
    if not len(table):
        raise InputError(f"{table.source} has a header and no rows.")
    return np.column_stack([table.numbers(name) for name in names])


def standard_uncertainty(table: Table, source: str) -> np.ndarray:
    """One value a row, from a column's name or a number."""
    try:
        value = None if table.find(source) else float(source)
    except ValueError:
        value = None
    if value is not None:
        return standard_uncertainties(value, (len(table),), repr(source))
    if not table.find(source) and (readings(source) or source.endswith("%")):
        raise InputError(
            f"{source!r} is no column. Write an uncertainty as a plain number in its "
            "quantity's unit, such as 0.5, or give a column of them."
        )
    values = table.numbers(source)
    for row in np.flatnonzero(values < 0)[:1]:
        raise table.fault(row, source, "is negative, which an uncertainty cannot be")
    return values


def stated_uncertainties(
    table: Table,
    names: Sequence[str],
    options: Sequence[str],
    flag: str = "--input-uncertainty",
    kind: str = "feature",
) -> dict[str, StatedUncertainty]:
    """Read `NAME=COL_OR_VALUE[:SHAPE]` options. The result is in the order of `names`."""
    stated = {}
    for option in options:
        typed, _, source = option.partition("=")
        if not source.strip() or (name := _meant(typed, names)) is None:
            raise InputError(
                f"{flag} takes {kind.upper()}=COL_OR_VALUE, not {option!r}. "
                f"The {kind}s are {', '.join(map(repr, names))}."
            )
        if name in stated:
            raise InputError(f"{flag} names {name!r} twice.")
        distribution = "normal"
        if ":" in source and not table.find(source):
            source, _, shape = source.rpartition(":")
            distribution = check_distribution(shape.strip().lower())
        stated[name] = StatedUncertainty(source, distribution)
    return {name: stated[name] for name in names if name in stated}


def stated_correlations(
    uncertain: Sequence[str], options: Sequence[str]
) -> dict[tuple[str, str], float]:
    """Read `A,B=R` options about the inputs that have an uncertainty."""
    pairs: dict[tuple[str, str], float] = {}
    for option in options:
        typed, _, number = option.rpartition("=")
        try:
            (first, second), value = typed.split(","), float(number)
        except ValueError:
            raise InputError(
                f"--input-correlation takes A,B=R, such as V,I=-0.36, not {option!r}."
            ) from None
        a, b = _meant(first, uncertain), _meant(second, uncertain)
        if a is None or b is None:
            lacking = (first if a is None else second).strip()
            raise InputError(
                f"--input-correlation names {lacking!r}, which is no input with an "
                "--input-uncertainty."
            )
        if (a, b) in pairs and pairs[a, b] != value:
            raise InputError(f"The correlation of {a} and {b} is given twice.")
        pairs[a, b] = value
    correlation_matrix(uncertain, pairs)
    return pairs


def _meant(typed: str, names: Sequence[str]) -> str | None:
    """The name that is spelt so or, failing that, the only one that differs in case or spacing."""
    found = [name for name in names if name == typed.strip()]
    found = found or [name for name in names if name_key(name) == name_key(typed)]
    return found[0] if len(found) == 1 else None
