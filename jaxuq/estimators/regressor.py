"""Numbers from numeric features, with their uncertainty."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted

from jaxuq.core.errors import InputError
from jaxuq.core.prediction import Prediction, stack_targets
from jaxuq.data.storage import StoredModel
from jaxuq.estimators.measured_rows import warn_of_trained_rows
from jaxuq.estimators.tabular import TabularEstimator
from jaxuq.methods.measurement.gp import ExactGP
from jaxuq.methods.measurement.method import Estimate, TrainingRows
from jaxuq.methods.measurement.parametric import Coefficients, Parametric
from jaxuq.methods.measurement.propagation import DISTRIBUTIONS, propagate
from jaxuq.methods.measurement.registry import REGRESSORS
from jaxuq.methods.measurement.standardise import fit_standardised
from jaxuq.review.calibration import CalibrationSet


class Regressor(MultiOutputMixin, RegressorMixin, TabularEstimator):
    """Any method for numeric tables, with scikit-learn's conventions.

    Args:
        method: ensemble, batch-ensemble, repulsive, swag, laplace, sngp, mc-dropout, bnn, gp,
            sparse-gp, deep-gp, fisher, deming, or a name given to `register_method`.
        members: The size of an `ensemble`, a `batch-ensemble` or a `repulsive` one.
        epochs: Passes over the rows, for the methods that learn by gradient steps. None
            chooses from the table's size.
        calibration: The share of rows held out for conformal ranges. None is 0.2, or 0 for
            a table of fewer than 45 rows, where a fifth would give no 90% range.
        seed: Decides every random choice.
        settings: The method's own settings, by name.

    >>> line = Regressor("fisher").fit([[0], [1], [2], [3]], [0.1, 0.9, 2.1, 2.9])
    >>> line.coefficients().values.round(2).tolist()
    [0.06, 0.96]
    >>> line.invert([1.5]).mean.round(2).tolist()
    [1.5]
    """

    _kind = "regressor"
    _methods = REGRESSORS
    _flat: bool

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to `y` of `[row]` or `[row, target]`. Each target gets a model of its own."""
        fit_in_place([self], [(X, y)])
        return self

    def calibrate(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Replace the calibration rows with a fresh random sample."""
        x, y = self._checked(X, y, reset=False, multi_output=True, y_numeric=True)
        if np.size(y) != len(x) * len(self._fitted):
            raise InputError(
                f"The model has {len(self._fitted)} target(s), and y has another count."
            )
        warn_of_trained_rows(self._trained_rows, np.column_stack([x, y]))
        self.calibration_ = CalibrationSet(self._predict(x), y)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        return self.predict_distribution(X, coverage=None).mean

    def predict_distribution(
        self,
        X: ArrayLike,
        *,
        coverage: float | None = 0.9,
        input_uncertainty: ArrayLike | None = None,
        input_distribution: str | Sequence[str] = "normal",
    ) -> Prediction:
        """The mean, the parts of its variance and, with calibration rows, a conformal range.

        Args:
            coverage: The probability that a range holds its target; None skips the ranges.
            input_uncertainty: Standard uncertainties that broadcast against `X`.
            input_distribution: "normal" or "rectangular", for all features or for each.
        """
        x = self._checked(X, reset=False)
        if input_uncertainty is None:
            prediction = self._predict(x)
        else:
            inputs = _stated_inputs(x, input_uncertainty, input_distribution)
            parts = [_prediction(*propagate(one.predict, x, *inputs)) for one in self._fitted]
            prediction = stack_targets(parts)
        if coverage is not None and self.calibration_ is not None:
            prediction = self.calibration_.with_ranges(prediction, coverage)
        return prediction.target(0) if self._flat else prediction

    def predict_members(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Each member's means and variances, as `[member, row]` or `[member, row, target]`.

        Their `functional.mixture_moments` has the mean and the total variance of
        `predict_distribution`. A method that samples gives its draws as members, and one with a
        closed form, such as `gp`, gives one member that holds the whole variance.
        """
        x = self._checked(X, reset=False)
        means, variances = np.stack([one.predict_members(x) for one in self._fitted], axis=-1)
        return (means[..., 0], variances[..., 0]) if self._flat else (means, variances)

    def coefficients(self, target: int = 0) -> Coefficients:
        """The coefficients of `fisher` or `deming`, with their covariance."""
        return self._curve().coefficients(self._fitted[target].state, self._feature_names())

    def invert(
        self, readings: ArrayLike, *, uncertainty: ArrayLike | None = None, target: int = 0
    ) -> Prediction:
        """From readings of the target back to the feature, along a fitted straight line.

        The aleatoric part comes from the readings' standard `uncertainty`, by default the
        noise of the fit. The epistemic part comes from the line.
        """
        readings = np.asarray(readings, float).ravel()
        variances = None if uncertainty is None else _uncertainties(uncertainty, readings) ** 2
        return _prediction(self._curve().invert(self._fitted[target].state, readings, variances))

    def hyperparameters(self, target: int = 0) -> dict[str, Any]:
        """The kernel of `gp` or `sparse-gp` in standardised units, as `settings` takes it."""
        check_is_fitted(self)
        if not isinstance(self._fitted[target].method, ExactGP):
            raise InputError(f"Only gp and sparse-gp have one kernel, and this is {self.method}.")
        *lengths, signal, noise = np.exp(self._fitted[target].state["logs"]).tolist()
        return {"length_scale": lengths, "signal_variance": signal, "noise_variance": noise}

    def _curve(self) -> Parametric:
        check_is_fitted(self)
        if not isinstance(method := self._fitted[0].method, Parametric):
            raise InputError(f"Only fisher and deming fit coefficients, and this is {self.method}.")
        return method

    def _predict(self, x: np.ndarray) -> Prediction:
        return stack_targets([_prediction(one.predict(x)) for one in self._fitted])

    def _own_parts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        if self.calibration_ is None:
            return {"flat": self._flat, "calibration": None}, {}
        description = {"flat": self._flat, "calibration": self.calibration_.description()}
        return description, {"calibration": self.calibration_.arrays()}

    def _restore(self, stored: StoredModel) -> None:
        self._flat = stored.description["flat"]
        self.calibration_ = None
        if held := stored.description["calibration"]:
            self.calibration_ = CalibrationSet.restore(held, stored.arrays("calibration"))


def fit_many(regressor: Regressor, data: Sequence[tuple[Any, Any]]) -> list[Regressor]:
    """A fitted copy of `regressor` for each `(X, y)`.

    Where the method learns by gradient steps, tables of one shape train as one vmapped program.
    """
    copies = [clone(regressor) for _ in data]
    fit_in_place(copies, data)
    return copies


def fit_in_place(
    models: Sequence[Regressor],
    data: Sequence[tuple[Any, Any]],
    checkpoint: Path | None = None,
    resume: bool = False,
) -> None:
    """Fit regressors with equal parameters, saving to the folder `checkpoint` now and then."""
    method, options = models[0]._method(), models[0]._options(checkpoint, resume)
    tables, held_out = [], []
    for model, (X, y) in zip(models, data, strict=True):
        x, y = model._checked(X, y, reset=True, multi_output=True, y_numeric=True)
        model._flat = y.ndim == 1
        y = np.asarray(y, float).reshape(len(x), -1)
        rows, _, held = model._split(np.column_stack([x, y]), model.calibration)
        tables += [TrainingRows(x[rows], target[rows]) for target in y.T]
        held_out.append((x[held], y[held]))
    fitted = iter(fit_standardised(method, tables, options))
    for model, (x, y) in zip(models, held_out, strict=True):
        model._fitted = [next(fitted) for _ in y.T]
        model.calibration_ = CalibrationSet(model._predict(x), y) if len(x) else None


def _prediction(estimate: Estimate, from_inputs: np.ndarray | None = None) -> Prediction:
    mean, aleatoric, epistemic = estimate
    total = aleatoric + epistemic + (0 if from_inputs is None else from_inputs)
    return Prediction(mean, mean, total, total, aleatoric, epistemic, from_inputs)


def _stated_inputs(
    x: np.ndarray, uncertainty: ArrayLike, distribution: str | Sequence[str]
) -> tuple[np.ndarray, list[str]]:
    names = [distribution] * x.shape[1] if isinstance(distribution, str) else list(distribution)
    if len(names) != x.shape[1] or not set(names) <= set(DISTRIBUTIONS):
        wanted = " or ".join(DISTRIBUTIONS)
        raise InputError(f"Each feature's distribution is {wanted}, not {distribution!r}.")
    return _uncertainties(uncertainty, x), names


def _uncertainties(stated: ArrayLike, values: np.ndarray) -> np.ndarray:
    uncertainties = np.broadcast_to(np.asarray(stated, float), values.shape)
    if not np.all(np.isfinite(uncertainties) & (uncertainties >= 0)):
        raise InputError("A standard uncertainty must be a finite number, 0 or more.")
    return uncertainties
