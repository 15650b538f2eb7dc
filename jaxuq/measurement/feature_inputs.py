"""Numeric inputs and their stated uncertainties from a table, for a model or a formula."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxuq.core import InputError
from jaxuq.measurement.propagation import Propagated
from jaxuq.measurement.uncertain_inputs import (
    check_distribution,
    correlation_matrix,
    standard_uncertainties,
)
from jaxuq.methods.formulas import CONSTANTS, formula_names
from jaxuq.tables.cells import readings
from jaxuq.tables.header import name_key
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


def formula_arguments(
    table: Table, formula: str, uncertainties: Sequence[str], correlations: Sequence[str]
) -> tuple[Table, dict[str, Any]]:
    """The table with its inputs marked, and what `propagate` takes from it and the options."""
    names = [n for n in formula_names(formula) if n not in CONSTANTS or n in table.header]
    headers = [table.name(name) for name in names]
    for header in (header for header in headers if headers.count(header) > 1):
        both = " and ".join(name for name in names if table.name(name) == header)
        raise InputError(f"The formula has {both}, and {table.source} has only {header!r}.")
    if not names:
        raise InputError(f"The formula {formula!r} names no column.")
    stated = stated_uncertainties(table, names, uncertainties, kind="name")
    arguments = {
        "values": dict(zip(names, numeric_columns(table, names).T, strict=True)),
        "input_uncertainty": {n: standard_uncertainty(table, u.source) for n, u in stated.items()},
        "input_distribution": {name: one.distribution for name, one in stated.items()},
        "input_correlation": stated_correlations(list(stated), correlations),
    }
    return table.keeping(one.source for one in stated.values()), arguments


def result_columns(found: Propagated) -> dict[str, np.ndarray]:
    parts = {
        "mean": found.mean,
        "var": found.variance,
        "expanded": found.expanded,
        "low": found.low,
        "high": found.high,
        "first_order": found.first_order,
        "var_first_order": found.first_order_variance,
        "disagrees": found.disagrees,
    }
    parts |= {f"sensitivity_{name}": slope for name, slope in found.sensitivities.items()}
    parts |= {f"share_{name}": share for name, share in found.shares.items()}
    return {f"result_{name}": part for name, part in parts.items()}
