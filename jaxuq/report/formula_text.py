"""What the command line prints about a measurement formula."""

from typing import Any

import numpy as np

from jaxuq.measurement.propagation import Propagated
from jaxuq.report.budget_table import aligned, cell
from jaxuq.tables.tables import Table
from jaxuq.tables.wording import listed, printable

_MOST_ROWS = 3


def formula_budget(
    found: Propagated, stated: dict[str, Any], table: Table, coverage: float, factor: float
) -> str:
    """The budget and both results for the first few rows. `stated` went to `propagate`."""
    parts = []
    for row in range(min(len(table), _MOST_ROWS)):
        title = f"Uncertainty budget for {printable(table.where(row))}:"
        parts += [f"{title}\n{_inputs(found, stated, row)}", _results(found, row, coverage, factor)]
    notes = []
    if exact := [name for name in stated["values"] if name not in found.shares]:
        notes.append(f"Taken as exact: {listed(exact)}.")
    if stated["input_correlation"]:
        notes.append(
            "A share includes half of each of its input's covariances, and may be below 0."
        )
    if len(table) > _MOST_ROWS:
        notes.append(f"The file has the same for the other {len(table) - _MOST_ROWS:,} row(s).")
    return "\n\n".join([*parts, "\n".join(notes)]).rstrip()


def _inputs(found: Propagated, stated: dict[str, Any], row: int) -> str:
    rows = [["input", "value", "uncertainty", "shape", "sensitivity", "contribution", "share"]]
    for name, shares in found.shares.items():
        rows.append(
            [
                printable(name),
                f"{stated['values'][name][row]:.10g}",
                f"{stated['input_uncertainty'][name][row]:.4g}",
                stated["input_distribution"][name],
                cell(found.sensitivities[name][row], "z.6g"),
                cell(found.contributions[name][row], "z.4g"),
                cell(shares[row], "z.1%"),
            ]
        )
    return aligned(rows)


def _results(found: Propagated, row: int, coverage: float, factor: float) -> str:
    header = ["method", "result", "uncertainty", f"expanded (k = {factor:g})"]
    rows = [[*header, f"{100 * coverage:g}% from", "to"]]
    for name, value, variance, ends in (
        ("first order", found.first_order, found.first_order_variance, [np.nan, np.nan]),
        ("Monte Carlo", found.mean, found.variance, [found.low[row], found.high[row]]),
    ):
        deviation = np.sqrt(variance[row])
        centre, low, high = (_to_precision(number, deviation) for number in (value[row], *ends))
        sizes = (cell(size, ".4g") for size in (deviation, factor * deviation))
        rows.append([name, centre, *sizes, low, high])
    return aligned(rows)


def _to_precision(value: float, deviation: float) -> str:
    """With as many digits as reach the fourth of its uncertainty."""
    if not (deviation > 0 and abs(value) > 0):
        return cell(value, "z.10g")
    digits = np.floor(np.log10(abs(value))) - np.floor(np.log10(deviation)) + 4
    return f"{value:.{int(min(digits, 16))}g}" if digits > 0 else "0"
