"""What the command line prints about a model of numeric features."""

import numpy as np

from jaxuq.core import Prediction
from jaxuq.measurement.classifier import Classifier
from jaxuq.measurement.regressor import Regressor
from jaxuq.methods.measurement.gp import ExactGP
from jaxuq.methods.measurement.known_noise import ChiSquared
from jaxuq.methods.measurement.parametric import Coefficients, Parametric
from jaxuq.methods.measurement.registry import METHODS
from jaxuq.report.budget_table import aligned, cell, root_mean_square
from jaxuq.tables.tables import Table
from jaxuq.tables.wording import printable

_MOST_BUDGET_ROWS = 20


def training_summary(model: Regressor | Classifier, rows: int) -> str:
    assert model.columns_ is not None
    held, kind = rows - model.training_rows_, METHODS[model.method]
    lines = [f"Fitted {model.method} to {model.training_rows_:,} rows."]
    if held:
        lines[0] += f" Another {held:,} calibrate it; --calibration 0 fits to all."
    if isinstance(model, Classifier):
        return "\n".join([*lines, printable(f"Classes: {', '.join(model.classes_)}.")])
    if not held:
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
    if len(prediction) > _MOST_BUDGET_ROWS:
        title += f" (root mean square of {len(prediction):,} rows from {table.where(0)})"
        rows = [list(variances), [f"{root_mean_square(part):.4g}" for part in variances.values()]]
    else:
        rows = [["line", "value", *variances]]
        for row, line in enumerate(table.lines):
            parts = (cell(np.sqrt(part[row]), ".4g") for part in variances.values())
            rows.append([str(line), cell(prediction.mean[row], ".10g"), *parts])
    return f"{title}:\n{aligned(rows)}"


def _scatter(found: ChiSquared, target: str) -> str:
    return (
        f"χ² = {found.value:.6g} on {round(found.degrees_of_freedom, 1):,g} degrees of freedom "
        f"(p = {found.p_value:.3g}). The scatter of {target} is {found.birge_ratio:.3g} times "
        "what was stated."
    )


def _coefficients(fit: Coefficients, target: str) -> str:
    names = [printable(name) for name in fit.names]
    numbers = np.column_stack([fit.values, fit.standard_uncertainties, fit.intervals(0.95)])

    def listed(header: list[str], matrix: np.ndarray) -> str:
        cells = ([f"{value:.10g}" for value in row] for row in matrix)
        return aligned([header, *([name, *row] for name, row in zip(names, cells, strict=True))])

    noise = (
        f"The noise in {target} has the standard deviation {fit.noise_variance**0.5:.6g}, "
        f"on {fit.degrees_of_freedom:,} degrees of freedom."
    )
    if np.isinf(fit.degrees_of_freedom):
        noise = "The covariance follows from the stated uncertainties, and is not scaled by χ²."
    values = listed(["coefficient", "value", "standard uncertainty", "95% from", "to"], numbers)
    return "\n\n".join([values, listed(["covariance", *names], fit.covariance), noise])
