"""Plots of a model of numeric features. Each returns its figure, for `savefig`."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy.special import ndtri

from jaxuq.core import Prediction
from jaxuq.measurement.regressor import Regressor
from jaxuq.methods.calibration import by_target


def plot_bands(
    model: Regressor,
    X: Any,
    y: ArrayLike,
    *,
    feature: int = 0,
    target: int = 0,
    axes: Axes | None = None,
) -> Figure:
    """The rows, and the fitted curve along one feature with its 2σ aleatoric and epistemic bands.

    Any other features are held at their medians.
    """
    x = np.asarray(X, float)
    along, margin = x[:, feature], 0.1 * np.ptp(x[:, feature])
    grid = np.tile(np.median(x, axis=0), (300, 1))
    grid[:, feature] = steps = np.linspace(along.min() - margin, along.max() + margin, len(grid))
    curve = predict_at(model, X, grid).target(target)

    figure, axes = _canvas(axes)
    for part, colour in (("aleatoric", "#009E73"), ("epistemic", "#D55E00")):
        half = 2 * np.sqrt(getattr(curve, part))
        edges = (curve.mean - half, curve.mean + half)
        axes.fill_between(steps, *edges, color=colour, alpha=0.3, lw=0, label=f"±2σ {part}")
    measured = np.asarray(y, float).reshape(len(x), -1)[:, target]
    axes.plot(along, measured, ".", color="#0072B2", markersize=3, label="rows")
    axes.plot(steps, curve.mean, color="black", linewidth=1, label="mean")
    axes.set(title=model.method, xlim=steps[[0, -1]])
    if model.columns_ is not None:
        axes.set_xlabel(model.columns_.features[feature], parse_math=False)
        axes.set_ylabel(model.columns_.targets[target], parse_math=False)
    axes.legend(frameon=False, fontsize="small")
    return figure


def plot_calibration(
    prediction: Prediction, y: ArrayLike, *, label: str = "model", axes: Axes | None = None
) -> Figure:
    """How often central Gaussian intervals hold new targets, against how often they should.

    A curve below the diagonal is overconfident.
    """
    misses = np.abs(np.reshape(np.asarray(y, float), prediction.mean.shape) - prediction.mean)
    ordered = np.sort(misses / np.sqrt(prediction.variance), axis=None)
    stated = np.linspace(0, 1, 101)
    observed = np.searchsorted(ordered, ndtri((1 + stated) / 2), side="right") / len(ordered)

    figure, axes = _canvas(axes)
    axes.axline((0, 0), slope=1, color="grey", linestyle=":", linewidth=1)
    axes.plot(stated, observed, label=label)
    axes.set(xlabel="Stated coverage", ylabel="Observed coverage", xlim=(0, 1), ylim=(0, 1))
    axes.legend(frameon=False, fontsize="small")
    return figure


def predict_at(model: Regressor, X: Any, points: np.ndarray) -> Any:
    """`[row, target]`. A model fitted on the data frame `X` wants one back."""
    rows = type(X)(points, columns=X.columns) if hasattr(X, "columns") else points
    return by_target(model.predict_distribution(rows, coverage=None))


def _canvas(axes: Axes | None) -> tuple[Any, Axes]:
    axes = axes or Figure((6, 4), layout="constrained").add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return axes.figure, axes
