"""A measurement formula over a table's columns, and the columns that hold its result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxuq.core import InputError
from jaxuq.measurement.feature_inputs import (
    numeric_columns,
    standard_uncertainty,
    stated_correlations,
    stated_uncertainties,
)
from jaxuq.measurement.propagation import Propagated
from jaxuq.methods.formulas import CONSTANTS, formula_names
from jaxuq.tables.tables import Table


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
