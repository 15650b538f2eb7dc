"""What `jaxuq train` prints about a model of numeric features."""

import numpy as np

from jaxuq.measurement.classifier import Classifier
from jaxuq.measurement.regressor import Regressor
from jaxuq.methods.measurement.gp import ExactGP
from jaxuq.methods.measurement.known_noise import ChiSquared
from jaxuq.methods.measurement.parametric import Coefficients, Parametric
from jaxuq.methods.measurement.registry import METHODS
from jaxuq.tables.wording import aligned, printable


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


def _scatter(found: ChiSquared, target: str) -> str:
    return (
        f"χ² = {found.value:.6g} on {round(found.degrees_of_freedom, 1):,g} degrees of freedom "
        f"(p = {found.p_value:.3g}). The scatter of {target} is {found.birge_ratio:.3g} times "
        "what was stated."
    )


def _coefficients(fit: Coefficients, target: str) -> str:
    numbers = np.column_stack([fit.values, fit.standard_uncertainties, fit.intervals(0.95)])

    def listed(header: list[str], matrix: np.ndarray) -> str:
        rows = zip(fit.names, np.char.mod("%.10g", matrix).tolist(), strict=True)
        return "\n".join(aligned([header, *([name, *row] for name, row in rows)]))

    noise = (
        f"The noise in {target} has the standard deviation {fit.noise_variance**0.5:.6g}, "
        f"on {fit.degrees_of_freedom:,} degrees of freedom."
    )
    if np.isinf(fit.degrees_of_freedom):
        noise = "The covariance follows from the stated uncertainties, and is not scaled by χ²."
    values = listed(["coefficient", "value", "standard uncertainty", "95% from", "to"], numbers)
    return "\n\n".join([values, listed(["covariance", *fit.names], fit.covariance), noise])
