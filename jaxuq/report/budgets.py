"""What the command line prints about a model of numeric features, and about a formula."""

from typing import Any

import numpy as np

from jaxuq.core import Prediction
from jaxuq.measurement.classifier import Classifier
from jaxuq.measurement.propagation import Propagated
from jaxuq.measurement.regressor import Regressor
from jaxuq.methods.measurement.gp import ExactGP
from jaxuq.methods.measurement.known_noise import ChiSquared
from jaxuq.methods.measurement.parametric import Coefficients, Parametric
from jaxuq.methods.measurement.registry import METHODS
from jaxuq.tables.tables import Table
from jaxuq.tables.wording import aligned, listed, percent, printable

_MOST_MODEL_ROWS, _MOST_FORMULA_ROWS = 20, 3


def training_summary(model: Regressor | Classifier, rows: int) -> str:
    assert model.columns_ is not None
    held, kind = rows - model.training_rows_, METHODS[model.method]
    lines = [f"Fitted {model.method} to {model.training_rows_:,} rows."]
    if held:
        lines[0] += f" Another {held:,} calibrate it; --calibration 0 fits to all."
    if isinstance(model, Classifier):
        return "\n".join([*lines, printable(f"Classes: {', '.join(model.classes_)}.")])
    if not held and model.calibration_ is None:
        lines[0] += " None is held out, so there will be no conformal ranges."
    for index, target in enumerate(map(printable, model.columns_.targets)):
        if issubclass(kind, Parametric):
            lines += ["", _coefficients(model.coefficients(index), target)]
        if issubclass(kind, ExactGP):
            pairs = zip(
                model.columns_.features, model.hyperparameters(index)["length_scale"], strict=True
            )
            lengths = printable(", ".join(f"{name} {length:.3g}" for name, length in pairs))
            lines.append(f"Length scales for {target}, in standard deviations: {lengths}.")
        if scatter := model.chi_squared(index):
            lines.append(_scatter(scatter, target))
    return "\n".join(lines)


def _scatter(found: ChiSquared, target: str) -> str:
    return (
        f"χ² = {found.value:.6g} on {round(found.degrees_of_freedom, 1):,g} degrees of freedom "
        f"(p = {found.p_value:.3g}). The scatter of {target} is {found.birge_ratio:.3g} times "
        "what was stated."
    )


def _coefficients(fit: Coefficients, target: str) -> str:
    numbers = np.column_stack([fit.values, fit.standard_uncertainties, fit.intervals(0.95)])

    def table(header: list[str], matrix: np.ndarray) -> str:
        rows = zip(fit.names, np.char.mod("%.10g", matrix).tolist(), strict=True)
        return "\n".join(aligned([header, *([name, *row] for name, row in rows)]))

    noise = (
        f"The noise in {target} has the standard deviation {fit.noise_variance**0.5:.6g}, "
        f"on {fit.degrees_of_freedom:,} degrees of freedom."
    )
    if np.isinf(fit.degrees_of_freedom):
        noise = "The covariance follows from the stated uncertainties, and is not scaled by χ²."
    values = table(["coefficient", "value", "standard uncertainty", "95% from", "to"], numbers)
    return "\n\n".join([values, table(["covariance", *fit.names], fit.covariance), noise])


def budget(prediction: Prediction, quantity: str, coverage_factor: float, table: Table) -> str:
    """Standard uncertainties in GUM's terms: of each row, or their root mean square over many."""
    named = {
        "input": prediction.input_variance,
        "epistemic": prediction.epistemic,
        "aleatoric": prediction.aleatoric,
        "combined": prediction.variance,
        f"expanded (k = {coverage_factor:g})": coverage_factor**2 * prediction.variance,
    }
    variances = {name: part for name, part in named.items() if part is not None}
    title = f"Uncertainty budget for {printable(quantity)}, as standard uncertainties"
    if len(prediction) > _MOST_MODEL_ROWS:
        title += f" (root mean square of {len(prediction):,} rows from {table.where(0)})"
        rows = [list(variances), [f"{_root_mean_square(part):.4g}" for part in variances.values()]]
    else:
        rows = [["line", "value", *variances]]
        for row, line in enumerate(table.lines):
            parts = (_cell(np.sqrt(part[row]), ".4g") for part in variances.values())
            rows.append([str(line), _cell(prediction.mean[row], ".10g"), *parts])
    return "\n".join([f"{title}:", *aligned(rows)])


def formula_budget(
    found: Propagated, stated: dict[str, Any], table: Table, coverage: float, factor: float
) -> str:
    """The budget and both results for the first few rows. `stated` went to `propagate`."""
    parts = []
    for row in range(min(len(table), _MOST_FORMULA_ROWS)):
        title = f"Uncertainty budget for {printable(table.where(row))}:"
        parts += [f"{title}\n{_inputs(found, stated, row)}", _results(found, row, coverage, factor)]
    notes = []
    if exact := [name for name in stated["values"] if name not in found.shares]:
        notes.append(f"Taken as exact: {listed(exact)}.")
    if stated["input_correlation"]:
        notes.append(
            "A share includes half of each of its input's covariances, and may be below 0."
        )
    if (others := len(table) - _MOST_FORMULA_ROWS) > 0:
        notes.append(f"The file has the same for the other {others:,} row(s).")
    return "\n\n".join([*parts, "\n".join(notes)]).rstrip()


def _inputs(found: Propagated, stated: dict[str, Any], row: int) -> str:
    rows = [["input", "value", "uncertainty", "shape", "sensitivity", "contribution", "share"]]
    for name, shares in found.shares.items():
        rows.append(
            [
                name,
                f"{stated['values'][name][row]:.10g}",
                f"{stated['input_uncertainty'][name][row]:.4g}",
                stated["input_distribution"][name],
                _cell(found.sensitivities[name][row], "z.6g"),
                _cell(found.contributions[name][row], "z.4g"),
                _cell(shares[row], "z.1%"),
            ]
        )
    return "\n".join(aligned(rows))


def _results(found: Propagated, row: int, coverage: float, factor: float) -> str:
    header = ["method", "result", "uncertainty", f"expanded (k = {factor:g})"]
    rows = [[*header, f"{percent(coverage)} from", "to"]]
    for name, value, variance, ends in (
        ("first order", found.first_order, found.first_order_variance, [np.nan, np.nan]),
        ("Monte Carlo", found.mean, found.variance, [found.low[row], found.high[row]]),
    ):
        deviation = np.sqrt(variance[row])
        centre, low, high = (_to_precision(number, deviation) for number in (value[row], *ends))
        sizes = (_cell(size, ".4g") for size in (deviation, factor * deviation))
        rows.append([name, centre, *sizes, low, high])
    return "\n".join(aligned(rows))


def _to_precision(value: float, deviation: float) -> str:
    """With as many digits as reach the fourth of its uncertainty."""
    if not (deviation > 0 and abs(value) > 0):
        return _cell(value, "z.10g")
    digits = np.floor(np.log10(abs(value))) - np.floor(np.log10(deviation)) + 4
    return f"{value:.{int(min(digits, 16))}g}" if digits > 0 else "0"


def _root_mean_square(variances: np.ndarray) -> float:
    """The typical standard uncertainty of the rows that have one."""
    finite = variances[np.isfinite(variances)]
    return float(np.sqrt(finite.mean())) if len(finite) else np.nan


def _cell(value: float, form: str) -> str:
    return "-" if np.isnan(value) else format(value, form)
