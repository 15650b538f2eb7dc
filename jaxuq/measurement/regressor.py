"""Numbers from numeric features, with their uncertainty."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted

from jaxuq.core import InputError, Prediction, StoredModel, stack_targets
from jaxuq.measurement.inversion import invert
from jaxuq.measurement.known_rows import refuse_trained_rows
from jaxuq.measurement.known_uncertainties import KnownUncertainties, warn_of_scatter
from jaxuq.measurement.tabular import CALIBRATED_FROM_ROWS, TabularEstimator
from jaxuq.measurement.uncertain_inputs import (
    Correlations,
    check_distribution,
    correlation_matrix,
    standard_uncertainties,
    unit_draws,
)
from jaxuq.methods.calibration import CalibrationSet
from jaxuq.methods.measurement.gp import ExactGP
from jaxuq.methods.measurement.known_noise import ChiSquared
from jaxuq.methods.measurement.method import Estimate, TrainingRows
from jaxuq.methods.measurement.parametric import Coefficients, Parametric
from jaxuq.methods.measurement.registry import REGRESSORS
from jaxuq.methods.measurement.standardise import Fitted, fit_standardised
from jaxuq.tables.copies import find_pasted_rows

logger = logging.getLogger(__name__)

_DRAWS = 1024
_BLOCK_ROWS = 64
# More would make a curve's model larger, and its ranges no better.
_MOST_LEFT_OUT_ROWS = 10_000


class Regressor(MultiOutputMixin, RegressorMixin, TabularEstimator):
    """Any method for numeric tables, with scikit-learn's conventions.

    Args:
        method: ensemble, batch-ensemble, repulsive, swag, laplace, sngp, mc-dropout, bnn, gp,
            sparse-gp, deep-gp, fisher, deming, or a name given to `register_method`.
        members: The size of an `ensemble`, a `batch-ensemble` or a `repulsive` one.
        epochs: Passes over the rows, for the methods that learn by gradient steps. None
            chooses from the table's size.
        calibration: The share of rows held out for conformal ranges. None is 0.2, or 0 for
            a table of fewer than 45 rows, where a fifth would give no 90% range. It is also 0
            for `fisher` and `deming`, whose ranges come from leaving out each row in turn.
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

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        target_uncertainty: ArrayLike | None = None,
        feature_uncertainty: ArrayLike | None = None,
    ) -> Self:
        """Fit to `y` of `[row]` or `[row, target]`. Each target gets a model of its own.

        Args:
            target_uncertainty: Known standard uncertainties of `y`: one number, or one a row.
                `fisher` weighs by them, and the GPs take them as their noise.
            feature_uncertainty: Those of `X`. With both, `deming` is York's fit.
        """
        known = KnownUncertainties(target_uncertainty, feature_uncertainty)
        fit_in_place([self], [(X, y)], known=known)
        return self

    def calibrate(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Replace the calibration rows with a fresh random sample. Training rows are refused."""
        x, y = self._checked(X, y, reset=False, multi_output=True, y_numeric=True)
        if np.size(y) != len(x) * len(self._fitted):
            raise InputError(f"y needs a column for each of {len(self._fitted)} target(s).")
        refuse_trained_rows(self._trained_rows, x, y)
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
        input_correlation: Correlations | None = None,
    ) -> Prediction:
        """The mean, the parts of its variance and, with calibration rows, a conformal range.

        Args:
            coverage: The probability that a range holds its target; None skips the ranges.
            input_uncertainty: Standard uncertainties that broadcast against `X`.
            input_distribution: "normal", "rectangular" or "triangular", for all features or each.
            input_correlation: By pairs of the features' names, such as `{("x1", "x2"): 0.5}`,
                or a matrix.
        """
        x = self._checked(X, reset=False)
        if input_uncertainty is None:
            if input_correlation is not None:
                raise InputError("`input_correlation` needs `input_uncertainty`.")
            prediction = self._predict(x)
        else:
            inputs = _stated_inputs(x, input_uncertainty, input_distribution)
            matrix = correlation_matrix(self._feature_names(), input_correlation)
            parts = [
                _prediction(*_propagate(one.predict, x, *inputs, matrix)) for one in self._fitted
            ]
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
        check_is_fitted(self)
        if not isinstance(curve := self._fitted[target].method, Parametric):
            raise InputError(f"Only fisher and deming fit coefficients, and this is {self.method}.")
        return curve.coefficients(self._fitted[target].state, self._feature_names())

    def chi_squared(self, target: int = 0) -> ChiSquared | None:
        """The scatter about the fit against `target_uncertainty`. None where none was given."""
        check_is_fitted(self)
        found = self._fitted[target].state.get("chi_squared")
        return None if found is None else ChiSquared(*found.tolist())

    def invert(
        self, readings: ArrayLike, *, uncertainty: ArrayLike | None = None, target: int = 0
    ) -> Prediction:
        """From readings of the target back to a lone feature, along a monotonic curve.

        The aleatoric part comes from the readings' standard `uncertainty`, by default the
        model's noise at that place. The epistemic part comes from the curve. A reading that the
        curve never reaches gets NaN, and `extrapolates` tells which values leave the standards.
        """
        check_is_fitted(self)
        if self.n_features_in_ != 1:
            raise InputError(
                f"Only a curve in one feature can be inverted, and this has {self.n_features_in_}."
            )
        readings, variances = np.asarray(readings, float).ravel(), None
        if uncertainty is not None:
            variances = standard_uncertainties(uncertainty, readings.shape, "the readings'") ** 2
        found = invert(self._fitted[target], *self._standards(target), readings, variances)
        if self.feature_range_ is None:
            logger.warning(
                "This model was saved without its range, so no extrapolation is flagged."
            )
        elif outside := int((self.extrapolates(found.mean) & ~np.isnan(readings)).sum()):
            least, most = self.feature_range_[:, 0]
            lost = int((np.isnan(found.mean) & ~np.isnan(readings)).sum())
            logger.warning(
                f"Extrapolation: {outside:,} of {len(readings):,} readings lie outside the "
                f"standards, which run from {least:.6g} to {most:.6g}."
                + f" The curve never reaches {lost:,} of them, which get no value."
                * (lost > 0)
            )
        return _prediction(found)

    def hyperparameters(self, target: int = 0) -> dict[str, Any]:
        """The kernel of `gp` or `sparse-gp` in standardised units, as `settings` takes it."""
        check_is_fitted(self)
        if not isinstance(self._fitted[target].method, ExactGP):
            raise InputError(f"Only gp and sparse-gp have one kernel, and this is {self.method}.")
        *lengths, signal, noise = np.exp(self._fitted[target].state["logs"]).tolist()
        return {"length_scale": lengths, "signal_variance": signal, "noise_variance": noise}

    def _standards(self, target: int) -> tuple[float, float]:
        if self.feature_range_ is not None:
            return self.feature_range_[0, 0], self.feature_range_[1, 0]
        state = self._fitted[target].state
        if "centre" not in state or len(state["values"]) != 2:
            raise InputError("This curve was saved without its standards' range. Train it again.")
        # Any stretch of a straight line will do.
        return state["centre"][0] - state["spread"][0], state["centre"][0] + state["spread"][0]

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
    known: KnownUncertainties | None = None,
) -> None:
    """Fit regressors with equal parameters, saving to the folder `checkpoint` now and then."""
    method, options = models[0]._method(), models[0]._options(checkpoint, resume)
    known = known or KnownUncertainties()
    known.check_method(models[0].method, method, models[0].settings)
    # A curve's coefficients are its result, so every row counts towards them.
    fits_all = models[0].calibration is None and isinstance(method, Parametric)
    tables, given = [], []
    for model, (X, y) in zip(models, data, strict=True):
        x, y = model._checked(X, y, reset=True, multi_output=True, y_numeric=True)
        model._flat = y.ndim == 1
        y = np.asarray(y, float).reshape(len(x), -1)
        of_y, of_x = known.of_cells(x, y)
        rows, _, held = model._split(np.column_stack([x, y]), 0 if fits_all else model.calibration)
        for index, target in enumerate(y.T):
            of_target = None if of_y is None else of_y[:, index]
            tables.append(TrainingRows(x, target, 0, of_target, of_x).take(rows))
        given.append((x, y, held))
    fitted = iter(fit_standardised(method, tables, options))
    for model, (x, y, held) in zip(models, given, strict=True):
        model._fitted = [next(fitted) for _ in y.T]
        if len(held):
            model.calibration_ = CalibrationSet(model._predict(x[held]), y[held])
        elif fits_all and len(x) >= CALIBRATED_FROM_ROWS and not known.is_given:
            model.calibration_ = _leave_one_out(model._fitted, x, y, options.seed)
        for index in range(y.shape[1]):
            if scatter := model.chi_squared(index):
                warn_of_scatter(scatter, f"target {index + 1}" if y.shape[1] > 1 else "the target")


def _leave_one_out(curves: list[Fitted], x: np.ndarray, y: np.ndarray, seed: int) -> CalibrationSet:
    """Rows as the curves would predict them, had they not seen that row or a pasted copy."""
    rows, copies = np.unique(find_pasted_rows(np.column_stack([x, y])), return_counts=True)
    parts = [
        _prediction(cast(Parametric, curve.method).left_out(curve.state, x, target, rows, copies))
        for curve, target in zip(curves, y.T, strict=True)
    ]
    some = np.random.default_rng(seed).permutation(len(rows))[:_MOST_LEFT_OUT_ROWS]
    return CalibrationSet(stack_targets(parts).rows(some), y[rows[some]])


def _prediction(estimate: Estimate, from_inputs: np.ndarray | None = None) -> Prediction:
    mean, aleatoric, epistemic = estimate
    total = aleatoric + epistemic + (0 if from_inputs is None else from_inputs)
    return Prediction(mean, mean, total, total, aleatoric, epistemic, from_inputs)


def _stated_inputs(
    x: np.ndarray, uncertainty: ArrayLike, distribution: str | Sequence[str]
) -> tuple[np.ndarray, list[str]]:
    names = [distribution] * x.shape[1] if isinstance(distribution, str) else list(distribution)
    if len(names) != x.shape[1]:
        raise InputError(f"Give one distribution, or one for each of {x.shape[1]} features.")
    cells = standard_uncertainties(uncertainty, x.shape, "the inputs' uncertainty")
    return cells, list(map(check_distribution, names))


def _propagate(
    predict: Callable[[np.ndarray], Estimate],
    x: np.ndarray,
    uncertainty: np.ndarray,
    distributions: Sequence[str],
    correlation: np.ndarray,
) -> tuple[Estimate, np.ndarray]:
    """The estimate averaged over draws of the inputs, and the variance of its mean over them.

    This is the Monte Carlo method of GUM Supplement 1.
    `uncertainty` holds the standard uncertainty of each cell of `x`.
    Every row uses the same draws, so its result does not depend on the rows beside it.
    """
    draws = unit_draws(distributions, correlation, _DRAWS)
    parts = []
    for start in range(0, len(x), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        drawn = x[block, None] + uncertainty[block, None] * draws
        estimates = np.reshape(predict(drawn.reshape(-1, x.shape[1])), (3, -1, _DRAWS))
        offsets = estimates[0] - estimates[0, :, :1]
        parts.append([*estimates.mean(2), offsets.var(1)])
    mean, aleatoric, epistemic, from_inputs = np.concatenate(parts, axis=1)
    return Estimate(mean, aleatoric, epistemic), from_inputs
