"""A fit with its band, above its residuals."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from jaxuq.core import InputError, atomic_file, check_writable
from jaxuq.measurement.feature_inputs import numeric_columns
from jaxuq.measurement.known_uncertainties import KnownUncertainties
from jaxuq.measurement.regressor import Regressor
from jaxuq.methods.measurement.parametric import Parametric
from jaxuq.methods.measurement.registry import METHODS
from jaxuq.report.charts import thinned
from jaxuq.report.curves import predict_at
from jaxuq.tables.tables import Table
from jaxuq.tables.wording import printable

_ROWS, _BAND = "#0072B2", "#D55E00"


def plot_fit(
    model: Regressor,
    X: Any,
    y: ArrayLike,
    *,
    target_uncertainty: ArrayLike | None = None,
    feature_uncertainty: ArrayLike | None = None,
) -> Figure:
    """For each target, the rows and the fit with its 95% bands, and below them the residuals.

    With several features, the rows stand along their fitted values, and each has its own band.
    Stated uncertainties become error bars. A large table is drawn from a sample.
    """
    x = np.asarray(X, float)
    y = np.asarray(y, float).reshape(len(x), -1)
    of_y, of_x = KnownUncertainties(target_uncertainty, feature_uncertainty).of_cells(x, y)
    rows, is_curve = thinned(len(x)), x.shape[1] == 1
    grid = np.linspace(x.min(0), x.max(0), 400) if is_curve else x[rows]
    on_grid, fitted = predict_at(model, X, grid), predict_at(model, X, x[rows]).mean
    figure = Figure((6.4 * y.shape[1], 6), layout="constrained")
    panels = figure.subplots(2, y.shape[1], sharex="col", squeeze=False, height_ratios=(3, 2))
    for index, (top, bottom) in enumerate(panels.T):
        curve, measured = on_grid.target(index), y[rows, index]
        along, steps = (x[rows, 0], grid[:, 0]) if is_curve else (curve.mean, curve.mean)
        deviations = np.sqrt([curve.variance, curve.epistemic]) * _factor(model, index)
        bars = {"yerr": None if of_y is None else of_y[rows, index]}
        bars["xerr"] = None if of_x is None else of_x[rows, 0]
        _draw(top, steps, curve.mean, deviations, along, measured, bars, is_curve)
        residuals = measured - fitted[:, index]
        _draw(bottom, steps, 0 * steps, deviations, along, residuals, bars, is_curve)
        _label(top, bottom, model, index)
    entries = panels[0, 0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=4, frameon=False, fontsize="small")
    return figure


def check_plot_path(path: Path, *, overwrite: bool) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path} should end in .png, .svg or .pdf.")
    check_writable(path, overwrite=overwrite)


def write_fit_plot(
    path: Path, model: Regressor, table: Table, known: KnownUncertainties, *, overwrite: bool
) -> None:
    assert model.columns_ is not None
    x = numeric_columns(table, model.columns_.features)
    y = numeric_columns(table, model.columns_.targets)
    figure = plot_fit(
        model, x, y, target_uncertainty=known.target, feature_uncertainty=known.feature
    )
    with atomic_file(path, overwrite=overwrite) as draft:
        figure.savefig(draft, dpi=150)


def _factor(model: Regressor, target: int) -> float:
    is_parametric = issubclass(METHODS[model.method], Parametric)
    freedom = model.coefficients(target).degrees_of_freedom if is_parametric else np.inf
    return stdtrit(freedom, 0.975)


def _draw(
    axes: Axes,
    steps: np.ndarray,
    mean: np.ndarray,
    half_widths: np.ndarray,
    along: np.ndarray,
    heights: np.ndarray,
    bars: dict[str, Any],
    is_curve: bool,
) -> None:
    band = axes.fill_between if is_curve else axes.vlines
    for half, alpha, name in zip(half_widths, (0.15, 0.4), ("a new row", "the fit"), strict=True):
        style: dict[str, Any] = {"color": _BAND, "alpha": alpha, "lw": 0 if is_curve else 4}
        band(steps, mean - half, mean + half, label=f"95% for {name}", **style)
    order = np.argsort(steps)
    axes.plot(steps[order], mean[order], color="black", linewidth=1, label="fit")
    label = "rows" if bars["yerr"] is None else "rows ± standard uncertainty"
    size = 4 if len(along) < 200 else 2
    axes.errorbar(along, heights, fmt="o", ms=size, color=_ROWS, lw=1, label=label, **bars)
    axes.spines[["top", "right"]].set_visible(False)


def _label(top: Axes, bottom: Axes, model: Regressor, index: int) -> None:
    target = printable(model.columns_.targets[index]) if model.columns_ else "y"
    features, title = model._feature_names(), model.method
    if scatter := model.chi_squared(index):
        title += (
            f": χ² = {scatter.value:.4g} on {scatter.degrees_of_freedom:.4g} degrees of freedom"
        )
    top.set_title(title, parse_math=False)
    top.set_ylabel(target, parse_math=False)
    along = printable(features[0]) if len(features) == 1 else f"fitted {target}"
    bottom.set_xlabel(along, parse_math=False)
    bottom.set_ylabel("residual")
